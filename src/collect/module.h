/* A module: one file of code, with the rules to unwind it by and the names of its functions.
 * Addresses are the file's own, unless they are called offsets. */
#pragma once

#include <sys/stat.h>

#include "symbols/plt.h"
#include "unwind/cfi.h"

struct provider_ops;
struct providers;

struct module {
    char *path; /* as the program knows it */
    char build_id[BUILD_ID_TEXT];
    struct stat identity;
    uint32_t id; /* 0 until it is defined in the output */
    unsigned users;
    /* If the file could not be read: the process and inode for which that was last tried. */
    uint32_t searched_pid;
    uint64_t searched_inode;

    /* All zeroed if the file could not be read. */
    struct elf_file file, symbol_file;
    struct cfi cfi;
    struct symtab symbols;
    struct plt plt;
    void *table; /* that a frame provider has found in the file, or NULL */
    const struct provider_ops *table_provider;
    uint64_t entry;
    bool has_tracepoints;
    size_t memory; /* roughly */
};

/* Takes over `file`, which may be closed. `root` is where the program's "/" is for us. `providers`
 * may be NULL. Returns NULL when out of memory. */
struct module *module_load(struct elf_file *file, const char *path, const char *root,
                           const struct providers *providers);
void module_free(struct module *module);

/* The address of a function or variable that the file exports, or 0. It searches the whole table.
 */
uint64_t module_export(const struct module *module, const char *name);

/* What a module says about one address. */
struct place {
    uint64_t address, function_start;
    const char *name; /* "" if unknown */
    bool is_stub;     /* in the PLT, on the way to `name` */
    struct rule rule;
    const struct symbol *symbol; /* in the module's `symbols`, or NULL */
    int shortage;                /* that kept its rule from being read, or 0 */
};

/* False if the file has no code at this offset. */
bool module_address(const struct module *module, uint64_t offset, uint64_t *address);
struct place module_describe(const struct module *module, uint64_t address);
