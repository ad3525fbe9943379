/* How far a profile can be trusted, which every report and export states. */
#pragma once

#include "analysis/profile.h"

/* Stacks captured in a second of CPU time. */
double summary_rate(const struct ownperf_profile *profile);

/* CPU time that no sample stands for, in nanoseconds. Meaningful if profile->is_time. */
uint64_t summary_uncovered(const struct ownperf_profile *profile);

bool summary_mostly_waited(const struct ownperf_profile *profile);

/* The command that was recorded. */
const char *summary_title(const struct ownperf_profile *profile);
const char *summary_command(const struct ownperf_profile *profile);

/* The same in sentences, one a line, as a malloc'ed string. NULL when out of memory. */
char *summary_text(const struct ownperf_profile *profile);
