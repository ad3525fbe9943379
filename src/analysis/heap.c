/* Following the blocks through a recording, to find those in use at the peak and at the end. */
#include <string.h>
#include <sys/param.h>

#include "analysis/profile.h"
#include "base/scope.h"
#include "os/clock.h"

/* A block is young for a tenth of the recording, but no longer than this. */
#define YOUNG_AGE_MAX (10 * NS_PER_S)
/* How often the unproven blocks (events/heap.h) are looked through. */
#define PROVING_INTERVAL (HEAP_PROVING_TIME / 10)

static const struct event_measure definitions[HEAP_MEASURES] = {
    {MEASURE_PEAK, "peak", UNIT_BYTES, .is_default = true},
    {MEASURE_LIVE, "live", UNIT_BYTES},
    {MEASURE_ALLOCATED, "allocated", UNIT_BYTES},
    {MEASURE_ALLOCATIONS, "allocations", UNIT_COUNT},
    {MEASURE_MAPPED, "mapped", UNIT_BYTES},
    {MEASURE_MAPPED_LIVE, "mapped-live", UNIT_BYTES},
};

uint64_t estimate_error(const struct estimate *estimate)
{
    return (uint64_t)fmin(ceil(ERROR_DEVIATIONS * sqrt(estimate->variance)), 0x1p63);
}

static int define_measures(struct ownperf_profile *p, unsigned first, unsigned last)
{
    int err = 0;
    for (unsigned id = first; !err && id <= last; id++)
        err = measures_define(&p->measures, &p->strings, &definitions[heap_amount(id)]);
    return err;
}

size_t heap_samples(const struct heap *heap, const struct event *e,
                    struct event samples[HEAP_SAMPLES_MAX])
{
    const struct event_allocation *a = &e->allocation;
    const struct {
        uint8_t measure;
        uint64_t weight;
    } all[HEAP_SAMPLES_MAX] = {
        {MEASURE_ALLOCATED, a->is_mapping ? 0 : a->weight},
        {MEASURE_ALLOCATIONS, a->is_mapping ? 0 : a->count},
        {a->is_mapping ? MEASURE_MAPPED : MEASURE_PEAK, map_get(&heap->bytes_at_peak, a->block)},
        {a->is_mapping ? MEASURE_MAPPED_LIVE : MEASURE_LIVE, map_get(&heap->bytes_live, a->block)},
    };
    uint32_t stack = map_get(&heap->folded_stacks, a->stack) ?: a->stack;
    size_t count = 0;
    for (size_t i = 0; i < HEAP_SAMPLES_MAX; i++)
        if (all[i].weight)
            samples[count++] =
                (struct event){EVENT_SAMPLE, e->time,
                               .sample = {a->tid, stack, all[i].weight, .labels = a->labels,
                                          .measure = all[i].measure}};
    return count;
}

/* Until then there are no measures, so that nothing shows an unknown heap as an empty one. */
static int note_reached(struct ownperf_profile *p)
{
    p->heap.is_reached = true;
    return define_measures(p, MEASURE_PEAK, MEASURE_ALLOCATIONS);
}

static int accept_allocation(struct ownperf_profile *p, const struct event *e)
{
    const struct event_allocation *a = &e->allocation;
    if (!p->heap.is_recorded || !map_get(&p->tasks.thread_by_tid, a->tid) || !a->stack ||
        a->stack >= p->code.stacks.count || a->weight < a->size)
        return -EBADMSG;
    if (a->is_mapping) {
        uint32_t set;
        int err = define_measures(p, MEASURE_MAPPED, MEASURE_MAPPED_LIVE);
        return err ?: labels_add(&p->labels, &p->strings, a->labels, &set);
    }

    struct event samples[HEAP_SAMPLES_MAX];
    size_t count = heap_samples(&p->heap, e, samples);
    int err = p->heap.is_reached ? 0 : note_reached(p);
    for (size_t i = 0; !err && i < count; i++)
        err = samples_accept(p, &samples[i]);
    return err;
}

int heap_accept(struct ownperf_profile *p, const struct event *e)
{
    if (e->kind == EVENT_ALLOCATION)
        return accept_allocation(p, e);
    if (e->kind != EVENT_HEAP)
        return 0;
    p->heap.is_recorded = true;
    p->heap.interval = e->heap.interval;
    return e->heap.pid ? note_reached(p) : 0;
}

/* All of a block that is in use, or a part of it that was released. */
struct block {
    uint64_t id;
    uint64_t order; /* among the allocations, from 1 */
    uint64_t time;
    uint64_t bytes;
    double variance;
    uint32_t site; /* from 1; 0 if the filters leave it out */
    bool is_mapping;
    bool is_unproven;
    bool is_shown; /* to the observer */
};

