/* A source of samples. */
#pragma once

#include <ownperf/recording.h>
#include <sched.h>

#include "collect/collector.h"
#include "os/clock.h"

enum {
    DEFAULT_RATE = 999
};

/* An engine that has another run beside it. The leader follows processes, threads and mappings, and
 * the other only adds samples. */
struct engine_leader {
    /* Hand over the leader's records up to `time`, and set the collector's time to it. */
    void (*catch_up)(struct engine_leader *self, struct collector *collector, uint64_t time);
};

struct engine {
    /* For the first event. The time fields are left to the caller. */
    struct event begin;

    /* NULL unless it runs beside another engine. Set before `start`. */
    struct engine_leader *leader;

    /* Descriptors that become readable when it wants draining. */
    VEC(int) fds;

    /* Called once the output has begun and the first process is in the collector. */
    void (*start)(struct engine *self, struct collector *collector);

    /* Hand over every record up to the present. Returns how many nanoseconds may pass before the
     * next call, if no descriptor says otherwise. */
    uint64_t (*drain)(struct engine *self, struct collector *collector);

    /* Stop sampling, and hand over what is left. */
    void (*stop)(struct engine *self, struct collector *collector);

    void (*close)(struct engine *self);

    /* These may be NULL. */

    /* After a drain: hand over what is being held back, since a consumer joins or leaves. */
    void (*settle)(struct engine *self, struct collector *collector);

    /* In a forked child: close the descriptors, and touch nothing else. */
    void (*forsake)(struct engine *self);

    /* For the paced engine, on the sampler thread: have this running thread take a sample. */
    void (*poke)(struct engine *self, uint32_t pid, uint32_t tid);
};

struct engine_request {
    struct ownperf_recording_options options; /* with `rate` 0 for none */
    cpu_set_t cpus;                           /* to sample on */
    pid_t pid;
    pid_t only_tid;        /* of a running process, and none that it starts; 0: all */
    int folder;            /* as writer_folder() gives it */
    bool writes;           /* a recording, in that folder or in pieces */
    bool running;          /* else it is our child, waiting to exec */
    bool for_profiles;     /* of the caller, which must be spared memory, time and descriptors */
    bool system_time_only; /* for a timer engine beside a perf engine that may not sample that */
};

/* A recording with metrics runs all day at a low rate, where waking is most of the cost. So its
 * rings are made to last this long. */
#define ALWAYS_ON_INTERVAL (250 * NS_PER_MS)

/* Fails with -EACCES if perf events are denied or absent, with the cause as the message. */
int perf_engine_open(const struct engine_request *request, struct collector *collector,
                     struct engine **engine);

/* Replaces *envp, a malloc'ed environment, with what the program at `path` must start with. */
int timer_engine_open(const struct engine_request *request, const char *path, char ***envp,
                      struct engine **engine);

/* The timer engine for the caller, or for a running process that has OWNPERF_ATTACH=1. Fails with
 * -ECONNREFUSED for one that has not. */
int resident_engine_open(const struct engine_request *request, struct engine **engine);

/* One that only keeps the time, for a process that traces itself. */
void idle_engine_init(struct engine *engine);

/* The most that the timer engine can deliver, in Hz. */
static inline uint32_t timer_tick_rate(void)
{
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    return tick.tv_nsec ? (NS_PER_S + tick.tv_nsec / 2) / tick.tv_nsec : 100;
}
