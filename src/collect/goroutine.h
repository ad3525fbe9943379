/* On arm64, finding the stack of a goroutine that has switched to its thread's own stack. The
 * goroutine may have moved on since the sample, so this serves only reread.c. */
#pragma once

#include "unwind/unwind.h"

struct capture;
struct collector;

struct goroutine {
    /* The caller sets these. */
    struct collector *collector;
    const struct capture *capture;
    struct code_facts *facts;
    struct unwind_place switcher; /* the frame that switched stacks */
    uint64_t callee;              /* an address in the function that it called */

    /* goroutine_locate() sets these. */
    uint64_t sp;       /* where the switcher's frame begins on the goroutine's stack */
    uint64_t position; /* what the sample itself says of where that is, or 0 */
    enum {
        SWITCH_SYSTEMSTACK,
        SWITCH_CGO,
        SWITCH_VDSO,
    } kind;
};

/* False if the switch is of no known kind, or if the goroutine is no longer where it was. */
bool goroutine_locate(struct goroutine *goroutine);

/* `stack` begins at goroutine->sp. If it shows the same switch to the same function, set the
 * registers from which a walk finds the switcher's callers. */
bool goroutine_find_caller(const struct goroutine *goroutine, const struct stack_copy *stack,
                           uint64_t *registers);
