/* Reading a perf.data file in order of time.
 *
 * perf empties one CPU's ring after another, and marks the end of each such "round". A record may
 * be older than those of the round before its own, but not than any from before that. So only two
 * rounds have to wait in memory. */
#pragma once

#include "sources/perf_data/record.h"

/* If more than this is waiting, the older half goes ahead, perhaps before its turn. Two rounds of
 * 256 CPUs' rings fit, at perf's default size. */
enum {
    ORDER_MEMORY_MAX = 256 << 20
};

typedef int order_visit_fn(void *context, struct perf_data_record *record);

/* Records of the same time keep the file's order. It ends when a visit fails. */
int order_read(struct perf_data *file, order_visit_fn *visit, void *context);
