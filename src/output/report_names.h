/* Telling the reader of a report why names or lines are missing, and what would bring them. */
#pragma once

#include "output/report.h"

/* If much of the time is in code without a name. */
void report_print_missing_names(const struct report *report, FILE *out);

/* For the function in focus, which has no lines. */
void report_print_missing_lines(const struct report *report, FILE *out);
