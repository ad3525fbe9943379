/* Perf's rings, and the events that write to them.
 *
 * A ring belongs to an idle event of our own, so that it outlives any thread of the program. The
 * events that observe the program "feed" it: their output is redirected there. Functions here
 * return a negative errno value and set no message. */
#pragma once

#include <linux/perf_event.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    PERF_READ_LOST = 1 << 4, /* PERF_FORMAT_LOST, since Linux 6.0 */
    PERF_RECORD_BYTES_MAX = 1 << 16,
};

struct perf_ring {
    int fd, cpu;
    struct perf_event_mmap_page *page; /* NULL: closed */
    const uint8_t *data;
    uint64_t size;
    uint64_t head, tail; /* as last read, and as far as consumed */
    bool lacks_ids;      /* of events, in its records */
};

/* A ring for each CPU. A zeroed one has none. */
struct perf_rings {
    struct perf_ring *at;
    size_t count;
    void *scratch; /* for a record that wraps around the end of its ring */
};

/* The descriptors of events, as a VEC(int). A zeroed one is empty. */
struct perf_events {
    int *at;
    size_t count, room;
};

/* The fields that an event needs in order to share a ring. */
struct perf_event_attr perf_ring_attr(uint32_t type, uint64_t config);

/* After EINVAL: drop the newest feature that we can do without. False if none is left. */
bool perf_attr_downgrade(struct perf_event_attr *attr);

/* The most that one set of rings may take of a machine with so many bytes of memory, or with 0 of
 * this one. The memlock limit may allow less. */
uint64_t perf_rings_budget(uint64_t memory);

/* On all these CPUs or on none. A ring's descriptor becomes readable whenever another `watermark`
 * bytes are written. A ring that is not `lossless` overwrites itself and need never be read.
 * The error for the memlock limit is -EPERM. */
int perf_rings_open(struct perf_rings *rings, const cpu_set_t *cpus, uint64_t size,
                    uint32_t watermark, bool lossless);
void perf_rings_close(struct perf_rings *rings);

/* In a forked child, to which the kernel does not copy the mappings. */
void perf_rings_close_in_child(const struct perf_rings *rings);

/* Open an event for the thread on the ring's CPU, and add it to `events`. */
int perf_ring_feed(const struct perf_ring *ring, struct perf_event_attr *attr, pid_t tid,
                   struct perf_events *events);

/* The same for all the rings, or for none. */
int perf_rings_feed(const struct perf_rings *rings, struct perf_event_attr *attr, pid_t tid,
                    struct perf_events *events);

void perf_events_disable(const struct perf_events *events);

/* All the records that they could not write. Their `read_format` must be
 * PERF_FORMAT_TOTAL_TIME_RUNNING and, unless the kernel refused it, PERF_READ_LOST. */
uint64_t perf_events_count_lost(const struct perf_events *events);

/* Close all but the first `count`. */
void perf_events_truncate(struct perf_events *events, size_t count);
void perf_events_free(struct perf_events *events);

/* Ordering: acquire; pairs with the kernel's barrier before it moves the head. */
static inline uint64_t perf_ring_head(const struct perf_ring *ring)
{
    return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

/* The word at an offset from the tail. Records are whole words, so no word wraps. */
static inline const void *perf_ring_word(const struct perf_ring *ring, uint64_t offset)
{
    return ring->data + ((ring->tail + offset) & (ring->size - 1));
}

static inline const struct perf_event_header *perf_ring_header(const struct perf_ring *ring)
{
    return perf_ring_word(ring, 0);
}

/* A sample starts with these fields, and any other record ends with them. */
struct record_id {
    uint32_t pid, tid;
    uint64_t time, id;
};

static inline size_t perf_ring_id_size(const struct perf_ring *ring)
{
    return ring->lacks_ids ? offsetof(struct record_id, id) : sizeof(struct record_id);
}

/* Of the record at the tail, and UINT64_MAX if there is none. */
static inline uint64_t perf_ring_next_time(const struct perf_ring *ring)
{
    if (ring->tail == ring->head)
        return UINT64_MAX;
    const struct perf_event_header *header = perf_ring_header(ring);
    size_t at = header->type == PERF_RECORD_SAMPLE ? sizeof *header
                                                   : header->size - perf_ring_id_size(ring);
    return *(const uint64_t *)perf_ring_word(ring, at + offsetof(struct record_id, time));
}

/* The record at the tail: in place, or in `scratch` (PERF_RECORD_BYTES_MAX) if it wraps. */
const void *perf_ring_record(const struct perf_ring *ring, size_t size, void *scratch);

/* Start loading what follows the record at the tail, which has `size` bytes. Another CPU has
 * written it, and a sample is read from both ends: its stack's true size comes last. So this asks
 * for the end of the next record, whose start the last call asked for, and the start of another. */
static inline void perf_ring_prefetch_next(const struct perf_ring *ring, size_t size)
{
    const size_t line = 64, start = 12 * line;
    if (ring->head - ring->tail <= size)
        return;
    const struct perf_event_header *next = perf_ring_word(ring, size);
    size_t end = size + next->size;
    __builtin_prefetch(perf_ring_word(ring, end - sizeof(uint64_t)));
    for (size_t offset = 0; ring->head - ring->tail > end && offset < start; offset += line)
        __builtin_prefetch(perf_ring_word(ring, end + offset));
}

/* Ordering: release; the kernel may overwrite the record from here on. */
static inline void perf_ring_consume(struct perf_ring *ring, size_t size)
{
    ring->tail += size;
    __atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_RELEASE);
}
