/* Making up for the time that an event was off the PMU.
 *
 * Scaling a whole total by enabled / running can make it go back. Here each stretch of missed time
 * is estimated once and kept, so totals only grow, and the difference of two reads with no missed
 * time between them stays exact. */
#pragma once

#include "agent/counters/plan.h"
#include "os/clock.h"

/* Starts zeroed. */
struct estimate {
    uint64_t extra;       /* to add to the raw count */
    uint64_t missed;      /* the time that `extra` stands for */
    struct count sample;  /* the stretch whose rate is used */
    struct count sampled; /* the count at its end */
    int flags;
};

/* Take in a new count. Time on cores that lack the event is never estimated. Signals: safe. */
static inline void estimate_update(struct estimate *estimate, struct count count, bool some_cores)
{
    if (count.enabled <= count.running + estimate->missed)
        return;
    if (some_cores || !count.running) {
        estimate->flags = OWNPERF_GAP;
        return;
    }

    /* The latest sample follows a program's phases, but one that is too short is noise. */
    if (count.running - estimate->sampled.running >= NS_PER_MS) {
        estimate->sample.raw = count.raw - estimate->sampled.raw;
        estimate->sample.running = count.running - estimate->sampled.running;
        estimate->sampled = count;
    }
    struct count rate = estimate->sample.running ? estimate->sample : count;
    uint64_t missed = count.enabled - count.running;
    estimate->extra += (unsigned __int128)rate.raw * (missed - estimate->missed) / rate.running;
    estimate->missed = missed;
    estimate->flags = OWNPERF_SCALED;
}
