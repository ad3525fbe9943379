/* Measures and their values in words. */
#pragma once

#include "analysis/profile.h"

enum {
    MEASURE_TEXT_MAX = 32
};

/* The value with its unit, such as "1.50 ms", "3.00 MiB" or "1234". Returns `text`. */
const char *measure_format(const struct measure *measure, double value,
                           char text[MEASURE_TEXT_MAX]);

/* The summary's lines on which measure is shown and which others there are. A recording that has
 * only the sampler's measure and waits gets none, unless the user named a measure. */
void measures_summarize(const struct ownperf_profile *profile, FILE *out);
