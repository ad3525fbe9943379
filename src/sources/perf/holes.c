/* The kernel copies a stack only up to the first page that has never been touched, such as one in
 * the middle of a large local array. We call that a hole. Reading such a page maps the shared page
 * of zeros there, which costs the program no memory, and later copies go past it.
 *
 * All the samples that are already in the rings have the hole too, and it hides any further holes.
 * So the rings are looked at often while threads are new, and a stack is read well above and below
 * the hole. A process's other threads tend to have the same hole, so their
 * stacks are then read too, if possible before they get to work.
 *
 * The read waits for the program's mmap lock, which a preempted thread can hold for longer than a
 * ring lasts. So it is kept for processes that have shown holes, and rationed. */
#include <sys/mman.h>
#include <sys/param.h>

#include "os/probe.h"
#include "os/procfs.h"
#include "sources/perf/engine.h"

enum {
    POPULATE_READ = 22, /* MADV_POPULATE_READ, since Linux 5.14 */
    REACH = 64 << 10,   /* of a copy */
    DEPTH = 2 * REACH,  /* by which a stack is expected to grow */
    REFUSALS_MAX = 16,
    CUTS_TO_WAIT_FOR = 2, /* many arrays are filled by the thread itself before that */
    /* So many threads of a process are watched from birth, and are read for each hole found. A
     * program that starts threads all the time thus pays for neither. */
    THREADS_MAX = 32,

    REST_PER_READ = 50,          /* times as long as it took */
    CREDIT_NS = NS_PER_S,        /* of rest that may be owed */
    WATCH_NS = 500 * NS_PER_MS,  /* after a birth or a cut */
    WAIT_NS_MIN = 2 * NS_PER_MS, /* between looks at the rings meanwhile */
};

/* A program's own seccomp filter is likelier to allow madvise(). */
static bool read_page(const struct thread *thread, uint64_t page)
{
    char byte;
    if (thread->process->pid == (uint32_t)getpid())
        return madvise((void *)page, 1, POPULATE_READ) == 0;
    return probe_memory(thread->tid, page, &byte, 1);
}

/* `middle` is the address of a page in the same mapping as `sp`, or just past its end. */
static bool read_around(const struct thread *thread, uint64_t sp, uint64_t middle)
{
    uint64_t start, end;
    if (!proc_mapping_at(thread->tid, sp, &start, &end))
        return false;
    if (middle >= end)
        return true; /* the stack itself ends there */
    end = MIN(end, middle + REACH);
    for (uint64_t page = middle - MIN(middle - start, DEPTH); page < end; page += getpagesize())
        if (!read_page(thread, page))
            return false;
    return true;
}

static bool may_read(const struct perf_engine *perf)
{
    return perf->holes.refusals < REFUSALS_MAX && perf->holes.rest_until < clock_now() + CREDIT_NS;
}

static void charge_since(struct perf_engine *perf, uint64_t start)
{
    perf->holes.rest_until =
        MAX(perf->holes.rest_until, start) + REST_PER_READ * (clock_now() - start);
}

static bool read_stack(struct perf_engine *perf, struct thread *thread, uint64_t sp,
                       uint64_t middle)
{
    const uint64_t start = clock_now();
    const bool is_read = read_around(thread, sp, middle);
    charge_since(perf, start);
    thread->is_stack_read = true;
    return is_read;
}

/* Of a thread that has shown no hole itself. */
static void read_ahead(struct perf_engine *perf, struct thread *thread, uint64_t sp)
{
    thread->process->stacks_to_read--;
    read_stack(perf, thread, sp, sp - sp % getpagesize());
}

static bool awaits_reading(const struct thread *thread)
{
    return thread->process->stacks_to_read && !thread->is_stack_read;
}

static void fill_hole(struct perf_engine *perf, const struct collector *c,
                      const struct capture *capture, uint64_t hole)
{
    struct process *process = capture->thread->process;
    if (++process->cut_stacks < CUTS_TO_WAIT_FOR || !may_read(perf))
        return;
    /* Samples from before a thread's stack was read still have its holes. */
    if (c->out.time < capture->thread->hole_filled_at)
        return;
    if (!read_stack(perf, capture->thread, capture->stack.address, hole)) {
        perf->holes.refusals++;
        return;
    }
    perf->holes.refusals = 0;
    perf->holes.has_sleepers_to_read = true;
    capture->thread->hole_filled_at = clock_now();
    process->stacks_to_read = THREADS_MAX;
}

void perf_fill_hole(struct perf_engine *perf, const struct collector *c,
                    const struct capture *capture)
{
    if (!capture->registers || perf->holes.refusals >= REFUSALS_MAX)
        return;
    const uint64_t sp = capture->stack.address, end = sp + capture->stack.size;
    if (c->unwound.unread_frame_end && end % getpagesize() == 0 &&
        c->unwound.unread_frame_end - sp <= REACH) {
        perf->holes.watched_since = c->out.time;
        fill_hole(perf, c, capture, end);
    } else if (awaits_reading(capture->thread) && may_read(perf)) {
        read_ahead(perf, capture->thread, sp);
    }
}

void perf_holes_see_birth(struct perf_engine *perf, const struct collector *c,
                          const struct thread *thread)
{
    const struct process *process = thread->process;
    if (!perf->attr.sample_period || thread->tid == process->pid)
        return;
    if (process->coverage.threads_seen <= THREADS_MAX || process->stacks_to_read)
        perf->holes.watched_since = c->out.time;
    perf->holes.has_sleepers_to_read |= process->stacks_to_read;
}

/* Only a sleeping thread shows where its stack is. Returns whether the thread is runnable. */
static bool read_if_asleep(struct perf_engine *perf, struct thread *thread)
{
    struct probing probing = {0}; /* which keeps no descriptors */
    struct probe probe = probe_new(thread->process->pid, thread->tid);
    struct sleep_point point;
    const uint64_t start = clock_now();
    const enum sighting sighting = probe_state(&probing, &probe, &point);
    charge_since(perf, start);
    if (sighting == SEEN_ASLEEP && point.sp)
        read_ahead(perf, thread, point.sp);
    return sighting == SEEN_RUNNABLE;
}

/* Returns whether some are left, which may yet fall asleep before their first sample. */
static bool read_sleepers(struct perf_engine *perf, struct collector *c)
{
    bool has_runnable = false;
    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link)
            if (awaits_reading(thread) && may_read(perf))
                has_runnable |= read_if_asleep(perf, thread);
    return has_runnable;
}

uint64_t perf_holes_drain(struct perf_engine *perf, struct collector *c)
{
    const uint64_t age = c->out.time - perf->holes.watched_since;
    if (age > WATCH_NS || perf->is_stopping)
        return UINT64_MAX;
    if (perf->holes.has_sleepers_to_read)
        perf->holes.has_sleepers_to_read = read_sleepers(perf, c);
    return MAX(age / 8, WAIT_NS_MIN);
}
