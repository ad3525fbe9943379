/* The summary: sentences on how far a profile can be trusted, which every report and export has. */
#pragma once

#include "analysis/profile.h"

/* The sentences, one a line, as a malloc'ed string. NULL when out of memory. */
char *summary_text(const struct ownperf_profile *profile);

/* The same, with SUMMARY_WARNING before each line that tells of something lost or wrong. */
char *summary_marked_text(const struct ownperf_profile *profile);
#define SUMMARY_WARNING "!"

/* The same in two parts, for a report that puts its tables between them. The findings say what is
 * shown. The accounting says how well it was measured, and leaves out what is zero. */
char *summary_marked_findings(const struct ownperf_profile *profile);
char *summary_marked_accounting(const struct ownperf_profile *profile);

/* The profile's title, or else the command that was recorded. */
const char *summary_title(const struct ownperf_profile *profile);
const char *summary_command(const struct ownperf_profile *profile);

/* Stacks captured in a second of CPU time. */
double summary_rate(const struct ownperf_profile *profile);

/* CPU time that no sample stands for, in nanoseconds. Meaningful only if CPU time was sampled. */
uint64_t summary_uncovered(const struct ownperf_profile *profile);

bool summary_mostly_waited(const struct ownperf_profile *profile);

/* The sentences that the report's sections add. Each prints none if its subject was not recorded.
 */
void summarize_heap(const struct ownperf_profile *profile, FILE *out);
void summarize_waits(const struct ownperf_profile *profile, FILE *out);
void summarize_ticks(const struct ownperf_profile *profile, FILE *out);
void summarize_traces(const struct ownperf_profile *profile, FILE *out);
void summarize_syscalls(const struct ownperf_profile *profile, FILE *out);
void summarize_pt(const struct ownperf_profile *profile, FILE *out);

/* What print() writes, as a malloc'ed string. NULL when out of memory. */
char *print_to_string(void (*print)(const void *subject, FILE *out), const void *subject);
