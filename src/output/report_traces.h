/* The parts of a report that tell of tracepoints and spans. */
#pragma once

#include "output/json.h"
#include "output/report.h"

/* Sentences for the summary. */
void report_say_traces(const struct ownperf_profile *profile, FILE *out);

/* In ten columns, with its unit. */
void report_print_time(uint64_t nanoseconds, FILE *out);
/* The same after one space. */
void report_say_time(uint64_t nanoseconds, FILE *out);
void report_print_traces(const struct report *report, FILE *out);
void report_print_sites(const struct report *report, FILE *out);

/* An object whose keys belong at the report's top level. */
json_t *report_traces_json(const struct report *report);
