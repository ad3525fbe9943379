/* Working out from a function's instructions what call-frame rules would have said. */
#pragma once

#include "unwind/code.h"
#include "unwind/symbolic.h"

enum derivation {
    DERIVED_NOTHING,
    DERIVED_GUESS, /* it rests on an assumption about where a jump goes, or that a call returns */
    DERIVED_SURE,
    DERIVED_ROOT, /* the code that starts a thread */
};

struct derived_rule {
    enum derivation kind;
    struct formula caller[PRESERVED_COUNT]; /* its value of each of preserved_registers[] */
};

enum {
    EXTENT_RANGES = 4
};

/* The code that may run in the frame that a call to some address makes: the function, and those
 * that it jumps to. The ranges may hold a little more. */
struct extent {
    struct extent_range {
        int32_t start, end; /* from that address */
    } ranges[EXTENT_RANGES];
    uint8_t count;
    bool is_open; /* it may also jump to code that the ranges do not hold */
};

enum {
    PATHS_MAX = 32,
    VISITED_SLOTS = 2048,
    DECODED_SLOTS = 4096,
};

/* One way through a function, up to `address`. */
struct code_path {
    uint64_t address;
    bool is_guess, has_called;
    struct formula call_sp; /* the highest stack pointer at any of its calls */
    struct symbolic_state state;
};

/* Working memory, and a cache of instructions. It needs only `source` to be set in a zeroed one. */
struct explorer {
    struct code_source *source;
    struct code_path near[PATHS_MAX], far[PATHS_MAX];
    uint64_t visited[VISITED_SLOTS];
    struct decoded {
        struct code_key key;
        struct instruction instruction;
    } decoded[DECODED_SLOTS];
};

/* The rule for a frame whose next instruction is at `pc`, either because it was interrupted there
 * or because a call returns there. `function` is where it begins, or 0 if that is unknown. */
struct derived_rule derive_rule(struct explorer *explorer, uint64_t pc, bool interrupted,
                                uint64_t function);

/* The same as a rule that follows only SP and FP: RULE_NONE unless it is sure and has that form. */
struct rule derived_rule_simplify(const struct derived_rule *rule);

struct extent derive_extent(struct explorer *explorer, uint64_t entry);

bool extent_holds(const struct extent *extent, int64_t offset);
