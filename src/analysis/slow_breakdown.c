/* Filling in the breakdowns: each sample, state, system call and inner span is credited to the
 * examined spans of its thread that it overlaps. */
#include <sys/param.h>

#include "analysis/slow.h"
#include "base/error.h"
#include "base/scope.h"
#include "base/search.h"

/* An examined span, while the recording is played. */
struct entry {
    struct slow_span *span;
    struct span_breakdown *breakdown; /* takes its parts: its own, or its group's typical one */
    uint32_t breakdown_number;
    uint32_t thread;            /* the same under all of the thread's names */
    uint64_t subtree_end;       /* see note_subtree_ends() */
    uint64_t exact[RUN_STATES]; /* by switch records */
    uint64_t sampled_on_cpu;
};

struct builder {
    struct timeline_consumer consumer;
    struct slow_spans *slow;
    VEC(struct entry) entries;          /* by thread, then by start */
    size_t *first_of_thread;            /* where each thread's entries begin */
    struct map part_by_key[PART_KINDS]; /* its index plus one */
};

/* Something that a thread did. An instant has a duration of 0. */
struct activity {
    uint32_t thread;
    uint64_t start, duration;
    int (*credit)(struct builder *b, struct entry *entry, const void *what, uint64_t overlap);
    const void *what;
};

static void builder_free(struct builder *b)
{
    vec_free(&b->entries);
    free(b->first_of_thread);
    for (int kind = 0; kind < PART_KINDS; kind++)
        map_free(&b->part_by_key[kind]);
}

static uint64_t end_of(const struct slow_span *span)
{
    return span->start + span->breakdown.duration;
}

/* The CPU time that so many samples stand for, on average. */
static uint64_t sampling_periods(const struct ownperf_profile *p, unsigned count)
{
    return count * p->totals.all.weight / p->totals.all.samples;
}

/* A thread's entries are an interval tree: the middle one of a sorted run is its root, and notes
 * the latest end in the run. Returns that end. */
static uint64_t note_subtree_ends(struct entry *entries, size_t count)
{
    if (!count)
        return 0;
    struct entry *root = &entries[count / 2];
    uint64_t left = note_subtree_ends(entries, count / 2);
    uint64_t right = note_subtree_ends(root + 1, count - count / 2 - 1);
    root->subtree_end = MAX(MAX(left, right), end_of(root->span));
    return root->subtree_end;
}

static int credit_tree(struct builder *b, struct entry *entries, size_t count,
                       const struct activity *a)
{
    struct entry *root = &entries[count / 2];
    if (!count || root->subtree_end <= a->start)
        return 0;
    uint64_t end = a->start + (a->duration ?: 1);
    int err = credit_tree(b, entries, count / 2, a);
    if (err || root->span->start >= end)
        return err;
    uint64_t overlap = timeline_overlap(a->start, end, root->span->start, end_of(root->span));
    if (overlap && (err = a->credit(b, root, a->what, overlap)))
        return err;
    return credit_tree(b, root + 1, count - count / 2 - 1, a);
}

static int credit_spans(struct timeline_consumer *self, struct activity a)
{
    struct builder *b = (struct builder *)self;
    const size_t *first = &b->first_of_thread[profile_first_entry(b->slow->profile, a.thread)];
    return credit_tree(b, b->entries.at + first[0], first[1] - first[0], &a);
}

static int add_part(struct builder *b, const struct entry *entry, struct span_part more)
{
    if (more.name)
        more.key = intern_number(more.name);
    more.count = 1;
    struct map *known = &b->part_by_key[more.kind];
    uint64_t key = map_pair(entry->breakdown_number, more.key << 3 | more.state);
    uint64_t number = map_get(known, key);
    if (!number) {
        int err = vec_push(&entry->breakdown->parts, more);
        return err ?: map_put(known, key, entry->breakdown->parts.count);
    }
    struct span_part *part = &entry->breakdown->parts.at[number - 1];
    part->count++;
    part->amount += more.amount;
    part->off_cpu += more.off_cpu;
    return 0;
}

