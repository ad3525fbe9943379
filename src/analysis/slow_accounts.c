/* Crediting samples, states, system calls and inner spans to the chosen spans that they meet. */
#include "analysis/slow.h"
#include "base/error.h"
#include "base/scope.h"

/* A span, and the account that takes its parts: its own, or its name's typical one. */
struct entry {
    struct slow_span *span;
    struct span_account *account;
    uint32_t number; /* of the account */
    uint32_t thread; /* under whatever name */
};

struct accounting {
    struct timeline_consumer consumer;
    struct slow_spans *slow;
    VEC(struct entry) entries; /* by thread, then by start */
    size_t *first_of_thread;
    uint64_t *last_on_cpu; /* by thread: the time of its latest sample on a CPU */
    struct map part_by_key[PART_COUNTER + 1];
};

/* Something that a thread did. An instant has a duration of 0. */
struct stretch {
    uint32_t thread;
    uint64_t start, duration;
    int (*credit)(struct accounting *a, const struct entry *entry, const struct stretch *stretch,
                  uint64_t overlap);
    const void *what;
};

static void accounting_free(struct accounting *a)
{
    vec_free(&a->entries);
    free(a->first_of_thread);
    free(a->last_on_cpu);
    for (size_t i = 0; i < COUNT_OF(a->part_by_key); i++)
        map_free(&a->part_by_key[i]);
}

static uint64_t end_of(const struct slow_span *span)
{
    return span->start + span->account.duration;
}

/* A sorted run of entries is a search tree rooted at its middle. Each root notes the latest end. */
static uint64_t note_last_ends(const struct entry *entries, size_t count)
{
    if (!count)
        return 0;
    size_t middle = count / 2;
    uint64_t left = note_last_ends(entries, middle), last = end_of(entries[middle].span);
    uint64_t right = note_last_ends(entries + middle + 1, count - middle - 1);
    last = left > last ? left : last;
    return entries[middle].span->last_end = right > last ? right : last;
}

static int meet(struct accounting *a, const struct entry *entries, size_t count,
                const struct stretch *s)
{
    size_t middle = count / 2;
    if (!count || entries[middle].span->last_end <= s->start)
        return 0;
    const struct slow_span *span = entries[middle].span;
    uint64_t end = s->start + (s->duration ?: 1);
    int err = meet(a, entries, middle, s);
    if (err || span->start >= end)
        return err;
    uint64_t overlap = timeline_overlap(s->start, end, span->start, end_of(span));
    err = overlap ? s->credit(a, &entries[middle], s, overlap) : 0;
    return err ?: meet(a, entries + middle + 1, count - middle - 1, s);
}

static int spread(struct timeline_consumer *self, struct stretch s)
{
    struct accounting *a = (struct accounting *)self;
    const size_t *first = &a->first_of_thread[profile_first_entry(a->slow->profile, s.thread)];
    return meet(a, a->entries.at + first[0], first[1] - first[0], &s);
}

static int add_part(struct accounting *a, const struct entry *entry, struct span_part more)
{
    struct map *known = &a->part_by_key[more.kind];
    more.key = more.name ? intern_number(more.name) : more.key;
    more.count = 1;
    uint64_t key = map_pair(entry->number, more.key << 3 | more.state),
             number = map_get(known, key);
    if (!number)
        return vec_push(&entry->account->parts, more)
                   ?: map_put(known, key, entry->account->parts.count);
    struct span_part *part = &entry->account->parts.at[number - 1];
    part->count++;
    part->amount += more.amount;
    part->off_cpu += more.off_cpu;
    return 0;
}

static int add_stack(struct accounting *a, const struct entry *entry, uint32_t stack,
                     enum run_state state, uint64_t amount)
{
    uint32_t node = paths_of_stack(&a->slow->paths, 0, stack);
    return a->slow->paths.error
               ?: add_part(a, entry, (struct span_part){PART_STACK, state, node, .amount = amount});
}

static int credit_sample(struct accounting *a, const struct entry *entry, const struct stretch *s,
                         uint64_t overlap)
{
    const struct timed_sample *sample = s->what;
    const struct ownperf_profile *p = a->slow->profile;
    enum run_state state = p->stacks.at[sample->stack].state;
    uint64_t amount = sample->weight;
    if (state != RUN_ON_CPU)
        amount = (uint64_t)((unsigned __int128)amount * overlap / sample->duration);
    /* A sample that came very late stands mostly for time before the span. */
    if (state == RUN_ON_CPU && p->is_time) {
        uint64_t most = sample->time - entry->span->start + 2 * p->all.weight / p->all.samples;
        amount = amount < most ? amount : most;
    }
    entry->span->sampled[state] += amount;
    /* A wait's stack ends in a marker, which `state` stands for. */
    uint32_t stack = state == RUN_ON_CPU ? sample->stack : p->stacks.at[sample->stack].parent;
    /* Preemption borrows the stack of the latest sample, which may be from before the span. */
    if (state == RUN_PREEMPTED && a->last_on_cpu[entry->thread] < entry->span->start &&
        reader_format(p->reader) > 1)
        stack = 0;
    return add_stack(a, entry, stack, state, amount);
}

