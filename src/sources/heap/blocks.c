/* Giving each sampled block its number and its weight, and matching its release to it. */
#include <math.h>
#include <sys/param.h>

#include "base/search.h"
#include "sources/heap/source.h"

enum {
    /* A track shows a change of more than one part in this many. */
    TRACK_PARTS = 128
};

/* No real block is larger, and sums of such cannot overflow in any real recording. */
#define SIZE_LIMIT (UINT64_C(1) << 48)

static struct output *output_of(const struct heap_source *s)
{
    return &s->source.set->collector->out;
}

static void show_track(struct heap_source *s, const struct heap_process *p,
                       struct memory_track *track, const char *name)
{
    uint64_t change = MAX(track->bytes, track->shown) - MIN(track->bytes, track->shown);
    if (change <= track->shown / TRACK_PARTS)
        return;
    track->shown = track->bytes;
    track->most_shown = MAX(track->most_shown, track->shown);
    EMIT(output_of(s), EVENT_VALUE, .value = {p->pid, name, UNIT_BYTES, (int64_t)track->bytes});
}

static uint64_t believed_weight(const struct heap_process *p)
{
    return p->weight - (uint64_t)fmin(heap_doubt(p->unproven_variance), (double)p->unproven_weight);
}

/* The block at this address is no longer among the unproven ones, if it was. */
static void end_doubt(struct heap_process *p, uint64_t address)
{
    uint64_t size = map_get(&p->unproven_sizes, address);
    if (!size)
        return;
    uint64_t weight = map_get(&p->weight_by_address, address);
    map_remove(&p->unproven_sizes, address);
    p->unproven_weight -= weight;
    p->unproven_variance -= heap_variance(size, weight);
    if (!p->unproven_weight)
        p->unproven_variance = 0; /* whatever rounding has left */
}

/* Count in full the blocks that have lived long enough by this time. */
static void prove_blocks(struct heap_process *p, uint64_t time)
{
    size_t kept = 0;
    vec_each (each, &p->unproven) {
        if (map_get(&p->block_by_address, each->address) != each->block)
            continue;
        if (time < each->time + HEAP_PROVING_TIME)
            p->unproven.at[kept++] = *each;
        else
            end_doubt(p, each->address);
    }
    p->unproven.count = kept;
    p->heap.bytes = believed_weight(p);
}

static void begin_doubt(struct heap_source *s, struct heap_process *p, uint64_t address,
                        uint64_t size, uint64_t weight)
{
    struct output *out = output_of(s);
    struct unproven_block block = {address, s->epoch + s->blocks, out->time};
    if (output_failed(out, vec_push(&p->unproven, block)) ||
        output_failed(out, map_put(&p->unproven_sizes, address, size)))
        return;
    p->unproven_weight += weight;
    p->unproven_variance += heap_variance(size, weight);
}

void heap_show_tracks(struct heap_source *s, struct heap_process *p)
{
    prove_blocks(p, output_of(s)->time);
    show_track(s, p, &p->heap, HEAP_TRACK);
    show_track(s, p, &p->mapped, MAPPED_TRACK);
    show_track(s, p, &p->resident, RESIDENT_TRACK);
}

/* A track shows each new height, however short it is. */
static void lower_track(struct heap_source *s, const struct heap_process *p,
                        struct memory_track *track, const char *name, uint64_t remaining)
{
    if (track->bytes > track->most_shown)
        show_track(s, p, track, name);
    track->bytes = remaining;
}

/* `bytes` is 0 for all that remains of the block. */
static void emit_release(struct heap_source *s, uint64_t block, uint64_t bytes,
                         enum release_cause cause)
{
    EMIT(output_of(s), EVENT_RELEASE, .release = {s->epoch + ++s->releases, block, bytes, cause});
}

/* Returns whether the block is to be followed. */
static bool emit_allocation(struct heap_source *s, const struct heap_process *p,
                            const struct capture *capture, struct event_allocation allocation)
{
    struct collector *c = s->source.set->collector;
    struct thread *thread = capture->thread;
    allocation.tid = thread->tid;
    allocation.block = s->epoch + ++s->blocks;
    allocation.stack = collector_stack(c, capture);
    allocation.labels = providers_labels(c, thread);
    tasks_announce(&c->tasks, thread);
    EMIT(&c->out, EVENT_ALLOCATION, .allocation = allocation);
    if (c->out.time > p->doubtful_until)
        return true;
    emit_release(s, allocation.block, 0, RELEASE_UNKNOWN);
    return false;
}

/* Up or down at random, so that sums stay unbiased. */
static uint64_t round_fairly(struct heap_source *s, double value)
{
    return (uint64_t)(value + erand48(s->random));
}

