#include "analysis/span_pairs.h"
#include "base/error.h"
#include "base/scope.h"

static int on_loss(struct ownperf_profile *p, const struct event_lost *lost)
{
    if (lost->what == LOSS_BY_OVERWRITING) {
        p->traces.overwritten += lost->count;
        return 0;
    }
    p->traces.lost += lost->count;
    return losses_add(&p->traces.losses, &p->strings, lost);
}

static int on_thread(struct ownperf_profile *p, const struct event *e)
{
    struct traces *t = &p->traces;
    struct traced_thread thread = {e->thread.pid, e->thread.tid, NULL};
    uint64_t key = map_pair(thread.pid, thread.tid), known = map_get(&t->thread_by_ids, key);
    if (profile_keep_text(p, &thread.name, e->thread.name))
        return -ENOMEM;
    if (known) {
        t->threads.at[known - 1] = thread;
        return 0;
    }
    return vec_push(&t->threads, thread) ?: map_put(&t->thread_by_ids, key, t->threads.count);
}

static int on_site(struct ownperf_profile *p, const struct event *e)
{
    struct trace_site site = {.line = e->site.line, .is_span = e->site.is_span};
    if (profile_keep_text(p, &site.name, e->site.name) ||
        profile_keep_text(p, &site.file, e->site.file))
        return -ENOMEM;
    return vec_push(&p->traces.sites, site);
}

int traces_accept(struct ownperf_profile *p, const struct event *e)
{
    switch (e->kind) {
    case EVENT_TRACING:
        p->traces.flight_recorder = e->tracing.flight_recorder;
        return profile_keep_text(p, &p->traces.patterns, e->tracing.patterns);
    case EVENT_SITE:
        return on_site(p, e);
    case EVENT_TRACEPOINT: /* the reader keeps these */
        return 0;
    case EVENT_TRACED_THREAD:
        return on_thread(p, e);
    case EVENT_LOST:
        return on_loss(p, &e->lost);
    case EVENT_INSTRUMENTED:
        if (p->traces.instrumented)
            return 0;
        return profile_keep_text(p, &p->traces.instrumented, e->instrumented.path);
    case EVENT_SNAPSHOT:
        p->traces.snapshots++;
        return 0;
    default:
        return -EBADMSG;
    }
}

/* The sampler may never have heard of the thread, nor of its process. */
static int adopt_thread(struct ownperf_profile *p, const struct traced_thread *traced)
{
    struct profile_tasks *tasks = &p->tasks;
    if (!map_get(&tasks->process_by_pid, traced->pid)) {
        if (profile_tasks_add_process(tasks, traced->pid, 0, p->begin))
            return -ENOMEM;
        vec_last(&tasks->processes)->name = traced->name;
        vec_last(&tasks->processes)->end = p->end; /* nothing says that it ran on */
    }

    uint64_t index = map_get(&tasks->thread_by_tid, traced->tid);
    if (!index || tasks->processes.at[tasks->threads.at[index].process].pid != traced->pid) {
        uint32_t process = map_get(&tasks->process_by_pid, traced->pid);
        index = tasks->threads.count;
        if (vec_push(&tasks->threads, (struct profile_thread){traced->tid, process, traced->name}))
            return -ENOMEM;
    }
    tasks->threads.at[index].traced = true;
    return map_put(&p->traces.thread_by_ids, map_pair(traced->pid, traced->tid), index);
}

int traces_adopt_threads(struct ownperf_profile *p)
{
    int err = 0;
    vec_each (thread, &p->traces.threads)
        err = err ?: adopt_thread(p, thread);
    vec_free(&p->traces.threads);
    return err;
}

/* The events of one shape. */
struct shape_tally {
    uint64_t count, inexact, unread;
    size_t row;
    struct durations *durations;
    uint64_t counters[OWNPERF_EVENTS_MAX];
};

struct adding {
    struct trace_consumer consumer;
    struct span_consumer span_consumer;
    struct ownperf_profile *profile;
    struct shape_tally *tallies; /* by ID less one */
    struct map row_by_name;
};