static int on_sample(struct timeline_consumer *self, const struct timed_sample *sample)
{
    struct accounting *a = (struct accounting *)self;
    const struct ownperf_profile *p = a->slow->profile;
    if (sample->has_no_place)
        return 0;
    if (p->stacks.at[sample->stack].state == RUN_ON_CPU)
        a->last_on_cpu[profile_first_entry(p, sample->thread)] = sample->time;
    return spread(self, (struct stretch){sample->thread, sample->time - sample->duration,
                                         sample->duration, credit_sample, sample});
}

static int credit_state(struct accounting *a, const struct entry *entry, const struct stretch *s,
                        uint64_t overlap)
{
    (void)a;
    entry->span->exact[((const struct timed_state *)s->what)->state] += overlap;
    return 0;
}

static int on_state(struct timeline_consumer *self, const struct timed_state *state)
{
    return spread(
        self, (struct stretch){state->thread, state->start, state->duration, credit_state, state});
}

static int credit_call(struct accounting *a, const struct entry *entry, const struct stretch *s,
                       uint64_t overlap)
{
    const struct timed_call *timed = s->what;
    uint64_t off_cpu = timed->call->off_cpu < overlap ? timed->call->off_cpu : overlap;
    entry->account->in_calls += overlap;
    int err = add_part(
        a, entry,
        (struct span_part){PART_CALL, .name = timed->name, .amount = overlap, .off_cpu = off_cpu});
    /* Without samples of waits, a call's own stack tells where the thread waited. */
    if (!err && timed->call->stack && off_cpu && !a->slow->profile->waits.rate)
        err = add_stack(a, entry, timed->call->stack, RUN_BLOCKED, off_cpu);
    return err;
}

static int on_call(struct timeline_consumer *self, const struct timed_call *call)
{
    return spread(self,
                  (struct stretch){call->thread, call->start, call->duration, credit_call, call});
}

static int credit_span(struct accounting *a, const struct entry *entry, const struct stretch *s,
                       uint64_t overlap)
{
    const struct timed_span *inner = s->what;
    if (overlap < inner->duration || inner->duration >= entry->span->account.duration)
        return 0;
    return add_part(a, entry,
                    (struct span_part){PART_SPAN, .name = inner->name, .amount = overlap});
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    return spread(self,
                  (struct stretch){span->thread, span->start, span->duration, credit_span, span});
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->span->start, b->span->start);
}

static int make_index(struct accounting *a)
{
    size_t threads = a->slow->profile->threads.count;
    int err = vec_reserve(&a->entries, 1);
    vec_each (g, &a->slow->groups) {
        vec_each (span, &g->slowest.best)
            err = err
                      ?: vec_push(&a->entries,
                                  (struct entry){span, &span->account, .number = a->entries.count});
        uint32_t number = a->entries.count;
        vec_each (span, &g->near_median.best)
            err = err ?: vec_push(&a->entries, (struct entry){span, &g->typical, .number = number});
    }
    if (err || !(a->first_of_thread = calloc(threads + 1, sizeof *a->first_of_thread)))
        return fail_memory();

    if (!(a->last_on_cpu = calloc(threads, sizeof *a->last_on_cpu)))
        return fail_memory();

    vec_each (entry, &a->entries)
        entry->thread = profile_first_entry(a->slow->profile, entry->span->thread);
    vec_sort(&a->entries, compare_entries);
    vec_each (entry, &a->entries)
        a->first_of_thread[entry->thread + 1]++;
    for (size_t *first = a->first_of_thread; first < a->first_of_thread + threads; first++) {
        note_last_ends(a->entries.at + first[0], first[1]);
        first[1] += first[0];
    }
    return 0;
}

static int add_counters(struct accounting *a, const struct entry *entry)
{
    const struct traced *end = &entry->span->end;
    if (!end->shape || !end->shape->counter_count)
        return 0;
    entry->account->inexact_counters |= traced_counter_flags(end) != 0;
    int err = 0;
    for (size_t i = 0; i < end->shape->counter_count; i++)
        if (!err && !(traced_counter_flags(end) & OWNPERF_UNREAD))
            err = add_part(
                a, entry,
                (struct span_part){PART_COUNTER,
                                   .name = traces_counter_name(a->slow->profile, end->shape, i),
                                   .amount = traced_counter(end, i)});
    return err;
}

