/* What reports say of system calls. */
#pragma once

#include "output/json.h"
#include "output/report.h"

void report_say_syscalls(const struct ownperf_profile *profile, FILE *out);
void report_print_syscalls(const struct report *report, FILE *out);

/* An object of top-level keys. */
json_t *report_syscalls_json(const struct report *report);
