/* One ELF file's call-frame information (CFI): the rules that compilers write for finding a frame's
 * caller. The "CFA" is the caller's stack pointer. Addresses are the file's own. */
#pragma once

#include <elfutils/libdw.h>

#include "unwind/debug_frame.h"
#include "unwind/plain_rules.h"

struct cfi_index_entry {
    int32_t start, fde; /* both from `index_base` */
};

/* A zeroed one has no rules. */
struct cfi {
    Dwarf_CFI *dwarf;
    const struct cfi_index_entry *index; /* the search table of .eh_frame_hdr */
    size_t index_count;
    uint64_t index_base;
    struct eh_frame eh_frame;
    struct debug_frame debug; /* for the code that .eh_frame leaves out; the owner opens it */
};

/* Reads all that it needs at once, so the file's descriptor may then be closed. Returns 0 or
 * -ENOMEM, and must be closed either way. */
int cfi_open(struct cfi *cfi, Elf *elf);
void cfi_close(struct cfi *cfi);

/* The rule that holds at exactly this address: RULE_NONE if there is none, and errno then says
 * whether that was for want of memory. */
struct rule cfi_rule(const struct cfi *cfi, uint64_t address);

/* The start of the last function with rules at or before the address, or 0 if unknown. */
uint64_t cfi_function_start(const struct cfi *cfi, uint64_t address);

/* Turn `frame` into its caller's by the full rules. On any other result it is unchanged. */
enum step cfi_step(const struct cfi *cfi, uint64_t address, const struct stack_copy *stack,
                   struct frame_state *frame);

/* The same, where the caller's stack pointer is known by other means. */
enum step cfi_step_from(const struct cfi *cfi, uint64_t address, uint64_t caller_sp,
                        const struct stack_copy *stack, struct frame_state *frame);
