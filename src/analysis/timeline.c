#include "analysis/timeline.h"

#include <sys/param.h>

#include "analysis/span_pairs.h"
#include "base/error.h"
#include "base/scope.h"
#include "events/lock.h"

struct player {
    struct consumer consumer;
    struct span_consumer span_consumer;
    const struct ownperf_profile *profile;
    struct timeline_consumer *to;
    struct thread_replay threads;
    struct timed_state *states; /* by thread: each one's latest, which is still open */
    uint64_t *last_on_cpu;      /* by a thread's first entry: the time of its latest sample */
};

static void player_free(struct player *t)
{
    map_free(&t->threads.by_tid);
    free(t->states);
    free(t->last_on_cpu);
}

static int on_sample(struct player *t, const struct event *e)
{
    const struct ownperf_profile *p = t->profile;
    uint32_t thread = map_get(&t->threads.by_tid, e->sample.tid);
    uint64_t *last_on_cpu = &t->last_on_cpu[profile_first_entry(p, thread)];
    if (e->sample.measure == MEASURE_SAMPLED && e->sample.stack < p->code.stacks.count &&
        !p->code.stacks.at[e->sample.stack].uncovered)
        *last_on_cpu = profile_elapsed(p, e->time);

    struct timed_sample sample;
    if (!samples_keep(p, thread, e, &sample))
        return 0;
    sample.stack_time = *last_on_cpu;
    return t->to->sample(t->to, &sample);
}

static int on_allocation(struct player *t, const struct event *e)
{
    struct event samples[HEAP_SAMPLES_MAX];
    size_t count = heap_samples(&t->profile->heap, e, samples);
    int err = 0;
    for (size_t i = 0; !err && i < count; i++)
        err = on_sample(t, &samples[i]);
    return err;
}

/* Play the state that the thread leaves, as far as the filters keep it. */
static int change_state(struct player *t, uint32_t thread, enum run_state state, uint64_t time)
{
    const struct ownperf_profile *p = t->profile;
    struct timed_state past = t->states[thread];
    t->states[thread] = (struct timed_state){thread, state, profile_elapsed(p, time)};
    if (past.state == RUN_UNKNOWN || past.state >= RUN_ENDED ||
        !profile_tasks_selects(&p->tasks, thread))
        return 0;
    past.duration = profile_clip(p, p->begin + past.start, time);
    past.start = MAX(past.start, p->filter.from);
    return past.duration ? t->to->state(t->to, &past) : 0;
}

/* A thread's state passes to the entry of its new name. */
static int on_thread(struct player *t, const struct event *e)
{
    const struct ownperf_profile *p = t->profile;
    uint32_t before = map_get(&t->threads.by_tid, e->thread.tid);
    int err = threads_replay(p, &t->threads, e);
    uint32_t after = map_get(&t->threads.by_tid, e->thread.tid);
    if (err || !t->to->state || before == after ||
        profile_first_entry(p, before) != profile_first_entry(p, after))
        return err;
    enum run_state state = t->states[before].state;
    err = change_state(t, before, RUN_UNKNOWN, e->time);
    return err ?: change_state(t, after, state, e->time);
}

static int on_switch(struct player *t, const struct event *e)
{
    if (e->run_state.tid)
        return change_state(t, map_get(&t->threads.by_tid, e->run_state.tid), e->run_state.state,
                            e->time);
    /* Records were lost, so any thread may have changed its state unseen. */
    memset(t->states, 0, t->profile->tasks.threads.count * sizeof *t->states);
    return 0;
}

static int on_loss(struct player *t, const struct event *e)
{
    static const char *const names[LOSS_KIND_COUNT] = {
        [LOSS_OF_SAMPLES] = "samples or other records", [LOSS_OF_DETAILS] = "details of samples",
        [LOSS_OF_SYSCALLS] = "records of system calls", [LOSS_OF_TRACED] = "traced events",
        [LOSS_BY_OVERWRITING] = "traced events",
    };
    const struct ownperf_profile *p = t->profile;
    const struct event_lost *lost = &e->lost;
    if (lost->what >= LOSS_KIND_COUNT || !names[lost->what])
        return 0;
    struct timed_loss loss = {map_get(&p->traces.thread_by_ids, map_pair(lost->pid, lost->tid)),
                              names[lost->what], lost->cause, profile_elapsed(p, e->time),
                              lost->count};
    if (loss.thread && !profile_tasks_selects(&p->tasks, loss.thread))
        return 0;
    return t->to->loss(t->to, &loss);
}