static int add_stack(struct builder *b, const struct entry *entry, uint32_t stack,
                     enum run_state state, uint64_t amount)
{
    uint32_t node = paths_of_stack(&b->slow->paths, 0, stack);
    if (b->slow->paths.error)
        return b->slow->paths.error;
    return add_part(b, entry, (struct span_part){PART_STACK, state, node, .amount = amount});
}

static int credit_sample(struct builder *b, struct entry *entry, const void *what, uint64_t overlap)
{
    const struct timed_sample *sample = what;
    const struct ownperf_profile *p = b->slow->profile;
    uint64_t amount = sample->weight;
    (void)overlap;
    /* A sample that came very late stands mostly for time before the span. */
    if (p->sampler.is_clock)
        amount = MIN(amount, sample->time - entry->span->start + sampling_periods(p, 2));
    entry->sampled_on_cpu += amount;
    return add_stack(b, entry, sample->stack, RUN_ON_CPU, amount);
}

static int credit_wait(struct builder *b, struct entry *entry, const void *what, uint64_t overlap)
{
    const struct timed_sample *wait = what;
    const struct ownperf_profile *p = b->slow->profile;
    /* A wait's stack ends in a marker, which the part's state stands for. */
    uint32_t stack = p->code.stacks.at[wait->stack].parent;
    /* A stack from outside the span says nothing of it. */
    if (wait->borrows_stack && !p->origin.rules.trusts_preempted_stacks &&
        (wait->stack_time < entry->span->start || wait->stack_time >= end_of(entry->span)))
        stack = 0;
    return add_stack(b, entry, stack, wait->state,
                     (uint64_t)((unsigned __int128)wait->weight * overlap / wait->duration));
}

static int on_sample(struct timeline_consumer *self, const struct timed_sample *sample)
{
    if (sample->has_no_place)
        return 0;
    return credit_spans(
        self, (struct activity){sample->thread, sample->time - sample->duration, sample->duration,
                                sample->duration ? credit_wait : credit_sample, sample});
}

static int credit_state(struct builder *b, struct entry *entry, const void *what, uint64_t overlap)
{
    const struct timed_state *state = what;
    (void)b;
    entry->exact[state->state] += overlap;
    return 0;
}

static int on_state(struct timeline_consumer *self, const struct timed_state *state)
{
    return credit_spans(
        self, (struct activity){state->thread, state->start, state->duration, credit_state, state});
}

static int credit_call(struct builder *b, struct entry *entry, const void *what, uint64_t overlap)
{
    const struct timed_call *timed = what;
    uint64_t off_cpu = MIN(timed->call->off_cpu, overlap);
    entry->breakdown->in_calls += overlap;
    int err = add_part(
        b, entry,
        (struct span_part){PART_CALL, .name = timed->name, .amount = overlap, .off_cpu = off_cpu});
    /* Without samples of waits, a call's own stack tells where the thread waited. */
    if (!err && timed->call->stack && off_cpu && !b->slow->profile->waits.is_sampled)
        err = add_stack(b, entry, timed->call->stack, RUN_BLOCKED, off_cpu);
    return err;
}

static int on_call(struct timeline_consumer *self, const struct timed_call *call)
{
    return credit_spans(
        self, (struct activity){call->thread, call->start, call->duration, credit_call, call});
}

static int credit_inner_span(struct builder *b, struct entry *entry, const void *what,
                             uint64_t overlap)
{
    const struct timed_span *inner = what;
    if (overlap < inner->duration || inner->duration >= entry->span->breakdown.duration)
        return 0;
    return add_part(b, entry,
                    (struct span_part){PART_SPAN, .name = inner->name, .amount = overlap});
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    return credit_spans(self, (struct activity){span->thread, span->start, span->duration,
                                                credit_inner_span, span});
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->span->start, b->span->start);
}

