/* What EVENT_THROTTLING adds up to. */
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
