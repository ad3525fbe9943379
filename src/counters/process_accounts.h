/* The CPU time, switches and faults of another process and its descendants, without perf events.
 *
 * Each process is read from its CPU clock and /proc while it lives. What that misses, such as a
 * child that ends between two readings, shows later in its parent's count of the children that it
 * has waited for. So that count adds as far as it exceeds what was read of them. The kernel keeps
 * no such count for a parent that ignores SIGCHLD, and shows switches in it only at the very end.
 */
#pragma once

#include "agent/counters/accounting.h"
#include "base/vec.h"

typedef VEC(pid_t) thread_list;

/* In ascending order. Empty if the process is gone. */
int process_threads(pid_t process, thread_list *threads);

/* False unless it is a child that has ended. The usage includes the children that it waited for. */
bool process_final_usage(pid_t process, struct rusage *usage);

/* Set `process` and zero the rest. */
struct process_accounts {
    pid_t process;
    struct kernel_usage totals; /* over its whole life; they never go back */
    bool gap;                   /* something is known to be left out */
    bool switches_gap;          /* the same, for switches alone */
    bool complete;              /* it has ended, and its parent has had the final figures */

    bool started;
    VEC(struct family_member) family;  /* the process itself, then the descendants that live */
    struct kernel_usage own, children; /* the sums of all readings */
    struct kernel_usage ended;         /* as last read of those that a parent should have counted */
};

int process_accounts_update(struct process_accounts *accounts);
void process_accounts_free(struct process_accounts *accounts);
