#include "sources/wall/switches.h"

#include "sources/perf/engine.h"

struct switches {
    struct perf_observer observer;
    const struct perf_engine *perf;
};

static void tell_waits(struct collector *c, struct thread *thread, enum run_state state)
{
    struct interleaved *waits = c->tasks.interleaved;
    if (waits)
        waits->switched(waits, thread, state);
}

static void on_thread_end(struct perf_observer *self, struct collector *c, uint32_t tid)
{
    (void)self;
    if (map_get(&c->tasks.run_states, tid))
        EMIT(&c->out, EVENT_SWITCH, .run_state = {tid, 0, RUN_ENDED});
    map_remove(&c->tasks.run_states, tid);
}

static void on_switch(struct perf_observer *self, struct collector *c, struct thread *thread,
                      int cpu, enum perf_switch how)
{
    static const uint8_t states[] = {
        [SWITCH_IN] = RUN_ON_CPU, [SWITCH_OUT] = RUN_BLOCKED, [SWITCH_PREEMPTED] = RUN_PREEMPTED};
    struct switches *s = (struct switches *)self;
    struct map *known = &c->tasks.run_states;
    /* It may have run for a moment under its creator's name. */
    if (tasks_is_ours(thread) || perf_is_own_thread(s->perf, thread)) {
        on_thread_end(self, c, thread->tid);
        return;
    }
    if ((uint8_t)map_get(known, thread->tid) == states[how] ||
        (s->perf->threads && !thread->announced &&
         !patterns_match_thread(s->perf->threads, thread->name)))
        return;
    output_failed(&c->out, map_put(known, thread->tid, map_pair(cpu, states[how])));
    tasks_announce(&c->tasks, thread);
    tell_waits(c, thread, states[how]);
    EMIT(&c->out, EVENT_SWITCH, .run_state = {thread->tid, cpu, states[how]});
}

static void on_loss(struct perf_observer *self, struct collector *c)
{
    (void)self;
    map_clear(&c->tasks.run_states);
    tell_waits(c, NULL, RUN_UNKNOWN);
    EMIT(&c->out, EVENT_SWITCH, .run_state = {0, 0, RUN_UNKNOWN});
}

static void close_observer(struct perf_observer *self)
{
    free(self);
}

int switches_observe(struct perf_engine *perf)
{
    const struct ownperf_recording_options *o = &perf->request.options;
    /* Without waits to sample, switches serve only a timeline, and they cost the program too. */
    bool has_timeline = perf->request.writes && (o->tracepoints || o->syscalls);
    if (!(o->flags & OWNPERF_RECORDING_WALL) && !has_timeline)
        return 0;
    struct switches *s = malloc(sizeof *s);
    if (!s)
        return fail_memory();
    *s = (struct switches){{.thread_ended = on_thread_end,
                            .switched = on_switch,
                            .peeks_at_switches = o->flags & OWNPERF_RECORDING_WALL,
                            .lost = on_loss,
                            .close = close_observer},
                           .perf = perf};
    return perf_observe(perf, &s->observer);
}
