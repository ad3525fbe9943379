/* Interrupting a thread, and copying its registers and stack into a ring. */
#pragma once

#include "agent/channel/protocol.h"

enum {
    /* What is copied of a stack whose end is unknown, or when no ring has room for more. */
    SAMPLE_STACK_SHORT = 64 << 10,
    /* What is copied of any other, unless the user sets a limit. */
    SAMPLE_STACK_WHOLE = 1 << 20,
};

/* The red zone is the memory below the stack pointer that a function may use without moving the
 * pointer. Hand-written code keeps saved registers there. */
#if defined(__x86_64__)
#define RED_ZONE_BYTES 128
#else
#define RED_ZONE_BYTES 0
#endif

/* Memory that is sure to be readable from any stack pointer within it up to `top`. */
struct stack_bounds {
    uintptr_t bottom, top;
};

struct sample {
    uint32_t tid, periods;
    uint64_t registers[REGISTER_COUNT];
    size_t stack_bytes; /* from the stack pointer up */
    size_t red_zone;    /* bytes below it: a handler sets this to RED_ZONE_BYTES */
    bool in_bounds;
    char name[NAME_SIZE]; /* of the thread, if the caller fills it in */
    uint64_t clock;       /* as in struct sample_record */
};

/* Returns the room that sample_write() needs. Signals: safe. */
size_t sample_prepare(struct sample *sample, const ucontext_t *context,
                      const struct stack_bounds *bounds, size_t stack_limit);

/* Settle for SAMPLE_STACK_SHORT bytes at most. Returns the room needed now. Signals: safe. */
size_t sample_shorten(struct sample *sample);

/* False if the ring is too full. Signals: safe. */
bool sample_write(const struct sample *sample, const struct ring *ring);

/* The value for `periods`. Signals: safe. */
uint32_t sample_periods(const siginfo_t *info, bool paced);

/* Those of the stack that the process began with, or none. */
struct stack_bounds sample_first_thread_bounds(void);

/* False on older kernels, where a timer that expires inside a system call can end it with EINTR.
 * Timers then count only the ticks that fall in user mode. */
bool sample_may_time_kernel(void);

/* Have the signal, with `value`, sent to a thread of this process for every `period` of its CPU
 * time, or never if that is 0. Returns the kernel's id for the timer, or -1 and errno. */
int sample_timer_start(uint32_t tid, int signal, void *value, uint64_t period);

/* To sample only system time, a thread has a timer that fires at each tick that finds it running.
 * The kernel's own account then tells whether that tick fell in the kernel. */
int sample_tick_timer_start(uint32_t tid, int signal, void *value);

/* The thread's system time by that account, in nanoseconds. Signals: safe. */
uint64_t sample_system_time(uint32_t tid);

struct system_time {
    uint64_t seen;    /* at the last signal. Begin with sample_system_time(). */
    uint64_t charged; /* to samples. Begin with the same. */
    uint64_t clock;   /* the exact CPU clock at the last signal, or 0 */
};

/* The value for `periods` at such a signal, or 0 if no sample is due. Signals: safe. */
uint32_t sample_system_periods(struct system_time *time, uint32_t tid, uint64_t period);

/* Whether the thread has one of these names, and may run on one of these CPUs. NULL allows all. */
bool sample_limits_allow(uint32_t tid, const struct patterns *names, const cpu_set_t *cpus);
