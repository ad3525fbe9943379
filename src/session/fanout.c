#include "session/fanout.h"

#include "agent/own_thread.h"
#include "os/clock.h"

enum {
    DEFINITIONS_MAX = 2 << 20,
    STANDING_SLACK = 16 << 10,
};

static uint64_t next_random(struct subscriber *s)
{
    s->random = s->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return s->random >> 32;
}

/* Keep one sample in each `window`, at a random place: a fixed one could fall on the same thread
 * every time. `step` is this sample's part of the way, and less than a window. */
static uint64_t marks_passed(struct subscriber *s, uint64_t step, uint64_t window)
{
    uint64_t passed = s->mark >= s->position && s->mark < s->position + step;
    if ((s->position += step) >= window) {
        s->position -= window;
        s->mark = next_random(s) % window;
        passed += s->mark < s->position;
    }
    return passed;
}

/* False if the sample is left out. */
static bool thin(const struct fanout *fanout, struct subscriber *s, struct event *e)
{
    uint32_t rate = fanout->begin.begin.rate;
    if (!s->rate || s->rate >= rate || e->sample.measure != MEASURE_SAMPLED)
        return true;
    uint64_t period = NS_PER_S / s->rate, weight = e->sample.weight;
    if (e->sample.requested)
        e->sample.weight = weight * rate / s->rate;
    else if (!fanout->begin.begin.period)
        e->sample.weight =
            marks_passed(s, period * s->rate / rate, period) * (weight * rate / s->rate ?: 1);
    else if (weight < period)
        e->sample.weight = marks_passed(s, weight, period) * period;
    return e->sample.weight;
}

static uint64_t since(uint64_t now, uint64_t before)
{
    return now > before ? now - before : 0;
}

static void count_from_joining(struct subscriber *s, struct event *e)
{
    uint64_t before = map_get(&s->time_before, e->cpu_time.pid);
    e->cpu_time.total = since(e->cpu_time.total, before ? before - 1 : 0);
    e->cpu_time.system = since(e->cpu_time.system, s->system_before);
}

static bool is_wanted(const struct subscriber *s, const struct event *e)
{
    const struct event_role *role = &event_roles[e->kind];
    enum event_topic topic = event_topic(e);
    if (s->samples_only && (topic == TOPIC_TRACING || topic == TOPIC_SYSCALLS))
        return false;
    if (s->skips_sampler && e->kind == EVENT_SAMPLE && e->sample.measure == MEASURE_SAMPLED)
        return false;
    if ((s->cpu_only && topic == TOPIC_WAITS) || (s->skips_heap && topic == TOPIC_HEAP))
        return false;
    /* A sample, or the loss of one, may be of the time before it joined. */
    bool is_counted = role->uses[0].what || (e->kind == EVENT_LOST && topic == TOPIC_GENERAL);
    return e->time >= s->begin || role->role != ROLE_PASSES || !is_counted;
}

/* The collector may have announced the thread before the subscriber joined. False if it is gone. */
static bool introduce_thread(const struct fanout *fanout, struct subscriber *s,
                             const struct event *e)
{
    uint32_t tid = event_tid(e);
    if (!tid || map_get(&s->threads, tid))
        return true;
    if (e->kind != EVENT_THREAD) {
        const struct thread *thread = tasks_find_thread(&fanout->collector->tasks, tid);
        if (!thread)
            return e->kind == EVENT_UNSAMPLED;
        EMIT(&s->out, EVENT_THREAD, .thread = {thread->process->pid, tid, thread->name});
    }
    return !output_failed(&s->out, map_put(&s->threads, tid, 1));
}

static void deliver(struct fanout *fanout, struct subscriber *s, struct event e)
{
    if (!is_wanted(s, &e) || (e.kind == EVENT_SAMPLE && !thin(fanout, s, &e)))
        return;

    if (e.time > s->out.time)
        s->out.time = e.time;
    if (!introduce_thread(fanout, s, &e))
        return;
    if (e.kind == EVENT_CPU_TIME)
        count_from_joining(s, &e);
    if (e.kind == EVENT_EXIT)
        map_remove(&s->time_before, e.exit.pid);
    if (definitions_translate(&fanout->definitions, &s->numbering, &s->out, &e))
        output_emit(&s->out, &e);
    else if (event_roles[e.kind].role != ROLE_AMENDS)
        EMIT(&s->out, EVENT_LOST, .lost = {"the table of stacks had just started afresh", 1});
}

