/* The sampler thread: it ticks at a steady rate, and runs each of its jobs at each tick.
 *
 * It takes no lock, so a backlog in the collector delays no tick. One thread at a
 * time may call these functions. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "collect/output.h"

struct sampler_tick {
    uint64_t time;    /* clock_now() */
    uint64_t elapsed; /* since the tick before */
    uint64_t missed;  /* between that one and this */
};

/* Embed one in a job. A tick must leave the collector alone: it passes on what it finds in a ring.
 */
struct sampler_job {
    void (*tick)(struct sampler_job *self, const struct sampler_tick *tick);
    struct sampler_job *_Atomic next;
};

/* A zeroed one is idle. */
struct sampler {
    pthread_t thread;
    bool is_running;
    struct sampler_job *_Atomic jobs;
    _Atomic uint32_t passes; /* over the jobs: odd during one */
    _Atomic uint32_t rate;   /* a futex; 0 ends the thread */
    _Atomic uint64_t taken, missed;
};

/* The first job starts the thread. All jobs tick at the rate that was given last. */
int sampler_add(struct sampler *sampler, struct sampler_job *job, uint32_t rate);

/* Returns after the job's last tick. It need not have been added. */
void sampler_withdraw(struct sampler *sampler, struct sampler_job *job);

/* The same, and if no job is left the thread ends. */
void sampler_remove(struct sampler *sampler, struct sampler_job *job);

/* Emit the number of ticks since the last call, if there were any. */
void sampler_report(struct sampler *sampler, struct output *out);
