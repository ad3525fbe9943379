#include "analysis/locks.h"

#include <sys/param.h>

#include "analysis/timeline.h"
#include "base/scope.h"
#include "base/search.h"

/* A time for which a thread held a lock that others were waiting for. */
struct hold {
    uint32_t thread; /* its first entry */
    uint32_t lock;
    uint64_t start, end;
    uint64_t reach; /* the latest end of this and the thread's earlier holds */
};

struct summing {
    struct consumer events;
    struct timeline_consumer samples;
    const struct ownperf_profile *profile;
    struct lock_summaries *result;
    const struct measure *wait, *blame;
    struct thread_replay threads;
    struct map share_by_function[LOCK_ASPECTS]; /* by lock and function, counting from 1 */
    VEC(struct hold) holds;
};

static void summing_free(struct summing *s)
{
    map_free(&s->threads.by_tid);
    for (int i = 0; i < LOCK_ASPECTS; i++)
        map_free(&s->share_by_function[i]);
    vec_free(&s->holds);
}

static struct summing *summing_of(struct timeline_consumer *self)
{
    return (struct summing *)((char *)self - offsetof(struct summing, samples));
}

static const struct measure *find_measure(const struct ownperf_profile *p, const char *name)
{
    vec_each (measure, &p->measures.all)
        if (!strcmp(measure->name, name))
            return measure;
    return NULL;
}

bool locks_were_recorded(const struct ownperf_profile *p)
{
    return find_measure(p, LOCK_WAIT_MEASURE) && find_measure(p, LOCK_BLAME_MEASURE);
}

/* Finds or adds. Locks are in the order of their names' numbers until the end. */
static int get_lock(struct lock_summaries *result, const char *name, uint32_t *lock)
{
    const char *copy = intern_printable(&result->names, name);
    if (!copy)
        return fail_memory();
    *lock = intern_number(copy);
    return *lock < result->all.count ? 0 : vec_push(&result->all, (struct lock_summary){copy});
}

static int get_lock_by_labels(struct summing *s, uint32_t labels, uint32_t *lock)
{
    const struct labels *all = &s->profile->labels;
    const struct label_set *set = &all->sets.at[labels];
    return get_lock(s->result, set->count ? all->all.at[set->first].value : "", lock);
}

/* Two calls in one function count as one, but not the same function under two callers. */
static uint32_t hash_functions(const struct ownperf_profile *p, uint32_t stack)
{
    struct line_walk walk = {&p->code, stack};
    uint64_t hash = 0;
    for (const struct profile_line *line; (line = line_walk_next(&walk));)
        hash = (hash + line->function + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return hash >> 32;
}

static bool have_same_functions(const struct ownperf_profile *p, uint32_t first, uint32_t second)
{
    struct line_walk a = {&p->code, first}, b = {&p->code, second};
    for (;;) {
        const struct profile_line *x = line_walk_next(&a), *y = line_walk_next(&b);
        if (!x || !y || x->function != y->function)
            return !x && !y;
    }
}

static int add_share(struct summing *s, uint32_t lock, enum lock_aspect aspect,
                     struct lock_share share)
{
    __typeof__(s->result->all.at->shares[0]) *shares = &s->result->all.at[lock].shares[aspect];
    struct map *map = &s->share_by_function[aspect];
    uint32_t hash = hash_functions(s->profile, share.stack);
    for (uint64_t place; (place = map_get(map, map_pair(lock, hash))); hash++) {
        struct lock_share *known = &shares->at[place - 1];
        if (known->state == share.state &&
            have_same_functions(s->profile, known->stack, share.stack)) {
            known->weight += share.weight;
            return 0;
        }
    }
    int err = vec_push(shares, share);
    return err ?: map_put(map, map_pair(lock, hash), shares->count);
}

static int add_tally(struct summing *s, const struct profile_tally *tally)
{
    if (tally->measure != s->wait->id && tally->measure != s->blame->id)
        return 0;
    uint32_t lock;
    int err = get_lock_by_labels(s, tally->labels, &lock);
    return err
               ?: add_share(s, lock, tally->measure == s->wait->id ? LOCK_WAITERS : LOCK_HOLDERS,
                            (struct lock_share){tally->stack, tally->amount.weight});
}

/* The counts */

static int count_waits(struct summing *s, const struct event *e)
{
    const struct ownperf_profile *p = s->profile;
    const struct event_lock_wait *w = &e->lock_wait;
    if (w->kind >= LOCK_SIGNAL || w->ended_ago > e->time || w->duration > e->time - w->ended_ago ||
        !profile_tasks_selects(&p->tasks, map_get(&s->threads.by_tid, w->tid)) ||
        !labels_keep(&p->labels, labels_find(&p->labels, w->labels)))
        return 0;
    uint64_t end = e->time - w->ended_ago, total = w->total, worst = w->worst;
    if (w->duration)
        total = worst = profile_clip(p, end - w->duration, end);
    if (w->duration ? !total : !profile_keeps_time(p, e->time))
        return 0;

    uint32_t number;
    int err = get_lock(s->result, w->name, &number);
    if (err)
        return err;
    struct lock_summary *lock = &s->result->all.at[number];
    lock->kind = w->kind;
    lock->count += w->count;
    lock->total += total;
    lock->worst = MAX(lock->worst, worst);
    return 0;
}

static int on_event(struct consumer *self, const struct event *e)
{
    struct summing *s = (struct summing *)self;
    if (e->kind == EVENT_THREAD)
        return threads_replay(s->profile, &s->threads, e);
    return e->kind == EVENT_LOCK_WAIT ? count_waits(s, e) : 0;
}

/* What the holders did */

static int add_hold(struct timeline_consumer *self, const struct timed_sample *blame)
{
    struct summing *s = summing_of(self);
    if (!blame->duration)
        return 0;
    struct hold hold = {profile_first_entry(s->profile, blame->thread),
                        .start = blame->time - blame->duration, .end = blame->time};
    int err = get_lock_by_labels(s, blame->labels, &hold.lock);
    return err ?: vec_push(&s->holds, hold);
}

static int by_lock_and_thread(const void *left, const void *right)
{
    const struct hold *a = left, *b = right;
    return COMPARE(a->lock, b->lock) ?: COMPARE(a->thread, b->thread) ?: COMPARE(a->start, b->start);
}

static int by_thread(const void *left, const void *right)
{
    const struct hold *a = left, *b = right;
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->start, b->start);
}

