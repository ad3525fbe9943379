/* The file formats. Each leaves errors of writing in the stream, for its caller to find. */
#pragma once

#include "analysis/profile.h"

int export_folded(const struct ownperf_profile *profile, FILE *out);
int export_pprof(const struct ownperf_profile *profile, FILE *out);
int export_trace_json(const struct ownperf_profile *profile, FILE *out);
int export_html(const struct ownperf_profile *profile, FILE *out);
int export_cpuprofile(const struct ownperf_profile *profile, FILE *out);
int export_speedscope(const struct ownperf_profile *profile, FILE *out);

/* save.c: whichever the end of `name` stands for. */
int export_write(const struct ownperf_profile *profile, const char *name, FILE *out);

/* save.c: have write(content, path, stream) make a file, which replaces another only when whole. */
int export_save(const char *path, int (*write)(const void *, const char *, FILE *),
                const void *content);
