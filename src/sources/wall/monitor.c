/* A process's CPU clock is the exact sum of its threads'. So where many threads are idle, one
 * reading of it shows whether the active ones account for all that has run. */
#include "sources/wall/monitor.h"

#include "agent/own_thread.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"

/* The clock shows a thread's waking up to a kernel tick late, which must be small beside this. */
#define IDLE_AFTER (200 * NS_PER_MS)

enum {
    FEW_THREADS = 16, /* reading the clock would save nothing */
    MISMATCHES_MAX = 4,
};

static struct watched_threads *list_of(struct watched_thread *watch)
{
    return watch->is_idle ? &watch->process->idle : &watch->process->active;
}

static void set_idle(struct thread_monitor *m, struct watched_thread *watch, bool is_idle)
{
    if (watch->is_idle == is_idle)
        return;
    TAILQ_REMOVE(list_of(watch), watch, link);
    watch->is_idle = is_idle;
    watch->process->idle_count += is_idle ? 1 : -1;
    TAILQ_INSERT_HEAD(list_of(watch), watch, link);
    if (is_idle && watch->probe.pid == m->probes.own_pid)
        probe_close(&m->probes, &watch->probe);
}

static void forget(struct thread_monitor *m, struct watched_thread *watch)
{
    struct watched_process *process = watch->process;
    TAILQ_REMOVE(list_of(watch), watch, link);
    process->count--;
    process->idle_count -= watch->is_idle;
    process->cpu -= watch->counts.cpu;
    process->cpu_of_gone += (int64_t)watch->counts.cpu;
    map_remove(&m->by_tid, watch->probe.tid);
    probe_close(&m->probes, &watch->probe);
    free(watch);
}

static void report_end(struct thread_monitor *m, struct watched_thread *watch)
{
    watch->state = PROBED_GONE;
    if (!watch->is_own)
        m->moved(m, watch, &(struct run_counts){0});
    watch->process->has_run = true;
    forget(m, watch);
}

static uint64_t growth(uint64_t now, uint64_t before)
{
    return now > before ? now - before : 0;
}

static void note_move(struct thread_monitor *m, struct watched_thread *watch,
                      const struct run_counts *counts)
{
    struct run_counts before = watch->moved_at ? watch->counts : *counts;
    struct run_counts more = {growth(counts->cpu, before.cpu),
                              growth(counts->queued, before.queued),
                              growth(counts->turns, before.turns)};
    watch->process->cpu += counts->cpu - watch->counts.cpu;
    watch->counts = *counts;
    watch->moved_at = m->tick.time;
    set_idle(m, watch, false);
    /* One of ours is known as such only once it has run. */
    if (watch->is_own || (watch->is_own = own_thread_is(watch->probe.tid)))
        return;

    watch->process->has_run = true;
    watch->state = probe_state(&m->probes, &watch->probe, &watch->point);
    if (watch->state == PROBED_GONE)
        report_end(m, watch);
    else
        m->moved(m, watch, &more);
}

/* May free the watch. */
static void look(struct thread_monitor *m, struct watched_thread *watch)
{
    struct run_counts counts = watch->counts;
    watch->looked_at = m->tick.time;
    if (!probe_counts(&m->probes, &watch->probe, &counts)) {
        report_end(m, watch);
    } else if (!watch->moved_at || counts.turns != watch->counts.turns ||
               counts.cpu != watch->counts.cpu) {
        note_move(m, watch, &counts);
    } else if (!watch->is_own) {
        watch->process->has_run |= watch->state == PROBED_RUNNABLE;
        m->stayed(m, watch);
    }
}

static struct watched_thread *add_thread(struct thread_monitor *m, struct watched_process *process,
                                         uint32_t tid)
{
    struct watched_thread *watch = malloc(sizeof *watch);
    if (!watch || map_put(&m->by_tid, tid, (uintptr_t)watch)) {
        free(watch);
        return NULL;
    }
    *watch = (struct watched_thread){.process = process, .probe = probe_new(process->pid, tid)};
    TAILQ_INSERT_HEAD(&process->active, watch, link);
    process->count++;
    return watch;
}

struct listing {
    struct thread_monitor *monitor;
    struct watched_process *process;
};

static int add_if_new(void *context, uint32_t tid)
{
    const struct listing *l = context;
    struct watched_thread *watch =
        monitor_find(l->monitor, tid) ? NULL : add_thread(l->monitor, l->process, tid);
    if (watch)
        look(l->monitor, watch);
    return 0;
}

static void list_threads(struct thread_monitor *m, struct watched_process *process)
{
    if (process->awaits_exec && (process->awaits_exec = proc_is_bare_fork(process->pid)))
        return;
    proc_visit_threads(process->pid, add_if_new, &(struct listing){m, process});
    process->needs_listing = false;
}

static bool count_differs(const struct watched_process *process)
{
    return proc_count_threads(process->pid) != (int)process->count;
}

