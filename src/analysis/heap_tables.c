/* The heap's amounts by stack, by label and by span. */
#include "analysis/timeline.h"
#include "base/scope.h"
#include "base/search.h"

static int compare_places(const void *left, const void *right)
{
    const struct heap_row *a = left, *b = right;
    for (size_t i = 0; i < HEAP_ROW_DEPTH; i++) {
        const struct profile_line *x = a->lines[i], *y = b->lines[i];
        if (!x || !y)
            return COMPARE(x != NULL, y != NULL);
        int order = COMPARE(x->function, y->function);
        if (!order && i == 0)
            order = COMPARE(x->number, y->number);
        if (order)
            return order;
    }
    return 0;
}

static int by_amount(const void *left, const void *right)
{
    const struct heap_row *a = left, *b = right;
    return COMPARE(b->amount.value, a->amount.value) ?: compare_places(a, b);
}

/* What calls main() or starts a thread is left out. */
static void take_lines(const struct ownperf_profile *p, uint32_t stack, struct heap_row *row)
{
    struct line_walk walk = {&p->code, .stack = stack};
    size_t depth = 0, shown = 1;
    for (const struct profile_line *line; (line = line_walk_next(&walk)); depth++) {
        if (depth < HEAP_ROW_DEPTH)
            row->lines[depth] = line;
        if (strncmp(profile_module_name(p, line->function), "libc.so", 7) != 0 &&
            strcmp(p->code.functions.at[line->function].name, "_start") != 0)
            shown = depth + 1;
    }
    row->is_cut = shown > HEAP_ROW_DEPTH;
    while (shown < HEAP_ROW_DEPTH)
        row->lines[shown++] = NULL;
}

/* For rows that are in order of place. Those with no bytes stay only if they had many at a rival.
 */
static int finish_peak_rows(const struct ownperf_profile *p, struct heap_rows *rows)
{
    scoped(map_free) struct map row_by_site = {0};
    vec_each (site, &p->heap.sites) {
        struct heap_row key = {0};
        take_lines(p, site->stack, &key);
        size_t index =
            count_leading(i, rows->all.count, compare_places(&rows->all.at[i], &key) < 0);
        bool has_row = index < rows->all.count && !compare_places(&rows->all.at[index], &key);
        if (has_row && map_put(&row_by_site, site->number, index + 1))
            return -ENOMEM;
    }
    int err = heap_allow_for_rivals(p, &row_by_site, rows);

    size_t count = 0;
    vec_each (row, &rows->all)
        if (row->amount.value || row->has_rival)
            rows->all.at[count++] = *row;
    rows->all.count = count;
    return err;
}

int heap_rows_by_stack(const struct ownperf_profile *p, unsigned amount, struct heap_rows *rows)
{
    bool is_peak = amount == heap_amount(MEASURE_PEAK);
    vec_each (site, &p->heap.sites) {
        struct heap_row row = {.amount = site->amounts[amount],
                               .allocations = site->amounts[heap_amount(MEASURE_ALLOCATIONS)]};
        if (!row.amount.value && !(is_peak && row.allocations.value))
            continue;
        take_lines(p, site->stack, &row);
        estimate_add(&rows->sum, row.amount);
        if (row.lines[0] && vec_push(&rows->all, row))
            return -ENOMEM;
    }

    size_t count = 0;
    vec_sort(&rows->all, compare_places);
    vec_each (row, &rows->all) {
        struct heap_row *last = count ? &rows->all.at[count - 1] : NULL;
        if (!last || compare_places(last, row)) {
            rows->all.at[count++] = *row;
            continue;
        }
        estimate_add(&last->amount, row->amount);
        estimate_add(&last->allocations, row->allocations);
        last->is_cut |= row->is_cut;
    }
    rows->all.count = count;
    int err = is_peak ? finish_peak_rows(p, rows) : 0;
    vec_sort(&rows->all, by_amount);
    return err;
}

void heap_rows_free(struct heap_rows *rows)
{
    vec_free(&rows->all);
}

