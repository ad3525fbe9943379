/* Running a plan's jobs on several cores, and writing their output in order. */
#pragma once

#include "analysis/pt/cut.h"

/* With `starts_list`, the first comma is left out. */
int crew_run(const struct decode_plan *plan, FILE *out, bool starts_list, struct totals *totals);