static void poll_active(struct thread_monitor *m, struct watched_process *process)
{
    bool may_skip_idle = process->count > FEW_THREADS && m->probes.has_counts;
    for (struct watched_thread *watch = TAILQ_FIRST(&process->active), *next; watch; watch = next) {
        next = TAILQ_NEXT(watch, link);
        if (may_skip_idle && watch->state == PROBED_ASLEEP &&
            m->tick.time - watch->moved_at > IDLE_AFTER)
            set_idle(m, watch, true);
        else
            look(m, watch);
    }
}

static int64_t unexplained(const struct watched_process *process, uint64_t clock)
{
    return (int64_t)(clock - process->cpu) - process->cpu_of_gone;
}

/* An active thread that ran on after the clock was read leaves less than nothing to explain, and
 * may hide an idle one's waking, but only until a tick at which none does. */
static void poll_idle(struct thread_monitor *m, struct watched_process *process, uint64_t clock)
{
    int64_t rest = unexplained(process, clock);
    process->mismatches = rest < 0 ? process->mismatches + 1 : 0;
    if (rest <= 0 && process->mismatches < MISMATCHES_MAX)
        return;

    /* A pool wakes the thread that has waited longest, or else the latest. */
    bool is_own = process->pid == m->probes.own_pid;
    struct watched_thread *ends[] = {TAILQ_FIRST(&process->idle),
                                     TAILQ_LAST(&process->idle, watched_threads)};
    for (size_t left = process->idle_count; left && unexplained(process, clock); left--) {
        struct watched_thread *watch = ends[left % 2];
        ends[left % 2] =
            left % 2 ? TAILQ_PREV(watch, watched_threads, link) : TAILQ_NEXT(watch, link);
        if (!is_own || clock_read(clock_of_thread(watch->probe.tid)) != watch->counts.cpu)
            look(m, watch);
    }
    process->has_run = true;
    process->cpu_of_gone += unexplained(process, clock);
    process->mismatches = 0;
}

static void forget_process(struct thread_monitor *m, struct watched_process *process)
{
    for (struct watched_thread *watch;
         (watch = TAILQ_FIRST(&process->active) ?: TAILQ_FIRST(&process->idle));)
        forget(m, watch); // NOLINT(clang-analyzer-unix.Malloc): that takes it off its list
    map_remove(&m->by_pid, process->pid);
    LIST_REMOVE(process, link);
    free(process);
}

static void poll_process(struct thread_monitor *m, struct watched_process *process)
{
    uint64_t clock = process->idle_count ? clock_read(process->clock) : 0;
    bool had_idle = process->idle_count;
    process->has_run = false;
    poll_active(m, process);
    if (had_idle)
        poll_idle(m, process, clock);
    /* Only a thread that runs can start another. */
    if (process->needs_listing || (process->has_run && count_differs(process)))
        list_threads(m, process);
    if (!process->count && !process->needs_listing)
        forget_process(m, process);
}

void monitor_poll(struct thread_monitor *m)
{
    for (struct watched_process *process = LIST_FIRST(&m->processes), *next; process;
         process = next) {
        next = LIST_NEXT(process, link);
        poll_process(m, process);
    }
}

struct watched_process *monitor_add_process(struct thread_monitor *m, uint32_t pid,
                                            bool awaits_exec)
{
    struct watched_process *process = (struct watched_process *)map_get(&m->by_pid, pid);
    clockid_t clock;
    if (process || (m->only_pid && pid != m->only_pid) || clock_getcpuclockid((pid_t)pid, &clock) ||
        !(process = malloc(sizeof *process)))
        return process;
    if (map_put(&m->by_pid, pid, (uintptr_t)process)) {
        free(process);
        return NULL;
    }
    *process = (struct watched_process){
        .pid = pid, .clock = clock, .needs_listing = true, .awaits_exec = awaits_exec};
    TAILQ_INIT(&process->active);
    TAILQ_INIT(&process->idle);
    LIST_INSERT_HEAD(&m->processes, process, link);
    return process;
}

void monitor_look_at(struct thread_monitor *m, uint32_t pid, uint32_t tid)
{
    struct watched_thread *watch = monitor_find(m, tid);
    if (!watch) {
        struct watched_process *process = monitor_add_process(m, pid, false);
        watch = process ? add_thread(m, process, tid) : NULL;
    }
    if (watch && watch->looked_at != m->tick.time)
        look(m, watch);
}

void monitor_remove(struct thread_monitor *m, uint32_t tid)
{
    struct watched_thread *watch = monitor_find(m, tid);
    if (watch)
        report_end(m, watch);
}

void monitor_list_new(struct thread_monitor *m)
{
    for (struct watched_process *process = LIST_FIRST(&m->processes), *next; process;
         process = next) {
        next = LIST_NEXT(process, link);
        if (process->needs_listing)
            list_threads(m, process);
        else if (!process->count)
            forget_process(m, process);
    }
}

void monitor_free(struct thread_monitor *m)
{
    for (struct watched_process *process = LIST_FIRST(&m->processes), *next; process;
         process = next) {
        next = LIST_NEXT(process, link);
        forget_process(m, process);
    }
    map_free(&m->by_pid);
    map_free(&m->by_tid);
}
