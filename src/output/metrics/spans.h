/* Running totals of traced events by name: a histogram for each span, a count for each tracepoint.
 */
#pragma once

#include <stdio.h>

#include "base/intern.h"
#include "events/tracepoint.h"

enum {
    SPAN_BOUNDS = 25,
    /* Of spans, and of tracepoints. Later ones are added up as OTHER_NAME. */
    SPAN_NAMES_MAX = 500,
};

#define OTHER_NAME "[other]"

struct span_counter {
    const char *event; /* escaped */
    bool is_time;
    uint64_t total;
};

struct span_row {
    const char *name; /* escaped */
    uint64_t count, total, inexact, buckets[SPAN_BOUNDS + 1];
    VEC(struct span_counter) counters;
};

/* Where the events of one shape go. */
struct span_route {
    uint32_t row; /* its index plus one; 0: not looked up yet */
    uint16_t counters[OWNPERF_EVENTS_MAX];
};

typedef VEC(struct span_row) span_rows;

struct spans {
    struct trace_consumer consumer;
    struct intern names;
    span_rows spans, points;
    VEC(struct span_route) routes; /* by shape ID less one */
};

/* `spans` must be zeroed. */
void spans_begin(struct spans *spans);
void spans_write(const struct spans *spans, FILE *out);
void spans_free(struct spans *spans);
