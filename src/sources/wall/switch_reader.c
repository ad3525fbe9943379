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

/* The 32-bit field of this index, after the header of the record at the tail. */
static uint32_t field(const struct perf_ring *ring, size_t index)
{
    const volatile uint32_t *word = perf_ring_word(ring, 8 + index / 2 * 8);
    return word[index % 2];
}

/* False when out of memory. */
static bool add_activity(struct switch_reader *reader, uint32_t pid, uint32_t tid, bool has_ended)
{
    if (!has_ended && reader->activity.count && vec_last(&reader->activity)->tid == tid)
        return true;
    return vec_push(&reader->activity, (struct thread_activity){pid, tid, has_ended}) == 0;
}

/* False if records are missing or make no sense. */
static bool read_records(struct switch_reader *reader, struct perf_ring *ring)
{
    while (ring->tail < ring->head) {
        struct perf_event_header header = *perf_ring_header(ring);
        bool has_ended = header.type == PERF_RECORD_EXIT;
        if (!header.size || header.size % 8 || header.type == PERF_RECORD_LOST)
            return false;
        if ((has_ended || header.type == PERF_RECORD_SWITCH) &&
            !add_activity(reader, field(ring, 0), field(ring, has_ended ? 2 : 1), has_ended))
            return false;
        ring->tail += header.size;
    }
    return true;
}

/* Whether the records just read were intact, and none was dropped. The kernel may overwrite what
 * the collector has consumed, with the record that it is writing and one more from an interrupt.
 * What the collector has not consumed may leave no room for a new record. */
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
