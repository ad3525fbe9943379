/* Choosing the spans to examine, in one pass that keeps only the candidates. */
#include "analysis/slow.h"

#include <fnmatch.h>

#include "analysis/span_pairs.h"
#include "base/error.h"
#include "base/scope.h"

struct chooser {
    struct timeline_consumer consumer;
    struct slow_spans *slow;
    struct map group_by_name; /* its index plus one */
    uint64_t spans_played;
};

static void chooser_free(struct chooser *c)
{
    map_free(&c->group_by_name);
}

static int compare_scores(const void *left, const void *right)
{
    const struct slow_span *a = left, *b = right;
    return COMPARE(b->score, a->score) ?: COMPARE(a->start, b->start);
}

static void keep_best(struct span_choice *choice, size_t count)
{
    vec_sort(&choice->best, compare_scores);
    while (choice->best.count > count) {
        struct slow_span *dropped = &choice->best.at[--choice->best.count];
        choice->least_score = dropped->score;
        free((void *)dropped->begin.fields);
        free((void *)dropped->end.fields);
        vec_free(&dropped->breakdown.parts);
    }
}

/* `score` is above 0. Candidates pile up to twice the number wanted, so that sorting is rare. */
static int offer(struct span_choice *choice, const struct timed_span *span, uint64_t number,
                 uint64_t score)
{
    if (choice->best.count == 2 * choice->wanted)
        keep_best(choice, choice->wanted);
    if (score <= choice->least_score)
        return 0;
    struct slow_span candidate = {span->thread, span->start, number, score,
                                  .breakdown = {.spans = 1, .duration = span->duration}};
    int err = vec_push(&choice->best, candidate);
    if (!err && span->begin)
        err = span_event_copy(&vec_last(&choice->best)->begin, span->begin);
    if (!err && span->end)
        err = span_event_copy(&vec_last(&choice->best)->end, span->end);
    return err;
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    struct chooser *c = (struct chooser *)self;
    uint64_t number = c->spans_played++;
    uint64_t group = map_get(&c->group_by_name, intern_number(span->name));
    if (!group)
        return 0;
    struct slow_group *g = &c->slow->groups.at[group - 1];
    g->slow_count += span->duration > SLOW_FACTOR * g->median;
    int err = offer(&g->slowest, span, number, span->duration + 1);
    if (err || !span->end)
        return err;
    uint64_t distance =
        span->duration > g->median ? span->duration - g->median : g->median - span->duration;
    return offer(&g->near_median, span, number, UINT64_MAX - distance);
}

static int add_group(struct chooser *c, const struct trace_row *row, size_t count)
{
    /* A fifth of them, so that even among few the typical ones are apart from the slow. */
    size_t typical = row->durations->count / 5 ?: 1;
    struct slow_group group = {
        row,
        durations_percentile(row->durations, 50),
        .slowest.wanted = count,
        .near_median.wanted = typical < SLOW_EXAMINED ? typical : SLOW_EXAMINED,
    };
    int err = vec_push(&c->slow->groups, group);
    return err ?: map_put(&c->group_by_name, intern_number(row->name), c->slow->groups.count);
}

static bool name_matches(const char *name, const char *pattern)
{
    return !strcasecmp(name, pattern) || !fnmatch(pattern, name, FNM_CASEFOLD);
}

static int add_groups(struct chooser *c, const char *name, size_t names, size_t count)
{
    const struct ownperf_profile *p = c->slow->profile;
    scoped_free char *copy = strdup(name ?: "");
    if (!copy)
        return fail_memory();
    const char *pattern = profile_trim(copy);
    vec_each (row, &p->traces.spans) {
        bool wanted = name ? name_matches(row->name, pattern) : c->slow->groups.count < names;
        int err = wanted && row->durations->count ? add_group(c, row, count) : 0;
        if (err)
            return err;
    }
    if (!name || c->slow->groups.count)
        return 0;
    if (p->filter.is_active)
        return fail(ENOENT,
                    "the filters keep no span called \"%s\" that ended. `ownperf report --spans` "
                    "lists them.",
                    name);
    return fail(ENOENT, "no span called \"%s\" ended. `ownperf report --spans` lists them.", name);
}

int slow_spans_find(const struct ownperf_profile *p, const char *name, size_t names, size_t count,
                    struct slow_spans *slow)
{
    *slow = (struct slow_spans){p, .paths = {p}};
    scoped(chooser_free) struct chooser c = {{.span = on_span}, slow};
    int err = add_groups(&c, name, names, count);
    if (err || !slow->groups.count)
        return err;
    if ((err = timeline_play(p, &c.consumer)))
        return err;
    vec_each (g, &slow->groups) {
        keep_best(&g->slowest, g->slowest.wanted);
        keep_best(&g->near_median, g->near_median.wanted);
    }
    if ((err = slow_spans_break_down(slow)))
        return err;
    return slow_spans_explain(slow);
}

void slow_spans_free(struct slow_spans *slow)
{
    vec_each (g, &slow->groups) {
        keep_best(&g->slowest, 0);
        keep_best(&g->near_median, 0);
        vec_free(&g->slowest.best);
        vec_free(&g->near_median.best);
        vec_free(&g->typical.parts);
    }
    vec_free(&slow->groups);
    paths_free(&slow->paths);
}
