#include "symbols/die.h"

#include <dwarf.h>

bool die_to_origin(Dwarf_Die *die)
{
    Dwarf_Attribute link;
    Dwarf_Die origin;
    if (!dwarf_attr(die, DW_AT_abstract_origin, &link) &&
        !dwarf_attr(die, DW_AT_specification, &link))
        return false;
    if (link.form == DW_FORM_ref_sup4 || link.form == DW_FORM_ref_sup8)
        link.form = DW_FORM_GNU_ref_alt; /* the same thing, before DWARF 5 */
    if (!dwarf_formref_die(&link, &origin))
        return false;
    *die = origin;
    return true;
}

Dwarf_Attribute *die_attribute(Dwarf_Die *die, int name, Dwarf_Attribute *room)
{
    Dwarf_Die holder = *die;
    for (int i = 0; i < DIE_ORIGINS_MAX; i++) {
        if (dwarf_attr(&holder, name, room))
            return room;
        if (!die_to_origin(&holder))
            break;
    }
    return NULL;
}

const char *die_text(Dwarf_Die *die, int name)
{
    Dwarf_Attribute room;
    return dwarf_formstring(die_attribute(die, name, &room));
}

Dwarf_Word die_number(Dwarf_Die *die, int name)
{
    Dwarf_Attribute room;
    Dwarf_Word value;
    return dwarf_formudata(die_attribute(die, name, &room), &value) ? 0 : value;
}
