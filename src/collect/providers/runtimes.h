/* The collector's end of <ownperf/runtime.h>, and of the files that JITs write for perf.
 *
 * It needs nothing of an engine but that the time is set before each record. */
#pragma once

#include "collect/providers/code_files.h"
#include "collect/sampler.h"

struct collector;
struct capture;
struct runtime;

struct arrival {
    uint32_t pid;
    uint64_t time;
    struct mirror_reader *reader;
};

struct runtimes {
    uint64_t due;    /* collector_set_time() calls runtimes_catch_up() from this time on */
    uint64_t polled; /* all that was published by then is known of */
    uint64_t drained, interval;
    struct clock_readings earliest;
    uint64_t period; /* the weight of a requested sample */
    uint32_t rate;
    bool finished;
    LIST_HEAD(, runtime) all;

    /* Mirrors on their way to a process. */
    bool listens, watches_self, found_own;
    bool is_deaf; /* it could not, so what is not found in /proc never comes */
    int listener;
    struct runtime_subscriber own;
    void (*wake)(void *context);
    void *wake_context;
    char variable[64];
    VEC(int) connections;
    VEC(struct arrival) arrivals;
    uint32_t attached;
    int attach_error; /* not yet reported */

    /* The program's callback may use the program's descriptors. So it has a sampler thread to
     * itself, which one of the program's threads starts. */
    struct sampler callback_sampler;
    struct sampler_job callback_job;
    _Atomic bool callback_is_claimed, callback_is_started;
    int callback_error; /* from starting it */
    uint32_t callback_rate;

    char labels[OWNPERF_LABEL_BYTES_MAX];
    uint64_t lost[8]; /* not yet reported, by enum runtime_loss */
};

/* Have the programs that start with *envp, a malloc'ed array, send us their mirrors. Without a
 * socket they are found a little later. */
int runtimes_listen(struct runtimes *runtimes, char ***envp);

/* Take a running process's mirror, or have it sent once there is one. Labels are known only from
 * then on, so call this or runtimes_watch_self() before the time of EVENT_BEGIN is chosen. */
void runtimes_attach(struct runtimes *runtimes, uint32_t pid);

/* Readable when it wants draining, or -1. */
static inline int runtimes_fd(const struct runtimes *runtimes)
{
    return runtimes->listens ? runtimes->listener : -1;
}

/* For a collector that follows its own process. Any thread calls `wake` when it wants draining. */
void runtimes_watch_self(struct runtimes *runtimes, void (*wake)(void *context), void *context);

/* After that, on one of the program's threads: start calling its callback, if it has one. */
void runtimes_start_callback(struct runtimes *runtimes);

/* End both. It uses no descriptor, and runtimes_close() does it too. */
void runtimes_stop_watching_self(struct collector *collector);

/* Again whenever the rate changes. */
void runtimes_begin(struct runtimes *runtimes, const struct event *begin);
void runtimes_catch_up(struct collector *collector, uint64_t time);

/* After each of the engine's drains. Returns how many nanoseconds may pass before the next. */
uint64_t runtimes_drain(struct collector *collector);

/* Take in the news that files have of past samples, and report losses. Call it before EVENT_END. */
void runtimes_settle(struct collector *collector);

/* Before the processes are freed. Emits nothing. */
void runtimes_close(struct collector *collector);

/* In a forked child, while the collector may have been at work: close its descriptors. */
void runtimes_forsake(const struct runtimes *runtimes);

/* True if this mapping by the thread was only a sign: see THREAD_MARKER_OFFSET. */
bool runtime_take_sign(struct thread *thread, const struct code *code);

/* The process has ended, or runs another program. */
void runtime_end(struct process *process);

/* For a sample: bring the process's runtime, if it has one, to the output's time. */
void runtime_advance(struct collector *collector, struct process *process);

/* The site of an address in the process in hand that is in no ELF file. If nothing names it, false,
 * unless `anyway`. */
bool runtime_site(struct frames *frames, uint64_t address, bool anyway, struct site *site);

/* If the thread is in an interpreter, unwind it into collector->stack with the interpreter's
 * frames, and return the depth. Otherwise 0. */
size_t runtime_interleave(const struct capture *capture);

/* As a sample carries them, at the output's time. Valid until the next call. */
const char *runtime_labels(struct collector *collector, struct thread *thread);