static bool is_foreign(const struct fanout *fanout, const struct event *e)
{
    uint32_t pid = event_pid(e), tid = event_tid(e);
    const struct thread *thread = tid ? tasks_find_thread(&fanout->collector->tasks, tid) : NULL;
    if (thread)
        pid = thread->process->pid;
    /* One of ours that was announced, and ends before its last samples are read, stays in. */
    return (pid && pid != fanout->only_pid) ||
           (tid && e->kind != EVENT_THREAD && own_thread_is(tid));
}

static int remember(struct fanout *fanout, const struct event *e)
{
    if (e->kind == EVENT_BEGIN)
        fanout->begin = *e;
    if (e->kind == EVENT_EXIT)
        map_remove(&fanout->cpu_time, e->exit.pid);
    if (e->kind == EVENT_CPU_TIME && !e->cpu_time.pid)
        fanout->system_time = e->cpu_time.system;
    if (e->kind == EVENT_CPU_TIME)
        return map_put(&fanout->cpu_time, e->cpu_time.pid, e->cpu_time.total + 1);

    switch (event_roles[e->kind].role) {
    case ROLE_STANDS:
        return event_log_add(&fanout->standing, e);
    case ROLE_PASSES:
        return 0;
    default:
        return (fanout->keeps_definitions ? definitions_add
                                          : definitions_skip)(&fanout->definitions, e);
    }
}

static int outcome(const struct subscriber *s)
{
    return s->is_essential && s->out.error ? fail(-s->out.error, "%s", s->out.message) : 0;
}

/* Sources define their measures again when they are opened at another rate. */
static bool is_repeated(struct fanout *fanout, const struct event *measure)
{
    uint64_t bit = UINT64_C(1) << measure->measure.id % MEASURES_MAX, before = fanout->measures;
    fanout->measures |= bit;
    return before & bit;
}

static int accept_event(struct consumer *self, const struct event *e)
{
    struct fanout *fanout = (struct fanout *)self;
    if ((fanout->only_pid && is_foreign(fanout, e)) ||
        (e->kind == EVENT_MEASURE && is_repeated(fanout, e)))
        return 0;
    int err = fanout->direct ? fanout->direct->accept(fanout->direct, e) : 0;
    err = err ?: remember(fanout, e);
    if (event_roles[e->kind].role == ROLE_DEFINES)
        return err;
    for (struct subscriber *s = LIST_FIRST(&fanout->subscribers), *next; !err && s; s = next) {
        next = LIST_NEXT(s, link);
        if (e->kind == EVENT_END)
            fanout_leave(fanout, s);
        else
            deliver(fanout, s, *e);
        err = outcome(s);
    }
    return err;
}

static int flush(struct consumer *self)
{
    struct fanout *fanout = (struct fanout *)self;
    int err = fanout->direct ? fanout->direct->flush(fanout->direct) : 0;
    for (struct subscriber *s = LIST_FIRST(&fanout->subscribers); !err && s;
         s = LIST_NEXT(s, link)) {
        if (s->consumer->flush)
            output_flush(&s->out);
        err = outcome(s);
    }
    return err;
}

struct consumer *fanout_begin(struct fanout *fanout, struct collector *collector,
                              struct consumer *direct, bool is_alone)
{
    fanout->consumer = (struct consumer){accept_event, flush};
    fanout->collector = collector;
    fanout->direct = direct;
    fanout->keeps_definitions = !is_alone;
    return &fanout->consumer;
}

/* For going through the standing events, to drop those of what has ended or to replay the rest. */
struct review {
    struct consumer consumer;
    struct fanout *fanout;
    struct subscriber *s;
    struct map last_fork, last_exec, last_title; /* their places, by process */
    uint64_t place;
    struct event_log kept;
};

static int note_beginnings(struct consumer *self, const struct event *e)
{
    struct review *r = (struct review *)self;
    r->place++;
    if (e->kind == EVENT_FORK)
        return map_put(&r->last_fork, e->fork.pid, r->place);
    if (e->kind == EVENT_TITLE)
        return map_put(&r->last_title, e->title.pid, r->place);
    return e->kind == EVENT_EXEC ? map_put(&r->last_exec, e->exec.pid, r->place) : 0;
}

