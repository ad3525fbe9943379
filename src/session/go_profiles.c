#include "session/go_profiles.h"

#include <ownperf/metrics.h>
#include <sys/param.h>

#include "analysis/profile.h"
#include "base/options.h"
#include "base/scope.h"
#include "events/lock.h"
#include "output/formats.h"
#include "session/recorder.h"

enum column {
    ALLOC_OBJECTS,
    ALLOC_SPACE,
    INUSE_OBJECTS,
    INUSE_SPACE,
    HOLDER_CONTENTIONS,
    HOLDER_DELAY,
    WAITER_CONTENTIONS,
    WAITER_DELAY,
    COLUMNS
};

enum {
    DEFINITIONS_MAX = 256 << 20,
    ONLY_TASK = 1, /* the ID of the process and thread that all samples are given to */
};

static const struct {
    const char *name, *unit;
} columns[COLUMNS] = {
    {"alloc_objects", UNIT_COUNT}, {"alloc_space", UNIT_BYTES}, {"inuse_objects", UNIT_COUNT},
    {"inuse_space", UNIT_BYTES},   {"contentions", UNIT_COUNT}, {"delay", UNIT_NANOSECONDS},
    {"contentions", UNIT_COUNT},   {"delay", UNIT_NANOSECONDS},
};

static const struct go_profile {
    const char *name;
    uint64_t flag; /* that the recording needs */
    enum column first, last, shown;
} profiles[] = {
    {"heap", OWNPERF_RECORDING_HEAP, ALLOC_OBJECTS, INUSE_SPACE, INUSE_SPACE},
    {"allocs", OWNPERF_RECORDING_HEAP, ALLOC_OBJECTS, INUSE_SPACE, ALLOC_SPACE},
    {"mutex", OWNPERF_RECORDING_LOCKS, HOLDER_CONTENTIONS, HOLDER_DELAY, HOLDER_DELAY},
    {"block", OWNPERF_RECORDING_LOCKS, WAITER_CONTENTIONS, WAITER_DELAY, WAITER_DELAY},
};

struct row {
    uint32_t stack;
    uint64_t values[COLUMNS];
};

struct go_profiles {
    struct consumer consumer;
    struct subscriber subscriber;
    struct event_log definitions; /* after EVENT_BEGIN */
    VEC(struct row) rows;
    struct map row_by_stack;
    /* Of each block in use: its stack and count as a pair, and its weight plus one. */
    struct map origin_by_block, weight_by_block;
    uint8_t blame_measure, wait_measure; /* 0: none */
    bool has_reached_heap, has_lost_releases;
};

/* NULL when out of memory. */
static uint64_t *values_of(struct go_profiles *g, uint32_t stack)
{
    if (!map_get(&g->row_by_stack, stack) && (vec_push(&g->rows, (struct row){stack}) ||
                                              map_put(&g->row_by_stack, stack, g->rows.count)))
        return NULL;
    return g->rows.at[map_get(&g->row_by_stack, stack) - 1].values;
}

static int on_allocation(struct go_profiles *g, const struct event_allocation *a)
{
    uint32_t count = MIN(a->count, UINT32_MAX);
    uint64_t *values = values_of(g, a->stack);
    if (!values)
        return fail_memory();
    values[ALLOC_OBJECTS] += count;
    values[INUSE_OBJECTS] += count;
    values[ALLOC_SPACE] += a->weight;
    values[INUSE_SPACE] += a->weight;
    g->has_reached_heap = true;
    int err = map_put(&g->weight_by_block, a->block, a->weight + 1);
    return err ?: map_put(&g->origin_by_block, a->block, map_pair(a->stack, count));
}

static void on_release(struct go_profiles *g, uint64_t block)
{
    uint64_t origin = map_get(&g->origin_by_block, block);
    uint64_t *values = origin ? values_of(g, origin >> 32) : NULL;
    if (!values)
        return;
    values[INUSE_OBJECTS] -= (uint32_t)origin;
    values[INUSE_SPACE] -= map_get(&g->weight_by_block, block) - 1;
    map_remove(&g->origin_by_block, block);
    map_remove(&g->weight_by_block, block);
}

