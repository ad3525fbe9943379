/* Filling in the breakdowns: each sample, state, system call and inner span is credited to the
 * examined spans of its thread that it overlaps. A flow counts only for its legs on that thread.
 *
 * The times on and off the CPU come from switch records, or else from the span's own task-clock, or
 * else from samples if it lasted three periods or more. A wait lasts until the thread runs again,
 * so it includes the time from its waking until it gets a CPU. Stacks whose samples add up to more
 * than the span, or than its exact waiting time, are scaled down to fit. Preemption has the stack
 * of the thread's latest sample only if that was taken within the span. */
#include <sys/param.h>

#include "analysis/slow.h"
#include "base/error.h"
#include "base/scope.h"
#include "base/search.h"

/* An examined span, while the recording is played. */
struct subject {
    struct slow_span *span;
    struct span_breakdown *breakdown; /* takes its parts: its own, or its group's typical one */
    uint32_t breakdown_number;
    uint64_t exact[RUN_STATES]; /* by switch records */
    uint64_t sampled_on_cpu;
};

/* The time for which a thread had such a span. */
struct entry {
    struct subject *subject;
    uint32_t thread; /* the same under all of the thread's names */
    uint64_t start, end;
    uint64_t subtree_end; /* see note_subtree_ends() */
};

struct builder {
    struct timeline_consumer consumer;
    struct slow_spans *slow;
    VEC(struct subject) subjects;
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
    vec_free(&b->subjects);
    vec_free(&b->entries);
    free(b->first_of_thread);
    for (int kind = 0; kind < PART_KINDS; kind++)
        map_free(&b->part_by_key[kind]);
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
    root->subtree_end = MAX(MAX(left, right), root->end);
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
    if (err || root->start >= end)
        return err;
    uint64_t overlap = timeline_overlap(a->start, end, root->start, root->end);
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

static int add_part(struct builder *b, const struct subject *subject, struct span_part more)
{
    if (more.name)
        more.key = intern_number(more.name);
    more.count = 1;
    struct map *known = &b->part_by_key[more.kind];
    uint64_t key = map_pair(subject->breakdown_number, more.key << 3 | more.state);
    uint64_t number = map_get(known, key);
    if (!number) {
        int err = vec_push(&subject->breakdown->parts, more);
        return err ?: map_put(known, key, subject->breakdown->parts.count);
    }
    struct span_part *part = &subject->breakdown->parts.at[number - 1];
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
    return add_part(b, entry->subject,
                    (struct span_part){PART_STACK, state, node, .amount = amount});
}

static int credit_sample(struct builder *b, struct entry *entry, const void *what, uint64_t overlap)
{
    const struct timed_sample *sample = what;
    const struct ownperf_profile *p = b->slow->profile;
    uint64_t amount = sample->weight;
    (void)overlap;
    /* A sample that came very late stands mostly for time before the span. */
    if (p->sampler.is_clock)
        amount = MIN(amount, sample->time - entry->start + sampling_periods(p, 2));
    entry->subject->sampled_on_cpu += amount;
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
        (wait->stack_time < entry->start || wait->stack_time >= entry->end))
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
    entry->subject->exact[state->state] += overlap;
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
    entry->subject->breakdown->in_calls += overlap;
    int err = add_part(
        b, entry->subject,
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
    if (overlap < inner->duration || inner->duration >= entry->subject->span->breakdown.duration)
        return 0;
    return add_part(b, entry->subject,
                    (struct span_part){PART_SPAN, .name = inner->name, .amount = overlap});
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    return credit_spans(self, (struct activity){span->thread, span->start, span->duration,
                                                credit_inner_span, span});
}

static int add_wait(struct slow_span *span, struct span_wait more)
{
    more.count = 1;
    more.total = more.duration;
    vec_each (wait, &span->waits) {
        if (wait->cause != more.cause)
            continue;
        struct span_wait longest = more.duration > wait->duration ? more : *wait;
        longest.count = wait->count + 1;
        longest.total = wait->total + more.duration;
        *wait = longest;
        return 0;
    }
    return vec_push(&span->waits, more);
}

static int credit_wakeup(struct builder *b, struct entry *entry, const void *what, uint64_t overlap)
{
    const struct timed_wakeup *w = what;
    struct span_wait wait = {w->cause, w->thread, w->waker, w->stack, w->waker_stack};
    wait.start = MAX(w->start, entry->start);
    wait.duration = overlap;
    if (w->lock && *w->lock && !(wait.lock = intern_printable(&b->slow->lock_names, w->lock)))
        return fail_memory();
    return add_wait(entry->subject->span, wait);
}

static int on_wakeup(struct timeline_consumer *self, const struct timed_wakeup *wakeup)
{
    /* In a queue it is the flow that waits, and not the thread. */
    if (wakeup->cause == WAKE_QUEUE)
        return 0;
    return credit_spans(self, (struct activity){wakeup->thread, wakeup->start, wakeup->duration,
                                                credit_wakeup, wakeup});
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->start, b->start);
}

