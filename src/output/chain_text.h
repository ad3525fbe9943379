/* A slow span's chain in words, for reports and the page. analysis/slow.h defines the terms. */
#pragma once

#include "analysis/slow.h"

/* A line for each link, after so many spaces. Nothing if the span has none. */
void chain_print(const struct ownperf_profile *profile, const struct slow_span *span, int indent,
                 FILE *out);

/* One word for each, as in JSON. */
extern const char *const wake_cause_keys[WAKE_CAUSES];
