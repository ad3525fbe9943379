#include "sources/perf/engine.h"

int perf_observe(struct perf_engine *perf, struct perf_observer *observer)
{
    int err = vec_push(&perf->observers.all, observer);
    perf->observers.want_switches |= observer->switched != NULL;
    perf->observers.peek_at_switches |= observer->peeks_at_switches;
    if (err && observer->close)
        observer->close(observer);
    return err;
}

void observers_meet(struct perf_observers *observers, struct collector *c, struct thread *thread)
{
    if (observers->all.count && !map_get(&observers->started, thread->tid) &&
        !output_failed(&c->out, map_put(&observers->started, thread->tid, 1)))
        OBSERVE(observers, thread_started, c, thread);
}

void observers_part(struct perf_observers *observers, struct collector *c, uint32_t tid)
{
    if (!map_get(&observers->started, tid))
        return;
    map_remove(&observers->started, tid);
    OBSERVE(observers, thread_ended, c, tid);
}

uint64_t observers_drain(struct perf_observers *observers, struct collector *c)
{
    uint64_t least = UINT64_MAX;
    vec_each (each, &observers->all) {
        uint64_t wait = (*each)->drain ? (*each)->drain(*each, c) : UINT64_MAX;
        least = wait < least ? wait : least;
    }
    return least;
}

void observers_close(struct perf_observers *observers)
{
    vec_each (each, &observers->all)
        if ((*each)->close)
            (*each)->close(*each);
    vec_free(&observers->all);
    map_free(&observers->started);
}
