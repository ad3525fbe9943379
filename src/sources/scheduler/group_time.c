/* The source that reports the CPU time of a cgroup or of the machine, and the machine's idle time.
 *
 * These are the kernel's own totals, since adding up processes would miss those that come and go.
 * What the samples leave of them becomes a row, so that shares are of all the group's time. */
#include <sys/param.h>

#include "os/cpus.h"
#include "os/machine_clock.h"
#include "os/sys.h"
#include "sources/source.h"

/* The kernel's totals lag by up to a tick, or are counted in ticks. */
#define TICK_SLACK (20 * NS_PER_MS)

enum {
    NEGLIGIBLE_PART = 200,
    CREDIT_DECAY = 64, /* as in coverage.c */
};

struct group_time {
    struct source source;
    const struct cpu_scope *scope;
    struct cpu_times total; /* since the start */
    uint64_t total_settled; /* when all of it was last covered */
    bool settles_all;       /* at the next report */

    /* The latest readings. */
    struct cpu_times cgroup;
    struct machine_clock machine;
    uint64_t idle_reported;
};

static bool is_wanted(const struct recording_request *request)
{
    return request->target.kind == TARGET_GROUP;
}

/* Version 1 keeps no CPU time in this hierarchy, so an event on each CPU counts it. */
static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct group_time *g = (struct group_time *)self;
    g->scope = &self->request->target.selection.scope;
    if (g->scope->kind == SCOPE_MACHINE || cpu_scope_cgroup_times(g->scope, &g->cgroup))
        return 0;
    cpu_set_t online;
    cpus_online(&online);
    int err = vec_reserve(&self->events, (size_t)CPU_COUNT(&online));
    for (int cpu = 0; !err && cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &online))
            continue;
        struct perf_event_attr attr = {PERF_TYPE_SOFTWARE, sizeof attr, PERF_COUNT_SW_CPU_CLOCK};
        int fd = sys_perf_event_open_on_cpu(&attr, g->scope->fd, cpu, -1);
        if (fd < 0)
            return fail(-fd, "cannot count the cgroup's CPU time: %s", strerror(-fd));
        self->events.at[self->events.count++] = fd;
    }
    return err;
}

static struct cpu_times read_events(const struct perf_events *events)
{
    struct cpu_times times = {0};
    uint64_t value;
    vec_each (fd, events)
        if (read(*fd, &value, sizeof value) == sizeof value)
            times.total += value;
    return times;
}

static void update_total(struct group_time *g)
{
    if (g->scope->kind == SCOPE_MACHINE) {
        machine_clock_update(&g->machine);
        g->total = (struct cpu_times){g->machine.busy, g->machine.system};
        return;
    }
    struct cpu_times now = g->cgroup;
    if (g->source.events.count)
        now = read_events(&g->source.events);
    else
        cpu_scope_cgroup_times(g->scope, &now);
    g->total.total += now.total - MIN(now.total, g->cgroup.total);
    g->total.system += now.system - MIN(now.system, g->cgroup.system);
    g->cgroup = now;
}

/* The engine has just begun to sample. */
static void start(struct source *self, struct collector *c)
{
    (void)c;
    struct group_time *g = (struct group_time *)self;
    update_total(g);
    g->total = (struct cpu_times){0};
}

/* Most of a machine's processes sleep, so only those that were sampled are read. */
static void report_processes(struct collector *c)
{
    struct process *p;
    LIST_FOREACH (p, &c->tasks.processes, link) {
        uint64_t *clock = &p->ledger_entry.read.own.total, now;
        if (p->was_sampled && proc_own_time(p->pid, &now) && now > *clock) {
            *clock = now;
            EMIT(&c->out, EVENT_CPU_TIME, .cpu_time = {p->pid, now - p->time_before});
        }
        p->was_sampled = false;
    }
}

static void emit_uncovered(struct group_time *g, struct collector *c, bool all)
{
    const struct recording_request *request = g->source.request;
    int64_t *balance = &c->tasks.coverage.balance, period = (int64_t)c->period;
    if (!period || request->options.cpus)
        return;
    /* Until the end, the total is ahead of the samples by the time since the pass. */
    uint64_t least = (TICK_SLACK + period + clock_now() - c->out.time) * CPU_COUNT(&request->cpus);
    if (all) {
        least = MAX((uint64_t)period * CPU_COUNT(&request->cpus),
                    (g->total.total - g->total_settled) / NEGLIGIBLE_PART);
        g->total_settled = g->total.total;
    }
    if (*balance < 0)
        *balance -= *balance / CREDIT_DECAY;
    if (*balance < (int64_t)least)
        return;

    int64_t weight = *balance - *balance % period;
    *balance -= weight;
    uint32_t stack = coverage_push_marker(c, 0, COVERAGE_NOT_SAMPLED);
    EMIT(&c->out, EVENT_THREAD, .thread = {0, 0, "[unknown]"});
    EMIT(&c->out, EVENT_SAMPLE, .sample = {0, stack, (uint64_t)weight, .uncovered = true});
}

static void report_totals(struct source *self, struct collector *c)
{
    struct group_time *g = (struct group_time *)self;
    if (!self->set->is_stopping)
        update_total(g);
    report_processes(c);
    EMIT(&c->out, EVENT_CPU_TIME, .cpu_time = {0, g->total.total, g->total.system});
    if (g->scope->kind == SCOPE_MACHINE) {
        EMIT(&c->out, EVENT_IDLE, .idle = {g->machine.idle - g->idle_reported});
        g->idle_reported = g->machine.idle;
    }
    coverage_note_total(&c->tasks, g->total.total);
    emit_uncovered(g, c, g->settles_all || self->set->is_stopping);
    g->settles_all = false;
}

static void settle(struct source *self, struct collector *c)
{
    (void)c;
    ((struct group_time *)self)->settles_all = true;
}

/* The group runs on during the last pass, so its total is read as sampling ends. */
static void disable(struct source *self)
{
    update_total((struct group_time *)self);
}

const struct source_type group_time_source = {
    .size = sizeof(struct group_time),
    .is_wanted = is_wanted,
    .open = open_source,
    .start = start,
    .report_totals = report_totals,
    .settle = settle,
    .disable = disable,
};
