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
    /* The beginnings that await their ends, of one thread. They own their fields. */
    size_t count;
    struct traced open[OPEN_SPANS_MAX];
};

static void forget(struct pairing *t, size_t index)
{
    free((void *)t->open[index].fields);
    memmove(t->open + index, t->open + index + 1, (--t->count - index) * sizeof *t->open);
}

static int give_up_oldest(struct pairing *t, bool surely_open)
{
    uint64_t end = surely_open ? span_latest_end(t->profile, t->open) : t->open->time;
    int err = span_filter_keeps(t->profile, t->open, t->open->time, end)
                  ? t->to->unfinished(t->to, t->open, surely_open)
                  : 0;
    forget(t, 0);
    return err;
}

/* A span whose end may have been lost must not seem to contain all that follows. */
static int give_up_all(struct pairing *t)
{
    const struct traces *traces = &t->profile->traces;
    int err = 0;
    while (t->count)
        err =
            give_up_oldest(t, !traces->lost && !(traces->overwritten && traces->snapshots)) ?: err;
    return err;
}

static int open_span(struct pairing *t, const struct traced *e)
{
    int err = t->count == OPEN_SPANS_MAX ? give_up_oldest(t, false) : 0;
    void *fields = err ? NULL : malloc(e->size);
    if (!fields)
        return err ?: fail_memory();
    t->open[t->count] = *e;
    t->open[t->count++].fields = memcpy(fields, e->fields, e->size);
    return 0;
}

static int close_span(struct pairing *t, const struct traced *end)
{
    size_t i = t->count;
    while (i && (traced_span(&t->open[i - 1]) != traced_span(end) ||
                 strcmp(t->open[i - 1].shape->name, end->shape->name) != 0))
        i--;
    uint64_t duration = traced_duration(end),
             start = duration < end->time ? end->time - duration : 0;
    int err = span_filter_keeps(t->profile, end, start, end->time)
                  ? t->to->span(t->to, i ? &t->open[i - 1] : NULL, end)
                  : 0;
    if (i)
        forget(t, i - 1);
    return err;
}

static int on_traced(struct trace_consumer *self, const struct traced *e)
{
    struct pairing *t = (struct pairing *)self;
    if (t->count && (t->open->tid != e->tid || t->open[t->count - 1].time > e->time)) {
        int err = give_up_all(t);
        if (err)
            return err;
    }
    if (e->shape->phase == PHASE_BEGIN)
        return open_span(t, e);
    if (e->shape->phase == PHASE_END)
        return close_span(t, e);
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
    int err = reader_play_traced(p->reader, &t->consumer, NULL), last = give_up_all(t);
    return err ?: last;
}