static int index_spans(struct builder *b)
{
    const struct ownperf_profile *p = b->slow->profile;
    size_t count = 1;
    vec_each (g, &b->slow->groups)
        count += g->slowest.best.count + g->near_median.best.count;
    b->first_of_thread = calloc(p->tasks.threads.count + 1, sizeof *b->first_of_thread);
    if (!b->first_of_thread || vec_reserve(&b->entries, count))
        return fail_memory();

    uint32_t number = 0;
    vec_each (g, &b->slow->groups) {
        vec_each (span, &g->slowest.best)
            b->entries.at[b->entries.count++] = (struct entry){span, &span->breakdown, number++};
        vec_each (span, &g->near_median.best)
            b->entries.at[b->entries.count++] = (struct entry){span, &g->typical, number};
        number++;
    }
    vec_each (entry, &b->entries) {
        entry->thread = profile_first_entry(p, entry->span->thread);
        b->first_of_thread[entry->thread + 1]++;
    }
    vec_sort(&b->entries, compare_entries);
    /* Each thread's count becomes the place where the next thread's entries begin. */
    for (size_t thread = 0; thread < p->tasks.threads.count; thread++) {
        size_t *first = &b->first_of_thread[thread];
        note_subtree_ends(b->entries.at + first[0], first[1]);
        first[1] += first[0];
    }
    return 0;
}

static int add_counters(struct builder *b, const struct entry *entry)
{
    const struct traced *end = &entry->span->end;
    if (!end->shape || !end->shape->counter_count)
        return 0;
    entry->breakdown->inexact_counters |= traced_counter_flags(end) != 0;
    if (traced_counter_flags(end) & OWNPERF_UNREAD)
        return 0;
    int err = 0;
    for (size_t i = 0; !err && i < end->shape->counter_count; i++) {
        struct span_part part = {PART_COUNTER,
                                 .name = traces_counter_name(b->slow->profile, end->shape, i),
                                 .amount = traced_counter(end, i)};
        err = add_part(b, entry, part);
    }
    return err;
}

/* The span's time on the CPU, by the best source that covers all of it. */
static enum time_source find_cpu_time(const struct ownperf_profile *p, const struct entry *entry,
                                      uint64_t *time)
{
    const struct slow_span *span = entry->span;
    uint64_t known =
        entry->exact[RUN_ON_CPU] + entry->exact[RUN_PREEMPTED] + entry->exact[RUN_BLOCKED];
    if (known && known >= span->breakdown.duration - span->breakdown.duration / 100) {
        *time = entry->exact[RUN_ON_CPU];
        return SOURCE_SWITCHES;
    }
    int counter = span->end.shape ? timeline_cpu_counter(&span->end) : -1;
    if (counter >= 0) {
        *time = traced_counter(&span->end, counter);
        return SOURCE_COUNTER;
    }
    *time = entry->sampled_on_cpu;
    return p->sampler.is_clock && p->totals.all.samples ? SOURCE_SAMPLES : SOURCE_NONE;
}

/* Add the span's own times and counters to its breakdown. A typical one has the worst source of
 * its spans. */
static int finish_entry(struct builder *b, const struct entry *entry)
{
    struct span_breakdown *sum = entry->breakdown;
    uint64_t on_cpu;
    enum time_source source = find_cpu_time(b->slow->profile, entry, &on_cpu);
    if (sum == &entry->span->breakdown) {
        sum->source = source;
    } else {
        sum->source = sum->spans++ ? MIN(sum->source, source) : source;
        sum->duration += entry->span->breakdown.duration;
    }
    sum->on_cpu += on_cpu;
    sum->preempted += entry->exact[RUN_PREEMPTED];
    return add_counters(b, entry);
}

/* Counters stay in the order of their names' numbers, since their amounts have no common unit. */
static int compare_parts(const void *left, const void *right)
{
    const struct span_part *a = left, *b = right;
    if (a->kind != b->kind)
        return COMPARE(a->kind, b->kind);
    if (a->kind != PART_COUNTER && a->amount != b->amount)
        return COMPARE(b->amount, a->amount);
    return COMPARE(a->key, b->key);
}

