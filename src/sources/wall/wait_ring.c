#include "sources/wall/wait_ring.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/scope.h"
#include "os/clock.h"
#include "sources/wall/python_sleeper.h"

enum {
    RING_BYTES = 1 << 20,
    RING_RESERVE = 256 << 10, /* that stacks leave for the other records */
};

int wait_ring_open(struct wait_ring *w, uint32_t rate, uint64_t stack_bytes)
{
    w->period = NS_PER_S / rate;
    w->stack_bytes = stack_bytes;
    if ((w->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return fail_errno("cannot start the wall-clock sampler");
    void *data = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return fail_memory();
    w->ring = (struct ring){&w->control, data, RING_BYTES};
    return 0;
}

void wait_ring_close(struct wait_ring *w)
{
    if (w->ring.data)
        munmap(w->ring.data, w->ring.size);
    scope_close(&w->doorbell);
    vec_free(&w->waiting);
    free(w->python);
}

static struct wait_record *begin_record(struct wait_ring *w, const struct watched_thread *watch,
                                        uint64_t weight, size_t stack_bytes)
{
    struct wait_record *record = ring_reserve(&w->ring, sizeof *record + stack_bytes);
    if (record)
        *record = (struct wait_record){.pid = watch->probe.pid, watch->probe.tid, weight};
    return record;
}

static bool write_record(struct wait_ring *w, const struct thread_monitor *m,
                         const struct watched_thread *watch, enum wait_record_type type,
                         uint64_t weight)
{
    struct wait_record *record = begin_record(w, watch, weight, 0);
    if (record)
        ring_commit(&w->ring, &record->header, type, m->tick.time, sizeof *record);
    return record;
}

static bool write_asleep(struct wait_ring *w, struct thread_monitor *m,
                         struct watched_thread *watch, uint64_t weight)
{
    bool has_python = watch->process->python.address;
    size_t room = w->stack_bytes + (has_python ? sizeof(struct record) + PYTHON_COPY_MAX : 0);
    struct wait_record *record = ring_used(&w->ring) + room + RING_RESERVE < w->ring.size
                                     ? begin_record(w, watch, weight, room)
                                     : NULL;
    if (!record)
        return false;
    record->point = watch->point;
    /* The thread may have begun its sleep after the tick's time, but was surely asleep at this one
     * unless it has moved. */
    uint64_t time = clock_now();
    size_t python_size = 0;
    if (record->point.sp) {
        size_t size = probe_memory(record->tid, record->point.sp, record->stack, w->stack_bytes);
        uint8_t *python = (uint8_t *)record + record_size(sizeof *record + size);
        if (has_python)
            python_size = python_sleeper_copy(&w->python, watch, python);
        if (probe_is_unmoved(&m->probes, &watch->probe, &watch->counts, &watch->point)) {
            record->stack_bytes = size;
        } else {
            time = m->tick.time;
            /* Its definitions are still needed. */
            memmove((uint8_t *)record + record_size(sizeof *record), python, python_size);
        }
    }
    record->weight += time - m->tick.time;
    ring_commit(&w->ring, &record->header, WAIT_ASLEEP, time,
                record_size(sizeof *record + record->stack_bytes) + python_size);
    return watch->wait_is_open = true;
}

static void write_awake(struct wait_ring *w, struct thread_monitor *m, struct watched_thread *watch,
                        uint64_t weight)
{
    watch->wait_is_open = watch->wait_is_open && !write_record(w, m, watch, WAIT_AWAKE, weight);
}

/* The wait for a CPU after a sleep that ticks saw has been counted with that sleep. */
static void write_preempted(struct wait_ring *w, struct thread_monitor *m,
                            struct watched_thread *watch, const struct run_counts *more)
{
    uint64_t queued = more->queued;
    if (watch->wait_is_open && more->turns) {
        queued = queued < m->tick.elapsed ? queued : m->tick.elapsed;
        queued -= queued / more->turns;
    }
    watch->preempted += queued;
    if (watch->preempted >= (watch->state == PROBED_RUNNABLE ? w->period : w->period / 4) &&
        write_record(w, m, watch, WAIT_PREEMPTED, watch->preempted))
        watch->preempted = 0;
}

/* A tick may be late just because the thread had the CPU, and so be sure to find it asleep. What
 * it stands for is then taken from the scheduler's counts. */
static uint64_t time_blocked(const struct thread_monitor *m, const struct watched_thread *watch,
                             const struct run_counts *more)
{
    uint64_t elapsed = m->tick.elapsed, busy = more->cpu + more->queued;
    if (!m->tick.missed)
        return watch->state == PROBED_ASLEEP ? elapsed : 0;
    return elapsed > busy ? elapsed - busy : 0;
}

void wait_ring_thread_ran(struct wait_ring *w, struct thread_monitor *m,
                          struct watched_thread *watch, const struct run_counts *more)
{
    uint64_t blocked = time_blocked(m, watch, more);
    w->lost += watch->unsent != 0;
    watch->unsent = 0;
    if (watch->state == PROBED_GONE) {
        w->lost += !write_record(w, m, watch, WAIT_GONE, 0);
        return;
    }

    write_preempted(w, m, watch, more);
    /* Nothing tells how a late tick's time falls to an old sleep and a new one. */
    if (m->tick.missed && watch->wait_is_open && watch->state == PROBED_ASLEEP)
        write_awake(w, m, watch, blocked /= 2);
    watch->is_stale = false;
    if (watch->state == PROBED_ASLEEP && write_asleep(w, m, watch, blocked))
        return;
    if (watch->state == PROBED_ASLEEP)
        watch->unsent = m->tick.time - blocked;
    write_awake(w, m, watch, watch->unsent ? 0 : blocked);
    if ((watch->unsent || watch->wait_is_open) && !watch->is_waiting)
        watch->is_waiting = !vec_push(&w->waiting, watch->probe.tid);
    watch->is_stale = watch->wait_is_open;
}

/* A sleep that lasts loses nothing by being recorded late. Returns whether all has been recorded.
 */
static bool try_again(struct wait_ring *w, struct thread_monitor *m, struct watched_thread *watch)
{
    if (watch->is_stale)
        write_awake(w, m, watch, 0);
    watch->is_stale &= watch->wait_is_open;
    w->is_behind |= watch->is_stale;
    if (watch->unsent && !watch->is_stale &&
        write_asleep(w, m, watch, m->tick.time - watch->unsent))
        watch->unsent = 0;
    return !(watch->is_waiting = watch->unsent || watch->is_stale);
}

void wait_ring_renew_sleeps(struct wait_ring *w, struct thread_monitor *m,
                            struct watched_process *process)
{
    struct watched_threads *const lists[] = {&process->active, &process->idle};
    struct watched_thread *watch;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        TAILQ_FOREACH (watch, lists[i], link)
            if (watch->wait_is_open && !watch->is_stale && watch->moved_at != m->tick.time)
                write_asleep(w, m, watch, m->tick.elapsed);
}

void wait_ring_end_tick(struct wait_ring *w, struct thread_monitor *m)
{
    size_t left = 0;
    w->is_behind = false;
    vec_each (tid, &w->waiting) {
        struct watched_thread *watch = monitor_find(m, *tid);
        if (watch && !try_again(w, m, watch))
            w->waiting.at[left++] = *tid;
    }
    w->waiting.count = left;

    struct record *tick = w->is_behind ? NULL : ring_reserve(&w->ring, sizeof *tick);
    if (tick)
        ring_commit(&w->ring, tick, WAIT_TICK, m->tick.time, sizeof *tick);
    if (ring_used(&w->ring) > w->ring.size / 4 && !atomic_exchange(&w->has_rung, true))
        eventfd_write(w->doorbell, 1);
}
