/* A ring of records in shared memory, with one writer and one reader at a time.
 *
 * A record is never split: where it would cross the end, padding fills the rest. The reader may
 * be another process, and trusts nothing that it reads here. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ring_control {
    _Alignas(128) _Atomic uint64_t head; /* bytes ever written */
    _Alignas(128) _Atomic uint64_t tail; /* bytes ever read */
};

struct ring {
    struct ring_control *control;
    uint8_t *data;
    uint64_t size; /* a power of two */
};

struct record {
    uint32_t size; /* with this header; a multiple of its size */
    uint32_t type; /* 0: padding */
    uint64_t time;
};

static inline size_t record_size(size_t bytes)
{
    return (bytes + sizeof(struct record) - 1) & ~(sizeof(struct record) - 1);
}

/* Room for a record of up to `bytes`, or NULL if the ring is too full.
 * Signals: safe. Threads: the ring's owner only.
 * Ordering: acquire; pairs with the release in ring_consume(). */
void *ring_reserve(const struct ring *ring, size_t bytes);

/* Publish the record that ring_reserve() handed out, `bytes` long after all.
 * Signals: safe. Threads: the ring's owner only.
 * Ordering: release; pairs with the acquire in ring_peek(). */
void ring_commit(const struct ring *ring, struct record *record, uint32_t type, uint64_t time,
                 size_t bytes);

enum ring_state {
    RING_RECORD,
    RING_EMPTY,
    RING_CORRUPT,
};

/* Find the oldest record, and copy its header so that it cannot change after the checks. */
enum ring_state ring_peek(const struct ring *ring, struct record *header, const void **record);
void ring_consume(const struct ring *ring, const struct record *header);
uint64_t ring_used(const struct ring *ring);
