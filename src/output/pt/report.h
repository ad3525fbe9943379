/* What a report says of Intel PT: how much was captured, what was not, and what would help. It
 * needs no decoding. */
#pragma once

#include <jansson.h>

#include "analysis/profile.h"

/* Sentences, one a line, or none for a recording without it. */
void pt_report_say(const struct ownperf_profile *profile, FILE *out);

/* An object with the key "intel_pt", or an empty one. NULL when out of memory. */
json_t *pt_report_json(const struct ownperf_profile *profile);
