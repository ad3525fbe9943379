/* Regions: named stretches of a program, each with a tally of its counters for every thread. */
#include <ownperf/regions.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "agent/counters/handle.h"
#include "base/error.h"

enum {
    ENDED_THREADS_KEPT = 256,
    COST_ROUNDS = 63
};

/* One region on one thread. The thread writes it under `sequence`, which is odd meanwhile. */
struct tally {
    struct ownperf_region *region;
    TAILQ_ENTRY(tally) link;
    pid_t thread;
    unsigned depth;
    int begin_flags;
    unsigned begin_gaps;
    uint64_t sequence, calls, flags;
    struct figures {
        uint64_t total, min, max;
    } * of_event;
    uint64_t at_begin[];
};

struct ownperf_region {
    struct ownperf_counters *counters;
    size_t index;
    TAILQ_HEAD(, tally) tallies;
    struct tally *of_the_rest; /* of ended threads past those that are kept */
    char name[];
};

struct regions {
    size_t count, ended_threads;
    struct ownperf_region *at[OWNPERF_REGIONS_MAX];
};

struct thread_regions {
    uint64_t cost[OWNPERF_EVENTS_MAX];
    struct tally *tallies[OWNPERF_REGIONS_MAX + 1]; /* the last serves to measure the cost */
};

/* Ordering: the stores release and the loads acquire, so that a reader who sees any part of an
 * update also sees the odd sequence before it. */
#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

int ownperf_region_get(struct ownperf_counters *counters, const char *name,
                       struct ownperf_region **region)
{
    *region = NULL;
    size_t length = name ? strnlen(name, OWNPERF_REGION_NAME_MAX + 1) : 0;
    if (!length || length > OWNPERF_REGION_NAME_MAX)
        return fail(EINVAL, "a region's name takes 1 to %d bytes", OWNPERF_REGION_NAME_MAX);

    COUNTERS_LOCKED;
    struct regions *all = counters->regions ?: (counters->regions = calloc(1, sizeof *all));
    if (!all)
        return fail_memory();
    for (size_t i = 0; i < all->count; i++)
        if (!strcmp(all->at[i]->name, name)) {
            *region = all->at[i];
            return 0;
        }
    if (all->count == OWNPERF_REGIONS_MAX)
        return fail(E2BIG, "the handle has %d regions, which is the limit", OWNPERF_REGIONS_MAX);

    struct ownperf_region *made = malloc(sizeof *made + length + 1);
    if (!made)
        return fail_memory();
    *made = (struct ownperf_region){.counters = counters, .index = all->count};
    TAILQ_INIT(&made->tallies);
    memcpy(made->name, name, length + 1);
    *region = all->at[all->count++] = made;
    return 0;
}

static struct tally *tally_new(struct ownperf_region *region, pid_t thread)
{
    size_t count = region->counters->head.count;
    struct tally *tally =
        malloc(sizeof *tally + count * (sizeof *tally->at_begin + sizeof *tally->of_event));
    if (!tally)
        return NULL;
    *tally = (struct tally){.region = region, .thread = thread};
    tally->of_event = (struct figures *)(tally->at_begin + count);
    for (size_t i = 0; i < count; i++) {
        tally->at_begin[i] = 0;
        tally->of_event[i] = (struct figures){.min = UINT64_MAX};
    }
    return tally;
}

