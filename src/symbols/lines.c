/* libdw's own lookups do not suffice: dwarf_addrdie() needs .debug_aranges, which clang omits, and
 * dwarf_getscopes() walks a whole unit for every address. */
#include "symbols/lines.h"

#include <dwarf.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/error.h"
#include "base/scope.h"
#include "symbols/die.h"
#include "symbols/supplement.h"

static int index_add(const struct lines *lines, struct die_index *index, Dwarf_Die *die)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = split_ranges(&lines->split, die, at, &base, &start, &end)) > 0;) {
        /* The linker moves the code that it discarded to address 0 or 1. */
        int err = start > 1 && start < end
                      ? vec_push(&index->ranges, (struct die_range){start, end, *die})
                      : 0;
        if (err)
            return err;
    }
    return 0;
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct die_range *)a)->start, ((const struct die_range *)b)->start);
}

static int compare_address(const void *key, const void *item)
{
    const struct die_range *range = item;
    uint64_t address = *(const uint64_t *)key;
    return address < range->start ? -1 : address >= range->end;
}

static struct die_range *index_find(const struct die_index *index, uint64_t address)
{
    if (!index->ranges.count)
        return NULL;
    return bsearch(&address, index->ranges.at, index->ranges.count, sizeof *index->ranges.at,
                   compare_address);
}

bool lines_present(const struct elf_file *file)
{
    return elf_file_section(file, ".debug_info", NULL) ||
           elf_file_section(file, ".zdebug_info", NULL);
}

__attribute__((format(printf, 2, 3))) static void note_trouble(struct lines *lines,
                                                               const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!*lines->trouble)
        vsnprintf(lines->trouble, sizeof lines->trouble, format, arguments);
    va_end(arguments);
}

static void note_damage(struct lines *lines)
{
    note_trouble(lines, "libdw finds it damaged (%s)", dwarf_errmsg(-1));
}

/* Takes the result of reading sections from `path`, and returns whether they were read. */
static bool check_reading(struct lines *lines, int err, const char *cause, const char *path)
{
    if (err == -EBADMSG)
        note_trouble(lines, "in %s, %s", path, cause);
    keep_shortage(&lines->error, -err);
    return !err;
}

static bool read_shared_sections(struct lines *lines, const struct elf_file *file, const char *path)
{
    const char *cause = NULL;
    int err = debug_sections_read(&lines->shared_sections, file, "", &cause);
    return check_reading(lines, err, cause, path);
}

static bool prepare_sections(struct lines *lines)
{
    const char *cause = NULL;
    const struct cursor *bytes = lines->sections.bytes;
    int err = debug_sections_prepare(&lines->sections, lines->file, &cause);
    if (!err && cursor_left(&bytes[DEBUG_INFO]) >= LARGE_SECTION)
        err = single_units_list(&lines->single, bytes[DEBUG_ARANGES]);
    return check_reading(lines, err, cause, lines->path);
}

static bool open_view(struct lines *lines, struct dwarf_view *view,
                      const struct debug_sections *sections, const struct elf_file *file)
{
    if (dwarf_view_open(view, sections, file))
        return true;
    note_damage(lines);
    keep_shortage(&lines->error, -view->file.error);
    return false;
}

static void open_supplement(struct lines *lines, struct debug_search *search)
{
    struct supplement_link link;
    int needs_one = supplement_link_read(lines->file, &link);
    keep_shortage(&lines->error, -needs_one);
    if (needs_one <= 0)
        return;

    scoped(elf_file_close) struct elf_file file = {0};
    if (!supplement_open(&file, &link, lines->folder, search)) {
        note_trouble(lines,
                     "dwz moved part of it to %s, which is missing or from another build%s. Give "
                     "--symbols a directory that holds that file",
                     link.path, debug_file_download_failure(search));
    } else if (read_shared_sections(lines, &file, link.path) &&
               open_view(lines, &lines->shared, &lines->shared_sections, &file)) {
        dwarf_setalt(lines->view.dwarf, lines->shared.dwarf);
    }
    keep_shortage(&lines->error, -file.error);
}

