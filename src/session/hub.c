#include "session/hub.h"

#include "agent/own_thread.h"
#include "os/clock.h"

enum {
    DEFINITIONS_MAX = 2 << 20,
    STANDING_SLACK = 16 << 10,
};

static uint64_t next_random(struct tap *tap)
{
    tap->random = tap->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return tap->random >> 32;
}

/* Keep one sample in each `window`, at a random place: a fixed one could fall on the same thread
 * every time. `step` is this sample's part of the way, and less than a window. */
static uint64_t marks_passed(struct tap *tap, uint64_t step, uint64_t window)
{
    uint64_t passed = tap->mark >= tap->position && tap->mark < tap->position + step;
    if ((tap->position += step) >= window) {
        tap->position -= window;
        tap->mark = next_random(tap) % window;
        passed += tap->mark < tap->position;
    }
    return passed;
}

/* False if the sample is left out. */
static bool thin(const struct hub *hub, struct tap *tap, struct event *e)
{
    uint32_t rate = hub->begin.begin.rate;
    if (!tap->rate || tap->rate >= rate)
        return true;
    uint64_t period = NS_PER_S / tap->rate, weight = e->sample.weight;
    if (e->sample.requested)
        e->sample.weight = weight * rate / tap->rate;
    else if (!hub->begin.begin.period)
        e->sample.weight =
            marks_passed(tap, period * tap->rate / rate, period) * (weight * rate / tap->rate ?: 1);
    else if (weight < period)
        e->sample.weight = marks_passed(tap, weight, period) * period;
    return e->sample.weight;
}

static uint64_t since(uint64_t now, uint64_t before)
{
    return now > before ? now - before : 0;
}

static void count_from_joining(struct tap *tap, struct event *e)
{
    uint64_t before = map_get(&tap->time_before, e->cpu_time.pid);
    e->cpu_time.total = since(e->cpu_time.total, before ? before - 1 : 0);
    e->cpu_time.system = since(e->cpu_time.system, tap->system_before);
}

static bool is_of_tracing(enum event_kind kind)
{
    return (kind >= EVENT_TRACING && kind <= EVENT_SNAPSHOT) ||
           (kind >= EVENT_SYSCALLS && kind <= EVENT_SYSCALLS_LOST);
}

/* The collector may have announced the thread before the tap joined. False if it is gone. */
static bool introduce_thread(const struct hub *hub, struct tap *tap, const struct event *e)
{
    uint32_t tid = event_tid(e);
    if (!tid || map_get(&tap->threads, tid))
        return true;
    if (e->kind != EVENT_THREAD) {
        const struct thread *thread = tasks_find_thread(&hub->collector->tasks, tid);
        if (!thread)
            return e->kind == EVENT_UNSAMPLED;
        EMIT(&tap->out, EVENT_THREAD, .thread = {thread->process->pid, tid, thread->name});
    }
    return !output_failed(&tap->out, map_put(&tap->threads, tid, 1));
}

static void deliver(struct hub *hub, struct tap *tap, struct event e)
{
    const struct event_role *role = &event_roles[e.kind];
    bool is_late = e.time < tap->begin &&
                   (role->uses[0].what || e.kind == EVENT_LOST || e.kind == EVENT_DETAIL_LOST);
    if ((is_late && role->role == ROLE_PASSES) || (tap->samples_only && is_of_tracing(e.kind)) ||
        (tap->cpu_only && e.kind >= EVENT_SWITCH && e.kind <= EVENT_WALL) ||
        (e.kind == EVENT_SAMPLE && !thin(hub, tap, &e)))
        return;

    if (e.time > tap->out.time)
        tap->out.time = e.time;
    if (!introduce_thread(hub, tap, &e))
        return;
    if (e.kind == EVENT_CPU_TIME)
        count_from_joining(tap, &e);
    if (e.kind == EVENT_EXIT)
        map_remove(&tap->time_before, e.exit.pid);
    if (definitions_translate(&hub->definitions, &tap->numbering, &tap->out, &e))
        output_emit(&tap->out, &e);
    else if (role->role != ROLE_AMENDS)
        EMIT(&tap->out, EVENT_LOST, .lost = {"the table of stacks had just started afresh", 1});
}

