#include "symbols/units.h"

#include <dwarf.h>

#include "base/error.h"
#include "base/search.h"

/* A unit and a line table each begin with the number of bytes that follow. From this value on, it
 * marks the 64-bit format, which is left to libdw. */
#define LENGTH_RESERVED UINT32_C(0xfffffff0)

enum {
    ARANGES_VERSION = 2,
    ABBREVIATIONS_USUAL = 4 << 10, /* bytes */
};

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct unit_range *)a)->start, ((const struct unit_range *)b)->start);
}

/* The layout is that of DWARF 5, section 7.21. For each unit there is a header, padded to 16 bytes,
 * and then pairs of an address and a length. */
int single_units_list(struct single_units *units, struct cursor aranges)
{
    while (cursor_left(&aranges)) {
        uint32_t length = cursor_read(&aranges, uint32_t);
        const void *bytes = cursor_take(&aranges, length);
        if (!bytes)
            break;
        struct cursor set = cursor_over(bytes, length);
        uint16_t version = cursor_read(&set, uint16_t);
        uint32_t offset = cursor_read(&set, uint32_t);
        uint8_t address_size = cursor_read(&set, uint8_t);
        uint8_t segment_size = cursor_read(&set, uint8_t);
        cursor_take(&set, sizeof(uint32_t));
        if (version != ARANGES_VERSION || address_size != sizeof(uint64_t) || segment_size)
            break;

        while (cursor_left(&set)) {
            uint64_t start = cursor_read(&set, uint64_t);
            struct unit_range range = {start, start + cursor_read(&set, uint64_t), offset};
            /* The linker moves the code that it discarded to address 0 or 1. */
            int err = start > 1 && start < range.end ? vec_push(&units->ranges, range) : 0;
            if (err)
                return err;
        }
    }
    vec_sort(&units->ranges, compare_ranges);
    return 0;
}

const struct unit_range *single_units_find(const struct single_units *units, uint64_t address)
{
    const struct unit_range *at = units->ranges.at;
    size_t before = count_leading(i, units->ranges.count, at[i].start <= address);
    return before && address < at[before - 1].end ? &at[before - 1] : NULL;
}

/* What the functions that read a unit's parts share. */
struct reading {
    struct debug_sections *sections;
    const struct elf_file *file;
    const char **cause;
    int error; /* the first */
};

/* Up to `size` bytes of a section, or none after an error. */
static struct cursor read_part(struct reading *r, enum debug_section section, uint64_t offset,
                               uint64_t size)
{
    struct cursor part = r->sections->bytes[section];
    if (r->error || offset >= cursor_left(&part))
        return cursor_over("", 0);
    cursor_take(&part, offset);
    part = cursor_over(part.at, size < cursor_left(&part) ? size : cursor_left(&part));
    r->error =
        debug_sections_fill(r->sections, section, offset, cursor_left(&part), r->file, r->cause);
    return r->error ? cursor_over("", 0) : part;
}

/* Read something that begins with its length. Returns all its bytes, or none. */
static struct cursor read_with_length(struct reading *r, enum debug_section section,
                                      uint64_t offset)
{
    struct cursor start = read_part(r, section, offset, sizeof(uint32_t));
    uint32_t length = cursor_read(&start, uint32_t);
    if (start.overrun || length >= LENGTH_RESERVED)
        return cursor_over("", 0);
    return read_part(r, section, offset, sizeof length + length);
}

/* Only the low bits of a long number are kept, which is enough to compare it with small ones. */
static uint64_t take_leb128(struct cursor *in)
{
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += shift < 56 ? 7 : 0) {
        uint8_t byte = cursor_read(in, uint8_t);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return value;
    }
}

/* Go through a unit's abbreviations (DWARF 5, section 7.5.3), which list the attributes of each
 * kind of entry that it has. Returns whether one of those can refer to another unit. */
static bool refers_to_others(struct cursor *in)
{
    while (take_leb128(in)) {
        take_leb128(in);    /* the tag */
        cursor_take(in, 1); /* whether it has children */
        for (;;) {
            uint64_t name = take_leb128(in);
            uint64_t form = take_leb128(in);
            if (!name && !form)
                break;
            if (form == DW_FORM_ref_addr || form == DW_FORM_ref_sig8 || form == DW_FORM_indirect)
                return true;
            if (form == DW_FORM_implicit_const)
                take_leb128(in);
        }
    }
    return false;
}

/* Returns whether they are all there, and the unit stands alone. Their length is not stated. */
static bool read_abbreviations(struct reading *r, uint64_t offset)
{
    for (uint64_t size = ABBREVIATIONS_USUAL;; size *= 4) {
        struct cursor in = read_part(r, DEBUG_ABBREV, offset, size);
        bool may_go_on = cursor_left(&in) == size;
        if (refers_to_others(&in))
            return false;
        if (!in.overrun || !may_go_on)
            return !in.overrun;
    }
}

static bool open_unit(struct single_units *units, struct reading *r)
{
    struct debug_sections shown = *r->sections;
    shown.bytes[DEBUG_INFO] = read_with_length(r, DEBUG_INFO, units->offset);
    if (!cursor_left(&shown.bytes[DEBUG_INFO]) || !dwarf_view_open(&units->view, &shown, r->file))
        return false;
    units->bytes_opened += cursor_left(&shown.bytes[DEBUG_INFO]);

    Dwarf *dwarf = units->view.dwarf;
    Dwarf_Off next, abbreviations;
    size_t header_size;
    if (dwarf_nextcu(dwarf, 0, &next, &header_size, &abbreviations, NULL, NULL) ||
        !read_abbreviations(r, abbreviations) ||
        !try_lookup(&r->error, dwarf_offdie(dwarf, header_size, &units->die)))
        return false;

    Dwarf_Attribute room;
    Dwarf_Word line_table;
    if (!dwarf_attr(&units->die, DW_AT_stmt_list, &room))
        return true;
    if (dwarf_formudata(&room, &line_table))
        return false;
    struct cursor table = read_with_length(r, DEBUG_LINE, line_table);
    return cursor_left(&table);
}

int single_units_open(struct single_units *units, uint64_t offset, struct debug_sections *sections,
                      const struct elf_file *file, const char **cause)
{
    struct reading reading = {sections, file, cause};
    dwarf_view_close(&units->view);
    units->offset = offset;
    /* Where the linker has mingled the units' functions, the same ones are opened again and again.
     */
    if (units->bytes_opened > 2 * cursor_left(&sections->bytes[DEBUG_INFO]))
        return false;
    if (open_unit(units, &reading))
        return true;
    int err = reading.error ?: units->view.file.error;
    dwarf_view_close(&units->view);
    return err;
}

void single_units_free(struct single_units *units)
{
    dwarf_view_close(&units->view);
    vec_free(&units->ranges);
    units->die = (Dwarf_Die){0};
}