struct space {
    uint64_t bytes;
    uint64_t last_change;           /* its time */
    double unproven_variance;       /* of the unproven blocks that are in use */
    double peak_height;             /* see note_height() */
    uint64_t peak_order, peak_time; /* the first is of the last allocation before the peak */
    VEC(struct block) released;     /* since the peak, of those that were in use at it */
};

struct ledger {
    struct consumer consumer;
    struct ownperf_profile *profile;
    struct heap_observer *observer; /* or NULL */
    const struct map *known_peak;   /* with an observer: the profile's `bytes_at_peak` */
    struct thread_replay threads;
    struct map contexts, site_by_context_and_stack;
    uint64_t epoch, last_release, allocations;

    VEC(struct block) blocks; /* in use, in no order */
    struct map place_by_block;
    struct space spaces[2]; /* by `is_mapping` */
    VEC(uint64_t) unproven; /* their IDs; some may have been released since */
    uint64_t next_proving;
    double heavy_variance; /* of all the heavy blocks that there have been */
};

static void ledger_free(struct ledger *l)
{
    map_free(&l->threads.by_tid);
    map_free(&l->contexts);
    map_free(&l->site_by_context_and_stack);
    vec_free(&l->blocks);
    vec_free(&l->unproven);
    map_free(&l->place_by_block);
    vec_free(&l->spaces[0].released);
    vec_free(&l->spaces[1].released);
}

static int find_site(struct ledger *l, struct heap_site site, uint32_t *number)
{
    struct heap *heap = &l->profile->heap;
    uint64_t context = map_pair(site.thread, site.labels);
    if (!map_get(&l->contexts, context) && map_put(&l->contexts, context, l->contexts.count + 1))
        return -ENOMEM;
    uint64_t key = map_pair(map_get(&l->contexts, context), site.stack);
    *number = map_get(&l->site_by_context_and_stack, key);
    if (*number)
        return 0;
    *number = site.number = heap->sites.count + 1;
    return vec_push(&heap->sites, site) ?: map_put(&l->site_by_context_and_stack, key, *number);
}

static void count(struct heap *heap, uint32_t site, unsigned amount, uint64_t value,
                  double variance)
{
    struct estimate more = {value != 0, value, variance};
    estimate_add(&heap->totals[amount], more);
    if (site)
        estimate_add(&heap->sites.at[site - 1].amounts[amount], more);
}

static int show_change(const struct ledger *l, const struct block *block, uint64_t time,
                       bool is_release)
{
    if (!block->is_shown)
        return 0;
    struct heap_change change = {time,        block->id, block->bytes, block->variance,
                                 block->site, is_release};
    return l->observer->change(l->observer, &change);
}

/* An unproven block is kept from the observer, unless it is part of the peak. */
static int show_allocation(const struct ledger *l, struct block *block, uint64_t time)
{
    if (!l->observer || block->is_mapping || block->is_shown)
        return 0;
    block->is_shown = !block->is_unproven || map_get(l->known_peak, block->id);
    return show_change(l, block, time, false);
}

/* The peak is where the height is greatest. */
static void note_height(const struct ledger *l, struct space *space)
{
    double height = (double)space->bytes - heap_doubt(space->unproven_variance);
    if (height <= space->peak_height)
        return;
    space->peak_height = height;
    space->peak_order = l->allocations;
    space->peak_time = space->last_change;
    space->released.count = 0;
}

/* Before a change at this time: count in full the blocks that are proven by now. */
static int prove_blocks(struct ledger *l, uint64_t time, bool is_end_of_process)
{
    if (!l->unproven.count || (time < l->next_proving && !is_end_of_process))
        return 0;
    struct space *space = &l->spaces[0];
    size_t kept = 0;
    int err = 0;
    space->unproven_variance = 0;
    vec_each (id, &l->unproven) {
        size_t place = map_get(&l->place_by_block, *id);
        if (!place)
            continue;
        struct block *block = &l->blocks.at[place - 1];
        block->is_unproven = !is_end_of_process && time < block->time + HEAP_PROVING_TIME;
        if (block->is_unproven) {
            space->unproven_variance += block->variance;
            l->unproven.at[kept++] = *id;
        } else if (!err) {
            err = show_allocation(l, block, space->last_change);
        }
    }
    l->unproven.count = kept;
    l->next_proving = time + PROVING_INTERVAL;
    note_height(l, space);
    return err;
}

