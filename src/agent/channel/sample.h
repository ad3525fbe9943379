/* Copying the calling thread's registers and stack into a ring. */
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
    size_t python_room;   /* for a copy of Python's frames after the stack, or 0 */
    bool is_own;          /* see RECORD_OWN_SAMPLE */
};

/* Take the registers, and decide how much of the stack to copy. Returns the room that
 * sample_write() needs. Signals: safe. */
size_t sample_prepare(struct sample *sample, const ucontext_t *context,
                      const struct stack_bounds *bounds, size_t stack_limit);

/* The same, for the stack of a function's caller. Signals: safe. */
size_t sample_prepare_call(struct sample *sample, const struct call_site *site,
                           const struct stack_bounds *bounds, size_t stack_limit);

/* The room that it needs. Signals: safe. */
size_t sample_room(const struct sample *sample);

/* Settle for SAMPLE_STACK_SHORT bytes at most. Returns the room needed now. Signals: safe. */
size_t sample_shorten(struct sample *sample);

/* Fill in all of a record but its header. Returns its size. Signals: safe. */
size_t sample_fill(const struct sample *sample, struct sample_record *record);

/* False if the ring is too full. Signals: safe. */
bool sample_write(const struct sample *sample, const struct ring *ring);

/* False on older kernels, where a timer that expires inside a system call can end it with EINTR.
 * Timers then count only the ticks that fall in user mode. */
bool sample_may_time_kernel(void);
