#include "agent/ring/ring.h"

static struct record *record_at(const struct ring *ring, uint64_t position)
{
    return (struct record *)(ring->data + (position & (ring->size - 1)));
}

static uint64_t bytes_to_end(const struct ring *ring, uint64_t position)
{
    return ring->size - (position & (ring->size - 1));
}

void *ring_reserve(const struct ring *ring, size_t bytes)
{
    uint64_t head = atomic_load_explicit(&ring->control->head, memory_order_relaxed);
    uint64_t tail = atomic_load_explicit(&ring->control->tail, memory_order_acquire);
    uint64_t size = record_size(bytes), to_end = bytes_to_end(ring, head);
    uint64_t padding = size > to_end ? to_end : 0;
    if (head - tail + padding + size > ring->size)
        return NULL;
    if (padding)
        ring_commit(ring, record_at(ring, head), 0, 0, padding);
    return record_at(ring, head + padding);
}

void ring_commit(const struct ring *ring, struct record *record, uint32_t type, uint64_t time,
                 size_t bytes)
{
    uint64_t head = atomic_load_explicit(&ring->control->head, memory_order_relaxed);
    *record = (struct record){record_size(bytes), type, time};
    atomic_store_explicit(&ring->control->head, head + record_size(bytes), memory_order_release);
}

enum ring_state ring_peek(const struct ring *ring, struct record *header, const void **record)
{
    for (;;) {
        uint64_t head = atomic_load_explicit(&ring->control->head, memory_order_acquire);
        uint64_t tail = atomic_load_explicit(&ring->control->tail, memory_order_relaxed);
        if (head == tail)
            return RING_EMPTY;
        if (head - tail > ring->size || tail != record_size(tail))
            return RING_CORRUPT;

        *record = record_at(ring, tail);
        *header = *(const volatile struct record *)*record;
        if (!header->size || header->size != record_size(header->size) ||
            header->size > head - tail || header->size > bytes_to_end(ring, tail))
            return RING_CORRUPT;
        if (header->type)
            return RING_RECORD;
        ring_consume(ring, header);
    }
}

void ring_consume(const struct ring *ring, const struct record *header)
{
    uint64_t tail = atomic_load_explicit(&ring->control->tail, memory_order_relaxed);
    atomic_store_explicit(&ring->control->tail, tail + header->size, memory_order_release);
}

uint64_t ring_used(const struct ring *ring)
{
    return atomic_load_explicit(&ring->control->head, memory_order_relaxed) -
           atomic_load_explicit(&ring->control->tail, memory_order_relaxed);
}
