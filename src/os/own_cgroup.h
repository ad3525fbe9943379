/* A cgroup that ownperf makes below its own, so that perf events can follow a group of processes as
 * one. No controller is enabled for it, so its processes keep their limits and their accounting. */
#pragma once

#include "os/cgroup.h"

/* A zeroed one does not exist. */
struct own_cgroup {
    bool exists;
    int fd; /* of its directory, for perf_event_open() */
    struct cgroup_mount mount;
    char parent[CGROUP_PATH_MAX], name[CGROUP_PATH_MAX]; /* as in /proc/PID/cgroup */
};

/* False if that is not allowed, or could change what a process may use or believes that it may.
 * `number` tells it from the caller's others. */
bool own_cgroup_make(struct own_cgroup *cgroup, uint32_t number);

/* Move the process of this thread in, if it is in the parent. The first move in a while takes some
 * 15 ms. False if it lives and stays outside. */
bool own_cgroup_take(const struct own_cgroup *cgroup, uint32_t tid);

/* Move its processes back, and remove it. */
void own_cgroup_remove(struct own_cgroup *cgroup);
