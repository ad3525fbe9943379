/* The part of a report that explains the slowest spans. */
#pragma once

#include "output/json.h"
#include "output/report.h"

/* Each examines the spans itself, as the report's options ask. */
int report_print_slow(const struct report *report, FILE *out);
int report_add_slow_json(const struct report *report, json_t *object);

/* For the two of them: */

struct slow_span;
struct slow_group;
struct slow_spans;

enum {
    SLOW_STACKS_SHOWN = 3
};

int report_find_slow(const struct report *report, struct slow_spans *slow);

/* How many slow spans from `first` on share its cause. 0 if it is not the slowest of them. */
size_t report_count_cause(const struct slow_group *group, const struct slow_span *first);