static bool is_foreign(const struct hub *hub, const struct event *e)
{
    uint32_t pid = event_pid(e), tid = event_tid(e);
    const struct thread *thread = tid ? tasks_find_thread(&hub->collector->tasks, tid) : NULL;
    if (thread)
        pid = thread->process->pid;
    /* One of ours that was announced, and ends before its last samples are read, stays in. */
    return (pid && pid != hub->only_pid) || (tid && e->kind != EVENT_THREAD && own_thread_is(tid));
}

static int remember(struct hub *hub, const struct event *e)
{
    if (e->kind == EVENT_BEGIN)
        hub->begin = *e;
    if (e->kind == EVENT_EXIT)
        map_remove(&hub->cpu_time, e->exit.pid);
    if (e->kind == EVENT_CPU_TIME && !e->cpu_time.pid)
        hub->system_time = e->cpu_time.system;
    if (e->kind == EVENT_CPU_TIME)
        return map_put(&hub->cpu_time, e->cpu_time.pid, e->cpu_time.total + 1);

    switch (event_roles[e->kind].role) {
    case ROLE_STANDS:
        return event_log_add(&hub->standing, e);
    case ROLE_PASSES:
        return 0;
    default:
        return (hub->keeps_definitions ? definitions_add : definitions_skip)(&hub->definitions, e);
    }
}

static int outcome(const struct tap *tap)
{
    return tap->vital && tap->out.error ? fail(-tap->out.error, "%s", tap->out.message) : 0;
}

static int accept_event(struct consumer *self, const struct event *e)
{
    struct hub *hub = (struct hub *)self;
    if (hub->only_pid && is_foreign(hub, e))
        return 0;
    int err = (hub->direct ? hub->direct->accept(hub->direct, e) : 0) ?: remember(hub, e);
    if (event_roles[e->kind].role == ROLE_DEFINES)
        return err;
    for (struct tap *tap = LIST_FIRST(&hub->taps), *next; !err && tap; tap = next) {
        next = LIST_NEXT(tap, link);
        if (e->kind == EVENT_END)
            hub_leave(hub, tap);
        else
            deliver(hub, tap, *e);
        err = outcome(tap);
    }
    return err;
}

static int flush(struct consumer *self)
{
    struct hub *hub = (struct hub *)self;
    int err = hub->direct ? hub->direct->flush(hub->direct) : 0;
    for (struct tap *tap = LIST_FIRST(&hub->taps); !err && tap; tap = LIST_NEXT(tap, link)) {
        if (tap->consumer->flush)
            output_flush(&tap->out);
        err = outcome(tap);
    }
    return err;
}

struct consumer *hub_begin(struct hub *hub, struct collector *collector, struct consumer *direct,
                           bool likely)
{
    hub->consumer = (struct consumer){accept_event, flush};
    hub->collector = collector;
    hub->direct = direct;
    hub->keeps_definitions = !likely;
    return &hub->consumer;
}

/* A pass over the standing events. */
struct review {
    struct consumer consumer;
    struct hub *hub;
    struct tap *tap;
    struct map last_fork, last_exec; /* their places, by process */
    uint64_t place, last_wall;
    struct event_log kept;
};

static int note_beginnings(struct consumer *self, const struct event *e)
{
    struct review *r = (struct review *)self;
    r->place++;
    if (e->kind == EVENT_WALL)
        r->last_wall = r->place;
    if (e->kind == EVENT_FORK)
        return map_put(&r->last_fork, e->fork.pid, r->place);
    return e->kind == EVENT_EXEC ? map_put(&r->last_exec, e->exec.pid, r->place) : 0;
}

static int keep_if_true(struct consumer *self, const struct event *e)
{
    struct review *r = (struct review *)self;
    const struct tasks *tasks = &r->hub->collector->tasks;
    uint32_t pid = event_pid(e), tid = event_tid(e);
    r->place++;
    if (e->kind == EVENT_WALL && r->place < r->last_wall)
        return 0;
    if (pid && (!tasks_process(tasks, pid) || r->place < map_get(&r->last_fork, pid) ||
                (e->kind != EVENT_FORK && r->place < map_get(&r->last_exec, pid))))
        return 0;
    return tid && !tasks_find_thread(tasks, tid) ? 0 : event_log_add(&r->kept, e);
}

