/* How another source follows what the perf engine sees. Embed one; any callback may be NULL. They
 * are called in time order, with the collector's time at that of the record. */
#pragma once

#include "collect/collector.h"

enum perf_switch {
    SWITCH_IN,
    SWITCH_OUT,       /* to wait */
    SWITCH_PREEMPTED, /* out, though it could run */
};

struct perf_observer {
    /* Once for each thread, those that were there at the start too. */
    void (*thread_started)(struct perf_observer *self, struct collector *c, struct thread *thread);
    void (*thread_ended)(struct perf_observer *self, struct collector *c, uint32_t tid);

    /* For the system calls that the filter by name keeps. */
    void (*call_entered)(struct perf_observer *self, struct collector *c, struct thread *thread,
                         uint32_t number);
    /* Just after the call's EVENT_SYSCALL, and so not for one that was too short to keep. */
    void (*call_ended)(struct perf_observer *self, struct collector *c, const struct event *call);

    /* Setting this turns switch records on. After attaching, one may come twice in a row. */
    void (*switched)(struct perf_observer *self, struct collector *c, struct thread *thread,
                     int cpu, enum perf_switch how);
    /* They are in the sampling rings even while system calls are traced, which doubles them. */
    bool peeks_at_switches;
    /* Records of any of the above may be missing, around now. */
    void (*lost)(struct perf_observer *self, struct collector *c);

    /* After each drain. Returns how many nanoseconds may pass before the next. */
    uint64_t (*drain)(struct perf_observer *self, struct collector *c);
    /* After the last record. */
    void (*stop)(struct perf_observer *self, struct collector *c);
    void (*close)(struct perf_observer *self);
};

struct perf_engine;

/* Before the engine opens its events. It closes the observer, even if this fails. */
int perf_observe(struct perf_engine *perf, struct perf_observer *observer);

/* A zeroed one is empty. */
struct perf_observers {
    VEC(struct perf_observer *) all;
    struct map started; /* by thread ID */
    bool want_switches, peek_at_switches;
};

/* OBSERVE(observers, lost, c) */
#define OBSERVE(observers, callback, ...)                \
    do {                                                 \
        vec_each (each_, &(observers)->all)              \
            if ((*each_)->callback)                      \
                (*each_)->callback(*each_, __VA_ARGS__); \
    } while (0)

/* Each tells of a thread only if that is news. */
void observers_meet(struct perf_observers *observers, struct collector *c, struct thread *thread);
void observers_part(struct perf_observers *observers, struct collector *c, uint32_t tid);

uint64_t observers_drain(struct perf_observers *observers, struct collector *c);
void observers_close(struct perf_observers *observers);
