/* Learning from perf's switch records which threads have run, so that the rest cost nothing.
 *
 * The sampler thread reads the engine's rings for itself and consumes nothing, so it does not
 * matter to it how far behind the collector is. */
#pragma once

#include "base/vec.h"
#include "os/perf_ring.h"
#include "sources/wall/monitor.h"

struct thread_activity {
    uint32_t pid, tid;
    bool has_ended;
};

/* A zeroed one has no rings. */
struct switch_reader {
    VEC(struct perf_ring) rings; /* copies, each with a tail of its own */
    uint64_t record_max;
    VEC(struct thread_activity) activity;
};

int switch_reader_add_ring(struct switch_reader *reader, const struct perf_ring *ring,
                           uint64_t record_max);

/* Have the monitor look at the threads that have been switched in or out since the last call.
 * False, with nothing done, if the records cannot tell. */
bool switch_reader_poll(struct switch_reader *reader, struct thread_monitor *monitor);

void switch_reader_free(struct switch_reader *reader);
