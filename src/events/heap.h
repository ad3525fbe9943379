/* The terms of the heap's events, which kinds.h lists.
 *
 * A "block" is one sampled allocation, or one anonymous mapping. Its weight is the number of bytes
 * that it stands for, which is its size divided by the chance that it had of being sampled. Only
 * allocations and releases are recorded. Readers work the heap's measures out from them. */
#pragma once

#include "events/event.h"

/* The IDs of those measures. No source defines so many as to reach them. */
enum {
    MEASURE_PEAK = 56,   /* bytes that were in use when the heap was at its largest */
    MEASURE_LIVE,        /* bytes in use at the end of their process, or of the recording */
    MEASURE_ALLOCATED,   /* bytes, whether or not they were freed */
    MEASURE_ALLOCATIONS, /* their number */
    MEASURE_MAPPED,      /* the first two, for anonymous mappings */
    MEASURE_MAPPED_LIVE,
    HEAP_MEASURES = MEASURE_MAPPED_LIVE + 1 - MEASURE_PEAK
};

static inline bool measure_is_heaps(unsigned id)
{
    return id - MEASURE_PEAK < HEAP_MEASURES;
}

/* The values are stored. */
enum release_cause {
    RELEASE_FREED = 0,   /* or its process began another program */
    RELEASE_UNKNOWN = 1, /* records were lost, so it may have been freed */
    /* These two leave it live, but it no longer adds to a later peak. */
    RELEASE_BY_EXIT = 2,
    RELEASE_BY_DEATH = 3, /* its process ended with no chance to tidy up */
};

/* The names of a process's tracks on the timeline. */
#define HEAP_TRACK "heap"
#define MAPPED_TRACK "mapped"
#define RESIDENT_TRACK "resident"
