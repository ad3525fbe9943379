#include "analysis/span_pairs.h"

#include "base/error.h"
#include "base/scope.h"

enum {
    OPEN_SPANS_MAX = 1024
};

struct pairing {
    struct trace_consumer consumer;
    const struct ownperf_profile *profile;
    struct span_consumer *to;
    /* One thread's beginnings that await their ends, oldest first. They own their fields. */
    size_t count;
    struct traced open[OPEN_SPANS_MAX];
};

int span_event_copy(struct traced *copy, const struct traced *event)
{
    void *fields = malloc(event->size);
    if (!fields)
        return fail_memory();
    *copy = *event;
    copy->fields = memcpy(fields, event->fields, event->size);
    return 0;
}

static void remove_open(struct pairing *t, size_t index)
{
    free((void *)t->open[index].fields);
    t->count--;
    memmove(t->open + index, t->open + index + 1, (t->count - index) * sizeof *t->open);
}

/* Play the oldest open span as unfinished. */
static int abandon_oldest(struct pairing *t, bool surely_open)
{
    const struct traced *begin = &t->open[0];
    uint64_t end = surely_open ? span_latest_end(t->profile, begin) : begin->time;
    int err = 0;
    if (span_filter_keeps(t->profile, begin, begin->time, end))
        err = t->to->unfinished(t->to, begin, surely_open);
    remove_open(t, 0);
    return err;
}

/* Goes on after a failure, so as to free them all. */
static int abandon_all(struct pairing *t)
{
    /* A span whose end may have been lost must not seem to contain all that follows. */
    const struct traces *traces = &t->profile->traces;
    bool surely_open = !traces->lost && !(traces->overwritten && traces->snapshots);
    int err = 0;
    while (t->count)
        err = abandon_oldest(t, surely_open) ?: err;
    return err;
}

static int open_span(struct pairing *t, const struct traced *begin)
{
    int err = t->count == OPEN_SPANS_MAX ? abandon_oldest(t, false) : 0;
    if (err || (err = span_event_copy(&t->open[t->count], begin)))
        return err;
    t->count++;
    return 0;
}

/* NULL if the beginning was lost. */
static const struct traced *find_begin(const struct pairing *t, const struct traced *end)
{
    for (size_t i = t->count; i--;)
        if (traced_span(&t->open[i]) == traced_span(end) &&
            !strcmp(t->open[i].shape->name, end->shape->name))
            return &t->open[i];
    return NULL;
}

static int close_span(struct pairing *t, const struct traced *end)
{
    const struct traced *begin = find_begin(t, end);
    uint64_t duration = traced_duration(end);
    uint64_t start = duration < end->time ? end->time - duration : 0;
    int err = 0;
    if (span_filter_keeps(t->profile, end, start, end->time))
        err = t->to->span(t->to, begin, end);
    if (begin)
        remove_open(t, begin - t->open);
    return err;
}

static int on_traced(struct trace_consumer *self, const struct traced *e)
{
    struct pairing *t = (struct pairing *)self;
    /* Events come thread by thread. Time that goes back is another thread with the same ID. */
    if (t->count && (t->open[0].tid != e->tid || t->open[t->count - 1].time > e->time)) {
        int err = abandon_all(t);
        if (err)
            return err;
    }
    if (e->shape->phase == PHASE_BEGIN)
        return open_span(t, e);
    if (e->shape->phase == PHASE_END)
        return close_span(t, e);
    if (phase_is_of_flow(e->shape->phase))
        return 0;
    return span_filter_keeps_point(t->profile, e) ? t->to->point(t->to, e) : 0;
}

int span_pairs_play(const struct ownperf_profile *p, struct span_consumer *consumer)
{
    scoped_free struct pairing *t = calloc(1, sizeof *t);
    if (!t)
        return fail_memory();
    t->consumer.accept = on_traced;
    t->profile = p;
    t->to = consumer;
    int err = reader_play_traced(p->reader, &t->consumer, NULL);
    int last_err = abandon_all(t);
    return err ?: last_err;
}
