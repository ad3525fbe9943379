#include "symbols/split.h"

#include <dwarf.h>
#include <limits.h>

#include "base/error.h"
#include "base/scope.h"
#include "symbols/die.h"

static void close_file(struct split_file *file)
{
    debug_sections_free(&file->sections);
    free((void *)file->index.at);
    file->index = (struct cursor){0};
}

static bool open_file(struct split *split, struct split_file *file, const char *path,
                      const char **cause)
{
    scoped(elf_file_close) struct elf_file elf;
    close_file(file);
    if (!elf_file_open(&elf, path)) {
        keep_shortage(&split->error, -elf.error);
        return false;
    }
    int err = debug_sections_read(&file->sections, &elf, ".dwo", cause);
    if (!err)
        err = elf_file_unpack(&elf, ".debug_cu_index", &file->index, cause);
    if (err)
        close_file(file);
    keep_shortage(&split->error, -err);
    return !err;
}

bool split_open_package(struct split *split, const char *path, const char **cause)
{
    return open_file(split, &split->package, path, cause);
}

/* Zero if the table is too short. */
static uint32_t word_at(struct cursor table, uint64_t index)
{
    cursor_take(&table, index * sizeof(uint32_t));
    return cursor_read(&table, uint32_t);
}

/* The section that a column of the index is about, or -1 if it is not needed. */
static int section_of(uint32_t column, uint32_t version)
{
    switch (column) {
    case DW_SECT_INFO:
        return DEBUG_INFO;
    case DW_SECT_ABBREV:
        return DEBUG_ABBREV;
    case DW_SECT_STR_OFFSETS:
        return DEBUG_STR_OFFSETS;
    case DW_SECT_RNGLISTS: /* in GNU's version 2, macros */
        return version == 5 ? DEBUG_RNGLISTS : -1;
    default:
        return -1;
    }
}

/* Take the index's hash table, and return the unit's row in it: from 1, or 0 if it has none. */
static uint32_t take_row(struct cursor *index, uint64_t slots, uint64_t unit_id)
{
    const uint8_t *ids = cursor_take(index, slots * sizeof unit_id);
    struct cursor rows = *index;
    cursor_take(index, slots * sizeof(uint32_t));
    uint64_t slot = unit_id, step = unit_id >> 32 | 1;
    for (uint64_t tried = 0; ids && tried < slots; tried++, slot += step) {
        slot &= slots - 1;
        uint32_t row = word_at(rows, slot);
        if (!row || !memcmp(ids + slot * sizeof unit_id, &unit_id, sizeof unit_id))
            return row;
    }
    return 0;
}

/* The layout is that of DWARF 5, section 7.3.5.3: a header, a hash table, a row that names the
 * columns, a row of offsets for each unit, and a row of sizes for each. */
bool split_select_unit(struct cursor index, uint64_t unit_id, struct debug_sections *sections)
{
    enum {
        COLUMNS_MAX = 64
    };
    uint32_t version = cursor_read(&index, uint32_t);
    uint64_t columns = cursor_read(&index, uint32_t), units = cursor_read(&index, uint32_t);
    uint64_t slots = cursor_read(&index, uint32_t);
    uint64_t row = take_row(&index, slots, unit_id);
    if ((version != 2 && version != 5) || !row || row > units || columns > COLUMNS_MAX ||
        cursor_left(&index) / sizeof(uint32_t) < (1 + 2 * units) * columns)
        return false;

    for (uint64_t column = 0; column < columns; column++) {
        int section = section_of(word_at(index, column), version);
        uint32_t size = word_at(index, (units + row) * columns + column);
        if (section < 0)
            continue;
        struct cursor *bytes = &sections->bytes[section];
        uint64_t offset = word_at(index, row * columns + column);
        if (offset + size > cursor_left(bytes))
            return false;
        *bytes = size ? cursor_over(bytes->at + offset, size) : (struct cursor){0};
    }
    return true;
}

static struct cursor from_offset(struct cursor bytes, uint64_t offset)
{
    if (bytes.at)
        cursor_take(&bytes, offset);
    return bytes;
}

const char *split_file_name(Dwarf_Die *unit)
{
    return die_text(unit, DW_AT_dwo_name) ?: die_text(unit, DW_AT_GNU_dwo_name);
}

/* A split unit counts its addresses, and before DWARF 5 its ranges, from a place in the program's
 * sections that its skeleton states. So it is shown those sections from that place on. */