static int add_entry(struct builder *b, struct subject *subject, uint32_t thread, uint64_t start,
                     uint64_t duration)
{
    thread = profile_first_entry(b->slow->profile, thread);
    b->first_of_thread[thread + 1]++;
    return vec_push(&b->entries, (struct entry){subject, thread, start, start + duration});
}

static int add_entries(struct builder *b, struct subject *subject)
{
    struct slow_span *span = subject->span;
    if (!span->legs.count)
        return add_entry(b, subject, span->thread, span->start, span->breakdown.duration);
    int err = 0;
    for (const struct flow_leg *leg = span->legs.at; !err && leg <= vec_last(&span->legs); leg++) {
        bool is_taken = leg < vec_last(&span->legs) && leg[1].kind != LEG_QUEUED;
        if (leg->kind == LEG_ON_THREAD)
            err = add_entry(b, subject, leg->thread, leg->start, leg->duration);
        else if (leg->kind == LEG_QUEUED)
            err = add_wait(span,
                           (struct span_wait){WAKE_QUEUE, leg->thread, is_taken ? leg[1].thread : 0,
                                              .start = leg->start, .duration = leg->duration});
    }
    return err;
}

static int index_subjects(struct builder *b)
{
    const struct ownperf_profile *p = b->slow->profile;
    b->first_of_thread = calloc(p->tasks.threads.count + 1, sizeof *b->first_of_thread);
    if (!b->first_of_thread || vec_reserve(&b->entries, b->subjects.count + 1))
        return fail_memory();
    vec_each (subject, &b->subjects)
        if (add_entries(b, subject))
            return fail_memory();
    vec_sort(&b->entries, compare_entries);
    /* Each thread's count becomes the place where the next thread's entries begin. */
    for (size_t thread = 0; thread < p->tasks.threads.count; thread++) {
        size_t *first = &b->first_of_thread[thread];
        note_subtree_ends(b->entries.at + first[0], first[1]);
        first[1] += first[0];
    }
    return 0;
}

static int add_counters(struct builder *b, const struct subject *subject)
{
    const struct traced *end = &subject->span->end;
    if (!end->shape || !end->shape->counter_count)
        return 0;
    subject->breakdown->inexact_counters |= traced_counter_flags(end) != 0;
    if (traced_counter_flags(end) & OWNPERF_UNREAD)
        return 0;
    int err = 0;
    for (size_t i = 0; !err && i < end->shape->counter_count; i++) {
        struct span_part part = {PART_COUNTER,
                                 .name = traces_counter_name(b->slow->profile, end->shape, i),
                                 .amount = traced_counter(end, i)};
        err = add_part(b, subject, part);
    }
    return err;
}

/* The span's time on the CPU, by the best source that covers all of it. */
static enum time_source find_cpu_time(const struct ownperf_profile *p,
                                      const struct subject *subject, uint64_t *time)
{
    const struct slow_span *span = subject->span;
    uint64_t known =
        subject->exact[RUN_ON_CPU] + subject->exact[RUN_PREEMPTED] + subject->exact[RUN_BLOCKED];
    uint64_t on_threads = breakdown_on_threads(&span->breakdown);
    *time = 0;
    if (span->breakdown.on_unknown_thread > span->breakdown.duration / 100)
        return SOURCE_NONE;
    if (known && known >= on_threads - on_threads / 100) {
        *time = subject->exact[RUN_ON_CPU];
        return SOURCE_SWITCHES;
    }
    int counter = span->end.shape ? timeline_cpu_counter(&span->end) : -1;
    if (counter >= 0) {
        *time = traced_counter(&span->end, counter);
        return SOURCE_COUNTER;
    }
    *time = subject->sampled_on_cpu;
    return p->sampler.is_clock && p->totals.all.samples ? SOURCE_SAMPLES : SOURCE_NONE;
}

/* Add the span's own times and counters to its breakdown. A typical one has the worst source of
 * its spans. */
