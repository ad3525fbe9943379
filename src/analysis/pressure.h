/* How busy the machine was during a recording. */
#pragma once

#include "events/event.h"

/* The first and the latest reading. A zeroed one has none. */
struct pressure {
    uint64_t first_time, first, last_time, last;
};

static inline void pressure_accept(struct pressure *p, const struct event *e)
{
    if (!p->first_time)
        *p = (struct pressure){e->time, e->cpu_pressure.waited};
    p->last_time = e->time;
    p->last = e->cpu_pressure.waited;
}

/* The part of the time in which some task of the machine waited for a CPU. Negative: not known. */
static inline double pressure_share(const struct pressure *p)
{
    if (p->last_time <= p->first_time || p->last < p->first)
        return -1;
    double share = (double)(p->last - p->first) / (double)(p->last_time - p->first_time);
    return share < 1 ? share : 1;
}
