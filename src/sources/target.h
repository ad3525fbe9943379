/* A target says whom a recording observes.
 *
 * Its "roots" are the processes that it names. Their descendants belong to it too, and are learned
 * of from the sources' records. Sources ask the functions below, and look at `kind` only where the
 * way of reaching the target differs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/vec.h"

enum target_kind {
    TARGET_SELF,      /* the process that records */
    TARGET_COMMAND,   /* a child of that, which waits before its exec until the sources are ready */
    TARGET_PROCESSES, /* that are running already */
};

/* Zero it, and set `kind`. */
struct target {
    enum target_kind kind;
    VEC(pid_t) roots;     /* a command has none until it is forked */
    bool includes_caller; /* a root is the process that records */
    pid_t only_thread;    /* observe just this thread, and none that it starts; 0: all */
    pid_t only_process;   /* leave out the children of this root; 0: keep them */

    /* Of a command. */
    const char *path;
    char *const *argv;
    char *const *environment;
    VEC(void *) allocations; /* every environment so far, since each points into the one before */
};

int target_add_root(struct target *target, pid_t pid);

/* Fails unless each root is a running process. */
int target_check(const struct target *target);

void target_free(struct target *target);

/* Whether it has threads, mappings and CPU time from before the recording. */
static inline bool target_was_running(const struct target *target)
{
    return target->kind != TARGET_COMMAND;
}

/* Call `visit` for each thread that the roots have now, until it fails. A shortage of memory or
 * descriptors fails the listing itself, without a message. */
int target_visit_threads(const struct target *target, int (*visit)(void *context, uint32_t tid),
                         void *context);

/* Have the command start with this environment, a malloc'ed block which the target takes over.
 * NULL stands for an allocation that failed. */
int target_set_environment(struct target *target, char **environment);

/* Add "NAME=VALUE" to the command's environment, in place of any other value of that name. The text
 * is not copied. */
int target_set_variable(struct target *target, char *assignment);
