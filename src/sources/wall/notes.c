#include "sources/wall/notes.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/scope.h"
#include "os/clock.h"

enum {
    RING_BYTES = 1 << 20,
    RING_RESERVE = 256 << 10, /* that stacks leave for the other notes */
};

int notes_open(struct notes *n, uint32_t rate, uint64_t stack_bytes)
{
    n->period = NS_PER_S / rate;
    n->stack_bytes = stack_bytes;
    if ((n->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return fail_errno("cannot start the wall-clock sampler");
    void *data = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return fail_memory();
    n->ring = (struct ring){&n->control, data, RING_BYTES};
    return 0;
}

void notes_close(struct notes *n)
{
    if (n->ring.data)
        munmap(n->ring.data, n->ring.size);
    scope_close(&n->doorbell);
    vec_free(&n->waiting);
}

static struct note *begin_note(struct notes *n, const struct watch *watch, uint64_t weight,
                               size_t stack_bytes)
{
    struct note *note = ring_reserve(&n->ring, sizeof *note + stack_bytes);
    if (note)
        *note = (struct note){.pid = watch->probe.pid, watch->probe.tid, weight};
    return note;
}

static bool add_note(struct notes *n, const struct roster *r, const struct watch *watch,
                     enum note_type type, uint64_t weight)
{
    struct note *note = begin_note(n, watch, weight, 0);
    if (note)
        ring_commit(&n->ring, &note->header, type, r->tick.time, sizeof *note);
    return note;
}

static bool note_asleep(struct notes *n, struct roster *r, struct watch *watch, uint64_t weight)
{
    struct note *note = ring_used(&n->ring) + n->stack_bytes + RING_RESERVE < n->ring.size
                            ? begin_note(n, watch, weight, n->stack_bytes)
                            : NULL;
    if (!note)
        return false;
    note->point = watch->point;
    /* The thread may have begun its sleep after the tick's time, but was surely asleep at this one
     * unless it has moved. */
    uint64_t time = clock_now();
    if (note->point.sp) {
        size_t size = probe_memory(note->tid, note->point.sp, note->stack, n->stack_bytes);
        if (probe_is_unmoved(&r->probing, &watch->probe, &watch->counts, &watch->point))
            note->stack_bytes = size;
        else
            time = r->tick.time;
    }
    note->weight += time - r->tick.time;
    ring_commit(&n->ring, &note->header, NOTE_ASLEEP, time, sizeof *note + note->stack_bytes);
    return watch->wait_is_open = true;
}

static void note_awake(struct notes *n, struct roster *r, struct watch *watch, uint64_t weight)
{
    watch->wait_is_open = watch->wait_is_open && !add_note(n, r, watch, NOTE_AWAKE, weight);
}

/* The time in line after a sleep that ticks saw has been counted with that sleep. */
static void note_preempted(struct notes *n, struct roster *r, struct watch *watch,
                           const struct run_counts *more)
{
    uint64_t queued = more->queued;
    if (watch->wait_is_open && more->turns) {
        queued = queued < r->tick.elapsed ? queued : r->tick.elapsed;
        queued -= queued / more->turns;
    }
    watch->preempted += queued;
    if (watch->preempted >= (watch->sighting == SEEN_RUNNABLE ? n->period : n->period / 4) &&
        add_note(n, r, watch, NOTE_PREEMPTED, watch->preempted))
        watch->preempted = 0;
}

/* A tick may be late just because the thread had the CPU, and so be sure to find it asleep. What
 * it stands for is then taken from the scheduler's counts. */
static uint64_t time_blocked(const struct roster *r, const struct watch *watch,
                             const struct run_counts *more)
{
    uint64_t elapsed = r->tick.elapsed, busy = more->cpu + more->queued;
    if (!r->tick.missed)
        return watch->sighting == SEEN_ASLEEP ? elapsed : 0;
    return elapsed > busy ? elapsed - busy : 0;
}

void notes_moved(struct notes *n, struct roster *r, struct watch *watch,
                 const struct run_counts *more)
{
    uint64_t blocked = time_blocked(r, watch, more);
    n->lost += watch->unsent != 0;
    watch->unsent = 0;
    if (watch->sighting == SEEN_GONE) {
        n->lost += !add_note(n, r, watch, NOTE_GONE, 0);
        return;
    }

    note_preempted(n, r, watch, more);
    /* Nothing tells how a late tick's time falls to an old sleep and a new one. */
    if (r->tick.missed && watch->wait_is_open && watch->sighting == SEEN_ASLEEP)
        note_awake(n, r, watch, blocked /= 2);
    watch->is_stale = false;
    if (watch->sighting == SEEN_ASLEEP && note_asleep(n, r, watch, blocked))
        return;
    if (watch->sighting == SEEN_ASLEEP)
        watch->unsent = r->tick.time - blocked;
    note_awake(n, r, watch, watch->unsent ? 0 : blocked);
    if ((watch->unsent || watch->wait_is_open) && !watch->is_waiting)
        watch->is_waiting = !vec_push(&n->waiting, watch->probe.tid);
    watch->is_stale = watch->wait_is_open;
}

/* A sleep that lasts loses nothing by being noted late. Returns whether all has been noted. */
static bool try_again(struct notes *n, struct roster *r, struct watch *watch)
{
    if (watch->is_stale)
        note_awake(n, r, watch, 0);
    watch->is_stale &= watch->wait_is_open;
    n->is_behind |= watch->is_stale;
    if (watch->unsent && !watch->is_stale && note_asleep(n, r, watch, r->tick.time - watch->unsent))
        watch->unsent = 0;
    return !(watch->is_waiting = watch->unsent || watch->is_stale);
}

void notes_end_tick(struct notes *n, struct roster *r)
{
    size_t left = 0;
    n->is_behind = false;
    vec_each (tid, &n->waiting) {
        struct watch *watch = roster_find(r, *tid);
        if (watch && !try_again(n, r, watch))
            n->waiting.at[left++] = *tid;
    }
    n->waiting.count = left;

    struct record *tick = n->is_behind ? NULL : ring_reserve(&n->ring, sizeof *tick);
    if (tick)
        ring_commit(&n->ring, tick, NOTE_TICK, r->tick.time, sizeof *tick);
    if (ring_used(&n->ring) > n->ring.size / 4 && !atomic_exchange(&n->has_rung, true))
        eventfd_write(n->doorbell, 1);
}
