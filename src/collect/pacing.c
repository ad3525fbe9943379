#include "collect/pacing.h"

/* A linear congruential generator, whose high bits are good enough for this. */
static uint64_t random_below(struct pacing *p, uint64_t limit)
{
    p->random = p->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (p->random >> 24) % limit;
}

struct pacing pacing_start(uint64_t now, uint64_t period, uint64_t seed)
{
    struct pacing p = {period, now, 0, seed};
    p.phase = random_below(&p, period);
    return p;
}

/* The phase moves by up to a quarter of the period, and is reflected at its ends. That leaves all
 * phases equally likely, and keeps two ticks from coming close together. */
static void advance(struct pacing *p)
{
    int64_t period = (int64_t)p->period, reach = period / 4;
    int64_t phase = (int64_t)(p->phase + random_below(p, 2 * reach + 1)) - reach;
    p->phase = phase < 0 ? -1 - phase : phase >= period ? 2 * period - 1 - phase : phase;
    p->slot += p->period;
}

uint64_t pacing_tick(struct pacing *p, uint64_t now)
{
    uint64_t missed = (now - pacing_deadline(p)) / p->period;
    p->slot += missed * p->period;
    for (advance(p); pacing_deadline(p) <= now; advance(p))
        missed++;
    return missed;
}
