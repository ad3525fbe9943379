#include "agent/ring/chunks.h"

#include <string.h>
#include <sys/param.h>

enum {
    CHUNK_BYTES_WANTED = 4096,
    SPARE_CHUNKS = 2, /* the reader holds one at most, so the writer always finds the other */
};

struct chunk_layout chunks_lay_out(uint32_t start, uint32_t bytes)
{
    uint32_t count = MIN(MAX(bytes / CHUNK_BYTES_WANTED, CHUNKS_MIN), CHUNKS_MAX);
    return (struct chunk_layout){start, bytes / count & ~63U, count};
}

static uint64_t head_of(const struct chunk_ring *ring)
{
    return __atomic_load_n(&ring->hot.head, __ATOMIC_ACQUIRE);
}

static void put_marker(struct chunk_ring *ring, uint64_t head, uint64_t time)
{
    struct chunk_marker marker = {{MARKER_NUMBER, sizeof marker, 0, time},
                                  ring->written + (head >> 32),
                                  atomic_load_explicit(&ring->dropped, memory_order_relaxed),
                                  ring->owner};
    memcpy((char *)ring + (uint32_t)head, &marker, sizeof marker);
    __atomic_store_n(&ring->hot.head, head + sizeof marker, __ATOMIC_RELEASE);
}

static void close_chunk(struct chunk_ring *ring)
{
    uint64_t head = head_of(ring);
    __atomic_store_n(&ring->hot.limit, 0, __ATOMIC_RELAXED);
    if (!ring->end)
        return;
    ring->end = 0;
    ring->written += head >> 32;
    ring->chunks[ring->current].end = (uint32_t)head;
    atomic_fetch_or_explicit(&ring->chunks[ring->current].state, CHUNK_FULL, memory_order_release);
}

/* A free chunk counts as oldest. Returns -1 if all are left out. */
static int oldest_chunk(const struct chunk_ring *ring, uint32_t left_out)
{
    int oldest = -1;
    uint64_t least = UINT64_MAX;
    for (uint32_t i = 0; i < ring->layout.count; i++) {
        uint64_t state = atomic_load_explicit(&ring->chunks[i].state, memory_order_relaxed);
        if (!(left_out >> i & 1) && state < least) {
            least = state;
            oldest = (int)i;
        }
    }
    return oldest;
}

static void pin(struct chunk_ring *ring, uint32_t snapshot)
{
    uint32_t spare = 0;
    for (int i = 0; snapshot && i < SPARE_CHUNKS; i++)
        spare |= 1U << (oldest_chunk(ring, spare) & (CHUNKS_MAX - 1));
    ring->pinned = snapshot ? ~spare : 0;
    ring->pinned_for = snapshot;
}

static int take_oldest(struct chunk_ring *ring, uint32_t snapshot)
{
    if (snapshot != ring->pinned_for)
        pin(ring, snapshot);
    /* The reader frees pinned chunks as it goes, and those are of use again. */
    for (uint32_t i = 0; ring->pinned && i < ring->layout.count; i++)
        if (!atomic_load_explicit(&ring->chunks[i].state, memory_order_relaxed))
            ring->pinned &= ~(1U << i);

    /* A second round is for a reader that moved on to the other spare chunk meanwhile. */
    for (int round = 0; round < 2; round++) {
        uint32_t tried = ring->pinned;
        for (int i; (i = oldest_chunk(ring, tried)) >= 0; tried |= 1U << i) {
            uint64_t state = atomic_load_explicit(&ring->chunks[i].state, memory_order_relaxed);
            if (!(state & CHUNK_HELD) &&
                atomic_compare_exchange_strong(&ring->chunks[i].state, &state, 0))
                return i;
        }
    }
    return -1;
}

static int take_free(const struct chunk_ring *ring)
{
    uint32_t next = ring->current + 1 < ring->layout.count ? ring->current + 1 : 0;
    return atomic_load_explicit(&ring->chunks[next].state, memory_order_acquire) ? -1 : (int)next;
}