/* The span's time on the CPU, by the best source that covers all of it. */
static enum time_source find_cpu_time(const struct ownperf_profile *p, const struct slow_span *span,
                                      uint64_t *time)
{
    uint64_t known =
        span->exact[RUN_ON_CPU] + span->exact[RUN_PREEMPTED] + span->exact[RUN_BLOCKED];
    int counter = span->end.shape ? timeline_cpu_counter(&span->end) : -1;
    if (known && known >= span->account.duration - span->account.duration / 100) {
        *time = span->exact[RUN_ON_CPU];
        return SOURCE_SWITCHES;
    }
    *time = counter >= 0 ? traced_counter(&span->end, counter) : span->sampled[RUN_ON_CPU];
    return counter >= 0                   ? SOURCE_COUNTER
           : p->is_time && p->all.samples ? SOURCE_SAMPLES
                                          : SOURCE_NONE;
}

static int settle_entry(struct accounting *a, const struct entry *entry)
{
    struct span_account *sum = entry->account;
    uint64_t on_cpu;
    enum time_source source = find_cpu_time(a->slow->profile, entry->span, &on_cpu);
    bool own = sum == &entry->span->account;
    sum->source = own || !sum->spans || source < sum->source ? source : sum->source;
    sum->spans += !own;
    sum->duration += own ? 0 : entry->span->account.duration;
    sum->on_cpu += on_cpu;
    sum->preempted += entry->span->exact[RUN_PREEMPTED];
    return add_counters(a, entry);
}

static int compare_parts(const void *left, const void *right)
{
    const struct span_part *a = left, *b = right;
    return COMPARE(a->kind, b->kind)
               ?: (a->kind == PART_COUNTER ? 0 : COMPARE(b->amount, a->amount))
               ?: COMPARE(a->key, b->key);
}

static bool is_timed_stack(const struct ownperf_profile *p, const struct span_part *part)
{
    return part->kind == PART_STACK && (p->is_time || part->state != RUN_ON_CPU);
}

/* Each stack's time is an estimate, and together they may claim more than there was. */
static void fit_stacks(const struct ownperf_profile *p, struct span_account *account)
{
    uint64_t sum = 0, by_state[RUN_STATES] = {0};
    vec_each (part, &account->parts)
        sum += is_timed_stack(p, part) ? part->amount : 0;
    vec_each (part, &account->parts) {
        if (!is_timed_stack(p, part))
            continue;
        if (sum > account->duration)
            part->amount =
                (uint64_t)((double)part->amount * (double)account->duration / (double)sum);
        by_state[part->state] += part->amount;
    }
    if (account->source == SOURCE_SAMPLES && sum > account->duration)
        account->on_cpu = by_state[RUN_ON_CPU];
    if (account->source != SOURCE_SWITCHES)
        account->preempted = by_state[RUN_PREEMPTED];
}

/* A short wait's weight is also that of others like it, which may lie outside the span. */
static void fit_waits(struct span_account *account, enum run_state state, uint64_t exact)
{
    uint64_t sum = 0;
    vec_each (part, &account->parts)
        sum += part->kind == PART_STACK && part->state == state ? part->amount : 0;
    vec_each (part, &account->parts)
        if (sum > exact && part->kind == PART_STACK && part->state == state)
            part->amount = (uint64_t)((unsigned __int128)part->amount * exact / sum);
}

static void settle_account(const struct ownperf_profile *p, struct span_account *account)
{
    if (account->source == SOURCE_SWITCHES && reader_format(p->reader) > 1) {
        fit_waits(account, RUN_PREEMPTED, account->preempted);
        fit_waits(account, RUN_BLOCKED, account->duration - account->on_cpu - account->preempted);
    }
    fit_stacks(p, account);
    /* Samples say nothing of a time that is too short to expect a few of them. */
    if (account->source == SOURCE_SAMPLES && account->duration < 3 * p->all.weight / p->all.samples)
        account->source = SOURCE_NONE;
    if (account->on_cpu > account->duration)
        account->on_cpu = account->duration;
    if (account->preempted > account->duration - account->on_cpu)
        account->preempted = account->duration - account->on_cpu;
    vec_sort(&account->parts, compare_parts);
}

int slow_spans_account(struct slow_spans *slow)
{
    scoped(accounting_free) struct accounting a = {
        {.sample = on_sample, .state = on_state, .span = on_span, .call = on_call}, slow};
    /* A span that the filters keep is explained from all that happened in it. */
    struct ownperf_profile whole = profile_widened(slow->profile);
    int err = make_index(&a) ?: timeline_play(&whole, &a.consumer);
    vec_each (entry, &a.entries)
        err = err ?: settle_entry(&a, entry);
    vec_each (g, &slow->groups) {
        vec_each (span, &g->slowest.best)
            settle_account(slow->profile, &span->account);
        settle_account(slow->profile, &g->typical);
    }
    return err;
}