static bool open_unit_in(struct split *split, const struct split_file *from, Dwarf_Die *skeleton,
                         const struct elf_file *file, const struct debug_sections *program)
{
    uint64_t wanted, id;
    struct debug_sections sections = from->sections;
    if (!sections.bytes[DEBUG_INFO].at ||
        dwarf_cu_info(skeleton->cu, NULL, NULL, NULL, NULL, &wanted, NULL, NULL) ||
        (from->index.at && !split_select_unit(from->index, wanted, &sections)))
        return false;

    uint64_t addresses =
        die_number(skeleton, DW_AT_addr_base) ?: die_number(skeleton, DW_AT_GNU_addr_base);
    sections.bytes[DEBUG_ADDR] = from_offset(program->bytes[DEBUG_ADDR], addresses);
    sections.bytes[DEBUG_RANGES] =
        from_offset(program->bytes[DEBUG_RANGES], die_number(skeleton, DW_AT_GNU_ranges_base));
    split->range_lists = sections.bytes[DEBUG_RNGLISTS];
    if (dwarf_lowpc(skeleton, &split->base_address))
        split->base_address = 0;

    uint8_t type;
    Dwarf_CU *unit = NULL;
    if (dwarf_view_open(&split->view, &sections, file))
        while (!dwarf_get_units(split->view.dwarf, unit, &unit, NULL, &type, &split->unit, NULL))
            if (type == DW_UT_split_compile &&
                !dwarf_cu_info(unit, NULL, NULL, NULL, NULL, &id, NULL, NULL) && id == wanted)
                return true;
    keep_shortage(&split->error, -split->view.file.error);
    split_close_unit(split);
    return false;
}

bool split_open_unit(struct split *split, Dwarf_Die *skeleton, const struct elf_file *file,
                     const struct debug_sections *sections, const char *folder, const char **cause)
{
    split_close_unit(split);
    if (open_unit_in(split, &split->package, skeleton, file, sections))
        return true;

    const char *name = split_file_name(skeleton) ?: "";
    const char *compiled_in = die_text(skeleton, DW_AT_comp_dir) ?: ".";
    if (*name == '/')
        compiled_in = "";
    const char *places[][2] = {{compiled_in, name}, {folder, name}, {folder, basename(name)}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", places[i][0], places[i][1]);
        if (!open_file(split, &split->single, path, cause))
            continue;
        if (open_unit_in(split, &split->single, skeleton, file, sections))
            return true;
        *cause = "the file of that name is from another build";
    }
    return false;
}

void split_close_unit(struct split *split)
{
    dwarf_view_close(&split->view);
    split->unit = (Dwarf_Die){0};
}

void split_close(struct split *split)
{
    split_close_unit(split);
    close_file(&split->package);
    close_file(&split->single);
}

/* Where an entry's DWARF 5 range list begins, or 0. The section has a header, and then a table
 * with the offset of each list that is known by its number. */
static ptrdiff_t range_list_of(const struct split *split, Dwarf_Die *die)
{
    enum {
        HEADER_WORDS = 3
    };
    Dwarf_Attribute ranges;
    Dwarf_Word value;
    if (!split->range_lists.at || dwarf_formudata(dwarf_attr(die, DW_AT_ranges, &ranges), &value))
        return 0;
    if (dwarf_whatform(&ranges) != DW_FORM_rnglistx)
        return (ptrdiff_t)value;
    return (ptrdiff_t)(HEADER_WORDS * sizeof(uint32_t) +
                       word_at(split->range_lists, HEADER_WORDS + (uint32_t)value));
}

/* Ranges count from the skeleton's address, which libdw cannot know and takes to be 0. */
ptrdiff_t split_ranges(const struct split *split, Dwarf_Die *die, ptrdiff_t at, Dwarf_Addr *base,
                       Dwarf_Addr *start, Dwarf_Addr *end)
{
    if (die->cu != split->unit.cu || !split->base_address || !dwarf_hasattr(die, DW_AT_ranges))
        return dwarf_ranges(die, at, base, start, end);

    /* libdw uses the base that we give it only when it resumes a list, so resume at its start. */
    if (!at && (at = range_list_of(split, die)))
        *base = split->base_address;
    at = dwarf_ranges(die, at, base, start, end);
    /* Before DWARF 5 every range is relative, to the unit's base until the list names another. */
    if (at > 0 && !*base) {
        *base = split->base_address;
        *start += *base;
        *end += *base;
    }
    return at;
}
