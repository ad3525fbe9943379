/* One machine instruction, reduced to what matters for finding a caller: where control goes next,
 * and what becomes of the general registers. Those are numbered as in os/registers.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    INSTRUCTION_BYTES_MAX = 15,
    MOVES_MAX = 3,
};

enum flow {
    FLOW_NEXT,
    FLOW_JUMP,   /* to the target */
    FLOW_BRANCH, /* to the target, or on */
    FLOW_CALL,
    FLOW_RETURN,
    FLOW_TAIL_CALL,     /* a jump through a fixed pointer, as in the PLT */
    FLOW_COMPUTED_JUMP, /* by a switch statement's table, or a tail call through a pointer */
    FLOW_STOP,          /* a trap, or bytes that are no instruction */
};

enum move_kind {
    MOVE_ADD,   /* subject = base + offset */
    MOVE_LOAD,  /* subject = the word at base + offset */
    MOVE_STORE, /* the word at base + offset = subject */
    /* arm64 puts the size of a large frame in a register first. */
    MOVE_SET,               /* subject = offset */
    MOVE_ADD_REGISTER,      /* subject = base + the register whose number is `offset` */
    MOVE_SUBTRACT_REGISTER, /* subject = base - that register */
};

struct move {
    uint8_t kind, subject, base;
    int32_t offset;
};

struct instruction {
    uint8_t length, flow, move_count;
    int32_t target;       /* of a direct jump or call, from the instruction's start; or 0 */
    uint32_t overwritten; /* a bit for each register that changes in a way that no move describes */
    struct move moves[MOVES_MAX]; /* in the order in which they happen */
};

/* False where ownperf was built without a decoder. Every instruction is then FLOW_STOP. */
extern const bool decode_is_built;

struct instruction decode(const uint8_t *code, size_t size);

static inline void instruction_add_move(struct instruction *instruction, enum move_kind kind,
                                        int subject, int base, int64_t offset)
{
    instruction->moves[instruction->move_count++] =
        (struct move){kind, subject, base, (int32_t)offset};
}
