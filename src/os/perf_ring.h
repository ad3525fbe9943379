/* One CPU's perf ring. It belongs to an idle event of our own, so that it outlives any thread of
 * the program; the events that write to it are redirected there. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct perf_ring {
    int fd, cpu;
    struct perf_event_mmap_page *page; /* NULL: closed */
    const uint8_t *data;
    uint64_t size;
    uint64_t head, tail; /* as last read, and as far as consumed */
    bool lacks_ids;      /* of events, in its records */
};

/* The fields that an event needs in order to share a ring. */
struct perf_event_attr perf_ring_attr(uint32_t type, uint64_t config);

/* Its descriptor becomes readable whenever another `watermark` bytes are written. A ring that is
 * not `lossless` overwrites itself and need never be read. Returns a negative errno value, which
 * is -EPERM for the memlock limit, and sets no message. */
int perf_ring_open(struct perf_ring *ring, int cpu, uint64_t size, uint32_t watermark,
                   bool lossless);
void perf_ring_close(struct perf_ring *ring);

/* Open an event on the ring's CPU that writes to it. Returns the descriptor, or a negative errno
 * value without a message. */
int perf_ring_feed(const struct perf_ring *ring, struct perf_event_attr *attr, pid_t tid);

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

/* The record at the tail: in place, or in `scratch` (64 KiB) if it wraps. */
const void *perf_ring_record(const struct perf_ring *ring, size_t size, void *scratch);

/* Ordering: release; the kernel may overwrite the record from here on. */
static inline void perf_ring_consume(struct perf_ring *ring, size_t size)
{
    ring->tail += size;
    __atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_RELEASE);
}
