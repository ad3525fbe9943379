/* Choosing the spans to examine, in one pass that keeps only the candidates. */
#include "analysis/slow.h"

#include <fnmatch.h>

#include "base/error.h"
#include "base/scope.h"

struct choosing {
    struct timeline_consumer consumer;
    struct slow_spans *slow;
    struct map group_by_name;
};

static void slow_span_free(struct slow_span *span)
{
    free((void *)span->begin.fields);
    free((void *)span->end.fields);
    vec_free(&span->account.parts);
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
        choice->least_score = vec_last(&choice->best)->score;
        slow_span_free(&choice->best.at[--choice->best.count]);
    }
}

static int copy_event(struct traced *copy, const struct traced *event)
{
    void *fields = event ? malloc(event->size) : NULL;
    if (!fields)
        return event ? fail_memory() : 0;
    *copy = *event;
    copy->fields = memcpy(fields, event->fields, event->size);
    return 0;
}

/* `score` is above 0. */
static int offer(struct span_choice *choice, const struct timed_span *span, uint64_t score)
{
    if (choice->best.count == 2 * choice->wanted)
        keep_best(choice, choice->wanted);
    if (score <= choice->least_score)
        return 0;
    struct slow_span candidate = {span->thread, span->start, .score = score,
                                  .account = {.spans = 1, .duration = span->duration}};
    return vec_push(&choice->best, candidate)
               ?: copy_event(&vec_last(&choice->best)->begin, span->begin)
               ?: copy_event(&vec_last(&choice->best)->end, span->end);
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    struct choosing *c = (struct choosing *)self;
    uint64_t number = map_get(&c->group_by_name, intern_number(span->name));
    if (!number)
        return 0;
    struct slow_group *g = &c->slow->groups.at[number - 1];
    uint64_t distance =
        span->duration > g->median ? span->duration - g->median : g->median - span->duration;
    g->slow_count += span->duration > SLOW_FACTOR * g->median;
    return offer(&g->slowest, span, span->duration + 1)
               ?: span->end ? offer(&g->near_median, span, UINT64_MAX - distance)
                            : 0;
}

static int add_group(struct choosing *c, const struct trace_row *row, size_t count)
{
    /* A fifth of them, so that even among few the typical ones are apart from the slow. */
    size_t typical = row->durations->count / 5 ?: 1;
    struct slow_group group = {
        row,
        durations_percentile(row->durations, 50),
        .slowest.wanted = count,
        .near_median.wanted = typical < SLOW_EXAMINED ? typical : SLOW_EXAMINED,
    };
    return vec_push(&c->slow->groups, group)
               ?: map_put(&c->group_by_name, intern_number(row->name), c->slow->groups.count);
}

static bool is_called(const char *name, const char *pattern)
{
    return !strcasecmp(name, pattern) || !fnmatch(pattern, name, FNM_CASEFOLD);
}

static int add_groups(struct choosing *c, const char *name, size_t names, size_t count)
{
    scoped_free char *copy = strdup(name ?: "");
    if (!copy)
        return fail_memory();
    const char *pattern = profile_trim(copy);
    int err = 0;
    vec_each (row, &c->slow->profile->traces.spans)
        if (!err && row->durations->count &&
            (name ? is_called(row->name, pattern) : c->slow->groups.count < names))
            err = add_group(c, row, count);
    if (!err && name && !c->slow->groups.count && c->slow->profile->filtered)
        return fail(ENOENT,
                    "the filters keep no span called \"%s\" that ended. `ownperf report --spans` "
                    "lists them.",
                    name);
    if (!err && name && !c->slow->groups.count)
        return fail(ENOENT, "no span called \"%s\" ended. `ownperf report --spans` lists them.",
                    name);
    return err;
}

int slow_spans_find(const struct ownperf_profile *p, const char *name, size_t names, size_t count,
                    struct slow_spans *slow)
{
    *slow = (struct slow_spans){p, .paths = {p}};
    struct choosing c = {{.span = on_span}, slow};
    int err = add_groups(&c, name, names, count);
    if (!err && slow->groups.count)
        err = paths_start(&slow->paths) ?: timeline_play(p, &c.consumer);
    map_free(&c.group_by_name);
    if (err || !slow->groups.count)
        return err;
    vec_each (g, &slow->groups) {
        keep_best(&g->slowest, g->slowest.wanted);
        keep_best(&g->near_median, g->near_median.wanted);
    }
    return slow_spans_account(slow) ?: slow_spans_explain(slow);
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