/* The strings are the profile's. */
static int add_to_scope(struct heap_scopes *scopes, struct heap_scope more)
{
    if (!more.allocations)
        return 0;
    uint64_t key = map_pair(more.key ? intern_number(more.key) : 0, intern_number(more.name));
    size_t place = map_get(&scopes->place_by_name, key);
    if (!place)
        return vec_push(&scopes->all, more)
                   ?: map_put(&scopes->place_by_name, key, scopes->all.count);
    scopes->all.at[place - 1].allocated += more.allocated;
    scopes->all.at[place - 1].allocations += more.allocations;
    return 0;
}

static int by_allocated(const void *left, const void *right)
{
    const struct heap_scope *a = left, *b = right;
    return COMPARE(b->allocated, a->allocated) ?: strcmp(a->name, b->name);
}

int heap_scopes_by_label(const struct ownperf_profile *p, struct heap_scopes *scopes)
{
    int err = 0;
    vec_each (site, &p->heap.sites) {
        const struct label_set *set = &p->labels.sets.at[site->labels];
        for (uint32_t i = set->first; !err && i < set->first + set->count; i++)
            err = add_to_scope(
                scopes, (struct heap_scope){p->labels.all.at[i].key, p->labels.all.at[i].value,
                                            site->amounts[heap_amount(MEASURE_ALLOCATED)].value,
                                            site->amounts[heap_amount(MEASURE_ALLOCATIONS)].value});
    }
    vec_sort(&scopes->all, by_allocated);
    return err;
}

/* A thread's allocations up to a time, with those of all the threads that sort before it. */
struct running_sum {
    uint32_t thread;
    uint64_t time, allocated, allocations;
};

struct span_counting {
    struct timeline_consumer consumer;
    const struct ownperf_profile *profile;
    struct heap_scopes *scopes;
    VEC(struct running_sum) sums;
};

static int compare_sums(const void *left, const void *right)
{
    const struct running_sum *a = left, *b = right;
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->time, b->time);
}

static int on_sample(struct timeline_consumer *self, const struct timed_sample *sample)
{
    struct span_counting *c = (struct span_counting *)self;
    struct running_sum sum = {profile_first_entry(c->profile, sample->thread),
                              .time = sample->time};
    *(sample->measure == MEASURE_ALLOCATED ? &sum.allocated : &sum.allocations) = sample->weight;
    return vec_push(&c->sums, sum);
}

static struct running_sum sum_before(const struct span_counting *c, uint32_t thread, uint64_t time)
{
    struct running_sum limit = {profile_first_entry(c->profile, thread), .time = time};
    size_t count = count_leading(i, c->sums.count, compare_sums(&c->sums.at[i], &limit) < 0);
    return count ? c->sums.at[count - 1] : (struct running_sum){0};
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    struct span_counting *c = (struct span_counting *)self;
    struct running_sum first = sum_before(c, span->thread, span->start);
    struct running_sum last = sum_before(c, span->thread, span->start + span->duration);
    return add_to_scope(c->scopes,
                        (struct heap_scope){NULL, span->name, last.allocated - first.allocated,
                                            last.allocations - first.allocations});
}

int heap_scopes_by_span(const struct ownperf_profile *p, struct heap_scopes *scopes)
{
    if (!p->traces.spans.count)
        return 0;
    struct ownperf_profile view = *p;
    view.filter.measures = MEASURE_BIT(MEASURE_ALLOCATED) | MEASURE_BIT(MEASURE_ALLOCATIONS);
    struct span_counting c = {{.sample = on_sample}, p, .scopes = scopes};
    int err = timeline_play(&view, &c.consumer);
    vec_sort(&c.sums, compare_sums);
    for (size_t i = 1; i < c.sums.count; i++) {
        c.sums.at[i].allocated += c.sums.at[i - 1].allocated;
        c.sums.at[i].allocations += c.sums.at[i - 1].allocations;
    }

    c.consumer = (struct timeline_consumer){.span = on_span};
    err = err ?: timeline_play(&view, &c.consumer);
    vec_free(&c.sums);
    vec_sort(&scopes->all, by_allocated);
    return err;
}

void heap_scopes_free(struct heap_scopes *scopes)
{
    vec_free(&scopes->all);
    map_free(&scopes->place_by_name);
}
