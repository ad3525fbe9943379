/* Split DWARF. With -gsplit-dwarf a program keeps its line tables and a skeleton of each unit. The
 * unit's functions are in a .dwo file, or in a .dwp package that holds many of those. libdw 0.188
 * reads no packages, so both kinds are opened here, one unit at a time. */
#pragma once

#include "symbols/sections.h"

/* A .dwo or .dwp file. A zeroed one is closed. */
struct split_file {
    struct debug_sections sections;
    struct cursor index; /* a package's .debug_cu_index */
};

/* A zeroed one has nothing open. */
struct split {
    struct split_file package, single;

    /* The unit that is open. */
    struct dwarf_view view;
    Dwarf_Die unit;
    struct cursor range_lists;
    uint64_t base_address; /* from its skeleton */

    int error; /* the first shortage met in opening anything, or 0 */
};

/* False if there is no such file. If there is one that cannot be read, sets *cause too. */
bool split_open_package(struct split *split, const char *path, const char **cause);

/* Open the unit of this skeleton, which is in `file` and among `sections`. A .dwo file is sought
 * where it was compiled, and in `folder`. If it is found but cannot be read, sets *cause. */
bool split_open_unit(struct split *split, Dwarf_Die *skeleton, const struct elf_file *file,
                     const struct debug_sections *sections, const char *folder, const char **cause);
void split_close_unit(struct split *split);
void split_close(struct split *split);

/* The name of a skeleton's .dwo file. NULL if the unit is no skeleton. */
const char *split_file_name(Dwarf_Die *unit);

/* The same as dwarf_ranges(), but right for the entries of the open unit too. */
ptrdiff_t split_ranges(const struct split *split, Dwarf_Die *die, ptrdiff_t at, Dwarf_Addr *base,
                       Dwarf_Addr *start, Dwarf_Addr *end);

/* Narrow a package's sections to the parts that its index gives to one unit. False if the unit is
 * not there, or the index is damaged. */
bool split_select_unit(struct cursor index, uint64_t unit_id, struct debug_sections *sections);