/* Play as much of it as the filters keep, if they keep its end. */
static int play_wakeup(struct player *t, struct timed_wakeup wakeup, uint64_t end)
{
    const struct ownperf_profile *p = t->profile;
    if (!wakeup.thread || !profile_keeps(p, &p->tasks.threads.at[wakeup.thread], end))
        return 0;
    wakeup.duration = profile_clip(p, end - MIN(wakeup.duration, end), end);
    wakeup.start = profile_elapsed(p, end) - wakeup.duration;
    return t->to->wakeup(t->to, &wakeup);
}

/* 0 for a thread that is not known. */
static uint32_t thread_now(const struct player *t, uint32_t tid)
{
    return tid ? map_get(&t->threads.by_tid, tid) : 0;
}

static int on_wakeup(struct player *t, const struct event *e)
{
    const struct event_wakeup *w = &e->wakeup;
    struct timed_wakeup wakeup = {thread_now(t, w->tid), .cause = WAKE_INTERRUPT,
                                  .duration = w->duration};
    if (!w->by_interrupt) {
        wakeup.cause = WAKE_THREAD;
        wakeup.waker = thread_now(t, w->waker);
    }
    return play_wakeup(t, wakeup, e->time);
}

static int on_lock_wait(struct player *t, const struct event *e)
{
    const struct event_lock_wait *w = &e->lock_wait;
    size_t stacks = t->profile->code.stacks.count;
    struct timed_wakeup wakeup = {thread_now(t, w->tid), thread_now(t, w->holder), WAKE_SEMAPHORE,
                                  .duration = w->duration};
    if (w->kind != LOCK_SIGNAL) {
        wakeup.cause = WAKE_LOCK;
        wakeup.lock = w->name;
        wakeup.stack = w->stack < stacks ? w->stack : 0;
        wakeup.waker_stack = w->holder_stack < stacks ? w->holder_stack : 0;
    }
    /* With no duration it is a sum of waits that were only counted. */
    return w->duration ? play_wakeup(t, wakeup, e->time - MIN(w->ended_ago, e->time)) : 0;
}

static int on_value(struct player *t, const struct event *e)
{
    const struct ownperf_profile *p = t->profile;
    const struct event_value *v = &e->value;
    struct timed_value value = {v->pid, v->name, v->unit, profile_elapsed(p, e->time),
                                (double)v->amount};
    uint32_t process = map_get(&p->tasks.process_by_pid, v->pid);
    if ((process && !p->tasks.processes.at[process].selected) || !profile_keeps_time(p, e->time))
        return 0;
    return t->to->value(t->to, &value);
}

static int on_event(struct consumer *self, const struct event *e)
{
    struct player *t = (struct player *)self;
    switch (e->kind) {
    case EVENT_THREAD:
        return on_thread(t, e);
    case EVENT_SAMPLE:
        return t->to->sample ? on_sample(t, e) : 0;
    case EVENT_ALLOCATION:
        return t->to->sample ? on_allocation(t, e) : 0;
    case EVENT_SWITCH:
        return t->to->state ? on_switch(t, e) : 0;
    case EVENT_LOST:
        return t->to->loss ? on_loss(t, e) : 0;
    case EVENT_WAKEUP:
        return t->to->wakeup ? on_wakeup(t, e) : 0;
    case EVENT_LOCK_WAIT:
        return t->to->wakeup ? on_lock_wait(t, e) : 0;
    case EVENT_VALUE:
        return t->to->value ? on_value(t, e) : 0;
    default:
        return 0;
    }
}

static int play_events(struct player *t)
{
    const struct ownperf_profile *p = t->profile;
    t->states = calloc(p->tasks.threads.count, sizeof *t->states);
    t->last_on_cpu = calloc(p->tasks.threads.count, sizeof *t->last_on_cpu);
    if (!t->states || !t->last_on_cpu)
        return fail_memory();
    int err = reader_play(p->reader, &t->consumer, NULL);
    for (uint32_t i = 1; !err && t->to->state && i < p->tasks.threads.count; i++)
        err = change_state(t, i, RUN_UNKNOWN, p->end);
    return err;
}

