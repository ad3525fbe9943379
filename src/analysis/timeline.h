/* All that a profile's filters keep, thread by thread and with its times, played again from the
 * recording in memory that does not grow with it. Times count from the profile's beginning, and
 * threads are indices in the profile. */
#pragma once

#include "analysis/profile.h"

/* A thread's state, by switch records. Nothing is played for a time when the state is not known. */
struct timed_state {
    uint32_t thread;
    enum run_state state;
    uint64_t start, duration;
};

/* A span, or a tracepoint, which has `begin` and `end` alike. */
struct timed_span {
    uint32_t thread;
    const char *name; /* the profile's */
    uint64_t start, duration;
    /* `begin` is NULL if it was lost. `end` is NULL if the span outlasted the recording. */
    const struct traced *begin, *end;
    const struct flow *flow; /* NULL unless it is one. `thread` is then the one that began it. */
};

enum wake_cause {
    WAKE_THREAD, /* these two are the scheduler's word */
    WAKE_INTERRUPT,
    WAKE_LOCK, /* these two are the lock source's */
    WAKE_SEMAPHORE,
    WAKE_QUEUE, /* a flow waited, which `waker` had handed over and `thread` took over */
    WAKE_CAUSES
};

/* A thread's wait, and who ended it. Of a lock, that is who held it for the longest meanwhile. */
struct timed_wakeup {
    uint32_t thread, waker; /* the second is 0 if it is no thread of the recording */
    enum wake_cause cause;
    uint64_t start, duration;
    /* Only of a lock: its name, in any bytes, and where it was asked for and released, or 0. */
    const char *lock;
    uint32_t stack, waker_stack;
};

/* It holds until the next of its process and name. */
struct timed_value {
    uint32_t pid;
    const char *name, *unit; /* any bytes */
    uint64_t time;
    double amount;
};

struct timed_call {
    uint32_t thread;
    const char *name; /* the profile's */
    uint64_t start, duration;
    const struct profile_syscall *call;
};

struct timed_loss {
    uint32_t thread;   /* 0: any */
    const char *what;  /* in the plural */
    const char *cause; /* any bytes */
    uint64_t time, count;
};

/* Embed one in a consumer. Leave NULL what is not wanted. Each kind comes, for one thread, in the
 * order of its ends. Flows, wake-ups and values come in no order. */
struct timeline_consumer {
    int (*sample)(struct timeline_consumer *self, const struct timed_sample *sample);
    int (*state)(struct timeline_consumer *self, const struct timed_state *state);
    int (*span)(struct timeline_consumer *self, const struct timed_span *span);
    int (*point)(struct timeline_consumer *self, const struct timed_span *point);
    int (*call)(struct timeline_consumer *self, const struct timed_call *call);
    int (*loss)(struct timeline_consumer *self, const struct timed_loss *loss);
    int (*wakeup)(struct timeline_consumer *self, const struct timed_wakeup *wakeup);
    int (*value)(struct timeline_consumer *self, const struct timed_value *value);
};

int timeline_play(const struct ownperf_profile *profile, struct timeline_consumer *consumer);

/* The index among a span's counters of the one for its CPU time, or -1. */
int timeline_cpu_counter(const struct traced *end);

static inline uint64_t timeline_overlap(uint64_t start, uint64_t end, uint64_t from, uint64_t to)
{
    start = start > from ? start : from;
    end = end < to ? end : to;
    return end > start ? end - start : 0;
}
