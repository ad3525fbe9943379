/* The PLT (procedure linkage table): the stubs through which a module calls other modules. Each
 * jumps through a slot of the GOT (global offset table). They have no symbols, and with some
 * linkers no call-frame rules. */
#pragma once

#include "symbols/symtab.h"

struct plt {
    struct {
        uint64_t start, size;
    } sections[4];
    struct symtab stubs; /* each named for the function that it calls */
};

int plt_read(struct plt *plt, const struct elf_file *file);
bool plt_contains(const struct plt *plt, uint64_t address);

/* The bytes that the stub at this address has pushed, on its way to the lazy resolver. */
int plt_pushed(const struct plt *plt, uint64_t address);
