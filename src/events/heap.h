/* The terms of the heap's events, which kinds.h lists.
 *
 * A "block" is one sampled allocation, or one anonymous mapping. Its weight is the number of bytes
 * that it stands for, which is its size divided by the chance that it had of being sampled. Only
 * allocations and releases are recorded. Readers work the heap's measures out from them. */
#pragma once

#include <math.h>

#include "agent/channel/heap_messages.h"
#include "events/event.h"
#include "os/clock.h"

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

/* A sample that had the chance p adds w * w * (1 - p) to the variance of a sum of weights w. */
static inline double heap_variance(uint64_t size, uint64_t weight)
{
    return (double)weight * (double)(weight - size);
}

/* A "heavy" block was sampled at a longer interval than usual, while the rings were crowded. One
 * can stand for more than the whole heap, and a program that churns has many that live for
 * microseconds. So it is "unproven" until it has lived for this long, or its process has ended. */
#define HEAP_PROVING_TIME (100 * NS_PER_MS)

/* `interval` is that of EVENT_HEAP. A weight exceeds its size by no more than the one in use. */
static inline bool heap_is_heavy(uint64_t interval, uint64_t size, uint64_t weight)
{
    return interval == HEAP_INTERVAL_GROWING && weight - size > HEAP_INTERVAL_LAST;
}

/* The bytes by which unproven blocks count for less than their weights, given the sum of their
 * variances. It takes several such blocks to outweigh this, and so to make a peak. */
static inline double heap_doubt(double variance)
{
    return 2 * sqrt(fmax(variance, 0));
}

/* The names of a process's tracks on the timeline. */
#define HEAP_TRACK "heap"
#define MAPPED_TRACK "mapped"
#define RESIDENT_TRACK "resident"
