/* Source lines and inlined calls, from DWARF. A DIE is one of its entries, and a unit is the tree
 * of entries of one source file. */
#pragma once

#include <limits.h>

#include "base/vec.h"
#include "symbols/debug_file.h"
#include "symbols/nesting.h"
#include "symbols/split.h"
#include "symbols/units.h"

enum {
    INLINE_DEPTH_MAX = 64,
    LINES_TROUBLE_MAX = 1024,
};

/* Where a function is defined, which tells apart those whose names are not unique. */
struct definition {
    const char *file; /* NULL if unknown */
    uint32_t line, column;
    /* Not 0 if that is a unit's own source file. Its functions are then that unit's alone, whereas
     * those of a header are the same in every unit. */
    uint64_t unit;
    uint32_t lambda; /* its number among the lambdas of its scope, if it has no symbol; or 0 */
    bool is_local;   /* it has no external linkage */
};

/* Its strings last until the next call of lines_find(). */
struct source_place {
    const char *function; /* the inlined one's symbol or name; NULL for the outermost */
    const char *file;     /* NULL if unknown */
    const char *folder;   /* what a relative `file` starts from, or NULL */
    int line;
    struct definition definition;
};

struct die_range {
    uint64_t start, end;
    Dwarf_Die die;
};

struct die_index {
    VEC(struct die_range) ranges;
};

/* A zeroed one knows nothing. */
struct lines {
    const struct elf_file *file;
    char path[PATH_MAX], folder[PATH_MAX]; /* of `file` */
    struct debug_sections sections, shared_sections;
    struct dwarf_view view, shared; /* the latter of the supplementary file */
    struct split split;

    /* Used for as long as every address is in a unit that can be read by itself. Until then
     * `view` must not be asked for any entry, since not all of `sections` has been read. */
    struct single_units single;
    bool has_read_all;

    struct die_index units; /* built only if .debug_aranges has no answer */
    bool units_indexed;
    /* Of the unit last asked about: ask in order of address. */
    Dwarf_Die unit;
    struct die_index functions;
    struct nesting nesting;

    char trouble[LINES_TROUBLE_MAX]; /* the first thing that could not be read and why, or "" */
    int error;                       /* the first shortage, which every later call returns; or 0 */
};

bool lines_present(const struct elf_file *file);

/* `file` has the debug information of the program or library at `path`, and must stay open.
 * Damage is no failure, but goes into `trouble`. `lines` must be closed either way. */
int lines_open(struct lines *lines, const struct elf_file *file, const char *path,
               struct debug_search *search);
void lines_close(struct lines *lines);

/* Fills in the function that holds the address and those inlined there, outermost first, and
 * returns their number: 0 if unknown, or a negative errno value. */
int lines_find(struct lines *lines, uint64_t address, struct source_place places[INLINE_DEPTH_MAX]);
