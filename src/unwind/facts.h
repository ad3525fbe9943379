/* What machine code says about frames and calls. Each fact is worked out once, and then cached for
 * every process that runs the same code. Addresses are those of the current process. */
#pragma once

#include "unwind/derive.h"
#include "unwind/instructions.h"

/* How well a word on the stack fits as the return address of a frame. */
enum link {
    LINK_NO_CALL,    /* it is no address that follows a call */
    LINK_OTHER_CALL, /* the call goes to code that cannot lead to the frame */
    LINK_POSSIBLE,   /* we cannot tell where the call leads */
    LINK_DIRECT,     /* it goes to the frame's function, or to one that jumps there */
};

enum {
    CALL_SLOTS = 4096,
    FUNCTION_SLOTS = 4096,
    RULE_SLOTS = 2048,
    EXTENT_SLOTS = 1024,
};

/* It needs only explorer.source to be set in a zeroed one. */
struct code_facts {
    struct explorer explorer;
    struct call_fact {
        struct code_key key;
        struct call_site call;
    } calls[CALL_SLOTS];
    struct function_fact {
        struct code_key key;
        int32_t offset; /* in the function */
        uint32_t name;  /* a hash, or 0 */
        bool has_start, is_stub;
    } functions[FUNCTION_SLOTS];
    struct rule_fact {
        struct code_key key;
        struct derived_rule rule;
    } rules[RULE_SLOTS];
    struct extent_fact {
        struct code_key key;
        struct extent extent;
    } extents[EXTENT_SLOTS];
};

enum code_kind {
    CODE_NONE,
    CODE_IN_FILE,
    CODE_IN_MEMORY, /* generated, or of a file that we cannot read */
};

enum code_kind facts_code_kind(struct code_facts *facts, uint64_t address);

/* Returns how many bytes it could copy. */
size_t facts_read(struct code_facts *facts, uint64_t address, uint8_t *out, size_t size);

/* The call that returns to this address. */
struct call_site facts_call(struct code_facts *facts, uint64_t return_address);

/* The start of the function that holds the address, or 0 if unknown. */
uint64_t facts_function(struct code_facts *facts, uint64_t address);

/* Whether a call to `target` enters the function that holds `address`, perhaps through the PLT. */
bool facts_enters(struct code_facts *facts, uint64_t target, uint64_t address);

/* `callee` is an address in the instruction that the frame runs. Code that is only in memory is not
 * read for this: any address in it is a possible link. */
enum link facts_link(struct code_facts *facts, uint64_t return_address, uint64_t callee);

/* Whether it follows no call, or one that cannot lead to `callee`. It reads generated code too. */
bool facts_calls_elsewhere(struct code_facts *facts, uint64_t return_address, uint64_t callee);

/* See derive_rule(). */
struct derived_rule facts_rule(struct code_facts *facts, uint64_t pc, bool interrupted);
