#include "output/html_spans.h"

#include <sys/param.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/chain_text.h"
#include "output/summary.h"

enum {
    EXAMINED_MAX = 50000, /* over all names. Each adds some 20 bytes to the page. */
    CALLS_SHOWN = 3,
};

/* The times that every breakdown shows. */
enum figure {
    FIGURE_ON_CPU,
    FIGURE_OFF_CPU,
    FIGURE_PREEMPTED,
    FIGURE_QUEUED,
    FIGURE_IN_CALLS,
    FIGURES
};

struct figure_value {
    const char *key;
    uint64_t sum;
    bool is_known, is_estimated;
    enum run_state state; /* the cause that it shows, if any */
};

/* How many spans to examine of each name. It is never fewer than a report examines. */
static size_t examined_of_each(const struct ownperf_profile *p)
{
    for (size_t count = EXAMINED_MAX; count > SLOW_EXAMINED; count -= count / 16) {
        size_t in_all = 0;
        vec_each (row, &p->traces.spans)
            in_all += MIN(MAX(row->count, row->durations->count), count);
        if (in_all <= EXAMINED_MAX)
            return count;
    }
    return SLOW_EXAMINED;
}

int html_spans_examine(const struct ownperf_profile *p, struct html_spans *spans)
{
    int err = slow_spans_find(p, NULL, SIZE_MAX, examined_of_each(p), &spans->slow);
    if (err)
        return err;
    vec_each (g, &spans->slow.groups)
        vec_each (span, &g->slowest.best)
            if (map_put(&spans->line_by_number, span->number, spans->line_by_number.count + 1))
                return fail_memory();
    return 0;
}

void html_spans_free(struct html_spans *spans)
{
    slow_spans_free(&spans->slow);
    map_free(&spans->line_by_number);
}

static struct figure_value figure_of(const struct ownperf_profile *p,
                                     const struct span_breakdown *b, enum figure figure)
{
    bool known = b->source != SOURCE_NONE, sampled = b->source == SOURCE_SAMPLES;
    const struct figure_value values[FIGURES] = {
        [FIGURE_ON_CPU] = {"onCpu", b->on_cpu, known, sampled, RUN_ON_CPU},
        [FIGURE_OFF_CPU] = {"offCpu", b->duration - b->on_cpu, known, sampled, RUN_BLOCKED},
        [FIGURE_PREEMPTED] = {"preempted", b->preempted, breakdown_knows_preempted(p, b),
                              b->source != SOURCE_SWITCHES, RUN_PREEMPTED},
        [FIGURE_QUEUED] = {"queued", b->queued, true, false, RUN_UNKNOWN},
        [FIGURE_IN_CALLS] = {"inCalls", b->in_calls, p->syscalls.patterns != NULL, false,
                             RUN_UNKNOWN},
    };
    return values[figure];
}

static uint64_t mean(const struct span_breakdown *b, uint64_t sum)
{
    return sum / (b->spans ?: 1);
}

static void put_if_true(struct json_writer *j, const char *key, bool value)
{
    if (value)
        json_put_bool(j, key, true);
}

/* The figures of a span, or if that is NULL of the typical ones. */
static void put_figures(struct json_writer *j, const struct ownperf_profile *p,
                        const struct slow_span *span, const struct span_breakdown *typical)
{
    const struct span_breakdown *b = span ? &span->breakdown : typical;
    for (int figure = 0; figure < FIGURES; figure++) {
        struct figure_value own = figure_of(p, b, figure), usual = figure_of(p, typical, figure);
        if (figure == FIGURE_QUEUED && !own.sum && !usual.sum)
            continue;
        json_open_object(j, own.key);
        if (own.is_known)
            json_put_unsigned(j, "time", mean(b, own.sum));
        else
            json_put_null(j, "time");
        put_if_true(j, "estimated", own.is_estimated);
        if (span && own.is_known) {
            bool is_cause = own.state != RUN_UNKNOWN && own.state == span->cause.state;
            bool grew = usual.is_known && slow_stands_out(span, own.sum, typical, usual.sum);
            put_if_true(j, "grown", is_cause || grew);
        }
        json_close(j);
    }
}

