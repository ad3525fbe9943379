/* The call-frame rules in .debug_frame, where a compiler puts them for code that is built with
 * debug information but without unwind tables. Addresses are the file's own. */
#pragma once

#include <elfutils/libdw.h>

#include "base/vec.h"

struct debug_function {
    uint64_t start, size;
};

/* A zeroed one has no rules. */
struct debug_frame {
    void *image; /* an ELF file that holds only this section */
    Elf *elf;
    Dwarf *dwarf;
    Dwarf_CFI *rules;
    VEC(struct debug_function) functions; /* that have rules, by address */
};

/* The bytes, which must not be compressed, are copied. If they make no sense there are no rules.
 * `section` must be zeroed, and must be closed whatever the result: 0 or -ENOMEM. */
int debug_frame_open(struct debug_frame *section, const void *bytes, size_t size);
void debug_frame_close(struct debug_frame *section);

/* The function whose rules cover the address, or NULL. */
const struct debug_function *debug_frame_find(const struct debug_frame *section, uint64_t address);
