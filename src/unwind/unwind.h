/* Turning a copy of registers and stack into frames. It reads nothing of the program's but the copy
 * and machine code. */
#pragma once

#include "unwind/cfi.h"

enum {
    UNWIND_FRAMES_MAX = 4096,
    UNWIND_OUTER_FRAMES_MAX = 64, /* more, that the walk's user may add */
    UNWIND_CACHE_SIZE = 1 << 14,
};

/* What is known of one instruction. */
struct site {
    uint32_t frame; /* the caller's number for it, which unwind() hands back */
    struct rule rule;
};

struct code_facts;

/* A step out of a frame whose layout only a language's runtime knows. */
struct runtime_step {
    /* The frame, which a step that succeeds turns into its caller. Only an interrupted frame is
     * sure to have other registers than SP and PC. */
    struct frame_state *frame;
    const struct stack_copy *stack;
    /* The numbers of the calls that the frame stands for, innermost first: several if calls were
     * inlined, or none for glue. `room` is 0 in a walk that needs no names. */
    uint32_t *frames;
    size_t room, count;
    enum step result; /* STEP_DONE, STEP_ROOT or, as at first, STEP_FAILED */
    bool ran_out;     /* it failed only because the copy ended */
};

/* Make `frame` its caller, which goes on at the return address `pc`. */
static inline void frame_return_to(struct frame_state *frame, uint64_t pc, uint64_t sp, uint64_t fp)
{
    frame->value[REGISTER_PC] = code_address(pc);
    frame->value[REGISTER_SP] = sp;
    frame->value[REGISTER_FP] = fp;
    frame->known =
        REGISTER_BIT(REGISTER_PC) | REGISTER_BIT(REGISTER_SP) | REGISTER_BIT(REGISTER_FP);
    frame->interrupted = false;
}

/* One process's code at one time. */
struct code_space {
    /* Not 0, and never used again once any address in it has changed its meaning. */
    uint32_t id;
    /* False if no code is known to be there. */
    bool (*find)(struct code_space *self, uint64_t address, struct site *site);
    /* The rules that cover *address, which becomes an address in their file. May be NULL. */
    const struct cfi *(*rules)(struct code_space *self, uint64_t *address);
    uint32_t unknown_frame; /* for a leaf outside all known code */
    /* Asked when find() fails, for code that may change at any time: the answer is never cached.
     * May be NULL. */
    bool (*find_passing)(struct code_space *self, uint64_t address, struct site *site);
    uint32_t pid;
    /* What its machine code says. It may be NULL or return NULL, and nothing is then inferred. */
    struct code_facts *(*facts)(struct code_space *self);
    /* Asked first for every frame, and false for one that is not a runtime's. NULL for most
     * processes. */
    bool (*step)(struct code_space *self, struct runtime_step *step);
};

/* A zeroed one is empty. Keys are the address plus one, which for a caller is its return
 * address just as it lies on the stack. */
struct unwind_cache {
    struct unwind_entry {
        uint64_t key;
        uint32_t space;
        uint32_t last_caller; /* the byte offset of its entry */
        struct site site;
    } entries[UNWIND_CACHE_SIZE];
};

/* The result of a walk. */
struct unwound {
    size_t count;
    bool complete;             /* it reached the root */
    bool inferred;             /* some caller was found by neither a rule nor the frame pointer */
    uint64_t unread_frame_end; /* of the last frame, if the copy ended within it; else 0 */
    /* It is not complete only because the copy, the kernel's chain or `frames` came to an end. */
    bool ran_out;
    struct frame_state last; /* the outermost frame, if it ran out */
    uint32_t frames[UNWIND_FRAMES_MAX + UNWIND_OUTER_FRAMES_MAX]; /* leaf first */
};

void unwind(struct unwind_cache *cache, struct code_space *space, const uint64_t *registers,
            const struct stack_copy *stack, struct unwound *out);

/* A frame's lowest address, where it runs or will go on, and its frame pointer or else 0. */
struct unwind_place {
    uint64_t sp, pc, fp;
};

/* The same but slower, with a place for each frame, unless `places` is NULL. */
void unwind_with_places(struct unwind_cache *cache, struct code_space *space,
                        const uint64_t *registers, const struct stack_copy *stack,
                        struct unwound *out, struct unwind_place *places);
