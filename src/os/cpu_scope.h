/* A CPU scope is what one perf event on each CPU can follow: a cgroup with all those below it, or
 * the whole machine. */
#pragma once

#include <linux/perf_event.h>

#include "os/cgroup.h"
#include "os/procfs.h"

/* A zeroed one is closed. */
struct cpu_scope {
    enum {
        SCOPE_NONE,
        SCOPE_CGROUP,
        SCOPE_MACHINE,
    } kind;
    struct cgroup_mount mount;  /* of the hierarchy that perf events follow */
    char name[CGROUP_PATH_MAX]; /* of the cgroup; "/" for the machine */
    int fd;                     /* of the cgroup's folder; -1 for the machine */
};

/* `cgroup` is as the user gave it, or NULL for the machine. Fails if perf events may not follow the
 * scope. Call cpu_scope_close() whether or not this succeeds. */
int cpu_scope_open(struct cpu_scope *scope, const char *cgroup);
void cpu_scope_close(struct cpu_scope *scope);

/* Call `visit` for each of its processes, until it fails. Sets no message. */
int cpu_scope_visit_processes(const struct cpu_scope *scope, proc_visit_fn *visit, void *context);

/* False too if the process has gone. */
bool cpu_scope_holds(const struct cpu_scope *scope, pid_t pid);

bool cpu_scope_is_removed(const struct cpu_scope *scope);

/* The CPU time of a cgroup, as the scheduler counts it. False unless it is of version 2. */
bool cpu_scope_cgroup_times(const struct cpu_scope *scope, struct cpu_times *times);

/* The ID of a process's cgroup, as samples give it, or 0 if it cannot be told. */
uint64_t cpu_scope_cgroup_of(const struct cpu_scope *scope, pid_t pid);

/* Find the name of the scope's cgroup with this ID. `likely_member` is a thread to ask first. False
 * if the cgroup has been removed. */
bool cpu_scope_name_cgroup(const struct cpu_scope *scope, uint64_t id, pid_t likely_member,
                           char name[CGROUP_PATH_MAX]);