/* Join the holds that overlap, as those for different waiters do, and order them for searching. */
static void arrange_holds(struct summing *s)
{
    vec_sort(&s->holds, by_lock_and_thread);
    struct hold *last = NULL;
    size_t kept = 0;
    vec_each (hold, &s->holds) {
        if (last && last->lock == hold->lock && last->thread == hold->thread &&
            hold->start <= last->end) {
            last->end = MAX(last->end, hold->end);
        } else {
            last = &s->holds.at[kept++];
            *last = *hold;
        }
    }
    s->holds.count = kept;

    vec_sort(&s->holds, by_thread);
    vec_each (hold, &s->holds) {
        bool follows = hold > s->holds.at && hold[-1].thread == hold->thread;
        hold->reach = follows ? MAX(hold[-1].reach, hold->end) : hold->end;
        s->result->all.at[hold->lock].held += hold->end - hold->start;
    }
}

/* Without the marker of a wait and the kernel's frames, which would split one call into many. */
static uint32_t user_stack(const struct profile_code *code, const struct timed_sample *sample)
{
    if (sample->borrows_stack)
        return 0;
    uint32_t stack = sample->stack;
    if (sample->state != RUN_ON_CPU)
        stack = code->stacks.at[stack].parent;
    for (; code->stacks.at[stack].parent; stack = code->stacks.at[stack].parent) {
        uint32_t symbol = code->frames.at[code->stacks.at[stack].frame].symbol;
        if (code->modules.at[code->symbols.at[symbol].module].kind != MODULE_KERNEL)
            break;
    }
    return stack;
}

/* A sample on a CPU counts whole if its moment is in a hold, and a wait for its part that is. */
static int add_activity(struct timeline_consumer *self, const struct timed_sample *sample)
{
    struct summing *s = summing_of(self);
    if (sample->has_no_place)
        return 0;
    const struct hold *holds = s->holds.at;
    uint32_t thread = profile_first_entry(s->profile, sample->thread);
    uint64_t end = sample->time, start = end - sample->duration;
    size_t after = count_leading(i, s->holds.count,
                                 holds[i].thread < thread ||
                                     (holds[i].thread == thread && holds[i].start <= end));
    struct lock_share share = {user_stack(&s->profile->code, sample), .state = sample->state};
    int err = 0;
    while (!err && after-- && holds[after].thread == thread && holds[after].reach > start) {
        const struct hold *hold = &holds[after];
        share.weight = hold->end > end ? sample->weight : 0;
        if (sample->duration)
            share.weight = timeline_overlap(start, end, hold->start, hold->end);
        if (share.weight)
            err = add_share(s, hold->lock, LOCK_ACTIVITY, share);
    }
    return err;
}

static int find_activity(struct summing *s)
{
    struct ownperf_profile view = profile_view_of(s->profile, s->blame);
    s->samples.sample = add_hold;
    int err = timeline_play(&view, &s->samples);
    if (err)
        return err;
    arrange_holds(s);
    if (!s->holds.count || !s->profile->sampler.is_clock)
        return 0;
    view = profile_widened(s->profile);
    s->samples.sample = add_activity;
    return timeline_play(&view, &s->samples);
}

static int heaviest_first(const void *left, const void *right)
{
    const struct lock_share *a = left, *b = right;
    return COMPARE(b->weight, a->weight) ?: COMPARE(a->stack, b->stack);
}

static int longest_first(const void *left, const void *right)
{
    const struct lock_summary *a = left, *b = right;
    return COMPARE(b->total, a->total) ?: strcmp(a->name, b->name);
}

int locks_summarize(const struct ownperf_profile *p, struct lock_summaries *result)
{
    if (!locks_were_recorded(p))
        return 0;
    scoped(summing_free) struct summing s = {{on_event},
                                             .profile = p,
                                             .result = result,
                                             .wait = find_measure(p, LOCK_WAIT_MEASURE),
                                             .blame = find_measure(p, LOCK_BLAME_MEASURE)};
    int err = reader_play(p->reader, &s.events, NULL);
    vec_each (tally, &p->tallies)
        err = err ?: add_tally(&s, tally);
    vec_each (tally, &p->other_tallies)
        err = err ?: add_tally(&s, tally);
    err = err ?: find_activity(&s);

    vec_each (lock, &result->all)
        for (int i = 0; i < LOCK_ASPECTS; i++)
            vec_sort(&lock->shares[i], heaviest_first);
    vec_sort(&result->all, longest_first);
    return err;
}

void lock_summaries_free(struct lock_summaries *summaries)
{
    vec_each (lock, &summaries->all)
        for (int i = 0; i < LOCK_ASPECTS; i++)
            vec_free(&lock->shares[i]);
    vec_free(&summaries->all);
    intern_free(&summaries->names);
}
