/* Counters' totals as metrics: times in seconds under one name, and the rest under another. */
#pragma once

#include <ownperf/counters.h>
#include <stdio.h>

#include "base/vec.h"

struct count_row {
    char *labels;
    bool is_time;
    double scale;
    uint64_t total;
    int flags;
};

/* A zeroed one is empty. */
struct counts {
    VEC(struct count_row) rows;
};

/* Add an event's total, with one more label unless `key` is NULL. A repeated one is left out. */
int counts_add(struct counts *counts, const char *key, const char *value,
               const struct ownperf_event_info *event, uint64_t total, int flags);

/* The families are PREFIXevents_total, PREFIXevent_seconds_total and PREFIXevent_inexact. `whose`
 * is the end of their help text, such as "on all CPUs". */
void counts_write(const struct counts *counts, const char *prefix, const char *whose, FILE *out);

void counts_free(struct counts *counts);