static void add_figures(struct figures *to, struct figures more)
{
    STORE(to->total, to->total + more.total);
    STORE(to->min, MIN(to->min, more.min));
    STORE(to->max, MAX(to->max, more.max));
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The median of empty pairs, through the very functions that callers use. */
static int measure_cost(struct counters_thread *thread)
{
    size_t count = thread->counters->head.count;
    struct ownperf_region empty = {.counters = thread->counters, .index = OWNPERF_REGIONS_MAX};
    scoped_free struct tally *tally = tally_new(&empty, 0);
    scoped_free uint64_t(*samples)[COST_ROUNDS] = calloc(count, sizeof *samples);
    if (!tally || !samples)
        return fail_memory();

    thread->regions->tallies[empty.index] = tally;
    for (size_t round = 0; round < COST_ROUNDS; round++) {
        ownperf_region_begin(&empty);
        int flags = ownperf_region_end(&empty);
        if (flags < 0)
            return flags;
        for (size_t i = 0; i < count; i++) {
            samples[i][round] = tally->of_event[i].total;
            tally->of_event[i].total = 0;
        }
    }
    thread->regions->tallies[empty.index] = NULL;
    for (size_t i = 0; i < count; i++) {
        qsort(samples[i], COST_ROUNDS, sizeof **samples, ascending);
        thread->regions->cost[i] = samples[i][COST_ROUNDS / 2];
    }
    return 0;
}

static int join_regions(struct counters_thread *thread)
{
    if (!(thread->regions = calloc(1, sizeof *thread->regions)))
        return fail_memory();
    int err = measure_cost(thread);
    if (err)
        free(take_ptr(thread->regions));
    return err;
}

static __attribute__((noinline)) int first_entry(struct ownperf_region *region)
{
    int err = ownperf_counters_prepare(region->counters);
    struct counters_thread *thread = counters_this_thread(region->counters);
    if (err || (!thread->regions && (err = join_regions(thread))))
        return err;
    struct tally *tally = tally_new(region, thread->id);
    if (!tally)
        return fail_memory();
    /* Both under the lock: a forked child unlinks every tally that it finds with a thread. */
    COUNTERS_LOCKED;
    thread->regions->tallies[region->index] = tally;
    TAILQ_INSERT_TAIL(&region->tallies, tally, link);
    return 0;
}

static struct thread_regions *mine(const struct ownperf_region *region)
{
    struct counters_thread *thread = counters_this_thread(region->counters);
    return thread && thread->regions && thread->regions->tallies[region->index] ? thread->regions
                                                                                : NULL;
}

__attribute__((noinline)) int ownperf_region_begin(struct ownperf_region *region)
{
    int flags = mine(region) ? 0 : first_entry(region);
    if (flags)
        return flags;
    struct tally *tally = counters_this_thread(region->counters)->regions->tallies[region->index];
    if (tally->depth++)
        return 0;
    tally->begin_gaps = counters_this_thread(region->counters)->gaps;
    return tally->begin_flags = ownperf_counters_read_ordered(region->counters, tally->at_begin);
}

__attribute__((noinline)) int ownperf_region_end(struct ownperf_region *region)
{
    struct thread_regions *regions = mine(region);
    struct tally *tally = regions ? regions->tallies[region->index] : NULL;
    if (!tally || !tally->depth)
        return fail(EINVAL, "this thread ends the region \"%s\" without having begun it",
                    region->name);
    if (--tally->depth)
        return 0;
    uint64_t now[OWNPERF_EVENTS_MAX];
    int flags = ownperf_counters_read_ordered(region->counters, now);
    if (flags < 0 || tally->begin_flags < 0)
        return MIN(flags, tally->begin_flags);

    flags |= tally->begin_flags;
    if (tally->begin_gaps != counters_this_thread(region->counters)->gaps)
        flags |= OWNPERF_GAP;
    STORE(tally->sequence, tally->sequence + 1);
    for (size_t i = 0; i < region->counters->head.count; i++) {
        uint64_t spent = now[i] - tally->at_begin[i];
        spent -= MIN(spent, regions->cost[i]);
        add_figures(&tally->of_event[i], (struct figures){spent, spent, spent});
    }
    STORE(tally->calls, tally->calls + 1);
    STORE(tally->flags, tally->flags | flags);
    STORE(tally->sequence, tally->sequence + 1);
    return flags;
}

static void fold(struct tally *tally)
{
    struct ownperf_region *region = tally->region;
    struct tally *rest = region->of_the_rest;
    if (!rest) {
        region->of_the_rest = tally;
        tally->thread = 0;
        return;
    }
    for (size_t i = 0; i < region->counters->head.count; i++)
        add_figures(&rest->of_event[i], tally->of_event[i]);
    rest->calls += tally->calls;
    rest->flags |= tally->flags;
    TAILQ_REMOVE(&region->tallies, tally, link);
    free(tally);
}

void regions_leave(struct counters_thread *thread)
{
    struct regions *all = thread->counters->regions;
    if (thread->regions && ++all->ended_threads > ENDED_THREADS_KEPT)
        for (size_t i = 0; i < all->count; i++)
            if (thread->regions->tallies[i])
                fold(thread->regions->tallies[i]);
    free(thread->regions);
}

void regions_clear(struct ownperf_counters *counters)
{
    struct regions *all = counters->regions;
    for (size_t i = 0; all && i < all->count; i++) {
        struct ownperf_region *region = all->at[i];
        for (struct tally *next, *tally = TAILQ_FIRST(&region->tallies); tally; tally = next) {
            next = TAILQ_NEXT(tally, link);
            free(tally);
        }
        TAILQ_INIT(&region->tallies);
        region->of_the_rest = NULL;
        all->ended_threads = 0;
    }
}

void regions_free(struct ownperf_counters *counters)
{
    regions_clear(counters);
    for (size_t i = 0; counters->regions && i < counters->regions->count; i++)
        free(counters->regions->at[i]);
    free(counters->regions);
}

/* Returns the number of rows: one per event, or none before the first call has ended. */
static size_t copy_tally(const struct tally *tally, struct ownperf_region_row *rows)
{
    const struct ownperf_counters *counters = tally->region->counters;
    for (;; sched_yield()) {
        uint64_t sequence = LOAD(tally->sequence), calls = LOAD(tally->calls);
        for (size_t i = 0; i < counters->head.count; i++)
            rows[i] = (struct ownperf_region_row){.size = sizeof *rows,
                                                  .region = tally->region->name,
                                                  .event = counters->names[i],
                                                  .calls = calls,
                                                  .total = LOAD(tally->of_event[i].total),
                                                  .min = LOAD(tally->of_event[i].min),
                                                  .max = LOAD(tally->of_event[i].max),
                                                  .tid = tally->thread,
                                                  .flags = (int)LOAD(tally->flags)};
        if (!(sequence & 1) && LOAD(tally->sequence) == sequence)
            return calls ? counters->head.count : 0;
    }
}

static struct ownperf_region_row *copy_rows(const struct ownperf_counters *counters, size_t *count)
{
    COUNTERS_LOCKED;
    size_t regions = counters->regions ? counters->regions->count : 0, room = 1;
    const struct tally *tally;
    for (size_t i = 0; i < regions; i++)
        TAILQ_FOREACH (tally, &counters->regions->at[i]->tallies, link)
            room += counters->head.count;
    struct ownperf_region_row *rows = calloc(room, sizeof *rows);
    for (size_t i = 0; rows && i < regions; i++)
        TAILQ_FOREACH (tally, &counters->regions->at[i]->tallies, link)
            *count += copy_tally(tally, rows + *count);
    return rows;
}

int ownperf_regions_visit(struct ownperf_counters *counters,
                          int (*visit)(void *context, const struct ownperf_region_row *),
                          void *context)
{
    size_t count = 0;
    scoped_free struct ownperf_region_row *rows = copy_rows(counters, &count);
    int result = rows ? 0 : fail_memory();
    for (size_t i = 0; i < count && !result; i++)
        result = visit(context, &rows[i]);
    return result;
}
