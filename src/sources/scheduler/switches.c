/* The source that records when each thread runs and when it waits, for a timeline.
 *
 * Blocked time lasts until the thread is on a CPU again. A thread that has slept since before the
 * recording has no record until it wakes. */
#include "sources/source.h"

/* Switches cost the program time, so they are recorded only where something can show them. */
static bool is_wanted(const struct recording_request *request)
{
    const struct ownperf_recording_options *o = &request->options;
    bool has_timeline = request->writes && (o->tracepoints || o->syscalls);
    return request->engine == ENGINE_PERF && (has_timeline || o->flags & OWNPERF_RECORDING_WALL);
}

static void thread_ended(struct source *self, struct collector *c, struct thread *thread, int cpu)
{
    (void)self, (void)cpu;
    if (map_get(&c->tasks.run_states, thread->tid))
        EMIT(&c->out, EVENT_SWITCH, .run_state = {thread->tid, 0, RUN_ENDED});
    map_remove(&c->tasks.run_states, thread->tid);
}

static void switched(struct source *self, struct collector *c, struct thread *thread, int cpu,
                     enum run_state state)
{
    struct map *known = &c->tasks.run_states;
    if (state == RUN_ENDED) {
        thread_ended(self, c, thread, cpu);
    } else if (state != (uint8_t)map_get(known, thread->tid)) {
        output_failed(&c->out, map_put(known, thread->tid, map_pair(cpu, state)));
        tasks_announce(&c->tasks, thread);
        EMIT(&c->out, EVENT_SWITCH, .run_state = {thread->tid, cpu, state});
    }
}

static void records_lost(struct source *self, struct collector *c)
{
    (void)self;
    map_clear(&c->tasks.run_states);
    EMIT(&c->out, EVENT_SWITCH, .run_state = {0, 0, RUN_UNKNOWN});
}

const struct source_type switch_source = {
    .size = sizeof(struct source),
    .is_wanted = is_wanted,
    .thread_ended = thread_ended,
    .switched = switched,
    .records_lost = records_lost,
};
