/* The CPU time of all processes of a recording, each counted once.
 *
 * A process's own time is read while it lives. What that misses, such as a process that ends
 * between two readings, shows later in its parent's count of the children that it has waited for.
 * So that count adds only as far as it exceeds what was read of them. Nobody's count will hold an
 * orphan. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "os/procfs.h"

/* The ledger's entry for one process. A zeroed one is ready. */
struct ledger_entry {
    struct proc_times read; /* its latest reading */
    bool is_orphan;         /* no process of the recording will wait for it */
    bool is_closed;         /* it has ended, and may have been waited for */
};

struct cpu_ledger {
    struct cpu_times own, children; /* as read */
    struct cpu_times ended;         /* as read of those whose parents will count them */
    struct cpu_times unseen;        /* used by processes while we could not read them */
};

/* A time that is less than before, or 0 for unknown, is left as it was. */
void cpu_ledger_read(struct cpu_ledger *ledger, struct ledger_entry *entry,
                     const struct proc_times *now);

/* Must come before the next total, once the process may have been waited for. */
void cpu_ledger_close(struct cpu_ledger *ledger, struct ledger_entry *entry);

/* All processes have used this much, by a count that needs no parent: the kernel keeps none for one
 * that ignores SIGCHLD. It must have been taken before the latest readings. */
void cpu_ledger_at_least(struct cpu_ledger *ledger, uint64_t total);

/* It never falls: a piece or a profile that began meanwhile would count that time again. */
struct cpu_times cpu_ledger_total(struct cpu_ledger *ledger);