static bool is_timed_stack(const struct ownperf_profile *p, const struct span_part *part)
{
    return part->kind == PART_STACK && (p->sampler.is_clock || part->state != RUN_ON_CPU);
}

/* Each stack's time is an estimate. Scale them down if together they claim more than there was. */
static void fit_stacks(const struct ownperf_profile *p, struct span_breakdown *breakdown)
{
    uint64_t sum = 0, by_state[RUN_STATES] = {0};
    vec_each (part, &breakdown->parts)
        sum += is_timed_stack(p, part) ? part->amount : 0;
    vec_each (part, &breakdown->parts) {
        if (!is_timed_stack(p, part))
            continue;
        if (sum > breakdown->duration)
            part->amount =
                (uint64_t)((double)part->amount * (double)breakdown->duration / (double)sum);
        by_state[part->state] += part->amount;
    }
    if (breakdown->source == SOURCE_SAMPLES && sum > breakdown->duration)
        breakdown->on_cpu = by_state[RUN_ON_CPU];
    if (breakdown->source != SOURCE_SWITCHES)
        breakdown->preempted = by_state[RUN_PREEMPTED];
}

/* A short wait's weight includes that of unseen waits like it, which may lie outside the span.
 * Scale a state's stacks down to its exact time. */
static void fit_waits(struct span_breakdown *breakdown, enum run_state state, uint64_t exact)
{
    uint64_t sum = 0;
    vec_each (part, &breakdown->parts)
        sum += part->kind == PART_STACK && part->state == state ? part->amount : 0;
    vec_each (part, &breakdown->parts)
        if (sum > exact && part->kind == PART_STACK && part->state == state)
            part->amount = (uint64_t)((unsigned __int128)part->amount * exact / sum);
}

static void finish_breakdown(const struct ownperf_profile *p, struct span_breakdown *b)
{
    if (b->source == SOURCE_SWITCHES && !p->origin.rules.trusts_preempted_stacks) {
        fit_waits(b, RUN_PREEMPTED, b->preempted);
        fit_waits(b, RUN_BLOCKED, b->duration - b->on_cpu - b->preempted);
    }
    fit_stacks(p, b);
    /* Samples say nothing of a time that is too short to expect a few of them. */
    if (b->source == SOURCE_SAMPLES && b->duration < sampling_periods(p, 3))
        b->source = SOURCE_NONE;
    b->on_cpu = MIN(b->on_cpu, b->duration);
    b->preempted = MIN(b->preempted, b->duration - b->on_cpu);
    vec_sort(&b->parts, compare_parts);
}

int slow_spans_break_down(struct slow_spans *slow)
{
    scoped(builder_free) struct builder b = {
        {.sample = on_sample, .state = on_state, .span = on_span, .call = on_call}, slow};
    int err = paths_start(&slow->paths);
    if (err || (err = index_spans(&b)))
        return err;
    /* A span that the filters keep is explained from all that happened in it. */
    struct ownperf_profile whole = profile_widened(slow->profile);
    if ((err = timeline_play(&whole, &b.consumer)))
        return err;
    vec_each (entry, &b.entries)
        if ((err = finish_entry(&b, entry)))
            return err;
    vec_each (g, &slow->groups) {
        vec_each (span, &g->slowest.best)
            finish_breakdown(slow->profile, &span->breakdown);
        finish_breakdown(slow->profile, &g->typical);
    }
    return 0;
}

struct span_part breakdown_part(const struct span_breakdown *breakdown, enum part_kind kind,
                                const char *name)
{
    size_t first = count_leading(i, breakdown->parts.count, breakdown->parts.at[i].kind < kind);
    for (size_t i = first; i < breakdown->parts.count; i++)
        if (breakdown->parts.at[i].kind == kind && breakdown->parts.at[i].name == name)
            return breakdown->parts.at[i];
    return (struct span_part){kind};
}
