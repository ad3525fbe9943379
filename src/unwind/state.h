/* What the unwinder works on: a copy of registers and stack, and rules for stepping over them.
 *
 * SP, FP and PC are the stack pointer, the frame pointer and the program counter. A "frame record"
 * is the caller's FP and the return address, side by side where FP points. The "leaf" is the
 * innermost frame of a stack, and the "root" its outermost. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "os/registers.h"

/* arm64's calls leave the return address in a register, and x86-64's push it. */
enum {
    HAS_LINK_REGISTER = REGISTER_RETURN != REGISTER_PC
};

/* The bytes from a thread's stack pointer upward. They may begin a little below it, in the red
 * zone that x86-64 functions use without moving the stack pointer. */
struct stack_copy {
    uint64_t address;
    const uint8_t *bytes;
    size_t size;

    /* The return addresses that the kernel met when it followed the frame pointer, innermost
     * first. It does so at the moment of the copy, and may get much further. */
    const uint64_t *chain;
    size_t chain_count;

    bool may_be_stale; /* it was read after the thread had moved on, so its frames may be dead */
};

static inline bool stack_read(const struct stack_copy *stack, uint64_t address, uint64_t *value)
{
    uint64_t offset = address - stack->address;
    if (stack->size < sizeof *value || offset > stack->size - sizeof *value)
        return false;
    memcpy(value, stack->bytes + offset, sizeof *value);
    return true;
}

#define REGISTER_BIT(number) (UINT64_C(1) << (number))
#define ALL_REGISTERS (REGISTER_BIT(REGISTER_COUNT) - 1)

/* One frame's registers. */
struct frame_state {
    uint64_t value[REGISTER_COUNT];
    uint64_t known;   /* a bit for each */
    bool interrupted; /* PC is the next instruction to run, and not a return address */
};

/* An address inside the instruction that the frame is running. */
static inline uint64_t frame_address(const struct frame_state *frame)
{
    return frame->value[REGISTER_PC] - !frame->interrupted;
}

static inline bool frame_knows(const struct frame_state *frame, int number)
{
    return frame->known & REGISTER_BIT(number);
}

/* The result of a step, which turns a frame's registers into its caller's. */
enum step {
    STEP_DONE,
    STEP_ROOT, /* the frame has no caller */
    STEP_FAILED,
    STEP_NEEDS_REGISTER, /* one that the walk has not been restoring */
    STEP_INTO_NO_CODE,   /* only of a whole walk */
};

enum rule_kind {
    /* The caller's stack pointer is `frame_size` above SP or FP, and the return address is
     * stored at `return_at` from that same register. */
    RULE_SP,
    RULE_FP,
    RULE_LINK,       /* like RULE_SP, but the return address is still in its register */
    RULE_ROOT,       /* the outermost frame of a thread or fiber */
    RULE_GENERAL,    /* ask cfi_step() */
    RULE_SIGNAL,     /* the same, for the frame under a signal handler */
    RULE_SIGRETURN,  /* a signal frame that has no rule, as in arm64's vDSO and in musl */
    RULE_CLONE,      /* x86-64, just after the system call that starts a thread */
    RULE_SWITCH,     /* the caller may be on another stack, which only the frame pointer leads to */
    RULE_UNKNOWABLE, /* it replaces SP, and nothing leads on to its caller */
    RULE_NONE,       /* see infer.c */
};

/* Where FP points, if a rule that does not go by it knows. */
enum fp_use {
    FP_UNKNOWN,
    FP_AT_OWN_RECORD,
    FP_AT_CALLERS_RECORD,
};

/* How to step out of the frame at one address. */
struct rule {
    int32_t frame_size;
    int32_t return_at;
    int16_t fp_at; /* the caller's FP, from the caller's stack pointer; 0: FP is unchanged */
    uint8_t kind;
    uint8_t fp_use;
};
