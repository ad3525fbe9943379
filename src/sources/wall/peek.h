/* Learning from perf's switch records which threads have run, so that the rest cost nothing.
 *
 * The sampler thread reads the perf engine's rings for itself and consumes nothing, so it does not
 * matter to it how far behind the collector is. */
#pragma once

#include "base/vec.h"
#include "os/perf_ring.h"
#include "sources/wall/roster.h"

struct stir {
    uint32_t pid, tid;
    bool has_ended;
};

/* A zeroed one has no rings. */
struct peek {
    VEC(struct perf_ring) rings; /* copies, each with a tail of its own */
    uint64_t record_max;
    VEC(struct stir) stirs;
};

int peek_add_ring(struct peek *peek, const struct perf_ring *ring, uint64_t record_max);

/* Have the roster look at the threads that have been switched in or out since the last call.
 * False, with nothing done, if the records cannot tell. */
bool peek_at_switches(struct peek *peek, struct roster *roster);

void peek_free(struct peek *peek);
