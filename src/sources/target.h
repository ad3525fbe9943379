/* A target says whom a recording observes.
 *
 * Its "roots" are the processes that the sources must reach one by one: those that it names, and
 * then their descendants that are running already. Later descendants belong to it too, and are
 * learned of from the sources' records. A "group" is a cgroup or the machine, and has no roots.
 * Sources ask the functions below, and look at `kind` only where the way of reaching it differs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "os/selection.h"

enum target_kind {
    TARGET_SELF,      /* the process that records */
    TARGET_COMMAND,   /* a child of that, which waits before its exec until the sources are ready */
    TARGET_PROCESSES, /* that are running already */
    TARGET_GROUP,
};

/* Zero it, and set `kind`. */
struct target {
    enum target_kind kind;
    VEC(pid_t) roots;     /* a command has none until it is forked */
    bool includes_caller; /* a root is the process that records */
    pid_t only_thread;    /* observe just this thread, and none that it starts; 0: all */
    pid_t only_process;   /* leave out the children of this root; 0: keep them */

    /* Of running processes or a group. */
    struct selection selection;
    const struct ownperf_target *given; /* by the caller, so valid only while starting */

    /* Of a command. */
    const char *path;
    char *const *argv;
    char *const *environment;
    VEC(void *) allocations; /* every environment so far, since each points into the one before */
};

int target_add_root(struct target *target, pid_t pid);

/* Make it the running processes or the group that the caller has named. */
int target_select(struct target *target, const struct ownperf_target *given);

/* Add the descendants that have appeared since to the roots. */
int target_find_descendants(struct target *target);

/* The first so many roots are the named ones. */
static inline size_t target_named_count(const struct target *target)
{
    return target->kind == TARGET_PROCESSES ? target->selection.tree.named_count
                                            : target->roots.count;
}

void target_free(struct target *target);

/* Whether it has threads, mappings and CPU time from before the recording. */
static inline bool target_was_running(const struct target *target)
{
    return target->kind != TARGET_COMMAND;
}

/* Have the command start with this environment, a malloc'ed block which the target takes over.
 * NULL stands for an allocation that failed. */
int target_set_environment(struct target *target, char **environment);

/* Add "NAME=VALUE" to the command's environment, in place of any other value of that name. The text
 * is not copied. */
int target_set_variable(struct target *target, char *assignment);
