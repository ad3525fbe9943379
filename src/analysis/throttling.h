/* Two signs that the program did not get all the CPU time that it could have used: throttling by
 * its cgroup's limit, and pressure from the other tasks of the machine. */
#pragma once

#include "base/vec.h"
#include "events/event.h"

struct throttled_cgroup {
    char *name;             /* printable */
    uint64_t quota, period; /* the latest */
    uint64_t periods, throttled, time;
};

/* A zeroed one is empty. */
struct throttled_cgroups {
    VEC(struct throttled_cgroup) cgroups;
};

/* Returns -EBADMSG, with no message, if the event makes no sense. */
int throttled_add(struct throttled_cgroups *all, const struct event *event);
void throttled_free(struct throttled_cgroups *all);

/* The first and the latest reading of EVENT_CPU_PRESSURE. A zeroed one has none. */
struct pressure {
    uint64_t first_time, first, last_time, last;
};

void pressure_accept(struct pressure *pressure, const struct event *event);

/* The part of the time in which some task of the machine waited for a CPU. Negative: not known. */
double pressure_share(const struct pressure *pressure);
