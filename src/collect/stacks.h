/* Giving each stack a number. A stack is its parent stack and one more frame, so only the part of
 * it that is new has to be defined in the output. */
#pragma once

#include <ownperf/runtime.h>

#include "base/map.h"
#include "collect/output.h"
#include "unwind/unwind.h"

enum {
    KERNEL_FRAMES_MAX = 128,
    PROVIDED_FRAMES_MAX = OWNPERF_FRAMES_MAX + 1, /* by all frame providers together */
    /* A stack gets outer frames or provided ones, which may be more, but never both. */
    STACK_FRAMES_MAX = 1 + UNWIND_FRAMES_MAX + PROVIDED_FRAMES_MAX + KERNEL_FRAMES_MAX,
};

/* A zeroed one is empty. */
struct stacks {
    struct map by_parent_and_frame;
    uint32_t count;
    uint32_t forgotten; /* numbers up to this one must not be used any more */

    /* The previous stack, with which the next mostly shares its outer frames. */
    size_t last_depth;
    struct {
        uint32_t frame, stack;
    } last[STACK_FRAMES_MAX];
};

/* `frames` are outermost first, and at least one. */
uint32_t stacks_intern(struct stacks *stacks, struct output *out, const uint32_t *frames,
                       size_t depth);
/* The stack of one more frame on `parent`, which may be 0. */
uint32_t stacks_extend(struct stacks *stacks, struct output *out, uint32_t parent, uint32_t frame);
void stacks_free(struct stacks *stacks);
void stacks_forget(struct stacks *stacks);
