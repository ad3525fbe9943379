#include "os/perf_ring.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>

#include "base/scope.h"
#include "base/vec.h"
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

bool perf_attr_downgrade(struct perf_event_attr *attr)
{
    if (attr->read_format & PERF_READ_LOST)
        attr->read_format &= ~(uint64_t)PERF_READ_LOST;
    else if (attr->inherit_thread) /* since Linux 5.13 */
        attr->inherit_thread = 0;
    else if (attr->build_id) /* since Linux 5.12 */
        attr->build_id = 0;
    else
        return false;
    return true;
}

static int open_ring(struct perf_ring *ring, int cpu, uint64_t size, uint32_t watermark,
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

uint64_t perf_rings_budget(uint64_t memory)
{
    const uint64_t least = 64 << 20, part = 32;
    if (!memory)
        memory = (uint64_t)MAX(sysconf(_SC_PHYS_PAGES), 0) * getpagesize();
    return MAX(memory / part, least);
}

int perf_rings_open(struct perf_rings *rings, const cpu_set_t *cpus, uint64_t size,
                    uint32_t watermark, bool lossless)
{
    size_t count = CPU_COUNT(cpus);
    rings->at = calloc(count, sizeof *rings->at);
    rings->scratch = lossless ? malloc(PERF_RECORD_BYTES_MAX) : NULL;
    int err = !rings->at || (lossless && !rings->scratch) ? -ENOMEM : 0;
    for (int cpu = 0; !err && rings->count < count; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        err = open_ring(&rings->at[rings->count], cpu, size, watermark, lossless);
        rings->count += !err;
    }
    if (err)
        perf_rings_close(rings);
    return err;
}

void perf_rings_close(struct perf_rings *rings)
{
    vec_each (ring, rings) {
        munmap(ring->page, getpagesize() + ring->size);
        close(ring->fd);
    }
    free(rings->at);
    free(rings->scratch);
    *rings = (struct perf_rings){0};
}

void perf_rings_close_in_child(const struct perf_rings *rings)
{
    vec_each (ring, rings)
        close(ring->fd);
}

int perf_ring_feed(const struct perf_ring *ring, struct perf_event_attr *attr, pid_t tid,
                   struct perf_events *events)
{
    if (vec_reserve(events, events->count + 1))
        return -ENOMEM;
    scoped_fd int fd = sys_perf_event_open(attr, tid, ring->cpu, -1);
    if (fd < 0)
        return fd;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd))
        return -errno;
    events->at[events->count++] = take_fd(fd);
    return 0;
}

int perf_rings_feed(const struct perf_rings *rings, struct perf_event_attr *attr, pid_t tid,
                    struct perf_events *events)
{
    size_t before = events->count;
    int err = 0;
    for (size_t i = 0; !err && i < rings->count; i++)
        err = perf_ring_feed(&rings->at[i], attr, tid, events);
    if (err)
        perf_events_truncate(events, before);
    return err;
}

void perf_events_disable(const struct perf_events *events)
{
    vec_each (fd, events)
        ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
}

uint64_t perf_events_count_lost(const struct perf_events *events)
{
    uint64_t lost = 0, values[3];
    vec_each (fd, events)
        if (read(*fd, values, sizeof values) == sizeof values)
            lost += values[2];
    return lost;
}

void perf_events_truncate(struct perf_events *events, size_t count)
{
    while (events->count > count)
        close(events->at[--events->count]);
}

void perf_events_free(struct perf_events *events)
{
    perf_events_truncate(events, 0);
    vec_free(events);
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