void heap_allocate(struct heap_source *s, struct heap_process *p, const struct message *message,
                   const struct capture *capture)
{
    uint64_t address = message->values[HEAP_ADDRESS], size = message->values[HEAP_SIZE];
    uint64_t interval = message->values[HEAP_INTERVAL];
    bool is_exact = interval == HEAP_INTERVAL_EXACT;
    if (size > SIZE_LIMIT || !interval || interval > SIZE_LIMIT || (!size && !is_exact))
        return;
    heap_free(s, p, address); /* in case it was, by some way that we do not intercept */

    struct event_allocation allocation = {.size = size, .weight = size, .count = 1};
    if (!is_exact) {
        double chance = -expm1(-(double)size / (double)interval);
        allocation.weight = (uint64_t)llround((double)size / chance);
        allocation.count = round_fairly(s, 1 / chance);
    }
    if (!emit_allocation(s, p, capture, allocation))
        return;
    output_failed(output_of(s), map_put(&p->block_by_address, address, s->epoch + s->blocks));
    if (allocation.weight)
        output_failed(output_of(s), map_put(&p->weight_by_address, address, allocation.weight));
    if (heap_is_heavy(s->source.request->options.heap_interval, size, allocation.weight))
        begin_doubt(s, p, address, size, allocation.weight);
    p->weight += allocation.weight;
    p->heap.bytes = believed_weight(p);
}

void heap_free(struct heap_source *s, struct heap_process *p, uint64_t address)
{
    uint64_t block = map_get(&p->block_by_address, address);
    if (!block)
        return;
    end_doubt(p, address);
    p->weight -= map_get(&p->weight_by_address, address);
    lower_track(s, p, &p->heap, HEAP_TRACK, believed_weight(p));
    map_remove(&p->block_by_address, address);
    map_remove(&p->weight_by_address, address);
    emit_release(s, block, 0, RELEASE_FREED);
}

/* The whole pages that a message names. False if it makes no sense. */
static bool take_range(const struct message *message, struct mapped_range *range)
{
    uint64_t page = getpagesize(), size = message->values[HEAP_SIZE];
    range->start = message->values[HEAP_ADDRESS];
    range->end = range->start + roundup(size, page);
    return size <= SIZE_LIMIT && range->start % page == 0 && range->end > range->start;
}

/* The index of the first mapping that ends after the address. */
static size_t find_mapping(const struct heap_process *p, uint64_t address)
{
    return count_leading(i, p->mappings.count, p->mappings.at[i].end <= address);
}

static void insert_mapping(struct heap_source *s, struct heap_process *p, struct mapped_range range)
{
    size_t i = find_mapping(p, range.start), count = p->mappings.count;
    if (output_failed(output_of(s), vec_push(&p->mappings, range)))
        return;
    memmove(&p->mappings.at[i + 1], &p->mappings.at[i], (count - i) * sizeof range);
    p->mappings.at[i] = range;
}

/* Returns whether any of it was mapped. */
static bool cut_out(struct heap_source *s, struct heap_process *p, struct mapped_range hole)
{
    for (bool has_cut = false;; has_cut = true) {
        size_t i = find_mapping(p, hole.start);
        if (i == p->mappings.count || p->mappings.at[i].start >= hole.end)
            return has_cut;
        struct mapped_range old = p->mappings.at[i];
        memmove(&p->mappings.at[i], &p->mappings.at[i + 1], (--p->mappings.count - i) * sizeof old);
        if (old.start < hole.start)
            insert_mapping(s, p, (struct mapped_range){old.start, hole.start, old.block});
        if (old.end > hole.end)
            insert_mapping(s, p, (struct mapped_range){hole.end, old.end, old.block});

        uint64_t bytes = MIN(old.end, hole.end) - MAX(old.start, hole.start);
        lower_track(s, p, &p->mapped, MAPPED_TRACK, p->mapped.bytes - bytes);
        emit_release(s, old.block, bytes, RELEASE_FREED);
    }
}

void heap_map(struct heap_source *s, struct heap_process *p, const struct message *message,
              const struct capture *capture)
{
    struct mapped_range range;
    if (!take_range(message, &range))
        return;
    cut_out(s, p, range);
    if (message->values[HEAP_FLAGS] & HEAP_BY_REMAPPING) {
        if (!map_get(&p->remapping_threads, capture->thread->tid))
            return;
        map_remove(&p->remapping_threads, capture->thread->tid);
    }

    uint64_t size = range.end - range.start;
    struct event_allocation mapping = {.size = size, .weight = size, .count = 1, .is_mapping = 1};
    if (!emit_allocation(s, p, capture, mapping))
        return;
    range.block = s->epoch + s->blocks;
    insert_mapping(s, p, range);
    p->mapped.bytes += size;
}

void heap_unmap(struct heap_source *s, struct heap_process *p, const struct message *message,
                uint32_t tid)
{
    struct mapped_range range;
    if (take_range(message, &range) && cut_out(s, p, range) &&
        message->values[HEAP_FLAGS] & HEAP_BY_REMAPPING)
        output_failed(output_of(s), map_put(&p->remapping_threads, tid, 1));
}

void heap_release_all(struct heap_source *s, struct heap_process *p, enum release_cause cause)
{
    prove_blocks(p, UINT64_MAX);
    heap_show_tracks(s, p);
    for (size_t i = 0; i < p->block_by_address.size; i++)
        if (p->block_by_address.slots[i].value)
            emit_release(s, p->block_by_address.slots[i].value, 0, cause);
    vec_each (range, &p->mappings)
        emit_release(s, range->block, 0, cause);
    map_free(&p->block_by_address);
    map_free(&p->weight_by_address);
    map_free(&p->remapping_threads);
    vec_free(&p->mappings);
    p->weight = p->heap.bytes = p->mapped.bytes = 0;
}