static int finish_subject(struct builder *b, const struct subject *subject)
{
    struct span_breakdown *sum = subject->breakdown;
    uint64_t on_cpu;
    enum time_source source = find_cpu_time(b->slow->profile, subject, &on_cpu);
    if (sum == &subject->span->breakdown) {
        sum->source = source;
    } else {
        sum->source = sum->spans++ ? MIN(sum->source, source) : source;
        sum->duration += subject->span->breakdown.duration;
        sum->queued += subject->span->breakdown.queued;
        sum->on_unknown_thread += subject->span->breakdown.on_unknown_thread;
    }
    sum->on_cpu += on_cpu;
    sum->preempted += subject->exact[RUN_PREEMPTED];
    return add_counters(b, subject);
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
    uint64_t on_threads = breakdown_on_threads(breakdown), sum = 0, by_state[RUN_STATES] = {0};
    vec_each (part, &breakdown->parts)
        sum += is_timed_stack(p, part) ? part->amount : 0;
    vec_each (part, &breakdown->parts) {
        if (!is_timed_stack(p, part))
            continue;
        if (sum > on_threads)
            part->amount = (uint64_t)((double)part->amount * (double)on_threads / (double)sum);
        by_state[part->state] += part->amount;
    }
    if (breakdown->source == SOURCE_SAMPLES && sum > on_threads)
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
    uint64_t on_threads = breakdown_on_threads(b);
    if (b->source == SOURCE_SWITCHES && !p->origin.rules.trusts_preempted_stacks) {
        fit_waits(b, RUN_PREEMPTED, b->preempted);
        fit_waits(b, RUN_BLOCKED, on_threads - b->on_cpu - b->preempted);
    }
    fit_stacks(p, b);
    /* Samples say nothing of a time that is too short to expect a few of them. */
    if (b->source == SOURCE_SAMPLES && on_threads < sampling_periods(p, 3))
        b->source = SOURCE_NONE;
    b->on_cpu = MIN(b->on_cpu, on_threads);
    b->preempted = MIN(b->preempted, on_threads - b->on_cpu);
    vec_sort(&b->parts, compare_parts);
}

/* A span that the filters keep is explained from all that happened meanwhile, on any thread. */
static int play_unfiltered(struct builder *b)
{
    struct ownperf_profile whole = profile_widened(b->slow->profile);
    struct profile_tasks *tasks = &whole.tasks;
    scoped_free struct profile_thread *threads = calloc(tasks->threads.count, sizeof *threads);
    if (!threads)
        return fail_memory();
    tasks->threads.at = memcpy(threads, tasks->threads.at, tasks->threads.count * sizeof *threads);
    vec_each (thread, &tasks->threads)
        thread->selected = true;

    scoped_free struct profile_process *processes =
        calloc(tasks->processes.count, sizeof *processes);
    if (!processes)
        return fail_memory();
    tasks->processes.at =
        memcpy(processes, tasks->processes.at, tasks->processes.count * sizeof *processes);
    vec_each (process, &tasks->processes)
        process->selected = true;
    return timeline_play(&whole, &b->consumer);
}

static int break_down_subjects(struct builder *b)
{
    b->consumer = (struct timeline_consumer){.sample = on_sample,
                                             .state = on_state,
                                             .span = on_span,
                                             .call = on_call,
                                             .wakeup = on_wakeup};
    int err = index_subjects(b);
    if (err || (err = play_unfiltered(b)))
        return err;
    vec_each (subject, &b->subjects) {
        if ((err = finish_subject(b, subject)))
            return err;
        if (subject->breakdown == &subject->span->breakdown)
            finish_breakdown(b->slow->profile, subject->breakdown);
    }
    return 0;
}

int slow_spans_break_down(struct slow_spans *slow)
{
    scoped(builder_free) struct builder b = {.slow = slow};
    uint32_t number = 0;
    vec_each (g, &slow->groups) {
        vec_each (span, &g->slowest.best)
            if (vec_push(&b.subjects, (struct subject){span, &span->breakdown, number++}))
                return fail_memory();
        vec_each (span, &g->near_median.best)
            if (vec_push(&b.subjects, (struct subject){span, &g->typical, number}))
                return fail_memory();
        number++;
    }
    int err = paths_start(&slow->paths);
    if (err || (err = break_down_subjects(&b)))
        return err;
    vec_each (g, &slow->groups)
        finish_breakdown(slow->profile, &g->typical);
    return 0;
}

int slow_intervals_break_down(struct slow_spans *slow, const struct span_list *intervals)
{
    scoped(builder_free) struct builder b = {.slow = slow};
    vec_each (interval, intervals) {
        struct subject subject = {*interval, &(*interval)->breakdown, b.subjects.count};
        if (vec_push(&b.subjects, subject))
            return fail_memory();
    }
    return break_down_subjects(&b);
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
