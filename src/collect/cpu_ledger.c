#include "collect/cpu_ledger.h"

static struct cpu_times plus(struct cpu_times a, struct cpu_times b)
{
    return (struct cpu_times){a.total + b.total, a.system + b.system};
}

static struct cpu_times excess(struct cpu_times a, struct cpu_times b)
{
    return (struct cpu_times){a.total > b.total ? a.total - b.total : 0,
                              a.system > b.system ? a.system - b.system : 0};
}

/* Returns the rise. */
static struct cpu_times raise_to(struct cpu_times *times, struct cpu_times now)
{
    struct cpu_times rise = excess(now, *times);
    *times = plus(*times, rise);
    return rise;
}

void cpu_ledger_read(struct cpu_ledger *ledger, struct ledger_entry *entry,
                     const struct proc_times *now)
{
    struct cpu_times own = raise_to(&entry->read.own, now->own);
    struct cpu_times children = raise_to(&entry->read.children, now->children);
    /* The parent's count may have brought in the rest already. */
    if (entry->is_closed && !entry->is_orphan)
        return;
    ledger->own = plus(ledger->own, own);
    ledger->children = plus(ledger->children, children);
}

void cpu_ledger_close(struct cpu_ledger *ledger, struct ledger_entry *entry)
{
    if (!entry->is_closed && !entry->is_orphan)
        ledger->ended = plus(ledger->ended, plus(entry->read.own, entry->read.children));
    entry->is_closed = true;
}

void cpu_ledger_at_least(struct cpu_ledger *ledger, uint64_t total)
{
    raise_to(&ledger->unseen, excess((struct cpu_times){.total = total}, ledger->own));
}

struct cpu_times cpu_ledger_total(struct cpu_ledger *ledger)
{
    raise_to(&ledger->unseen, excess(ledger->children, ledger->ended));
    return plus(ledger->own, ledger->unseen);
}
