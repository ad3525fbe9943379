#include "output/metrics/spans.h"

#include "agent/counters/event.h"
#include "base/scope.h"
#include "output/metrics/exposition.h"

/* clang-format off */
static const struct {
    uint64_t nanoseconds;
    const char *seconds; /* as Prometheus's own libraries spell it */
} bounds[SPAN_BOUNDS + 1] = {
    {1000, "1e-06"},        {2500, "2.5e-06"},      {5000, "5e-06"},
    {10000, "1e-05"},       {25000, "2.5e-05"},     {50000, "5e-05"},
    {100000, "0.0001"},     {250000, "0.00025"},    {500000, "0.0005"},
    {1000000, "0.001"},     {2500000, "0.0025"},    {5000000, "0.005"},
    {10000000, "0.01"},     {25000000, "0.025"},    {50000000, "0.05"},
    {100000000, "0.1"},     {250000000, "0.25"},    {500000000, "0.5"},
    {1000000000, "1"},      {2500000000, "2.5"},    {5000000000, "5"},
    {10000000000, "10"},    {25000000000, "25"},    {50000000000, "50"},
    {100000000000, "100"},  {UINT64_MAX, "+Inf"},
};
/* clang-format on */

static const char *keep_name(struct spans *s, const char *bytes)
{
    scoped_free char *escaped = exposition_escape(bytes);
    return escaped ? intern(&s->names, escaped) : NULL;
}

static struct span_row *row_named(span_rows *rows, const char *name)
{
    vec_each (row, rows)
        if (row->name == name)
            return row;
    return NULL;
}

/* Adds the row if it is new. NULL when out of memory. */
static struct span_row *find_row(struct spans *s, span_rows *rows, const char *bytes)
{
    const char *name = keep_name(s, bytes);
    if (rows->count >= SPAN_NAMES_MAX && !row_named(rows, name))
        name = keep_name(s, OTHER_NAME);
    struct span_row *row = row_named(rows, name);
    if (row || !name)
        return row;
    return vec_push(rows, (struct span_row){name}) ? NULL : vec_last(rows);
}

static bool counts_time(const char *name)
{
    scoped_free struct named_event *event = calloc(1, sizeof *event);
    return event && !event_parse(name, NULL, event) &&
           (event_is_clock(event) || event_is_delay(event));
}

static int find_counter(struct spans *s, struct span_row *row, const char *bytes, uint16_t *index)
{
    const char *event = keep_name(s, bytes);
    for (*index = 0; *index < row->counters.count; ++*index)
        if (row->counters.at[*index].event == event)
            return 0;
    return event ? vec_push(&row->counters, (struct span_counter){event, counts_time(bytes), 0})
                 : fail_memory();
}

static int add_route(struct spans *s, const struct shape *shape)
{
    while (s->routes.count < shape->id)
        if (vec_push(&s->routes, (struct span_route){0}))
            return fail_memory();
    struct span_route *route = &s->routes.at[shape->id - 1];
    span_rows *rows = shape->phase == PHASE_END ? &s->spans : &s->points;
    struct span_row *row = find_row(s, rows, shape->name);
    int err = row ? 0 : fail_memory();
    for (size_t i = 0; !err && shape->phase == PHASE_END && i < shape->counter_count; i++)
        err = find_counter(s, row, shape->counters[i], &route->counters[i]);
    route->row = err ? 0 : row - rows->at + 1;
    return err;
}

static void add_span(struct span_row *row, const struct span_route *route, const struct traced *e)
{
    uint64_t duration = traced_duration(e);
    size_t bucket = 0;
    while (duration > bounds[bucket].nanoseconds)
        bucket++;
    row->buckets[bucket]++;
    row->count++;
    row->total += duration;

    uint8_t flags = e->shape->counted ? traced_counter_flags(e) : 0;
    row->inexact += flags != 0;
    for (size_t i = 0; !(flags & OWNPERF_UNREAD) && i < e->shape->counter_count; i++)
        row->counters.at[route->counters[i]].total += traced_counter(e, i);
}

static int accept_traced(struct trace_consumer *self, const struct traced *e)
{
    struct spans *s = (struct spans *)self;
    uint32_t id = e->shape->id;
    /* A flow's ends come from different threads' rings, in any order, so they cannot be paired. */
    if (e->shape->phase == PHASE_BEGIN || phase_is_of_flow(e->shape->phase))
        return 0;
    int err = id <= s->routes.count && s->routes.at[id - 1].row ? 0 : add_route(s, e->shape);
    if (err)
        return err;

    const struct span_route *route = &s->routes.at[id - 1];
    if (e->shape->phase == PHASE_END)
        add_span(&s->spans.at[route->row - 1], route, e);
    else
        s->points.at[route->row - 1].count++;
    return 0;
}

void spans_begin(struct spans *s)
{
    s->consumer.accept = accept_traced;
}

static void write_durations(const struct spans *s, FILE *out)
{
    exposition_family(out, "span_duration_seconds", "histogram", "Spans that have ended.");
    vec_each (row, &s->spans) {
        uint64_t count = 0;
        for (size_t i = 0; i < COUNT_OF(bounds); i++)
            exposition_count(out, "span_duration_seconds_bucket", count += row->buckets[i],
                             "span=\"%s\",le=\"%s\"", row->name, bounds[i].seconds);
        exposition_seconds(out, "span_duration_seconds_sum", row->total, "span=\"%s\"", row->name);
        exposition_count(out, "span_duration_seconds_count", row->count, "span=\"%s\"", row->name);
    }
}

/* Returns whether there were any. */
static bool write_counters(const struct spans *s, bool is_time, FILE *out)
{
    const char *name = is_time ? "span_event_seconds_total" : "span_events_total";
    bool begun = false;
    vec_each (row, &s->spans)
        vec_each (counter, &row->counters) {
            if (counter->is_time != is_time)
                continue;
            if (!begun)
                exposition_family(out, name, "counter",
                                  is_time ? "Time counted within spans."
                                          : "Events counted within spans.");
            begun = true;
            (is_time ? exposition_seconds : exposition_count)(
                out, name, counter->total, "span=\"%s\",event=\"%s\"", row->name, counter->event);
        }
    return begun;
}

static void write_inexact(const struct spans *s, FILE *out)
{
    exposition_family(out, "spans_inexact_total", "counter",
                      "Spans whose counters were scaled, had a gap, or could not be read.");
    vec_each (row, &s->spans)
        if (row->counters.count)
            exposition_count(out, "spans_inexact_total", row->inexact, "span=\"%s\"", row->name);
}

void spans_write(const struct spans *s, FILE *out)
{
    if (s->spans.count)
        write_durations(s, out);
    bool times = write_counters(s, true, out), events = write_counters(s, false, out);
    if (times || events)
        write_inexact(s, out);
    if (s->points.count)
        exposition_family(out, "tracepoint_hits_total", "counter", "Events of each tracepoint.");
    vec_each (row, &s->points)
        exposition_count(out, "tracepoint_hits_total", row->count, "tracepoint=\"%s\"", row->name);
}

void spans_free(struct spans *s)
{
    vec_each (row, &s->spans)
        vec_free(&row->counters);
    vec_free(&s->spans);
    vec_free(&s->points);
    vec_free(&s->routes);
    intern_free(&s->names);
}