static int add_event(struct adding *adding, const struct traced *e)
{
    struct shape_tally *tally = &adding->tallies[e->shape->id - 1];
    tally->count++;
    if (e->shape->phase != PHASE_END)
        return 0;

    durations_add(tally->durations, traced_duration(e));
    uint8_t flags = e->shape->counted ? traced_counter_flags(e) : 0;
    tally->unread += (flags & OWNPERF_UNREAD) != 0;
    tally->inexact += flags && !(flags & OWNPERF_UNREAD);
    for (size_t i = 0; i < e->shape->counter_count; i++)
        tally->counters[i] += traced_counter(e, i);
    return 0;
}

static int on_traced(struct trace_consumer *self, const struct traced *e)
{
    struct adding *adding = (struct adding *)self;
    adding->profile->traces.events++;
    if (phase_is_of_flow(e->shape->phase))
        return flows_add(adding->profile, e);
    return adding->profile->filter.is_active ? 0 : add_event(adding, e);
}

static int on_kept_point(struct span_consumer *self, const struct traced *e)
{
    return add_event((struct adding *)((char *)self - offsetof(struct adding, span_consumer)), e);
}

static int on_kept_span(struct span_consumer *self, const struct traced *begin,
                        const struct traced *end)
{
    int err = begin ? on_kept_point(self, begin) : 0;
    return err ?: on_kept_point(self, end);
}

static int on_kept_unfinished(struct span_consumer *self, const struct traced *begin,
                              bool surely_open)
{
    (void)surely_open;
    return on_kept_point(self, begin);
}

static int on_kept_flow(void *context, const struct flow *flow)
{
    struct adding *adding = context;
    adding->profile->traces.kept += flow->leg_count - 1; /* the steps between its ends */
    int err = add_event(adding, &flow->begin);
    return !err && flow->end.shape ? add_event(adding, &flow->end) : err;
}

static uint64_t row_key(const char *name, bool is_span)
{
    return map_pair(intern_number(name), is_span);
}

static struct trace_row *row_at(struct traces *t, bool is_span, size_t index)
{
    return is_span ? &t->spans.at[index] : &t->points.at[index];
}

static int keep_names(struct ownperf_profile *p, const struct shape *shape)
{
    int err = vec_push(&p->traces.first_names, p->traces.names.count);
    for (size_t i = 0; !err && i <= shape->counter_count; i++) {
        const char *name;
        err = profile_keep_text(p, &name, i ? shape->counters[i - 1] : shape->name);
        err = err ?: vec_push(&p->traces.names, name);
    }
    return err;
}

const char *traces_name(const struct ownperf_profile *p, const struct shape *shape)
{
    return p->traces.names.at[p->traces.first_names.at[shape->id - 1]];
}

const char *traces_counter_name(const struct ownperf_profile *p, const struct shape *shape,
                                size_t index)
{
    return p->traces.names.at[p->traces.first_names.at[shape->id - 1] + 1 + index];
}

static int find_row(struct adding *adding, const struct shape *shape)
{
    struct traces *t = &adding->profile->traces;
    __typeof__(t->points) *rows = phase_is_of_span(shape->phase) ? &t->spans : &t->points;
    struct trace_row row = {traces_name(adding->profile, shape)};
    int err = 0;
    uint64_t key = row_key(row.name, rows == &t->spans);
    if (!map_get(&adding->row_by_name, key)) {
        if ((err = vec_push(rows, row) ?: map_put(&adding->row_by_name, key, rows->count)))
            return err;
        if (rows == &t->spans && !(vec_last(rows)->durations = calloc(1, sizeof *row.durations)))
            return fail_memory();
    }
    struct shape_tally *tally = &adding->tallies[shape->id - 1];
    tally->row = map_get(&adding->row_by_name, key) - 1;
    tally->durations = rows->at[tally->row].durations;
    return 0;
}

