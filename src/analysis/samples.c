#include <sys/param.h>

#include "analysis/profile.h"

enum {
    FIRST_MADE_CONTEXT = 1 << 29 /* those below are plain threads */
};

static bool is_wait(const struct event_sample *sample)
{
    return sample->state == RUN_BLOCKED || sample->state == RUN_PREEMPTED;
}

static enum run_state state_of(const struct event_sample *sample)
{
    return is_wait(sample) ? sample->state : RUN_ON_CPU;
}

static bool makes_sense(const struct ownperf_profile *p, const struct event *e)
{
    const struct event_sample *s = &e->sample;
    const struct measure *measure = measures_find(&p->measures, s->measure);
    if (!measure || !measure_includes(measure, s->measure) || s->stack >= p->code.stacks.count)
        return false;
    if (s->ended_ago > e->time || s->duration > e->time - s->ended_ago)
        return false;
    if (is_wait(s))
        return s->measure != MEASURE_SAMPLED && s->weight <= e->time && (s->duration || !s->weight);
    return s->stack && s->measure != MEASURE_OFF_CPU;
}

/* The weight of so many nanoseconds of a sample's interval. */
static uint64_t weight_of_part(const struct event_sample *s, uint64_t duration)
{
    return (uint64_t)((unsigned __int128)s->weight * duration / s->duration);
}

/* An interval may have begun before the profile did. That part counts for nothing. */
static uint64_t weight_since_beginning(const struct ownperf_profile *p, const struct event *e)
{
    const struct event_sample *s = &e->sample;
    if (!s->duration)
        return s->weight;
    return weight_of_part(s, MIN(s->duration, profile_elapsed(p, e->time - s->ended_ago)));
}

/* Set the time, the duration and the weight of what lies within the filter's range of time. */
static bool clip(const struct ownperf_profile *p, const struct event *e, struct timed_sample *kept)
{
    const struct event_sample *s = &e->sample;
    if (!s->duration && !is_wait(s)) {
        kept->time = profile_elapsed(p, e->time);
        kept->weight = s->weight;
        return profile_keeps_time(p, e->time);
    }
    uint64_t end = e->time - s->ended_ago, start = end - s->duration;
    kept->duration = profile_clip(p, start, end);
    if (!kept->duration)
        return false;
    kept->time = MAX(profile_elapsed(p, start), p->filter.from) + kept->duration;
    kept->weight = weight_of_part(s, kept->duration);
    return kept->weight != 0;
}

/* Replace *context by one that also stands for `detail`. */
static int refine_context(struct sample_index *index, uint32_t *context, uint32_t detail)
{
    uint64_t key = map_pair(*context, detail);
    *context = map_get(&index->contexts, key);
    if (*context)
        return 0;
    *context = FIRST_MADE_CONTEXT + index->contexts.count;
    return map_put(&index->contexts, key, *context);
}

static int add_to_tally(struct ownperf_profile *p, struct profile_tally tally)
{
    struct sample_index *index = &p->sample_index;
    uint32_t context = tally.thread;
    /* The lowest bit keeps the two kinds of detail apart. */
    if (tally.labels && refine_context(index, &context, tally.labels << 1))
        return -ENOMEM;
    if (tally.measure && refine_context(index, &context, tally.measure << 8 | tally.state << 1 | 1))
        return -ENOMEM;

    uint64_t key = map_pair(context, tally.stack);
    uint64_t place = map_get(&index->tally_by_context_and_stack, key);
    if (place) {
        amount_add(&p->tallies.at[place - 1].amount, tally.amount);
        return 0;
    }
    if (vec_push(&p->tallies, tally))
        return -ENOMEM;
    return map_put(&index->tally_by_context_and_stack, key, p->tallies.count);
}

/* The figures by which a report judges the sampler: what it took, and what it missed. */
static void count_sampled(struct ownperf_profile *p, const struct event_sample *s,
                          const struct profile_thread *thread)
{
    struct profile_totals *totals = &p->totals;
    const struct profile_stack *stack = &p->code.stacks.at[s->stack];
    if (stack->uncovered) {
        totals->uncovered.weight += s->weight;
        if (code_ends_in(&p->code, s->stack, SYSTEM_TIME_NAME))
            totals->uncovered.system += s->weight;
        return;
    }
    amount_add(&totals->all, (struct amount){1, s->weight});
    totals->truncated += stack->truncated;
    totals->inferred += s->inferred != 0;
    p->tasks.processes.at[thread->process].all_weight += s->weight;
}

static void count_off_cpu(struct ownperf_profile *p, const struct event_sample *s, uint64_t weight)
{
    p->waits.samples++;
    p->waits.weight += weight;
    p->waits.inferred += s->inferred != 0;
    p->totals.truncated += p->code.stacks.at[s->stack].truncated;
}