static int on_sample(struct go_profiles *g, const struct event_sample *s)
{
    if (!s->stack || (s->measure != g->blame_measure && s->measure != g->wait_measure))
        return 0;
    uint64_t *values = values_of(g, s->stack);
    if (!values)
        return fail_memory();
    bool is_blame = s->measure == g->blame_measure;
    values[is_blame ? HOLDER_DELAY : WAITER_DELAY] += s->weight;
    return 0;
}

static int count_contentions(struct go_profiles *g, uint32_t stack, enum column column,
                             uint64_t count)
{
    if (!stack)
        return 0;
    uint64_t *values = values_of(g, stack);
    if (!values)
        return fail_memory();
    values[column] += count;
    return 0;
}

/* A sample may be of many waits, or of a part of one. So they are counted here, each for the holder
 * with the largest share of it. */
static int on_lock_wait(struct go_profiles *g, const struct event_lock_wait *wait)
{
    if (wait->kind == LOCK_SIGNAL)
        return 0;
    int err = count_contentions(g, wait->stack, WAITER_CONTENTIONS, wait->count);
    return err ?: count_contentions(g, wait->holder_stack, HOLDER_CONTENTIONS, wait->count);
}

static int accept_event(struct consumer *self, const struct event *e)
{
    struct go_profiles *g = (struct go_profiles *)self;
    switch (e->kind) {
    case EVENT_BEGIN:
    case EVENT_MODULE:
    case EVENT_FUNCTION:
    case EVENT_FRAME:
    case EVENT_FRAME_SOURCE:
    case EVENT_STACK:
        if (g->definitions.bytes.count > DEFINITIONS_MAX)
            return fail(EFBIG, "the program has had too many different stacks to keep");
        return event_log_add(&g->definitions, e);
    case EVENT_MEASURE:
        if (!strcmp(e->measure.name, LOCK_BLAME_MEASURE))
            g->blame_measure = e->measure.id;
        if (!strcmp(e->measure.name, LOCK_WAIT_MEASURE))
            g->wait_measure = e->measure.id;
        return 0;
    case EVENT_SAMPLE:
        return on_sample(g, &e->sample);
    case EVENT_LOCK_WAIT:
        return on_lock_wait(g, &e->lock_wait);
    case EVENT_HEAP:
        g->has_reached_heap |= e->heap.pid != 0;
        return 0;
    case EVENT_ALLOCATION:
        return e->allocation.is_mapping ? 0 : on_allocation(g, &e->allocation);
    case EVENT_RELEASE:
        g->has_lost_releases |= e->release.cause == RELEASE_UNKNOWN;
        on_release(g, e->release.block);
        return 0;
    default:
        return 0;
    }
}

int go_profiles_start(struct ownperf_recording *r)
{
    uint64_t flags = r->request.options.flags;
    if (!(flags & OWNPERF_RECORDING_METRICS) ||
        !(flags & (OWNPERF_RECORDING_HEAP | OWNPERF_RECORDING_LOCKS)))
        return 0;
    struct go_profiles *g = r->go_profiles = calloc(1, sizeof *g);
    if (!g)
        return fail_memory();
    g->consumer.accept = accept_event;
    g->subscriber = (struct subscriber){&g->consumer, .cpu_only = true, .samples_only = true,
                                        .skips_sampler = true};
    fanout_join(&r->fanout, &g->subscriber, r->collector->out.time);
    return 0;
}

void go_profiles_free(struct ownperf_recording *r)
{
    struct go_profiles *g = take_ptr(r->go_profiles);
    if (!g)
        return;
    event_log_free(&g->definitions);
    vec_free(&g->rows);
    map_free(&g->row_by_stack);
    map_free(&g->origin_by_block);
    map_free(&g->weight_by_block);
    free(g);
}

/* The sums as of one moment, as a stream of events that a profile can be made of. */
struct snapshot {
    struct ownperf_recording *recording;
    const struct go_profile *kind;
    struct consumer consumer;
    struct event_log log;
};

static void snapshot_free(struct snapshot *s)
{
    event_log_free(&s->log);
}

static int add_to_snapshot(struct consumer *self, const struct event *e)
{
    struct snapshot *s = (void *)((char *)self - offsetof(struct snapshot, consumer));
    return event_log_add(&s->log, e);
}

