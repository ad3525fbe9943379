/* Sampling by signals: the timer engine's half inside the program.
 *
 * Each thread has a CPU-time timer, whose signal handler copies the thread's registers and stack
 * into a ring. Two samplers are built on this one, and differ in how they learn of threads and
 * libraries, and in which signal they use:
 *
 *   preload/   is put in LD_PRELOAD by `ownperf record`, and intercepts calls of libc.
 *   builtin/   is part of libownperf-core, intercepts nothing, and so has to poll. */
#pragma once

#include "agent/channel/channel.h"
#include "agent/channel/sample.h"
#include "agent/sampler/library_table.h"
#include "agent/sampler/thread_table.h"

struct sampler {
    uint32_t pid;
    _Atomic int signal; /* that new timers send */
    void *signal_value; /* that it carries, so that the handler knows it for ours */

    /* Copied from the control block, which another process can write to. */
    uint64_t period;
    uint32_t stack_bytes;
    bool paced, system_time_only, limits_cpus;
    cpu_set_t cpus;
    struct patterns *names; /* of the threads to sample, or NULL for all */

    /* How many bytes must stay free in a ring after any sample, for other records; and after a
     * stack that is longer than SAMPLE_STACK_SHORT, for some shorter ones. */
    size_t room_after_sample, room_after_deep_stack;
    /* Whether to grow the channel at the first deep stack. Most programs never have one. */
    _Atomic bool may_add_large_ring;
    /* A message has waited for room in vain, so none waits until another has been sent. */
    _Atomic bool is_stalled;
    /* Each stack is followed by what sampler_copy_python() gives. */
    _Atomic bool has_python;

    struct library_table *libraries; /* whose changes precede each sample in its ring, or NULL */
    struct thread_table threads;     /* its lock also covers channel_grow() */
    struct channel channel;
};

/* Only the preloaded library defines this. It writes a copy of the calling thread's Python frames,
 * for the ring of this index, and returns its size. Signals: safe. */
size_t sampler_copy_python(void *out, size_t ring_index);

/* Copy the settings. Fails, with a message, only if `names` cannot be made. */
int sampler_configure(struct sampler *sampler, const struct channel_control *control);

/* Whether the thread's name and CPUs are among those to sample. If not, it should have no timer:
 * even one that never fires keeps the tick going on a nohz_full core. To learn the name of another
 * thread than the caller, this opens a file. */
bool sampler_allows_thread(const struct sampler *sampler, uint32_t tid);

/* Give the thread the timer that the settings call for. If they are paced, it is left disarmed.
 * False and errno on failure. */
bool sampler_start_timer(const struct sampler *sampler, struct sampled_thread *thread);

/* Those of the stack that the process began with, or zeroes if they are unknown. */
struct stack_bounds sampler_first_thread_bounds(void);

/* To sample only system time, a thread's timer fires at each tick that finds it running. The
 * kernel's count of its system time then tells whether that tick fell in the kernel. */
struct system_time {
    uint64_t seen;    /* that count, at the last signal */
    uint64_t charged; /* how much of it samples have stood for */
    uint64_t clock;   /* the exact CPU clock at the last signal, or 0 */

    /* A thread that samples itself and has no perf event of its own takes the other ticks too. */
    bool takes_user_ticks;
    uint64_t user_seen;      /* the kernel's count of its user time, at the last signal */
    uint64_t user_uncharged; /* less than a period, which no sample has stood for yet */
};

/* The state with which a thread begins. Signals: safe. */
struct system_time sampler_system_time_now(uint32_t tid);

/* A handler takes a sample in two steps. The first works out how much time the signal stands for,
 * and returns false if no sample is due. `time` is used only if `system_time_only` is set.
 * Signals: safe. */
bool sampler_weigh(const struct sampler *sampler, struct sample *sample, const siginfo_t *info,
                   struct system_time *time);

/* The second copies the calling thread's stack to a ring, trying the one at `ring_hint` first. It
 * never waits: if no ring has room, the sample is counted as dropped and the result is false.
 * Signals: safe. */
bool sampler_write(struct sampler *sampler, struct sample *sample, const ucontext_t *context,
                   const struct stack_bounds *bounds, unsigned ring_hint);

/* Do as a host's `send` (agent/channel/extension.h), for the calling thread, whose ID and bounds
 * these are. It may change errno. Signals: safe. */
bool sampler_send(struct sampler *sampler, const struct message *message,
                  const struct call_site *site, uint32_t tid, const struct stack_bounds *bounds,
                  bool may_wait);

/* Do as a host's `fullness`. Signals: safe. */
unsigned sampler_fullness(const struct sampler *sampler);

/* Send a message without a stack, if that takes no system call. If not, nothing is counted.
 * Signals: safe. */
bool sampler_send_quietly(struct sampler *sampler, const struct message *message, uint32_t tid);