static int note_wait_stack(struct sample_index *index, const struct event_sample *s)
{
    struct map *places = &index->wait_stack_places;
    uint64_t key = map_pair(s->stack, s->state);
    return map_get(places, key) ? 0 : map_put(places, key, places->count + 1);
}

/* The stack under which a sample is shown. */
static uint32_t shown_stack(const struct sample_index *index, uint32_t stack, enum run_state state)
{
    if (state == RUN_ON_CPU)
        return stack;
    uint32_t place = map_get(&index->wait_stack_places, map_pair(stack, state));
    return place ? index->first_wait_stack + place - 1 : 0;
}

int samples_accept(struct ownperf_profile *p, const struct event *e)
{
    const struct event_sample *s = &e->sample;
    struct profile_tally tally = {map_get(&p->tasks.thread_by_tid, s->tid), s->stack,
                                  .measure = s->measure, .state = state_of(s)};
    if (!tally.thread || !makes_sense(p, e))
        return -EBADMSG;

    struct measure *measure = measures_find(&p->measures, s->measure);
    struct profile_thread *thread = &p->tasks.threads.at[tally.thread];
    tally.amount.samples = is_wait(s) || !p->code.stacks.at[s->stack].uncovered;
    uint64_t weight = weight_since_beginning(p, e);
    amount_add(&measure->all, (struct amount){tally.amount.samples, weight});
    measure->has_waits |= is_wait(s);
    if (s->measure == MEASURE_SAMPLED)
        count_sampled(p, s, thread);
    if (s->measure == MEASURE_OFF_CPU)
        count_off_cpu(p, s, weight);

    if (!is_wait(s))
        thread->history.samples += tally.amount.samples;
    if (MEASURE_BIT(s->measure) & MEASURES_OF_TIME && s->state != RUN_PREEMPTED)
        thread->history.weight += s->weight;
    if (is_wait(s) && note_wait_stack(&p->sample_index, s))
        return -ENOMEM;

    struct timed_sample kept;
    if (!clip(p, e, &kept))
        return 0;
    tally.amount.weight = kept.weight;
    int err = labels_add(&p->labels, &p->strings, s->labels, &tally.labels);
    return err ?: add_to_tally(p, tally);
}

static int add_wait_stacks(struct ownperf_profile *p)
{
    struct profile_code *code = &p->code;
    const struct map *places = &p->sample_index.wait_stack_places;
    uint32_t blocked = code->frames.count, preempted = blocked + 1, first = code->stacks.count;
    int err = code_add_marker(code, &p->strings, OFF_CPU_NAME);
    err = err ?: code_add_marker(code, &p->strings, PREEMPTED_NAME);
    err = err ?: vec_reserve(&code->stacks, first + places->count);
    if (err)
        return err;

    for (const struct map_slot *slot = places->slots; slot < places->slots + places->size; slot++) {
        uint32_t parent = slot->key >> 32, state = (uint32_t)slot->key;
        if (slot->value)
            code->stacks.at[first + slot->value - 1] =
                (struct profile_stack){parent, state == RUN_BLOCKED ? blocked : preempted,
                                       code->stacks.at[parent].truncated, .state = state};
    }
    code->stacks.count += places->count;
    return 0;
}

int samples_finish(struct ownperf_profile *p)
{
    struct sample_index *index = &p->sample_index;
    map_free(&index->contexts);
    map_free(&index->tally_by_context_and_stack);
    measures_add_up(&p->measures);
    index->first_wait_stack = p->code.stacks.count;
    vec_each (tally, &p->tallies)
        tally->stack = shown_stack(index, tally->stack, tally->state);
    return index->wait_stack_places.count ? add_wait_stacks(p) : 0;
}

bool samples_keep(const struct ownperf_profile *p, uint32_t thread, const struct event *e,
                  struct timed_sample *kept)
{
    const struct event_sample *s = &e->sample;
    if (!makes_sense(p, e) || !(p->filter.measures & MEASURE_BIT(s->measure)))
        return false;
    *kept = (struct timed_sample){
        .thread = thread,
        .stack = shown_stack(&p->sample_index, s->stack, state_of(s)),
        .labels = labels_find(&p->labels, s->labels),
        .measure = s->measure,
        .state = state_of(s),
        .borrows_stack = s->state == RUN_PREEMPTED,
    };
    /* Switch records show no wait of 1 ns. Such a one holds the sleeps that no tick saw. */
    kept->has_no_place = p->code.stacks.at[kept->stack].uncovered ||
                         (is_wait(s) && p->waits.switches && s->duration == 1);
    kept->stack = stack_filter_replace(&p->stack_filter, kept->stack);
    return kept->stack && profile_tasks_selects(&p->tasks, thread) &&
           labels_keep(&p->labels, kept->labels) && clip(p, e, kept);
}

void sample_index_free(struct sample_index *index)
{
    map_free(&index->contexts);
    map_free(&index->tally_by_context_and_stack);
    map_free(&index->wait_stack_places);
}
