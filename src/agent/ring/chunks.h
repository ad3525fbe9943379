/* A ring of traced events in shared memory, with one writer and one reader.
 *
 * It is cut into chunks. Within one, the writer only moves `hot.head` (trace_inline.h). A chunk
 * that is full passes to the reader, which frees it; a writer that may overwrite takes the oldest
 * back instead of dropping. Neither ever waits, and they never touch the same bytes at once. */
#pragma once

#include <ownperf/trace.h>
#include <stdatomic.h>

enum {
    CHUNKS_MIN = 4,
    CHUNKS_MAX = 16,
    CHUNK_FULL = 1,
    CHUNK_HELD = 2, /* by the reader */
    CHUNK_SEQUENCE = 4,
};

#define MARKER_NUMBER UINT32_MAX

struct __attribute__((packed)) traced_header {
    uint32_t number;
    uint16_t size, tag;
    uint64_t time;
};

struct ring_owner {
    uint32_t tid;
    char name[16];
};

/* Begins every chunk, and follows a change of owner. It is not counted as an event. */
struct __attribute__((packed)) chunk_marker {
    struct traced_header header;
    uint64_t written, dropped; /* events, in the ring's life so far */
    struct ring_owner owner;
};

/* Where the chunks are. The reader works out its own copy. */
struct chunk_layout {
    uint32_t start; /* from the struct chunk_ring */
    uint32_t bytes, count;
};

struct chunk_ring {
    struct ownperf_inline_ring hot;
    struct chunk_layout layout;
    uint32_t current;
    uint32_t end;        /* of the current chunk; 0: it is closed */
    uint32_t pinned;     /* a bit for each chunk that is being kept for a snapshot */
    uint32_t pinned_for; /* that snapshot's number */
    uint64_t written;    /* before the current chunk */
    struct ring_owner owner;
    _Atomic uint64_t dropped;
    _Atomic uint64_t sequence; /* of the newest chunk */

    _Alignas(128) struct chunk {
        _Atomic uint64_t state; /* 0: free; else its sequence times CHUNK_SEQUENCE, and flags */
        uint32_t end;           /* once it is full */
    } chunks[CHUNKS_MAX];
};

struct chunk_layout chunks_lay_out(uint32_t start, uint32_t bytes);

/* What a writer does when no chunk is free. */
struct chunk_policy {
    bool overwrite;
    /* The number of a snapshot that the collector has yet to take, or 0. What the ring holds when
     * the writer first sees that number is not overwritten, except for the two oldest chunks, which
     * take the newest events meanwhile. */
    uint32_t snapshot;
};

/* Have room for `size` bytes between the head and `end`. False if the event must be dropped.
 * Signals: safe. Threads: the owner only, with the ring busy. */
bool chunks_make_room(struct chunk_ring *ring, uint32_t size, struct chunk_policy policy,
                      uint64_t time);

/* Threads: the new owner, once the old one has ended. */
void chunks_take_over(struct chunk_ring *ring, const struct ring_owner *owner, uint64_t time);

/* How many chunks are full, and so await the reader. */
unsigned chunks_full(const struct chunk_ring *ring);

struct chunk_reader {
    struct chunk_ring *ring;
    struct chunk_layout layout;
    uint64_t sequence; /* of the chunk that was last held */
    uint32_t index, offset;
    bool full, corrupt;
};

/* Hold the oldest chunk that is no newer than `newest`, and give what has not been read of it.
 * Ordering: acquire; pairs with the releases in ownperf_inline_commit() and chunks_make_room(). */
bool chunks_hold(struct chunk_reader *reader, uint64_t newest, const uint8_t **data, size_t *size);

/* Returns whether the chunk was full, so that another may follow.
 * Ordering: release; pairs with the acquire in chunks_make_room(). */
bool chunks_release(struct chunk_reader *reader);
