/* Processes start, work, end and are waited for at random, and are read only now and then. */
#include "collect/cpu_ledger.h"

#include "support/check.h"

enum {
    PROCESSES = 40
};

struct model {
    enum {
        UNBORN,
        ALIVE,
        ZOMBIE,
        GONE
    } state;
    int parent; /* -1: an orphan */
    struct proc_times times;
    struct ledger_entry ledger_entry;
};

static void work(struct cpu_times *times, struct cpu_times more)
{
    times->total += more.total;
    times->system += more.system;
}

static void end(struct cpu_ledger *ledger, struct model *p, bool time_is_known)
{
    /* No later reading could bring in an orphan's time. */
    struct proc_times last = {.own.total = time_is_known ? p->times.own.total : 0};
    cpu_ledger_read(ledger, &p->ledger_entry, p->parent < 0 ? &p->times : &last);
    cpu_ledger_close(ledger, &p->ledger_entry);
    p->state = ZOMBIE;
}

static void reap(struct model *all, struct model *p)
{
    if (p->parent >= 0) {
        work(&all[p->parent].times.children, p->times.own);
        work(&all[p->parent].times.children, p->times.children);
    }
    p->state = GONE;
}

static bool has_children(const struct model *all, int i)
{
    for (const struct model *p = all + 1; p < all + PROCESSES; p++)
        if (p->parent == i && (p->state == ALIVE || p->state == ZOMBIE))
            return true;
    return false;
}

static struct cpu_times read_all(struct cpu_ledger *ledger, struct model *all)
{
    for (struct model *p = all; p < all + PROCESSES; p++)
        if (p->state == ALIVE)
            cpu_ledger_read(ledger, &p->ledger_entry, &p->times);
    return cpu_ledger_total(ledger);
}

static void run(uint64_t seed)
{
    struct model all[PROCESSES] = {{ALIVE, -1}};
    struct cpu_ledger ledger = {0};
    struct cpu_times used = {0}, last = {0};
    for (int step = 0; step < 2000; step++) {
        int i = (int)(check_random(&seed) % PROCESSES), dice = (int)(check_random(&seed) % 16);
        int other = (int)(check_random(&seed) % PROCESSES);
        struct model *p = &all[i];
        if (p->state == UNBORN && all[other].state == ALIVE) {
            *p = (struct model){ALIVE, dice < 4 ? -1 : other, .ledger_entry.is_orphan = dice < 4};
        } else if (p->state == ALIVE && dice < 4 && i && !has_children(all, i)) {
            end(&ledger, p, dice < 2);
        } else if (p->state == ALIVE) {
            struct cpu_times more = {100 + dice, dice};
            work(&p->times.own, more);
            work(&used, more);
        } else if (p->state == ZOMBIE) {
            reap(all, p);
        }
        if (other < 2) {
            struct cpu_times now = read_all(&ledger, all);
            CHECK(last.total <= now.total && now.total <= used.total);
            CHECK(last.system <= now.system && now.system <= used.system);
            last = now;
        }
    }

    for (struct model *p = all; p < all + PROCESSES; p++)
        if (p->state == ZOMBIE)
            reap(all, p);
    last = read_all(&ledger, all);
    CHECK_EQ(last.total, used.total);
    CHECK_EQ(last.system, used.system);
}

/* A parent that ignores SIGCHLD counts nothing of its child, which was read once in its life. */
static void check_unwaited_child(void)
{
    struct cpu_ledger ledger = {0};
    struct ledger_entry parent = {0}, child = {0};
    cpu_ledger_read(&ledger, &parent, &(struct proc_times){.own.total = 10});
    cpu_ledger_read(&ledger, &child, &(struct proc_times){.own.total = 30});
    cpu_ledger_close(&ledger, &child);
    cpu_ledger_at_least(&ledger, 110);
    CHECK_EQ(cpu_ledger_total(&ledger).total, 110);

    cpu_ledger_read(&ledger, &parent, &(struct proc_times){.own.total = 15});
    cpu_ledger_at_least(&ledger, 112);
    CHECK_EQ(cpu_ledger_total(&ledger).total, 115);
}

int main(void)
{
    check_unwaited_child();
    for (uint64_t seed = 1; seed <= 500; seed++)
        run(seed);
    return 0;
}
