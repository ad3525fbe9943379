/* A thread's own perf event.
 *
 * The collector's events give only registers and up to 64 KiB of stack, and a timer is no faster
 * than the tick. So a thread whose samples need more opens an event that sends it our signal. That
 * fires only in user mode, and the signal arrives before the thread goes on: no system call can end
 * with EINTR. A mapping of the event keeps it open, so we hold no descriptor. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/preload/preload.h"

struct opening {
    pid_t tid;
    void *page;
};

static void open_event(void *argument)
{
    struct opening *opening = argument;
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_TASK_CLOCK,
        .sample_period = sampler.period,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .remove_on_exec = 1,
    };
    scoped_fd int fd =
        (int)syscall(SYS_perf_event_open, &attr, opening->tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_SETSIG, sampler.signal) ||
        fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, opening->tid}))
        return;
    void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return;
    if (fcntl(fd, F_SETFL, O_ASYNC))
        munmap(page, getpagesize());
    else
        opening->page = page;
}

void *own_event_open(uint32_t tid)
{
    /* Only the collector's own filters are known to let perf events be opened. */
    if (seccomp_filter_count() + 1 != sampler.channel.control->perf_event_filters)
        return NULL;
    DEFER_CANCELLATION;
    struct opening opening = {(pid_t)tid};
    run_with_own_descriptors(open_event, &opening);
    return opening.page;
}

void own_event_close(void *page)
{
    /* A bare child may not have the mapping. */
    if (page && process_is_ours())
        munmap(page, getpagesize());
}
