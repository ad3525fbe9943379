/* The parts of a report that tell of time off the CPU. */
#pragma once

#include "output/json.h"
#include "output/report.h"

/* Sentences for the summary. */
void report_say_waits(const struct ownperf_profile *profile, FILE *out);

/* Fill in report->waits, once it has its tree. */
int report_find_waits(struct report *report);

void report_print_waits(const struct report *report, FILE *out);

/* Members for the top level, and for a thread's row. */
json_t *report_waits_json(const struct report *report);
json_t *report_thread_times_json(const struct ownperf_profile *profile,
                                 const struct profile_thread *thread);

/* Columns for a thread's row, or their heading if `thread` is NULL. */
void report_print_thread_times(const struct ownperf_profile *profile,
                               const struct profile_thread *thread, FILE *out);
