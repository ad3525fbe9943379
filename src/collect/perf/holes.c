/* The kernel copies a stack only up to the first page that has never been touched, such as one in
 * the middle of a large local array. Reading such a page maps the shared page of zeros there, which
 * costs the program no memory, and later copies go past it.
 *
 * All the samples that are already in the rings have the hole too, and it hides any further holes.
 * So the stack is read for as far above and below it as a copy reaches.
 *
 * The read waits for the program's mmap lock, which a preempted thread can hold for longer than a
 * ring lasts. So it is kept for holes that stay, and rationed. */
#include <sys/mman.h>
#include <sys/param.h>

#include "collect/perf/engine.h"
#include "collect/system/procfs.h"
#include "collect/wall/probe.h"

enum {
    POPULATE_READ = 22, /* MADV_POPULATE_READ, since Linux 5.14 */
    REACH = 64 << 10,
    REFUSALS_MAX = 16,
    CUTS_TO_WAIT_FOR = 4, /* most arrays are filled by the thread itself before that */
    REST_PER_READ = 50,   /* times as long as it took */
};

/* A program's own seccomp filter is likelier to allow madvise(). */
static bool read_page(const struct thread *thread, uint64_t page)
{
    char byte;
    if (thread->process->pid == (uint32_t)getpid())
        return madvise((void *)page, 1, POPULATE_READ) == 0;
    return probe_memory(thread->tid, page, &byte, 1);
}

static bool read_around(const struct thread *thread, uint64_t sp, uint64_t hole)
{
    uint64_t start, end;
    if (!proc_mapping_at(thread->tid, sp, &start, &end))
        return false;
    if (hole >= end)
        return true; /* the stack itself ends there */
    end = MIN(end, hole + REACH);
    for (uint64_t page = hole - MIN(hole - start, REACH); page < end; page += getpagesize())
        if (!read_page(thread, page))
            return false;
    return true;
}

void perf_fill_hole(struct perf_engine *perf, const struct collector *c,
                    const struct capture *capture)
{
    const uint64_t hole = capture->stack.address + capture->stack.size;
    if (!capture->registers || hole % getpagesize() ||
        c->unwound.unread_frame_end - capture->stack.address > REACH ||
        ++capture->thread->cut_stacks < CUTS_TO_WAIT_FOR || perf->holes_refused >= REFUSALS_MAX)
        return;
    /* Other threads tend to have the same hole, and lose fewer stacks if that is seen soon. */
    perf->interval = 4 * NS_PER_MS;
    uint64_t start = clock_now();
    if (start < perf->next_hole)
        return;
    perf->holes_refused =
        read_around(capture->thread, capture->stack.address, hole) ? 0 : perf->holes_refused + 1;
    perf->next_hole = start + REST_PER_READ * (clock_now() - start);
    capture->thread->cut_stacks = 0;
}