static int keep_if_current(struct consumer *self, const struct event *e)
{
    struct review *r = (struct review *)self;
    const struct tasks *tasks = &r->fanout->collector->tasks;
    uint32_t pid = event_pid(e), tid = event_tid(e);
    r->place++;
    if (pid && (!tasks_process(tasks, pid) || r->place < map_get(&r->last_fork, pid) ||
                (e->kind != EVENT_FORK && r->place < map_get(&r->last_exec, pid))))
        return 0;
    if (e->kind == EVENT_TITLE && r->place < map_get(&r->last_title, pid))
        return 0;
    return tid && !tasks_find_thread(tasks, tid) ? 0 : event_log_add(&r->kept, e);
}

static void review_standing(struct fanout *fanout)
{
    struct review r = {{note_beginnings}, .fanout = fanout};
    int err = event_log_play(&fanout->standing, &r.consumer);
    r.consumer.accept = keep_if_current;
    r.place = 0;
    output_failed(&fanout->collector->out, err ?: event_log_play(&fanout->standing, &r.consumer));
    map_free(&r.last_fork);
    map_free(&r.last_exec);
    map_free(&r.last_title);
    event_log_free(&fanout->standing);
    fanout->standing = r.kept;
    fanout->standing_reviewed = r.kept.bytes.count;
}

static int replay(struct consumer *self, const struct event *e)
{
    struct review *r = (struct review *)self;
    deliver(r->fanout, r->s, *e);
    return 0;
}

void fanout_forget_definitions(struct fanout *fanout)
{
    struct subscriber *s;
    definitions_forget(&fanout->definitions);
    LIST_FOREACH (s, &fanout->subscribers, link)
        numbering_forget(&s->numbering);
    fanout->resets++;
}

static void forget(struct fanout *fanout)
{
    fanout_forget_definitions(fanout);
    fanout->keeps_definitions = true;
    collector_forget(fanout->collector);
}

void fanout_trim(struct fanout *fanout)
{
    if (!fanout->is_relay && definitions_bytes(&fanout->definitions) > DEFINITIONS_MAX)
        forget(fanout);
    if (fanout->standing.bytes.count > 2 * fanout->standing_reviewed + STANDING_SLACK)
        review_standing(fanout);
}

static void emit_begin(const struct fanout *fanout, struct subscriber *s)
{
    struct event begin = fanout->begin;
    begin.begin.unix_time = clock_read(CLOCK_REALTIME) - (clock_now() - s->begin);
    if (s->rate) {
        begin.begin.rate = s->rate;
        begin.begin.period = begin.begin.period ? NS_PER_S / s->rate : 0;
    }
    output_emit(&s->out, &begin);
}

static void note_times(const struct fanout *fanout, struct subscriber *s)
{
    const struct map *times = &fanout->cpu_time;
    for (const struct map_slot *slot = times->slots; slot && slot < times->slots + times->size;
         slot++)
        if (slot->value)
            output_failed(&s->out, map_put(&s->time_before, slot->key, slot->value));
    s->system_before = fanout->system_time;
}

void fanout_join(struct fanout *fanout, struct subscriber *s, uint64_t time)
{
    s->out.consumer = s->consumer;
    s->out.error = 0;
    s->out.time = s->begin = s->random = time;
    s->joined = true;
    s->position = 0;
    s->mark = s->rate ? next_random(s) % (NS_PER_S / s->rate) : 0;
    LIST_INSERT_HEAD(&fanout->subscribers, s, link);
    if (!fanout->keeps_definitions)
        forget(fanout);

    emit_begin(fanout, s);
    note_times(fanout, s);
    if (!fanout->only_pid || fanout->standing.bytes.count != fanout->standing_reviewed)
        review_standing(fanout);
    struct review r = {{replay}, fanout, .s = s};
    output_failed(&s->out, event_log_play(&fanout->standing, &r.consumer));
}

void fanout_leave(struct fanout *fanout, struct subscriber *s)
{
    if (!s->joined)
        return;
    const struct output *source = &fanout->collector->out;
    if (source->time > s->out.time)
        s->out.time = source->time;
    if (source->error)
        output_failed(&s->out, fail(-source->error, "%s", source->message));
    EMIT(&s->out, EVENT_END);
    if (s->consumer->flush)
        output_flush(&s->out);

    LIST_REMOVE(s, link);
    s->joined = false;
    numbering_forget(&s->numbering);
    map_free(&s->time_before);
    map_free(&s->threads);
    s->numbering = (struct numbering){0};
}

void fanout_free(struct fanout *fanout)
{
    while (!LIST_EMPTY(&fanout->subscribers))
        fanout_leave(fanout, LIST_FIRST(&fanout->subscribers));
    event_log_free(&fanout->standing);
    map_free(&fanout->cpu_time);
    definitions_free(&fanout->definitions);
}
