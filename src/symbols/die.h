/* Attributes of DWARF's entries. libdw 0.188 looks for what `dwz -5` has moved to the supplementary
 * file in the wrong file, so references are followed here. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

/* Move to the entry that this one is an instance or the definition of. False if there is none. */
bool die_to_origin(Dwarf_Die *die);

/* The attribute of the entry, or of the first of its origins that has it. NULL if none has. */
Dwarf_Attribute *die_attribute(Dwarf_Die *die, int name, Dwarf_Attribute *room);

/* The value of that attribute, or else NULL or 0. */
const char *die_text(Dwarf_Die *die, int name);
Dwarf_Word die_number(Dwarf_Die *die, int name);

enum {
    DIE_ORIGINS_MAX = 16 /* so that a circle of references ends */
};