bool chunks_make_room(struct chunk_ring *ring, uint32_t size, struct chunk_policy policy,
                      uint64_t time)
{
    if ((uint32_t)head_of(ring) + size <= ring->end)
        return true;
    if (size + sizeof(struct chunk_marker) > ring->layout.bytes)
        return false;
    close_chunk(ring);
    int next = policy.overwrite ? take_oldest(ring, policy.snapshot) : take_free(ring);
    if (next < 0)
        return false;

    uint32_t start = ring->layout.start + next * ring->layout.bytes;
    uint64_t sequence = atomic_load_explicit(&ring->sequence, memory_order_relaxed) + 1;
    ring->current = next;
    ring->end = start + ring->layout.bytes;
    put_marker(ring, start, time);
    atomic_store_explicit(&ring->chunks[next].state, sequence * CHUNK_SEQUENCE,
                          memory_order_release);
    atomic_store_explicit(&ring->sequence, sequence, memory_order_release);
    return true;
}

void chunks_take_over(struct chunk_ring *ring, const struct ring_owner *owner, uint64_t time)
{
    uint64_t head = head_of(ring);
    ring->hot.busy = 0;
    ring->owner = *owner;
    if ((uint32_t)head + sizeof(struct chunk_marker) <= ring->end)
        put_marker(ring, head, time);
    else
        close_chunk(ring);
}

unsigned chunks_full(const struct chunk_ring *ring)
{
    unsigned count = 0;
    for (int i = 0; i < CHUNKS_MAX; i++)
        count += atomic_load_explicit(&ring->chunks[i].state, memory_order_relaxed) & CHUNK_FULL;
    return count;
}

/* Returns the state that it had, or 0 if there is none to hold. */
static uint64_t hold_oldest(struct chunk_reader *reader, uint64_t newest)
{
    struct chunk *chunks = reader->ring->chunks;
    for (int tries = 0; tries < 4 * CHUNKS_MAX; tries++) {
        uint64_t least = UINT64_MAX;
        for (uint32_t i = 0; i < reader->layout.count; i++) {
            uint64_t state = atomic_load_explicit(&chunks[i].state, memory_order_relaxed);
            if (state && state < least) {
                least = state;
                reader->index = i;
            }
        }
        if (least == UINT64_MAX || least / CHUNK_SEQUENCE > newest)
            break;
        if (atomic_compare_exchange_strong(&chunks[reader->index].state, &least,
                                           least | CHUNK_HELD))
            return least;
    }
    return 0;
}

bool chunks_hold(struct chunk_reader *reader, uint64_t newest, const uint8_t **data, size_t *size)
{
    uint64_t sequence = reader->corrupt ? 0 : hold_oldest(reader, newest) / CHUNK_SEQUENCE;
    if (!sequence)
        return false;

    /* If the chunk is not full after the head was read, the head was within it. */
    struct chunk *chunk = &reader->ring->chunks[reader->index];
    uint32_t end = (uint32_t)head_of(reader->ring);
    reader->full = atomic_load_explicit(&chunk->state, memory_order_acquire) & CHUNK_FULL;
    if (reader->full)
        end = chunk->end;

    uint32_t start = reader->layout.start + reader->index * reader->layout.bytes;
    uint32_t from = sequence == reader->sequence ? reader->offset : start;
    reader->corrupt = sequence < reader->sequence || from < start || end < from ||
                      end - start > reader->layout.bytes;
    reader->sequence = sequence;
    reader->offset = end;
    *data = (const uint8_t *)reader->ring + from;
    *size = end - from;
    return !reader->corrupt;
}

bool chunks_release(struct chunk_reader *reader)
{
    _Atomic uint64_t *state = &reader->ring->chunks[reader->index].state;
    atomic_fetch_and_explicit(state, reader->full ? 0 : ~(uint64_t)CHUNK_HELD,
                              memory_order_release);
    return reader->full;
}