/* A package is named for its program. `own_path` is that of the file with the skeletons. */
static void open_package(struct lines *lines, const char *path, const char *own_path,
                         const char *given_folder)
{
    const char *places[][3] = {{lines->folder, "/", basename(path)},
                               {own_path, "", ""},
                               {path, "", ""},
                               {given_folder, "/", basename(path)},
                               {DEBUG_ROOT, "", path}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char package[2 * PATH_MAX];
        const char *cause = NULL;
        if (!places[i][0])
            continue;
        snprintf(package, sizeof package, "%s%s%s.dwp", places[i][0], places[i][1], places[i][2]);
        if (split_open_package(&lines->split, package, &cause))
            return;
        if (cause)
            note_trouble(lines, "in %s, %s", package, cause);
    }
}

static int check_shortage(const struct lines *lines)
{
    return fail_reading(lines->error ?: lines->split.error, "debug information");
}

int lines_open(struct lines *lines, const struct elf_file *file, const char *path,
               struct debug_search *search)
{
    *lines = (struct lines){file};
    lines->error = elf_file_path(file, lines->path);
    const char *own_path = lines->path;
    memcpy(lines->folder, own_path, basename(own_path) - own_path);

    if (prepare_sections(lines) && open_view(lines, &lines->view, &lines->sections, file)) {
        open_supplement(lines, search);
        /* Without that section there are no split units, which keep their addresses in it. */
        if (lines->sections.bytes[DEBUG_ADDR].at)
            open_package(lines, path, own_path, search->folder);
    }
    return check_shortage(lines);
}

void lines_close(struct lines *lines)
{
    nesting_free(&lines->nesting);
    split_close(&lines->split);
    single_units_free(&lines->single);
    dwarf_view_close(&lines->view);
    dwarf_view_close(&lines->shared);
    debug_sections_free(&lines->sections);
    debug_sections_free(&lines->shared_sections);
    vec_free(&lines->units.ranges);
    vec_free(&lines->functions.ranges);
}

static int index_units(struct lines *lines)
{
    Dwarf *dwarf = lines->view.dwarf;
    Dwarf_CU *unit = NULL;
    Dwarf_Die die;
    uint8_t type;
    int err = 0, end = 0;
    lines->units_indexed = true;
    while (!err && try_lookup(&lines->error, !(end = dwarf_get_units(dwarf, unit, &unit, NULL,
                                                                     &type, &die, NULL))))
        if (type == DW_UT_compile || type == DW_UT_skeleton)
            err = index_add(lines, &lines->units, &die);
    if (end < 0)
        note_damage(lines);
    vec_sort(&lines->units.ranges, compare_ranges);
    return err;
}

/* Forget all that points into the view of a single unit, which is about to be closed. */
static void leave_single_unit(struct lines *lines)
{
    split_close_unit(&lines->split);
    nesting_free(&lines->nesting);
    lines->unit = (Dwarf_Die){0};
}

/* Returns whether lines->single has the address's unit open. */
static bool open_single_unit(struct lines *lines, uint64_t address)
{
    struct single_units *single = &lines->single;
    const struct unit_range *range = single_units_find(single, address);
    if (!range)
        return false;
    if (!single->view.dwarf || single->offset != range->offset) {
        const char *cause = NULL;
        leave_single_unit(lines);
        int opened =
            single_units_open(single, range->offset, &lines->sections, lines->file, &cause);
        if (!check_reading(lines, MIN(opened, 0), cause, lines->path) || !opened)
            return false;
        if (lines->shared.dwarf)
            dwarf_setalt(single->view.dwarf, lines->shared.dwarf);
    }
    return dwarf_haspc(&single->die, address) > 0;
}

/* Go over to the view of all units, or close that if they cannot be read. */
static void read_all_units(struct lines *lines)
{
    const char *cause = NULL;
    int err = 0;
    leave_single_unit(lines);
    single_units_free(&lines->single);
    lines->has_read_all = true;
    for (int i = 0; !err && i < DEBUG_SECTIONS; i++)
        err = debug_sections_fill(&lines->sections, i, 0, cursor_left(&lines->sections.bytes[i]),
                                  lines->file, &cause);
    if (!check_reading(lines, err, cause, lines->path))
        dwarf_view_close(&lines->view);
}

