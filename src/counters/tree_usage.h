/* The CPU time, switches and faults of a process tree (a process and its descendants), without perf
 * events.
 *
 * Each process is read from its CPU clock and /proc while it lives. That misses some usage, such as
 * that of a child which ends between two readings. The kernel later adds it to the parent's figures
 * for the children that it has waited for, so those figures count as far as they exceed what was
 * read of the children. The kernel keeps none for a parent that ignores SIGCHLD, and shows switches
 * in them only at the very end. */
#pragma once

#include "agent/counters/accounting.h"
#include "base/vec.h"

typedef VEC(pid_t) thread_list;

/* In ascending order. Empty if the process is gone. */
int process_threads(pid_t process, thread_list *threads);

void kernel_usage_add(struct kernel_usage *sum, struct kernel_usage more);

/* False unless it is a child that has ended. The usage includes the children that it waited for. */
bool process_final_usage(pid_t process, struct rusage *usage);

enum tree_children {
    CHILDREN_NEW, /* those that start after the first reading */
    CHILDREN_ALL,
    CHILDREN_NONE,
};

/* Set the first two, and zero the rest. */
struct tree_usage {
    pid_t process;
    enum tree_children counted;
    struct kernel_usage totals; /* over its whole life; they never go back */
    bool gap;                   /* something is known to be left out */
    bool switches_gap;          /* the same, for switches alone */
    bool complete;              /* it has ended, and its parent has had the final figures */

    bool started;
    VEC(struct tree_process) members;  /* the process itself, then the descendants that live */
    struct kernel_usage own, children; /* the sums of all readings */
    struct kernel_usage ended;         /* as last read of those that a parent should have counted */
};

/* Take a reading. */
int tree_usage_update(struct tree_usage *tree);
void tree_usage_free(struct tree_usage *tree);
