/* The timer engine: a signal handler in the program copies its thread's registers and stack into a
 * ring that it shares with us. The signal comes from a CPU-time timer, or under the paced engine at
 * the sampler thread's request.
 *
 * It is two types of source, which differ in how the handler gets into the program. preloaded.c is
 * for a command. builtin.c is for a running process that has the core library. Their records are
 * alike, and this is what they share.
 *
 * Either may also run as a "secondary" beside the perf engine, for a user who may not sample the
 * kernel. Perf then drops each sample that falls there. So the timer takes a sample only after a
 * tick that found its thread in the kernel. The signal comes as the thread returns to user mode,
 * where the stack is still that of the call or the fault.
 *
 * A command's channels also carry the messages of extensions (sources/extensions.h). Where only
 * those need them, it runs as a secondary that takes no samples. */
#pragma once

#include "collect/channel_folder.h"
#include "sources/extensions.h"
#include "sources/timer/lockstep.h"

enum {
    TIMER_RING_MIN = 128 << 10
};

#define TIMER_INTERVAL_MIN NS_PER_MS

/* One of a channel's rings, and its oldest record. */
struct timer_queue {
    struct record_queue queue;
    struct timer_source *timer;
    struct channel_reader *reader;
    struct ring *ring;
    struct record header;
    const void *record;
};

struct timer_source {
    struct source source;
    struct channel_folder folder;
    bool is_secondary, paced, limits_cpus;
    uint64_t period;

    VEC(struct timer_queue) queues; /* that have records for this pass */
    uint64_t fullest;               /* of their rings, in 256ths */
    uint64_t interval, longest;     /* between passes */
    struct lockstep lockstep;

    uint32_t command;             /* its process, until it has reported its first program; or 0 */
    VEC(uint64_t) pid_namespaces; /* ours first */
};

/* The most that the timer engine can deliver, in Hz. */
static inline uint32_t timer_tick_rate(void)
{
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    return tick.tv_nsec ? (NS_PER_S + tick.tv_nsec / 2) / tick.tv_nsec : 100;
}

/* rings.c */

/* Whether the request has use for the timer, as the engine or as a secondary. */
bool timer_is_wanted(const struct recording_request *request);

/* A ring for each thread that can run at once, and two for threads preempted in the handler. */
uint32_t timer_ring_count(const struct recording_request *request);
uint32_t timer_ring_bytes(const struct ownperf_recording_options *options);

/* Tell the program what to sample, through folder.control. */
void timer_configure(struct timer_source *timer);

/* The result of `open`, once setting up has ended with `err`. Fills in the first event. */
int timer_finish_opening(struct timer_source *timer, int err);

/* The parts of a pass. */
void timer_gather(struct source *self, struct collector *c);
uint64_t timer_end_pass(struct source *self, struct collector *c);

/* records.c */

void timer_take_record(struct timer_source *timer, struct collector *c,
                       const struct timer_queue *from);
void timer_report_unsampled(struct collector *c, uint32_t pid, uint32_t tid, uint32_t reason);

/* Whether a perf event's signal arrives before its thread can begin a system call. */
bool timer_may_signal_by_perf_event(void);

/* No more will come from this process's present channel. */
void timer_retire(struct timer_source *timer, uint32_t pid);

/* A tick in the kernel stands for all that the thread has run since the last tick that found it.
 * On a loaded machine that can be several ticks' time, most of which perf events may have sampled
 * in user mode. So beyond one tick, it gets only time that nothing covers yet. */
uint64_t timer_limit_system_weight(const struct thread *thread, uint64_t clock, uint64_t weight,
                                   uint64_t period);

/* seccomp.c. The number of seccomp filters that a command inherits from us, if they let the
 * preloaded library make its system calls, and else 0. */
uint32_t own_harmless_filters(void);