static int on_allocation(struct ledger *l, const struct event *e)
{
    struct ownperf_profile *p = l->profile;
    const struct event_allocation *a = &e->allocation;
    uint32_t thread = map_get(&l->threads.by_tid, a->tid);
    const struct profile_thread *entry = &p->tasks.threads.at[thread];
    if (!p->tasks.processes.at[entry->process].selected || a->stack >= p->code.stacks.count ||
        map_get(&l->place_by_block, a->block))
        return 0;
    int err = prove_blocks(l, e->time, false);
    if (err)
        return err;

    struct block block = {a->block,
                          ++l->allocations,
                          e->time,
                          a->weight,
                          heap_variance(a->size, a->weight),
                          .is_mapping = a->is_mapping};
    block.is_unproven = !a->is_mapping && heap_is_heavy(p->heap.interval, a->size, a->weight);
    l->heavy_variance += block.is_unproven ? block.variance : 0;
    if (block.is_unproven && vec_push(&l->unproven, block.id))
        return -ENOMEM;
    struct heap_site site = {thread, a->stack, labels_find(&p->labels, a->labels)};
    if (profile_keeps(p, entry, e->time) && labels_keep(&p->labels, site.labels) &&
        find_site(l, site, &block.site))
        return -ENOMEM;
    if (!a->is_mapping) {
        double size = (double)MAX(a->size, 1);
        count(&p->heap, block.site, heap_amount(MEASURE_ALLOCATED), a->weight, block.variance);
        count(&p->heap, block.site, heap_amount(MEASURE_ALLOCATIONS), a->count,
              block.variance / size / size);
    }

    struct space *space = &l->spaces[block.is_mapping];
    space->bytes += block.bytes;
    space->last_change = e->time;
    space->unproven_variance += block.is_unproven ? block.variance : 0;
    note_height(l, space);
    if (vec_push(&l->blocks, block) || map_put(&l->place_by_block, block.id, l->blocks.count))
        return -ENOMEM;
    return show_allocation(l, vec_last(&l->blocks), e->time);
}

static int count_live(struct ledger *l, const struct block *block, bool is_young)
{
    struct heap *heap = &l->profile->heap;
    unsigned measure = block->is_mapping ? MEASURE_MAPPED_LIVE : MEASURE_LIVE;
    count(heap, block->site, heap_amount(measure), block->bytes, block->variance);
    if (!block->is_mapping && !is_young)
        count(heap, block->site, HEAP_LEAKED, block->bytes, block->variance);
    return block->bytes ? map_put(&heap->bytes_live, block->id, block->bytes) : 0;
}

/* Release so many bytes of the block at this index, or all of it for 0. */
static int release(struct ledger *l, size_t index, uint64_t bytes, enum release_cause cause,
                   uint64_t time)
{
    const bool is_end_of_process = cause == RELEASE_BY_EXIT || cause == RELEASE_BY_DEATH;
    int err = prove_blocks(l, time, is_end_of_process);
    if (err)
        return err;

    struct heap *heap = &l->profile->heap;
    struct block *block = &l->blocks.at[index], part = *block;
    struct space *space = &l->spaces[block->is_mapping];
    part.bytes = bytes ? MIN(bytes, block->bytes) : block->bytes;
    block->bytes -= part.bytes;
    space->bytes -= part.bytes;
    space->last_change = time;
    space->unproven_variance -= part.is_unproven ? part.variance : 0;

    err = show_change(l, &part, time, true);
    if (!err && part.order <= space->peak_order)
        err = vec_push(&space->released, part);
    if (is_end_of_process) {
        bool is_young = cause == RELEASE_BY_DEATH && time - part.time < heap->young_age;
        err = err ?: count_live(l, &part, is_young);
    } else if (cause != RELEASE_FREED) {
        heap->unknown += part.bytes;
    }
    if (err || block->bytes)
        return err;

    map_remove(&l->place_by_block, part.id);
    *block = l->blocks.at[--l->blocks.count];
    return index < l->blocks.count ? map_put(&l->place_by_block, block->id, index + 1) : 0;
}

static int release_all(struct ledger *l, enum release_cause cause, uint64_t time)
{
    int err = 0;
    while (!err && l->blocks.count)
        err = release(l, l->blocks.count - 1, 0, cause, time);
    return err;
}

static int on_release(struct ledger *l, const struct event *e)
{
    const struct event_release *r = &e->release;
    bool follows_gap = l->last_release && r->number != l->last_release + 1;
    l->last_release = r->number;
    int err = follows_gap ? release_all(l, RELEASE_UNKNOWN, e->time) : 0;
    size_t place = map_get(&l->place_by_block, r->block);
    return err || !place ? err : release(l, place - 1, r->bytes, r->cause, e->time);
}

/* A source that has started afresh knows none of the earlier blocks. */
static int on_heap(struct ledger *l, const struct event *e)
{
    if (e->heap.epoch == l->epoch)
        return 0;
    l->epoch = e->heap.epoch;
    l->last_release = 0;
    return release_all(l, RELEASE_UNKNOWN, e->time);
}

