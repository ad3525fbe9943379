/* Machine code as text: x86-64 by Zydis, in Intel's syntax, and arm64 by Capstone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct disassembled {
    uint64_t address;
    /* Where a direct jump or call goes. It is the last operand, and is left out of `text`. */
    uint64_t target;
    uint64_t slot; /* or else where an indirect one reads its target, if that is fixed; or 0 */
    uint8_t length;
    bool has_target, is_call;
    bool ends_flow; /* the next instruction does not follow it: a return, or a plain jump */
    char text[100];
};

/* A zeroed one is closed. */
struct disassembler {
    unsigned machine;
    size_t capstone;
};

/* `machine` is an ELF file's, such as EM_X86_64. If its code cannot be shown, that is no failure,
 * but *obstacle is a sentence that says why; otherwise it is NULL. */
int disassembler_open(struct disassembler *d, unsigned machine, const char **obstacle);
void disassembler_close(struct disassembler *d);

/* Decode the first of `size` bytes, which are at least one. What is no instruction is "(bad)". */
struct disassembled disassemble(const struct disassembler *d, const uint8_t *bytes, size_t size,
                                uint64_t address);
