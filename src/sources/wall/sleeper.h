/* The stack of a sleeping thread, of whose registers the kernel shows only SP and PC. */
#pragma once

#include "collect/collector.h"

struct sleeper {
    struct thread *thread;
    uint64_t pc; /* 0: unknown */
    struct stack_copy stack;
    struct python_frames python;
};

/* What has been read from machine code, by frame number. A zeroed one is empty. */
struct sleepers {
    struct map prologues;
};

/* Its number. *is_inferred says whether the walk needed a register that had to be worked out. */
uint32_t sleeper_stack(struct sleepers *known, struct collector *collector,
                       const struct sleeper *sleeper, bool *is_inferred);

void sleepers_free(struct sleepers *known);