static void on_value(struct ownperf_profile *p, const struct event_value *value)
{
    uint32_t process = map_get(&p->tasks.process_by_pid, value->pid);
    if (value->amount > 0 && p->tasks.processes.at[process].selected &&
        !strcmp(value->name, RESIDENT_TRACK))
        p->heap.resident = MAX(p->heap.resident, (uint64_t)value->amount);
}

static int on_event(struct consumer *self, const struct event *e)
{
    struct ledger *l = (struct ledger *)self;
    switch (e->kind) {
    case EVENT_THREAD:
        return threads_replay(l->profile, &l->threads, e);
    case EVENT_HEAP:
        return on_heap(l, e);
    case EVENT_ALLOCATION:
        return on_allocation(l, e);
    case EVENT_RELEASE:
        return on_release(l, e);
    case EVENT_VALUE:
        on_value(l->profile, &e->value);
        return 0;
    default:
        return 0;
    }
}

/* Once every block has been released. */
static int count_peak(struct heap *heap, const struct space *space, unsigned measure)
{
    vec_each (part, &space->released) {
        count(heap, part->site, heap_amount(measure), part->bytes, part->variance);
        uint64_t bytes = map_get(&heap->bytes_at_peak, part->id) + part->bytes;
        if (bytes && map_put(&heap->bytes_at_peak, part->id, bytes))
            return -ENOMEM;
    }
    return 0;
}

/* What was allocated while the rings were crowded may have had no sample at all, and then no
 * sample's variance tells of it. So the totals allow for one that was missed, with the weight that
 * heavy samples had on average over all the bytes allocated. */
static void allow_for_unseen(struct heap *heap, double heavy_variance)
{
    if (heavy_variance == 0)
        return;
    double weight = heavy_variance / (double)heap->totals[heap_amount(MEASURE_ALLOCATED)].value;
    heap->unseen_variance = weight * weight;
    heap->totals[heap_amount(MEASURE_PEAK)].variance += heap->unseen_variance;
    heap->totals[heap_amount(MEASURE_LIVE)].variance += heap->unseen_variance;
    heap->totals[HEAP_LEAKED].variance += heap->unseen_variance;
}

static int add_tallies(struct ownperf_profile *p, uint8_t id)
{
    struct measure *measure = measures_find(&p->measures, id);
    const struct estimate *total = &p->heap.totals[heap_amount(id)];
    if (measure)
        measure->all = (struct amount){total->samples, total->value};
    vec_each (site, &p->heap.sites) {
        const struct estimate *amount = &site->amounts[heap_amount(id)];
        struct profile_tally tally = {site->thread, site->stack, {amount->samples, amount->value},
                                      site->labels, id,          RUN_ON_CPU};
        if (amount->value && vec_push(&p->tallies, tally))
            return -ENOMEM;
    }
    return 0;
}

int heap_add_up(struct ownperf_profile *p)
{
    static const uint8_t measures[] = {MEASURE_PEAK, MEASURE_LIVE, MEASURE_MAPPED,
                                       MEASURE_MAPPED_LIVE};
    struct heap *heap = &p->heap;
    if (!heap->is_recorded)
        return 0;
    scoped(ledger_free) struct ledger l = {{on_event}, .profile = p};
    heap->young_age = MIN((p->end - p->begin) / 10, YOUNG_AGE_MAX);
    int err = reader_play(p->reader, &l.consumer, NULL);
    err = err ?: release_all(&l, RELEASE_BY_DEATH, p->end);
    err = err ?: count_peak(heap, &l.spaces[0], MEASURE_PEAK);
    err = err ?: count_peak(heap, &l.spaces[1], MEASURE_MAPPED);
    allow_for_unseen(heap, l.heavy_variance);
    heap->peak_time = profile_elapsed(p, l.spaces[0].peak_time);
    for (size_t i = 0; !err && i < COUNT_OF(measures); i++)
        err = add_tallies(p, measures[i]);
    return err;
}

int heap_replay(const struct ownperf_profile *p, struct heap_observer *observer)
{
    /* The ledger adds to its profile's heap, so it gets an empty one. */
    struct ownperf_profile view = *p;
    view.heap = (struct heap){.interval = p->heap.interval};
    scoped(ledger_free) struct ledger l = {{on_event}, &view, observer, &p->heap.bytes_at_peak};
    int err = reader_play(p->reader, &l.consumer, NULL);
    heap_release(&view.heap);
    return err;
}

void heap_release(struct heap *heap)
{
    vec_free(&heap->sites);
    map_free(&heap->bytes_at_peak);
    map_free(&heap->bytes_live);
    map_free(&heap->folded_stacks);
}
