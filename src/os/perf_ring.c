#include "os/perf_ring.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>

#include "base/scope.h"
#include "os/sys.h"

struct perf_event_attr perf_ring_attr(uint32_t type, uint64_t config)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = type,
        .config = config,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC_RAW,
    };
}

int perf_ring_open(struct perf_ring *ring, int cpu, uint64_t size, uint32_t watermark,
                   bool lossless)
{
    struct perf_event_attr attr = perf_ring_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.watermark = 1;
    attr.wakeup_watermark = watermark;
    /* It hangs up when its thread ends, and the first is the likeliest to stay. */
    scoped_fd int fd = sys_perf_event_open(&attr, getpid(), cpu, -1);
    if (fd < 0)
        fd = sys_perf_event_open(&attr, 0, cpu, -1);
    if (fd < 0)
        return fd;

    size_t page = getpagesize();
    void *memory =
        mmap(NULL, page + size, PROT_READ | (lossless ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    *ring = (struct perf_ring){take_fd(fd), cpu, memory, (uint8_t *)memory + page, .size = size};
    return 0;
}

void perf_ring_close(struct perf_ring *ring)
{
    if (!ring->page)
        return;
    munmap(ring->page, getpagesize() + ring->size);
    close(ring->fd);
    ring->page = NULL;
}

int perf_ring_feed(const struct perf_ring *ring, struct perf_event_attr *attr, pid_t tid)
{
    scoped_fd int fd = sys_perf_event_open(attr, tid, ring->cpu, -1);
    if (fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd))
        return -errno;
    return take_fd(fd);
}

const void *perf_ring_record(const struct perf_ring *ring, size_t size, void *scratch)
{
    const uint8_t *start = perf_ring_word(ring, 0);
    size_t first = ring->data + ring->size - start;
    if (size <= first)
        return start;
    memcpy(mempcpy(scratch, start, first), ring->data, size - first);
    return scratch;
}