static struct player *player_of(struct span_consumer *self)
{
    return (struct player *)((char *)self - offsetof(struct player, span_consumer));
}

/* A span belongs to the name that its thread had halfway through it. */
static int play_span(struct player *t, struct timed_span span,
                     int (*to)(struct timeline_consumer *, const struct timed_span *))
{
    const struct traced *e = span.begin ?: span.end;
    if (!to)
        return 0;
    uint32_t thread = map_get(&t->profile->traces.thread_by_ids, map_pair(e->pid, e->tid));
    uint64_t middle = t->profile->begin + span.start + span.duration / 2;
    span.thread =
        span.flow ? span.flow->legs->thread : threads_named_at(t->profile, thread, middle);
    span.name = traces_name(t->profile, e->shape);
    return to(t->to, &span);
}

static int on_point(struct span_consumer *self, const struct traced *e)
{
    struct player *t = player_of(self);
    struct timed_span point = {.start = profile_elapsed(t->profile, e->time), .begin = e, .end = e};
    if (e->shape->phase != PHASE_VALUE)
        return play_span(t, point, t->to->point);
    struct timed_value value = {e->pid, e->shape->name, UNIT_COUNT, point.start, traced_value(e)};
    return t->to->value ? t->to->value(t->to, &value) : 0;
}

static int on_span(struct span_consumer *self, const struct traced *begin, const struct traced *end)
{
    struct player *t = player_of(self);
    uint64_t time = profile_elapsed(t->profile, end->time);
    /* It may have begun before the profile did. */
    uint64_t duration = MIN(traced_duration(end), time);
    return play_span(t, (struct timed_span){0, NULL, time - duration, duration, begin, end},
                     t->to->span);
}

static int on_unfinished(struct span_consumer *self, const struct traced *begin, bool surely_open)
{
    struct player *t = player_of(self);
    const struct ownperf_profile *p = t->profile;
    struct timed_span span = {.start = profile_elapsed(p, begin->time),
                              .duration = span_latest_end(p, begin) - begin->time,
                              .begin = begin};
    return surely_open ? play_span(t, span, t->to->span) : 0;
}

static int on_flow(void *context, const struct flow *flow)
{
    struct player *t = context;
    const struct flow_leg *first = flow->legs, *last = &flow->legs[flow->leg_count - 1];
    for (const struct flow_leg *leg = first; t->to->wakeup && leg < last; leg++) {
        if (leg[1].kind == LEG_QUEUED)
            continue;
        struct timed_wakeup taken = {leg[1].thread, leg->thread, WAKE_QUEUE,
                                     .duration = leg->kind == LEG_QUEUED ? leg->duration : 0};
        int err = play_wakeup(t, taken, t->profile->begin + leg[1].start);
        if (err)
            return err;
    }
    struct timed_span span = {.start = first->start,
                              .duration = last->start + last->duration - first->start,
                              .begin = &flow->begin,
                              .end = flow->end.shape ? &flow->end : NULL,
                              .flow = flow};
    return span.end || flow->is_surely_open ? play_span(t, span, t->to->span) : 0;
}

static int on_call(void *context, const struct profile_syscall *call)
{
    struct player *t = context;
    struct timed_call timed = {call->thread, syscall_name(t->profile, call),
                               profile_elapsed(t->profile, call->start), call->duration, call};
    return t->to->call(t->to, &timed);
}

int timeline_play(const struct ownperf_profile *p, struct timeline_consumer *to)
{
    scoped(player_free) struct player t = {
        {on_event}, {on_point, on_span, on_unfinished}, p, .to = to};
    int err = to->sample || to->state || to->loss || to->wakeup || to->value ? play_events(&t) : 0;
    if (!err && (to->span || to->point || (to->value && p->traces.has_values)))
        err = span_pairs_play(p, &t.span_consumer);
    if (!err && (to->span || to->wakeup))
        err = flows_play(p, on_flow, &t);
    if (!err && to->call && p->syscalls.patterns)
        err = syscalls_play(p, on_call, &t);
    return err;
}

int timeline_cpu_counter(const struct traced *end)
{
    for (int i = 0; i < end->shape->counter_count && !traced_counter_flags(end); i++)
        if (!strcasecmp(end->shape->counters[i], "task-clock") ||
            !strcasecmp(end->shape->counters[i], "cpu-clock"))
            return i;
    return -1;
}
