/* The source that follows the CPU limits of a process's cgroups, as EVENT_THROTTLING. */
#pragma once

#include "collect/output.h"
#include "os/cgroup.h"

/* A zeroed one is ready. */
struct throttling {
    struct cgroup_mount mount;
    uint64_t next_search;
    unsigned searches;
    int count;
    struct followed_cgroup {
        struct cgroup_limit limit;
        struct cgroup_throttling last;
    } cgroups[CGROUP_LIMITS_MAX];
};

/* Emit what has happened since the last call. The first only notes where things stand. */
void throttling_report(struct throttling *throttling, struct output *out, pid_t pid);
