/* Running instructions on symbols instead of numbers. Each value is then a formula in terms of the
 * registers and memory as they were at the start, and holds for every sample at that address. */
#pragma once

#include "unwind/decode.h"
#include "unwind/state.h"

enum {
    LOADS_MAX = 2,
    STORES_MAX = 24,
    CALL_PUSHES = HAS_LINK_REGISTER ? 0 : 8, /* bytes */
};

/* Start with `base` + offsets[0]. Then, `loads` times: read the word there, and add the next
 * offset. A base below REGISTER_COUNT is what that register held at the start. Any other is a
 * value of which we know only that it equals itself, such as a stack pointer that was rounded. */
struct formula {
    uint16_t base, loads;
    int32_t offsets[LOADS_MAX + 1];
};

struct symbolic_state {
    struct formula registers[REGISTER_COUNT];
    struct {
        struct formula address, value;
    } stores[STORES_MAX]; /* of registers that were saved on the stack along the way */
    uint16_t store_count;
    uint16_t next_unknown; /* base */
};

/* The registers that a function gives back to its caller as they were, and SP and PC. */
#if defined(__x86_64__)
static const uint8_t preserved_registers[] = {REGISTER_PC, REGISTER_SP, REGISTER_FP, 3,
                                              12,          13,          14,          15};
#else
static const uint8_t preserved_registers[] = {REGISTER_PC, REGISTER_SP, REGISTER_FP, 19, 20, 21, 22,
                                              23,          24,          25,          26, 27, 28};
#endif

enum {
    PRESERVED_COUNT = sizeof preserved_registers,
    PRESERVED_PC = 0, /* places in that list */
    PRESERVED_SP,
    PRESERVED_FP,
};

static inline struct formula formula_of(int number)
{
    return (struct formula){.base = number};
}

static inline bool formula_is_known(struct formula formula)
{
    return formula.base < REGISTER_COUNT;
}

static inline bool formulas_equal(struct formula a, struct formula b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

struct formula formula_plus(struct formula formula, int64_t offset);

/* The word that was at this address at the start. Unknown if that takes too many loads. */
struct formula formula_load(struct formula address);

/* Whether the two differ only by a constant. *distance is then a - b. */
bool formula_distance(struct formula a, struct formula b, int64_t *distance);

/* Its value in a sample. */
enum step formula_evaluate(struct formula formula, const struct frame_state *frame,
                           const struct stack_copy *stack, uint64_t *value);

void symbolic_start(struct symbolic_state *state);

/* A call is run to its end: it changes only the registers that are not preserved. */
void symbolic_run(struct symbolic_state *state, const struct instruction *instruction);

/* The word that is at this address now. */
struct formula symbolic_load(const struct symbolic_state *state, struct formula address);
