/* Telling how the CPU limits of cgroups held the program back. */
#pragma once

#include <jansson.h>

#include "analysis/profile.h"

/* A line of the summary for each cgroup that was throttled. */
void report_say_throttling(const struct ownperf_profile *profile, FILE *out);

/* An object with the key "throttling". */
json_t *report_throttling_json(const struct ownperf_profile *profile);
