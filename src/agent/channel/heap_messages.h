/* What libownperf-heap, an extension (agent/channel/extension.h), tells the heap's source.
 *
 * Allocations are sampled by bytes. Each thread counts down a random number of bytes, drawn from an
 * exponential distribution whose mean is the "interval", and reports the allocation that reaches
 * zero. So one of `size` bytes is reported with the chance 1 - exp(-size / interval), whatever came
 * before it. Only the blocks that were reported have their release reported. */
#pragma once

#include <ownperf/base.h>
#include <stddef.h>

#include "agent/channel/extension.h"

/* The host's `setting` is the interval, or one of these. */
enum {
    /* It begins short, so that a small program gets enough samples, and grows with each sample, so
     * that one which allocates much is not slowed. It is also longer while the rings are crowded,
     * so that allocations do not fill them. */
    HEAP_INTERVAL_GROWING = 0,
    HEAP_INTERVAL_EXACT = 1, /* every allocation is reported */

    HEAP_INTERVAL_FIRST = 16 << 10,
    HEAP_INTERVAL_LAST = 512 << 10,
};

/* As HEAP_INTERVAL_GROWING, but for a service: if releases or mappings fill the rings after all, a
 * thread drops its message and does not wait for room. */
#define HEAP_INTERVAL_SERVING UINT64_MAX

/* The kinds of message. An allocation is sent before the program has the block, and a release
 * before the allocator has it back. So the messages about one address come in the right order. */
enum heap_message {
    HEAP_STARTED,   /* in this program or forked child; FLAGS */
    HEAP_EXITING,   /* by exit(), so whatever remains was never going to be freed */
    HEAP_ALLOCATED, /* ADDRESS, SIZE, INTERVAL and a stack */
    HEAP_FREED,     /* ADDRESS */
    HEAP_MAPPED,    /* ADDRESS, SIZE, FLAGS and a stack */
    HEAP_UNMAPPED,  /* ADDRESS, SIZE, FLAGS */
};

/* Their values. */
enum {
    HEAP_ADDRESS,
    HEAP_SIZE,
    HEAP_INTERVAL,
    HEAP_FLAGS,
};

enum {
    HEAP_HAS_OWN_MALLOC = 1, /* the program's definition comes before ours */
    /* One of the two halves of mremap(). The second counts only if the first found a mapping. */
    HEAP_BY_REMAPPING = 2,
};

/* Added to the address of a pool's block, which may also be that of a block from malloc(). */
#define HEAP_POOL_BIT (UINT64_C(1) << 55)

/* The host that it reports to, or NULL. */
OWNPERF_API const struct extension_host *ownperf_private_heap_host(void);

/* The calls of <ownperf/heap.h>. */
OWNPERF_API void ownperf_private_heap_allocated(const void *block, size_t size);
OWNPERF_API void ownperf_private_heap_freed(const void *block);
