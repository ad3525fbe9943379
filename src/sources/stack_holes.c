#include "sources/stack_holes.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/probe.h"
#include "os/procfs.h"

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

static bool may_read(const struct stack_holes *holes)
{
    return holes->refusals < REFUSALS_MAX && holes->rest_until < clock_now() + CREDIT_NS;
}

static void charge_since(struct stack_holes *holes, uint64_t start)
{
    holes->rest_until = MAX(holes->rest_until, start) + REST_PER_READ * (clock_now() - start);
}

static bool read_stack(struct stack_holes *holes, struct thread *thread, uint64_t sp,
                       uint64_t middle)
{
    const uint64_t start = clock_now();
    const bool is_read = read_around(thread, sp, middle);
    charge_since(holes, start);
    thread->is_stack_read = true;
    return is_read;
}

/* Of a thread that has shown no hole itself. */
static void read_ahead(struct stack_holes *holes, struct thread *thread, uint64_t sp)
{
    thread->process->stacks_to_read--;
    read_stack(holes, thread, sp, sp - sp % getpagesize());
}

static bool awaits_reading(const struct thread *thread)
{
    return thread->process->stacks_to_read && !thread->is_stack_read;
}

static void fill_hole(struct stack_holes *holes, const struct collector *c,
                      const struct capture *capture, uint64_t hole)
{
    struct process *process = capture->thread->process;
    if (++process->cut_stacks < CUTS_TO_WAIT_FOR || !may_read(holes))
        return;
    /* Samples from before a thread's stack was read still have its holes. */
    if (c->out.time < capture->thread->hole_filled_at)
        return;
    if (!read_stack(holes, capture->thread, capture->stack.address, hole)) {
        holes->refusals++;
        return;
    }
    holes->refusals = 0;
    holes->has_sleepers_to_read = true;
    capture->thread->hole_filled_at = clock_now();
    process->stacks_to_read = THREADS_MAX;
}

void stack_holes_fill(struct stack_holes *holes, const struct collector *c,
                      const struct capture *capture)
{
    if (!capture->registers || holes->refusals >= REFUSALS_MAX)
        return;
    const uint64_t sp = capture->stack.address, end = sp + capture->stack.size;
    if (c->unwound.unread_frame_end && end % getpagesize() == 0 &&
        c->unwound.unread_frame_end - sp <= REACH) {
        holes->watched_since = c->out.time;
        fill_hole(holes, c, capture, end);
    } else if (awaits_reading(capture->thread) && may_read(holes)) {
        read_ahead(holes, capture->thread, sp);
    }
}

void stack_holes_see_birth(struct stack_holes *holes, const struct collector *c,
                           const struct thread *thread)
{
    const struct process *process = thread->process;
    if (thread->tid == process->pid)
        return;
    if (process->coverage.threads_seen <= THREADS_MAX || process->stacks_to_read)
        holes->watched_since = c->out.time;
    holes->has_sleepers_to_read |= process->stacks_to_read;
}

/* Only a sleeping thread shows where its stack is. Returns whether the thread is runnable. */
static bool read_if_asleep(struct stack_holes *holes, struct thread *thread)
{
    struct probe_set probes = {0}; /* which keeps no descriptors */
    struct probe probe = probe_new(thread->process->pid, thread->tid);
    struct sleep_point point;
    const uint64_t start = clock_now();
    const enum probed_state state = probe_state(&probes, &probe, &point);
    charge_since(holes, start);
    if (state == PROBED_ASLEEP && point.sp)
        read_ahead(holes, thread, point.sp);
    return state == PROBED_RUNNABLE;
}

/* Returns whether some are left, which may yet fall asleep before their first sample. */
static bool read_sleepers(struct stack_holes *holes, struct collector *c)
{
    bool has_runnable = false;
    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link)
            if (awaits_reading(thread) && may_read(holes))
                has_runnable |= read_if_asleep(holes, thread);
    return has_runnable;
}

uint64_t stack_holes_end_pass(struct stack_holes *holes, struct collector *c)
{
    const uint64_t age = c->out.time - holes->watched_since;
    if (age > WATCH_NS)
        return UINT64_MAX;
    if (holes->has_sleepers_to_read)
        holes->has_sleepers_to_read = read_sleepers(holes, c);
    return MAX(age / 8, WAIT_NS_MIN);
}
