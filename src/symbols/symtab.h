/* The functions of one module, by address. Several symbols may share an address: an alias is a
 * second name of one function, and a folded function is one that the linker has merged with another
 * of the same code. */
#pragma once

#include "base/vec.h"
#include "symbols/elf_file.h"

/* Hand-written assembly often gives its functions no size, and leaves its labels among them. */
enum symbol_extent {
    EXTENT_STATED,   /* by the symbol; with a size of 0 it is a label */
    EXTENT_OPEN,     /* a function that runs up to the next one */
    EXTENT_DOUBTFUL, /* the same, unless symtab_find_labels() shows it to be a label */
};

struct symbol {
    uint64_t start;
    uint32_t size;
    uint32_t rank : 5;          /* among aliases, the lowest is shown */
    uint32_t extent : 2;        /* enum symbol_extent */
    uint32_t may_be_folded : 1; /* nothing marks it as a mere second name of some function */
    uint32_t source : 24;       /* of a local symbol: its place in `sources`, from 1 */
    const char *name;
};

/* A zeroed one is empty. */
struct symtab {
    VEC(struct symbol) symbols;
    VEC(const char *) sources; /* the names of source files */
};

/* Names point into the file, which must stay open as long as the table. */
int symtab_add_file(struct symtab *table, const struct elf_file *file);

/* Call after the last addition. */
void symtab_sort(struct symtab *table);

/* asm_labels.c: after sorting, tell labels from functions by how the code in `file` refers to them.
 */
int symtab_find_labels(struct symtab *table, const struct elf_file *file);

/* The symbol that holds the address, or NULL. `function_start` is where the caller knows by other
 * means that its function begins, or 0. A label counts only if it is there. */
const struct symbol *symtab_find(const struct symtab *table, uint64_t address,
                                 uint64_t function_start);

/* What its name does not say about a function, in the form of an EVENT_FUNCTION. */
struct symbol_details {
    char source[NAME_MAX + 16];
    char aliases[4096];
};

/* `symbol` is one that symtab_find() has returned, or NULL. */
void symtab_details(const struct symtab *table, const struct symbol *symbol,
                    struct symbol_details *details);

void symtab_free(struct symtab *table);
