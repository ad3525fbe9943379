/* Reading large debug information one unit at a time. A unit is the entries of one source file.
 *
 * Samples fall in few of a library's units, such as 20 of libc's 2,000. But libdw sets up every
 * unit that lies before the one that it is asked for, so all their bytes would have to be read.
 * Here it is shown a .debug_info that holds only the wanted unit, and only that unit's parts of the
 * large sections are read. That works for a unit that .debug_aranges lists, and that does not refer
 * to others, as those from link-time optimisation or dwz do. */
#pragma once

#include "base/vec.h"
#include "symbols/sections.h"

struct unit_range {
    uint64_t start, end;
    uint64_t offset; /* of the unit in .debug_info */
};

/* A zeroed one lists no units, and has none open. */
struct single_units {
    VEC(struct unit_range) ranges; /* in order of address */
    struct dwarf_view view;        /* of the open unit */
    Dwarf_Die die;                 /* its top entry */
    uint64_t offset;
    uint64_t bytes_opened; /* of .debug_info, so far */
};

/* Fill `ranges` from .debug_aranges, up to the first thing that is not understood. */
int single_units_list(struct single_units *units, struct cursor aranges);
const struct unit_range *single_units_find(const struct single_units *units, uint64_t address);

/* Open the unit at an offset in place of the open one. Returns whether it is best read by itself,
 * or fails as debug_sections_fill() does. */
int single_units_open(struct single_units *units, uint64_t offset, struct debug_sections *sections,
                      const struct elf_file *file, const char **cause);

void single_units_free(struct single_units *units);