static void put_calls(struct json_writer *j, const struct slow_span *span,
                      const struct span_breakdown *typical)
{
    size_t shown = 0;
    json_open_array(j, "calls");
    vec_each (part, &span->breakdown.parts) {
        if (part->kind != PART_CALL || shown++ >= CALLS_SHOWN)
            continue;
        uint64_t usual = breakdown_part(typical, PART_CALL, part->name).amount;
        json_open_object(j, NULL);
        json_put_string(j, "name", part->name);
        json_put_unsigned(j, "time", part->amount);
        json_put_unsigned(j, "typical", mean(typical, usual));
        put_if_true(j, "grown", slow_stands_out(span, part->amount, typical, usual));
        json_close(j);
    }
    json_close(j);
}

static void print_why(const void *span, FILE *out)
{
    slow_why_print(span, out);
}

struct chain_of {
    const struct ownperf_profile *profile;
    const struct slow_span *span;
};

static void print_chain(const void *context, FILE *out)
{
    const struct chain_of *chain = context;
    chain_print(chain->profile, chain->span, 0, out);
}

static int write_span(const struct ownperf_profile *p, const struct slow_span *span,
                      const struct span_breakdown *typical, FILE *out)
{
    scoped_free char *why = span->is_slow ? print_to_string(print_why, span) : NULL;
    if (span->is_slow && !why)
        return fail_memory();
    scoped_free char *chain =
        span->link ? print_to_string(print_chain, &(struct chain_of){p, span}) : NULL;
    if (span->link && !chain)
        return fail_memory();
    struct json_writer j;
    json_start(&j, out, 0);
    json_open_object(&j, NULL);
    json_put_string(&j, "why", why);
    if (chain)
        json_put_lines(&j, "chain", chain);
    put_figures(&j, p, span, typical);
    put_calls(&j, span, typical);
    json_close(&j);
    json_finish(&j);
    return 0;
}

int html_spans_write(const struct html_spans *spans, FILE *out)
{
    vec_each (g, &spans->slow.groups)
        vec_each (span, &g->slowest.best) {
            int err = write_span(spans->slow.profile, span, &g->typical, out);
            if (err)
                return err;
        }
    return 0;
}

static void put_typical(struct json_writer *j, const struct ownperf_profile *p,
                        const struct span_breakdown *typical)
{
    json_open_object(j, "typical");
    json_put_unsigned(j, "spans", typical->spans);
    json_put_unsigned(j, "duration", mean(typical, typical->duration));
    put_figures(j, p, NULL, typical);
    json_put_bool(j, "inexactCounters", typical->inexact_counters);
    json_open_array(j, "counters");
    vec_each (part, &typical->parts) {
        if (part->kind != PART_COUNTER)
            continue;
        json_open_object(j, NULL);
        json_put_string(j, "name", part->name);
        json_put_real(j, "value", (double)part->amount / (double)part->count);
        json_close(j);
    }
    json_close(j);
    json_close(j);
}

void html_spans_put_names(struct json_writer *j, const struct html_spans *spans)
{
    const struct slow_spans *slow = &spans->slow;
    size_t group = 0;
    json_open_array(j, "spanNames");
    vec_each (row, &slow->profile->traces.spans) {
        if (!row->count && !row->durations->count)
            continue;
        json_open_object(j, NULL);
        json_put_string(j, "name", row->name);
        json_put_unsigned(j, "count", row->durations->count);
        /* The groups are in the order of the rows. A name of which no span ended has none. */
        if (group < slow->groups.count && slow->groups.at[group].row == row)
            put_typical(j, slow->profile, &slow->groups.at[group++].typical);
        json_close(j);
    }
    json_close(j);
}
