/* The export formats, which save.c lists by their extensions. Each writes the kept samples of the
 * measure that is shown, and leaves errors of writing in the stream, for its caller to find. */
#pragma once

#include "analysis/profile.h"

int export_folded(const struct ownperf_profile *profile, FILE *out);
int export_pprof(const struct ownperf_profile *profile, FILE *out);
int export_trace_json(const struct ownperf_profile *profile, FILE *out);
int export_html(const struct ownperf_profile *profile, FILE *out);
int export_cpuprofile(const struct ownperf_profile *profile, FILE *out);
int export_speedscope(const struct ownperf_profile *profile, FILE *out);
int export_svg(const struct ownperf_profile *profile, FILE *out);

/* save.c: have write(content, path, stream) make a file, which replaces another only when whole. */
int export_save(const char *path, int (*write)(const void *, const char *, FILE *),
                const void *content);

/* pprof as Go's runtime writes it: with no labels, and no values but those of further measures. */
int export_go_pprof(const struct ownperf_profile *profile, FILE *out);
