/* Choosing the size of each thread's buffer.
 *
 * A thread takes its buffer, a sixteenth as much (at least a page) for the kernel's notes, and
 * one page more: 1,092 KiB at shift 8. With no shift given, each new thread gets the largest up
 * to 8 that suits the budget, the memlock limit and the number of threads. A shift that is given
 * is never lowered. A thread that does not fit runs untraced until another ends. The same goes
 * for descriptors, of which the upper half of the limit is left to a program that records
 * itself. */
#include "sources/pt/budget.h"

#include <linux/capability.h>
#include <ownperf/recording.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/machine.h"
#include "os/procfs.h"
#include "recording/pt_files.h"

enum {
    SHIFT_DEFAULT = 8,
    THREADS_PLANNED = 1024,
    LIMIT_DEFAULT = 256 << 20,
    DISK_PER_MEMORY = 16,
};

uint64_t pt_buffer_cost(unsigned shift)
{
    return (1 + pt_record_pages(shift) + ((uint64_t)1 << shift)) * PT_PAGE;
}

static bool may_lock_any(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    long paranoid = 0;
    syscall(SYS_capget, &header, held);
    machine_sysctl("perf_event_paranoid", &paranoid);
    return paranoid < 0 || held[0].effective & CAP_TO_MASK(CAP_IPC_LOCK);
}

/* A user has an allowance for each CPU. What goes beyond is pinned, up to the memlock limit. */
static uint64_t guess_lockable(void)
{
    struct rlimit limit;
    long allowance = 0, pinned = 0;
    if (may_lock_any() || getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return UINT64_MAX;
    proc_status(getpid(), "VmPin", &pinned);
    if (!pinned)
        machine_sysctl("perf_event_mlock_kb", &allowance);
    long kib = (long)(limit.rlim_cur >> 10) + allowance * sysconf(_SC_NPROCESSORS_ONLN) - pinned;
    return kib > 0 ? (uint64_t)kib << 10 : 0;
}

struct pt_budget pt_budget_new(uint64_t limit)
{
    return (struct pt_budget){limit ?: LIMIT_DEFAULT, guess_lockable(), 0, 0};
}

uint64_t pt_disk_limit(int folder, uint64_t memory_limit)
{
    uint64_t memory = MIN(MAX(memory_limit, LIMIT_DEFAULT), UINT64_MAX / DISK_PER_MEMORY);
    uint64_t limit = memory * DISK_PER_MEMORY;
    struct statvfs disk;
    if (fstatvfs(folder, &disk) || !disk.f_blocks) /* some file systems state no size */
        return limit;
    return MIN(limit, (uint64_t)disk.f_bavail * disk.f_frsize / 2);
}

/* Room for the smallest buffer is set aside for the threads that may come. The rest is shared as if
 * as many threads again were to come, so sizes fall as threads are added. */
unsigned pt_budget_shift(const struct pt_budget *b, size_t threads)
{
    uint64_t most = b->limit < b->lockable ? b->limit : b->lockable;
    uint64_t left = most > b->used ? most - b->used : 0;
    uint64_t planned =
        b->buffers && b->buffers < THREADS_PLANNED ? THREADS_PLANNED - b->buffers : 0;
    uint64_t aside = planned * pt_buffer_cost(OWNPERF_KERNEL_TRACE_SHIFT_MIN);
    aside = aside < most / 2 ? aside : most / 2;
    left = left > aside ? left - aside : 0;
    size_t waiting = threads > b->buffers ? threads - b->buffers : 1;
    uint64_t share = left / (waiting > b->buffers ? waiting : b->buffers);
    unsigned shift = SHIFT_DEFAULT;
    while (shift > OWNPERF_KERNEL_TRACE_SHIFT_MIN && pt_buffer_cost(shift) > share)
        shift--;
    return shift;
}