/* Returns whether there is one, or a negative errno value. */
static int find_unit(struct lines *lines, uint64_t address, Dwarf_Die *unit)
{
    if (lines->view.dwarf && !lines->has_read_all) {
        if (open_single_unit(lines, address)) {
            *unit = lines->single.die;
            return true;
        }
        read_all_units(lines);
    }
    if (!lines->view.dwarf)
        return false;
    if (dwarf_addrdie(lines->view.dwarf, address, unit) && dwarf_haspc(unit, address) > 0)
        return true;

    int err = lines->units_indexed ? 0 : index_units(lines);
    const struct die_range *range = index_find(&lines->units, address);
    if (range)
        *unit = range->die;
    return err ?: range != NULL;
}

static int index_functions(struct lines *lines, Dwarf_Die *parent, int depth)
{
    Dwarf_Die die;
    int err = 0;
    if (depth > INLINE_DEPTH_MAX)
        return 0;
    for (int end = dwarf_child(parent, &die); !end && !err; end = dwarf_siblingof(&die, &die))
        switch (dwarf_tag(&die)) {
        case DW_TAG_subprogram:
            err = index_add(lines, &lines->functions, &die);
            if (!err)
                err = index_functions(lines, &die, depth + 1);
            break;
        case DW_TAG_namespace:
        case DW_TAG_module:
        case DW_TAG_class_type:
        case DW_TAG_structure_type:
        case DW_TAG_union_type:
        case DW_TAG_lexical_block:
            err = index_functions(lines, &die, depth + 1);
            break;
        default:
            break;
        }
    return err;
}

/* Returns the entry that the unit's functions are under. */
static Dwarf_Die *open_split_unit(struct lines *lines, Dwarf_Die *unit)
{
    const char *name = split_file_name(unit), *cause = NULL;
    split_close_unit(&lines->split);
    if (!name)
        return unit;
    /* `nesting` knows entries by their addresses in memory, which the next split unit may reuse. */
    nesting_free(&lines->nesting);
    if (split_open_unit(&lines->split, unit, lines->file, &lines->sections, lines->folder, &cause))
        return &lines->split.unit;

    if (!cause && lines->split.package.sections.bytes[DEBUG_INFO].at)
        cause = "that is missing, and the .dwp file is from another build or lacks it";
    note_trouble(lines, "-gsplit-dwarf put part of it in %s, but %s", name,
                 cause ?: "that is missing, and there is no .dwp file beside the program");
    return unit;
}

static int enter_unit(struct lines *lines, Dwarf_Die *unit)
{
    if (lines->unit.addr == unit->addr)
        return 0;
    lines->unit = *unit;
    lines->functions.ranges.count = 0;
    int err = index_functions(lines, open_split_unit(lines, unit), 0);
    vec_sort(&lines->functions.ranges, compare_ranges);
    return err;
}

static bool holds(const struct lines *lines, Dwarf_Die *die, uint64_t address)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = split_ranges(&lines->split, die, at, &base, &start, &end)) > 0;)
        if (address >= start && address < end)
            return true;
    return false;
}

/* Moves *scope to its child block or inlined call that holds the address. */
static bool descend(const struct lines *lines, Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Die die;
    for (int end = dwarf_child(scope, &die); !end; end = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);
        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
            holds(lines, &die, address)) {
            *scope = die;
            return true;
        }
    }
    return false;
}

/* The file that an entry's attribute gives by its number in the line table of *unit, which is the
 * attribute's own unit or that unit's skeleton. NULL if unknown. */
static const char *file_of(struct lines *lines, Dwarf_Die *die, int name, Dwarf_Die *unit)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    Dwarf_Files *files;
    if (dwarf_formudata(die_attribute(die, name, &attribute), &number))
        return NULL;
    if (attribute.cu == lines->split.unit.cu)
        *unit = lines->unit;
    else if (!dwarf_cu_die(attribute.cu, unit, NULL, NULL, NULL, NULL, NULL, NULL))
        return NULL;
    if (!try_lookup(&lines->error, !dwarf_getsrcfiles(unit, &files, NULL)))
        return NULL;
    return dwarf_filesrc(files, number, NULL, NULL);
}

