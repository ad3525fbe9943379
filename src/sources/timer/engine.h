/* The timer engine's state, shared by its set-up and its reading of records. */
#pragma once

#include "collect/engine.h"
#include "collect/host.h"
#include "sources/timer/lockstep.h"
#include "sources/timer/spares.h"

/* A ring, and its oldest record. */
struct source {
    struct guest *guest;
    struct ring *ring;
    struct record header;
    const void *record;
};

struct timer_engine {
    struct engine engine;
    struct host host;
    uint32_t ring_bytes;        /* while memory is plentiful */
    uint64_t interval, longest; /* between drains */
    uint64_t rounds;
    bool paced, limits_cpus;
    uint32_t failures_seen;
    uint64_t next_tracer_search;
    struct lockstep lockstep;
    struct spares spares;

    uint32_t root;
    enum unsampled root_unsampled; /* if it will not say so itself */
    bool root_started;

    VEC(uint64_t) pid_namespaces; /* ours first */
    VEC(uint32_t) dead;
    VEC(struct source) sources;
};

/* engine.c */

/* A ring for each thread that can run at once, and two for threads preempted in the handler. */
uint32_t timer_ring_count(const struct engine_request *request);
uint32_t timer_ring_bytes(const struct ownperf_recording_options *options);

/* Fill in host.session and the first event. */
void timer_configure(struct timer_engine *timer, const struct engine_request *request);

/* Hand over the guests' records up to `horizon`. Returns how long the rings will last. */
uint64_t timer_take_records(struct timer_engine *timer, struct collector *collector,
                            uint64_t horizon);

/* records.c */
void timer_take_record(struct timer_engine *timer, struct collector *collector,
                       const struct source *source);
void timer_report_unsampled(struct collector *collector, uint32_t pid, uint32_t tid,
                            uint32_t reason);

/* No more will come from this process's present channel. */
void timer_retire(struct timer_engine *timer, uint32_t pid);

/* A tick in the kernel stands for all that the thread has run since the last tick that found it.
 * On a loaded machine that can be several ticks' time, most of which perf events may have sampled
 * in user mode. So beyond one tick, it gets only time that nothing covers yet. */
uint64_t timer_limit_system_weight(const struct thread *thread, uint64_t clock, uint64_t weight,
                                   uint64_t period);
