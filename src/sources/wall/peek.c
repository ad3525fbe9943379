#include "sources/wall/peek.h"

enum {
    SWITCH_RECORD_MAX = 64
};

int peek_add_ring(struct peek *peek, const struct perf_ring *ring, uint64_t record_max)
{
    peek->record_max = record_max;
    return vec_push(&peek->rings, *ring);
}

static uint32_t field(const struct perf_ring *ring, size_t index)
{
    const volatile uint32_t *word = perf_ring_word(ring, 8 + index / 2 * 8);
    return word[index % 2];
}

static bool note(struct peek *peek, struct stir stir)
{
    const struct stir *last = peek->stirs.count ? vec_last(&peek->stirs) : NULL;
    return (last && last->tid == stir.tid && !stir.has_ended) || !vec_push(&peek->stirs, stir);
}

static bool read_records(struct peek *peek, struct perf_ring *ring)
{
    while (ring->tail < ring->head) {
        struct perf_event_header header =
            *(const struct perf_event_header *)perf_ring_word(ring, 0);
        if (!header.size || header.size % 8 || header.type == PERF_RECORD_LOST ||
            (header.type == PERF_RECORD_SWITCH &&
             !note(peek, (struct stir){field(ring, 0), field(ring, 1), false})) ||
            (header.type == PERF_RECORD_EXIT &&
             !note(peek, (struct stir){field(ring, 0), field(ring, 2), true})))
            return false;
        ring->tail += header.size;
    }
    return true;
}

/* What the collector has consumed, the kernel may overwrite: with the record that it is writing,
 * and one more from an interrupt. What it has not, may leave no room for a new one. */
static bool was_whole(const struct peek *peek, const struct perf_ring *ring, uint64_t from)
{
    atomic_thread_fence(memory_order_acquire);
    uint64_t consumed = __atomic_load_n(&ring->page->data_tail, __ATOMIC_ACQUIRE);
    uint64_t head = perf_ring_head(ring);
    return (consumed <= from || head - from + 2 * peek->record_max <= ring->size) &&
           head - consumed + SWITCH_RECORD_MAX <= ring->size;
}

bool peek_at_switches(struct peek *peek, struct roster *roster)
{
    bool whole = peek->rings.count;
    peek->stirs.count = 0;
    vec_each (ring, &peek->rings) {
        uint64_t from = ring->tail;
        ring->head = perf_ring_head(ring);
        whole = whole && ring->head - from <= ring->size && read_records(peek, ring) &&
                was_whole(peek, ring, from);
        ring->tail = ring->head;
    }
    if (!whole)
        return false;

    /* The rings are not in one order, so endings come last. */
    vec_each (stir, &peek->stirs)
        if (!stir->has_ended && stir->tid)
            roster_look_at(roster, stir->pid, stir->tid);
    vec_each (stir, &peek->stirs)
        if (stir->has_ended)
            roster_remove(roster, stir->tid);
    return true;
}

void peek_free(struct peek *peek)
{
    vec_free(&peek->rings);
    vec_free(&peek->stirs);
}