static int add_counter(struct trace_row *row, struct trace_counter more)
{
    vec_each (known, &row->counters)
        if (known->name == more.name) {
            known->total += more.total;
            known->spans += more.spans;
            return 0;
        }
    return vec_push(&row->counters, more);
}

static int add_tally(struct ownperf_profile *p, const struct shape *shape,
                     const struct shape_tally *tally)
{
    struct trace_row *row = row_at(&p->traces, phase_is_of_span(shape->phase), tally->row);
    uint64_t read = tally->count - tally->unread;
    int err = 0;
    p->traces.kept += tally->count;
    row->count += shape->phase == PHASE_END || shape->phase == PHASE_FLOW_END ? 0 : tally->count;
    row->inexact += tally->inexact;
    row->unread += tally->unread;
    for (size_t i = 0; shape->phase == PHASE_END && read && i < shape->counter_count; i++) {
        struct trace_counter counter = {traces_counter_name(p, shape, i), tally->counters[i], read};
        err = err ?: add_counter(row, counter);
    }
    return err;
}

static int compare_rows(const void *left, const void *right)
{
    const struct trace_row *a = left, *b = right;
    return (a->durations ? COMPARE(b->durations->total, a->durations->total) : 0)
               ?: COMPARE(b->count, a->count) ?: strcmp(a->name, b->name);
}

static int compare_sites(const void *left, const void *right)
{
    const struct trace_site *a = left, *b = right;
    return strcmp(a->name, b->name) ?: strcmp(a->file, b->file) ?: COMPARE(a->line, b->line);
}

static void put_in_order(struct traces *t, const struct map *row_by_name)
{
    vec_each (site, &t->sites) {
        uint64_t number = map_get(row_by_name, row_key(site->name, site->is_span));
        site->events = number ? row_at(t, site->is_span, number - 1)->count : 0;
    }
    vec_sort(&t->sites, compare_sites);
    vec_sort(&t->points, compare_rows);
    vec_sort(&t->spans, compare_rows);
}

int traces_add_up(struct ownperf_profile *p, const struct ownperf_progress *progress)
{
    const struct catalog *catalog = reader_catalog(p->reader);
    scoped_free struct shape_tally *tallies = calloc(catalog->shapes.count + 1, sizeof *tallies);
    if (!tallies)
        return fail_memory();
    struct adding adding = {
        {on_traced}, {on_kept_point, on_kept_span, on_kept_unfinished}, p, .tallies = tallies};
    int err = 0;
    vec_each (shape, &catalog->shapes) {
        p->traces.has_values |= (*shape)->phase == PHASE_VALUE;
        err = err ?: keep_names(p, *shape);
        err = err ?: find_row(&adding, *shape);
    }
    err = err ?: reader_play_traced(p->reader, &adding.consumer, progress);
    /* The filters take or leave a span whole, so they need its ends joined. */
    if (!err && p->filter.is_active && p->traces.events)
        err = span_filter_prepare(p) ?: span_pairs_play(p, &adding.span_consumer);
    err = err ?: flows_finish(p);
    err = err ?: flows_play(p, on_kept_flow, &adding);
    vec_each (shape, &catalog->shapes)
        err = err ?: add_tally(p, *shape, &tallies[(*shape)->id - 1]);
    if (!p->filter.is_active)
        p->traces.kept = p->traces.events; /* with the steps that belong to no flow */
    if (!err)
        put_in_order(&p->traces, &adding.row_by_name);
    map_free(&adding.row_by_name);
    return err;
}

void traces_free(struct traces *t)
{
    vec_each (row, &t->spans) {
        free(row->durations);
        vec_free(&row->counters);
    }
    vec_free(&t->names);
    vec_free(&t->first_names);
    vec_free(&t->sites);
    vec_free(&t->points);
    vec_free(&t->spans);
    vec_free(&t->losses);
    vec_free(&t->votes);
    vec_free(&t->threads);
    map_free(&t->thread_by_ids);
    flows_free(&t->flows);
}
