/* A flame graph as a picture. */
#pragma once

#include "analysis/profile.h"

/* Leaves errors of writing in the stream, like those of formats.h. */
int export_svg(const struct ownperf_profile *profile, FILE *out);