static const char *symbol_of(Dwarf_Die *function)
{
    return die_text(function, DW_AT_linkage_name) ?: die_text(function, DW_AT_MIPS_linkage_name);
}

static int find_definition(struct lines *lines, Dwarf_Die *function, struct definition *d)
{
    struct lambda lambda = {0};
    const char *name = die_text(function, DW_AT_name);
    if (name && strstr(name, "operator()") == name && !symbol_of(function)) {
        int err = nesting_lambda(&lines->nesting, *function, &lambda);
        if (err)
            return err;
    }

    Dwarf_Attribute room;
    Dwarf_Die unit, *written = lambda.number ? &lambda.type : function;
    *d = (struct definition){file_of(lines, written, DW_AT_decl_file, &unit),
                             die_number(written, DW_AT_decl_line),
                             die_number(written, DW_AT_decl_column), .lambda = lambda.number};
    if (!d->file)
        return 0;
    d->is_local = !die_attribute(written, DW_AT_external, &room);

    bool is_split = unit.addr == lines->unit.addr && lines->split.unit.addr;
    const char *source = die_text(is_split ? &lines->split.unit : &unit, DW_AT_name);
    if (source && !strcmp(basename(source), basename(d->file)))
        d->unit =
            dwarf_dieoffset(&unit) + (unit.cu == lines->single.die.cu ? lines->single.offset : 0);
    return 0;
}

/* An inlined call's entry tells where in its caller it stands. Returns the number of places, or a
 * negative errno value. */
static int find_inlined(struct lines *lines, Dwarf_Die scope, uint64_t address,
                        struct source_place *places)
{
    int count = 1, err = find_definition(lines, &scope, &places->definition);
    while (!err && count < INLINE_DEPTH_MAX && descend(lines, &scope, address)) {
        const char *symbol = symbol_of(&scope), *name = symbol ?: die_text(&scope, DW_AT_name);
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine || !name)
            continue;
        Dwarf_Die unit;
        places[count - 1].file = file_of(lines, &scope, DW_AT_call_file, &unit);
        places[count - 1].line = (int)die_number(&scope, DW_AT_call_line);

        struct source_place *inlined = &places[count++];
        *inlined = (struct source_place){.function = name, .folder = places->folder};
        if (!symbol)
            err = nesting_qualify(&lines->nesting, scope, &inlined->function);
        if (!err)
            err = find_definition(lines, &scope, &inlined->definition);
    }
    return err ?: count;
}

static int find_places(struct lines *lines, uint64_t address, struct source_place *places)
{
    Dwarf_Die unit;
    int found = find_unit(lines, address, &unit);
    if (found <= 0)
        return found;
    int err = enter_unit(lines, &unit);
    if (err)
        return err;

    places[0] = (struct source_place){.folder = die_text(&unit, DW_AT_comp_dir)};
    struct die_range *function = index_find(&lines->functions, address);
    int count = function ? find_inlined(lines, function->die, address, places) : 1;
    if (count < 0)
        return count;

    Dwarf_Lines *table;
    size_t rows;
    if (dwarf_hasattr(&unit, DW_AT_stmt_list) &&
        !try_lookup(&lines->error, !dwarf_getsrclines(&unit, &table, &rows)))
        note_damage(lines);
    Dwarf_Line *line = try_lookup(&lines->error, dwarf_getsrc_die(&unit, address));
    if (line) {
        places[count - 1].file = dwarf_linesrc(line, NULL, NULL);
        dwarf_lineno(line, &places[count - 1].line);
    }
    return count;
}

int lines_find(struct lines *lines, uint64_t address, struct source_place places[INLINE_DEPTH_MAX])
{
    jmp_buf here;
    dwarf_out_of_memory = &here;
    int result;
    if (setjmp(here))
        result = fail_memory();
    else
        result = find_places(lines, address, places);
    dwarf_out_of_memory = NULL;
    if (result < 0)
        return result;
    return check_shortage(lines) ?: result;
}
