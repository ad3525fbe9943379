/* Cgroups of both versions: finding them, reading a process's CPU limits and how much they have
 * throttled it, and making one of our own. A cgroup's name is its path as /proc/PID/cgroup gives
 * it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    CGROUP_PATH_MAX = 1024,
    CGROUP_FILE_PATH_MAX = 2 * CGROUP_PATH_MAX + 32,
    CGROUP_LIMITS_MAX = 4,
};

/* Where this process sees a controller's hierarchy. */
struct cgroup_mount {
    const char *controller;
    bool is_shared;             /* in version 1, with other controllers */
    int version;                /* 0: nowhere */
    char root[CGROUP_PATH_MAX]; /* the cgroup at the mount point; "" for the top */
    char point[CGROUP_PATH_MAX];
};

struct cgroup_limit {
    char name[CGROUP_PATH_MAX]; /* as in /proc/PID/cgroup */
    uint64_t quota, period;     /* nanoseconds */
};

struct cgroup_throttling {
    uint64_t periods, throttled; /* in which it ran, and in which it used up its quota */
    uint64_t time;               /* nanoseconds, summed over the CPUs */
};

void cgroup_find_mount(struct cgroup_mount *mount, const char *controller);

/* A process's cgroup in that hierarchy. False if it cannot be told. */
bool cgroup_of_process(const struct cgroup_mount *mount, pid_t pid, char name[CGROUP_PATH_MAX]);

/* Where a cgroup's file is, or with "" its directory. False if it is outside the mount. */
bool cgroup_path(const struct cgroup_mount *mount, const char *name, const char *file,
                 char path[CGROUP_FILE_PATH_MAX]);

/* The process's own cgroup and those above it that have a limit, innermost first. Returns their
 * number, or -1 if the process's cgroup cannot be told. */
int cgroup_find_limits(const struct cgroup_mount *mount, pid_t pid,
                       struct cgroup_limit limits[CGROUP_LIMITS_MAX]);

bool cgroup_read_throttling(const struct cgroup_mount *mount, const char *name,
                            struct cgroup_throttling *throttling);

/* A cgroup's ID is its folder's inode. 0 if the folder is no cgroup of version 2. */
uint64_t cgroup_id(const char *folder);

/* The malloc'ed folder of the version 2 cgroup that a user means by a name or a folder, or NULL if
 * there is none. Fails only for a shortage, and sets no message. */
int cgroup_find_folder(const char *name, char **folder);

/* A cgroup that ownperf makes below its own, so that perf events can follow a group of processes as
 * one. No controller is enabled for it, so its processes keep their limits and their accounting.
 * A zeroed one does not exist. */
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
