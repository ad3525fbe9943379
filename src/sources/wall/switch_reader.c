#include "sources/wall/switch_reader.h"

enum {
    SWITCH_RECORD_MAX = 64
};

int switch_reader_add_ring(struct switch_reader *reader, const struct perf_ring *ring,
                           uint64_t record_max)
{
    reader->record_max = record_max;
    return vec_push(&reader->rings, *ring);
}

static uint32_t field(const struct perf_ring *ring, size_t index)
{
    const volatile uint32_t *word = perf_ring_word(ring, 8 + index / 2 * 8);
    return word[index % 2];
}

static bool add_activity(struct switch_reader *reader, struct thread_activity seen)
{
    const struct thread_activity *last =
        reader->activity.count ? vec_last(&reader->activity) : NULL;
    return (last && last->tid == seen.tid && !seen.has_ended) || !vec_push(&reader->activity, seen);
}

static bool read_records(struct switch_reader *reader, struct perf_ring *ring)
{
    while (ring->tail < ring->head) {
        struct perf_event_header header =
            *(const struct perf_event_header *)perf_ring_word(ring, 0);
        if (!header.size || header.size % 8 || header.type == PERF_RECORD_LOST ||
            (header.type == PERF_RECORD_SWITCH &&
             !add_activity(reader,
                           (struct thread_activity){field(ring, 0), field(ring, 1), false})) ||
            (header.type == PERF_RECORD_EXIT &&
             !add_activity(reader, (struct thread_activity){field(ring, 0), field(ring, 2), true})))
            return false;
        ring->tail += header.size;
    }
    return true;
}

/* What the collector has consumed, the kernel may overwrite: with the record that it is writing,
 * and one more from an interrupt. What it has not, may leave no room for a new one. */
static bool was_whole(const struct switch_reader *reader, const struct perf_ring *ring,
                      uint64_t from)
{
    atomic_thread_fence(memory_order_acquire);
    uint64_t consumed = __atomic_load_n(&ring->page->data_tail, __ATOMIC_ACQUIRE);
    uint64_t head = perf_ring_head(ring);
    return (consumed <= from || head - from + 2 * reader->record_max <= ring->size) &&
           head - consumed + SWITCH_RECORD_MAX <= ring->size;
}

bool switch_reader_poll(struct switch_reader *reader, struct thread_monitor *monitor)
{
    bool whole = reader->rings.count;
    reader->activity.count = 0;
    vec_each (ring, &reader->rings) {
        uint64_t from = ring->tail;
        ring->head = perf_ring_head(ring);
        whole = whole && ring->head - from <= ring->size && read_records(reader, ring) &&
                was_whole(reader, ring, from);
        ring->tail = ring->head;
    }
    if (!whole)
        return false;

    /* The rings are not in one order, so endings come last. */
    vec_each (seen, &reader->activity)
        if (!seen->has_ended && seen->tid)
            monitor_look_at(monitor, seen->pid, seen->tid);
    vec_each (seen, &reader->activity)
        if (seen->has_ended)
            monitor_remove(monitor, seen->tid);
    return true;
}

void switch_reader_free(struct switch_reader *reader)
{
    vec_free(&reader->rings);
    vec_free(&reader->activity);
}
