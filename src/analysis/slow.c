/* Choosing the spans to examine, in one pass that keeps only the candidates.
 *
 * The 100 slowest of a name are examined, or as many as the report has rows, up to 10,000. The
 * typical ones are a fifth of all and at most 100, since one short span holds too few samples. A
 * span that never ended counts up to the end of its process. Spans that are chosen by a field are
 * still compared with all of their name. */
#include "analysis/slow.h"

#include <fnmatch.h>

#include "analysis/field_choice.h"
#include "analysis/span_pairs.h"
#include "base/error.h"
#include "base/scope.h"

struct chooser {
    struct timeline_consumer consumer;
    struct slow_spans *slow;
    struct map group_by_name; /* its index plus one */
    uint64_t spans_played;
    char *text; /* that the user gave, in pieces */
    struct field_choice fields;
};

static void chooser_free(struct chooser *c)
{
    map_free(&c->group_by_name);
    vec_free(&c->fields.terms);
    free(c->text);
}

static void span_free(struct slow_span *span)
{
    free((void *)span->begin.fields);
    free((void *)span->end.fields);
    vec_free(&span->breakdown.parts);
    vec_free(&span->legs);
    vec_free(&span->waits);
    if (span->link) {
        span_free(&span->link->waiter);
        span_free(&span->link->waker);
        free(span->link);
    }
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
        span_free(dropped);
    }
}

static int copy_legs(struct slow_span *span, const struct flow *flow)
{
    for (const struct flow_leg *leg = flow->legs; leg < flow->legs + flow->leg_count; leg++) {
        span->breakdown.queued += leg->kind == LEG_QUEUED ? leg->duration : 0;
        span->breakdown.on_unknown_thread += leg->kind == LEG_UNKNOWN ? leg->duration : 0;
        if (vec_push(&span->legs, *leg))
            return fail_memory();
    }
    return 0;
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
    if (!err && span->flow)
        err = copy_legs(vec_last(&choice->best), span->flow);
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
    int err = 0;
    if (field_choice_passes(&c->fields, span->begin)) {
        g->chosen_count++;
        g->slow_count += span->duration > SLOW_FACTOR * g->median;
        err = offer(&g->slowest, span, number, span->duration + 1);
    }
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

/* Set *pattern to the glob for names. A span's own name may look like a field and a value. */
static int read_choice(struct chooser *c, const char *name, const char **pattern)
{
    if (!(c->text = strdup(name ?: "")))
        return fail_memory();
    char *text = profile_trim(c->text);
    *pattern = text;
    vec_each (row, &c->slow->profile->traces.spans)
        if (name_matches(row->name, text))
            return 0;
    if (!strchr(text, '='))
        return 0;
    c->slow->chooses_fields = true;
    int err = field_choice_parse(&c->fields, text, pattern);
    *pattern = **pattern ? *pattern : "*";
    return err;
}

static int add_groups(struct chooser *c, const char *name, size_t names, size_t count)
{
    const struct ownperf_profile *p = c->slow->profile;
    const char *pattern = "";
    int err = read_choice(c, name, &pattern);
    if (err)
        return err;
    vec_each (row, &p->traces.spans) {
        bool wanted = name ? name_matches(row->name, pattern) : c->slow->groups.count < names;
        if (wanted && row->durations->count && (err = add_group(c, row, count)))
            return err;
    }
    if (!name || c->slow->groups.count)
        return 0;
    name = c->slow->chooses_fields ? pattern : name;
    if (p->filter.is_active)
        return fail(ENOENT,
                    "the filters keep no span called \"%s\" that ended. `ownperf report --spans` "
                    "lists them.",
                    name);
    return fail(ENOENT, "no span called \"%s\" ended. `ownperf report --spans` lists them.", name);
}

static void group_free(struct slow_group *g)
{
    keep_best(&g->slowest, 0);
    keep_best(&g->near_median, 0);
    vec_free(&g->slowest.best);
    vec_free(&g->near_median.best);
    vec_free(&g->typical.parts);
}

static int drop_groups_not_chosen(struct slow_spans *slow, const char *name)
{
    size_t count = 0;
    vec_each (g, &slow->groups)
        if (g->chosen_count)
            slow->groups.at[count++] = *g;
        else
            group_free(g);
    slow->groups.count = count;
    if (count)
        return 0;
    return fail(ENOENT, "no span%s matches \"%s\". `ownperf report --slow` shows spans' fields.",
                slow->profile->filter.is_active ? " that the filters keep" : "", name);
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
    if (slow->chooses_fields && (err = drop_groups_not_chosen(slow, name)))
        return err;
    vec_each (g, &slow->groups) {
        keep_best(&g->slowest, g->slowest.wanted);
        keep_best(&g->near_median, g->near_median.wanted);
    }
    if ((err = slow_spans_break_down(slow)) || (err = slow_spans_explain(slow)))
        return err;
    return slow_spans_follow(slow);
}

void slow_spans_free(struct slow_spans *slow)
{
    vec_each (g, &slow->groups)
        group_free(g);
    intern_free(&slow->lock_names);
    vec_free(&slow->groups);
    paths_free(&slow->paths);
}