/* With the heap's IDs, a profile folds the allocator's frames. */
static uint8_t measure_of(const struct go_profile *kind, enum column column)
{
    unsigned first = kind->flag == OWNPERF_RECORDING_HEAP ? MEASURE_PEAK : MEASURE_FIRST_FREE;
    return first + column - kind->first;
}

static int take_snapshot(void *argument)
{
    struct snapshot *s = argument;
    struct ownperf_recording *r = s->recording;
    const struct go_profiles *g = r->go_profiles;
    if (!r->ended)
        sources_pass(&r->sources);
    if (g->subscriber.out.error)
        return fail(-g->subscriber.out.error, "%s", g->subscriber.out.message);
    if (s->kind->flag == OWNPERF_RECORDING_HEAP && !g->has_reached_heap)
        return fail(ENODATA,
                    "ownperf has not reached the program's allocator. It may be statically "
                    "linked, be written in Go, or define malloc itself.");
    if (g->has_lost_releases && s->kind->shown == INUSE_SPACE)
        return fail(ENODATA, "a release was lost, so the memory in use is no longer known. With "
                             "--heap-interval, the program waits for room instead.");

    struct output out = {.consumer = &s->consumer, .time = r->collector->out.time};
    const struct process *root = tasks_process(&r->collector->tasks, r->request.target.roots.at[0]);
    const char *name = root ? root->name : "";
    output_failed(&out, event_log_play(&g->definitions, &s->consumer));
    EMIT(&out, EVENT_FORK, .fork = {ONLY_TASK});
    EMIT(&out, EVENT_EXEC, .exec = {ONLY_TASK, name});
    EMIT(&out, EVENT_THREAD, .thread = {ONLY_TASK, ONLY_TASK, name});
    for (enum column i = s->kind->first; i <= s->kind->last; i++) {
        uint8_t id = measure_of(s->kind, i);
        EMIT(&out, EVENT_MEASURE,
             .measure = {id, columns[i].name, columns[i].unit, 1,
                         .is_default = i == s->kind->shown});
        vec_each (row, &g->rows)
            if (row->values[i])
                EMIT(&out, EVENT_SAMPLE,
                     .sample = {ONLY_TASK, row->stack, row->values[i], .measure = id});
    }
    EMIT(&out, EVENT_END);
    return out.error ? fail(-out.error, "%s", out.message) : 0;
}

static int find_kind(const struct ownperf_recording *r, const char *name,
                     const struct go_profile **kind)
{
    for (*kind = profiles; *kind < profiles + COUNT_OF(profiles); ++*kind) {
        if (strcasecmp(name ?: "", (*kind)->name) != 0)
            continue;
        if (r->go_profiles && r->request.options.flags & (*kind)->flag)
            return 0;
        return fail(ENOENT, "this profile is not being recorded. It needs %s.",
                    (*kind)->flag == OWNPERF_RECORDING_HEAP
                        ? "serve --heap, or OWNPERF_RECORDING_HEAP with _METRICS"
                        : "serve --locks, or OWNPERF_RECORDING_LOCKS with _METRICS");
    }
    return fail(EINVAL, "the profile's name must be heap, allocs, mutex or block");
}

int ownperf_recording_pprof(struct ownperf_recording *r, const char *name, uint64_t flags,
                            FILE *out)
{
    if (r->recorder != getpid())
        return fail(ECHILD, "the recording belongs to the process that started it, %d",
                    r->recorder);
    scoped(snapshot_free) struct snapshot s = {r, .consumer = {add_to_snapshot}};
    struct ownperf_load_options options = {sizeof options};
    options.flags = flags & OWNPERF_PROFILE_DEBUG_INFO ? 0 : OWNPERF_LOAD_NO_DEBUG_INFO;
    scoped(profile_release) struct ownperf_profile profile = {0};
    int err = options_check_flags(flags, OWNPERF_PROFILE_DEBUG_INFO);
    err = err ?: find_kind(r, name, &s.kind);
    err = err ?: recorder_call(r, take_snapshot, &s);
    err = err ?: profile_init(&profile);
    err = err ?: reader_adopt(&s.log, &profile.reader);
    err = err ?: profile_fill(&profile, "the profile", &options);
    err = err ?: export_go_pprof(&profile, out);
    if (!err && (fflush(out) || ferror(out)))
        return fail_errno("cannot write the profile");
    return err;
}
