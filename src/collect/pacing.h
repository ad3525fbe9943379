/* When the sampler thread ticks.
 *
 * Tick n is due in the n-th period from the start, so that no lateness adds up. Its place within
 * that period wanders at random, so that it cannot stay in step with periodic work. */
#pragma once

#include <stdint.h>

struct pacing {
    uint64_t period;
    uint64_t slot;  /* the start of the next tick's period */
    uint64_t phase; /* its place in it */
    uint64_t random;
};

/* Times may be of any one clock. */
struct pacing pacing_start(uint64_t now, uint64_t period, uint64_t seed);

static inline uint64_t pacing_deadline(const struct pacing *pacing)
{
    return pacing->slot + pacing->phase;
}

/* Take a tick at `now`, which is not before the deadline. It serves the latest deadline that has
 * passed, so the next lies ahead. Returns the number of earlier ones, which are missed. */
uint64_t pacing_tick(struct pacing *pacing, uint64_t now);