static void review_standing(struct hub *hub)
{
    struct review r = {{note_beginnings}, .hub = hub};
    int err = event_log_play(&hub->standing, &r.consumer);
    r.consumer.accept = keep_if_true;
    r.place = 0;
    output_failed(&hub->collector->out, err ?: event_log_play(&hub->standing, &r.consumer));
    map_free(&r.last_fork);
    map_free(&r.last_exec);
    event_log_free(&hub->standing);
    hub->standing = r.kept;
    hub->standing_reviewed = r.kept.bytes.count;
}

static int replay(struct consumer *self, const struct event *e)
{
    struct review *r = (struct review *)self;
    deliver(r->hub, r->tap, *e);
    return 0;
}

void hub_forget_definitions(struct hub *hub)
{
    struct tap *tap;
    definitions_forget(&hub->definitions);
    LIST_FOREACH (tap, &hub->taps, link)
        map_clear(&tap->numbering.own);
    hub->forgettings++;
}

static void forget(struct hub *hub)
{
    hub_forget_definitions(hub);
    hub->keeps_definitions = true;
    collector_forget(hub->collector);
}

void hub_trim(struct hub *hub)
{
    if (!hub->is_relay && definitions_bytes(&hub->definitions) > DEFINITIONS_MAX)
        forget(hub);
    if (hub->standing.bytes.count > 2 * hub->standing_reviewed + STANDING_SLACK)
        review_standing(hub);
}

static void emit_begin(const struct hub *hub, struct tap *tap)
{
    struct event begin = hub->begin;
    begin.begin.unix_time = clock_read(CLOCK_REALTIME) - (clock_now() - tap->begin);
    if (tap->rate) {
        begin.begin.rate = tap->rate;
        begin.begin.period = begin.begin.period ? NS_PER_S / tap->rate : 0;
    }
    output_emit(&tap->out, &begin);
}

static void note_times(const struct hub *hub, struct tap *tap)
{
    const struct map *times = &hub->cpu_time;
    for (const struct map_slot *slot = times->slots; slot && slot < times->slots + times->size;
         slot++)
        if (slot->value)
            output_failed(&tap->out, map_put(&tap->time_before, slot->key, slot->value));
    tap->system_before = hub->system_time;
}

void hub_join(struct hub *hub, struct tap *tap, uint64_t time)
{
    tap->out.consumer = tap->consumer;
    tap->out.error = 0;
    tap->out.time = tap->begin = tap->random = time;
    tap->joined = true;
    tap->position = 0;
    tap->mark = tap->rate ? next_random(tap) % (NS_PER_S / tap->rate) : 0;
    LIST_INSERT_HEAD(&hub->taps, tap, link);
    if (!hub->keeps_definitions)
        forget(hub);

    emit_begin(hub, tap);
    note_times(hub, tap);
    if (!hub->only_pid || hub->standing.bytes.count != hub->standing_reviewed)
        review_standing(hub);
    struct review r = {{replay}, hub, .tap = tap};
    output_failed(&tap->out, event_log_play(&hub->standing, &r.consumer));
}

void hub_leave(struct hub *hub, struct tap *tap)
{
    if (!tap->joined)
        return;
    const struct output *source = &hub->collector->out;
    if (source->time > tap->out.time)
        tap->out.time = source->time;
    if (source->error)
        output_failed(&tap->out, fail(-source->error, "%s", source->message));
    EMIT(&tap->out, EVENT_END);
    if (tap->consumer->flush)
        output_flush(&tap->out);

    LIST_REMOVE(tap, link);
    tap->joined = false;
    map_free(&tap->numbering.own);
    map_free(&tap->time_before);
    map_free(&tap->threads);
    tap->numbering = (struct numbering){0};
}

void hub_free(struct hub *hub)
{
    while (!LIST_EMPTY(&hub->taps))
        hub_leave(hub, LIST_FIRST(&hub->taps));
    event_log_free(&hub->standing);
    map_free(&hub->cpu_time);
    definitions_free(&hub->definitions);
}
