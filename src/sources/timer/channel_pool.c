#include "sources/timer/channel_pool.h"

#include "os/clock.h"

/* Pooled channels take up memory that the program may need, so they are kept only while processes
 * come and go quickly. */
#define OFFER_LIFETIME NS_PER_S

enum {
    POOL_BYTES_MAX = 32 << 20
};

static uint64_t ring_size(const struct channel_reader *reader)
{
    return reader->rings[0].size;
}

/* Returns whether the channel is still on offer. */
static bool review(const struct pooled_channel *pooled, _Atomic uint32_t *slot,
                   uint32_t least_bytes, uint64_t now)
{
    struct channel_reader *reader = pooled->reader;
    uint32_t offer = reader->number + 1;
    bool is_wanted = !reader->done && now - pooled->offered_at < OFFER_LIFETIME &&
                     ring_size(reader) >= least_bytes;
    if (is_wanted)
        return *slot == offer;
    if (atomic_compare_exchange_strong(slot, &offer, 0))
        reader->done = true;
    return false;
}

/* False if something of the process before may still be at work in the channel. That can be a
 * thread that has yet to die, or a child that was made by a bare clone. */
static bool empty_channel(struct channel_reader *reader)
{
    struct segment *segment = reader->first;
    if (atomic_exchange(&segment->claimed, true))
        return false;
    segment->generation++;
    if (segment->may_grow)
        return false;

    segment->control.head = 0;
    segment->control.tail = 0;
    segment->dropped = 0;
    memset(segment->dropped_messages, 0, sizeof segment->dropped_messages);
    segment->signalled_tid = 0;
    segment->traced = false;
    segment->is_vacated = false;
    segment->claimed = false;
    reader->pid = reader->pid_base = 0;
    reader->dropped = 0;
    reader->done = reader->has_tracer = false;
    return true;
}

static bool is_fit(const struct channel_reader *reader, uint32_t least_bytes)
{
    return reader->done && reader->ring_count == 1 && reader->first->is_vacated &&
           ring_size(reader) >= least_bytes;
}

uint64_t channel_pool_renew(struct channel_pool *pool, struct channel_folder *folder, uint64_t now)
{
    struct channel_control *control = folder->control;
    uint32_t least_bytes = control->ring_bytes;
    uint64_t bytes = 0;
    for (size_t i = 0; i < CHANNEL_SPARES; i++) {
        struct pooled_channel *pooled = &pool->slots[i];
        if (pooled->reader && review(pooled, &control->spares[i], least_bytes, now))
            bytes += ring_size(pooled->reader);
        else
            pooled->reader = NULL;
    }

    size_t next = 0;
    vec_each (reader, &folder->readers) {
        while (next < CHANNEL_SPARES && pool->slots[next].reader)
            next++;
        if (next == CHANNEL_SPARES || bytes >= POOL_BYTES_MAX)
            break;
        if (!is_fit(*reader, least_bytes) || !empty_channel(*reader))
            continue;
        pool->slots[next] = (struct pooled_channel){*reader, now};
        control->spares[next] = (*reader)->number + 1;
        bytes += ring_size(*reader);
    }
    return bytes;
}
