/* A file of code, as far as the collector needs it: rules to unwind by and names. */
#pragma once

#include <sys/stat.h>

#include "symbols/go_table.h"
#include "symbols/plt.h"
#include "unwind/cfi.h"

struct module {
    char *path; /* as the program knows it */
    char build_id[BUILD_ID_TEXT];
    struct stat identity;
    uint32_t id; /* 0 until it is defined in the output */
    unsigned users;
    /* If the file could not be read: the process and inode that it was last sought by. */
    uint32_t sought_in;
    uint64_t sought;

    /* All zeroed if the file could not be read. */
    struct elf_file file, symbol_file;
    struct cfi cfi;
    struct go_table go;
    struct symtab symbols;
    struct plt plt;
    uint64_t entry;
    size_t memory; /* roughly */
};

/* Takes over `file`, which may be closed. `root` is where the program's "/" is for us. */
struct module *module_load(struct elf_file *file, const char *path, const char *root);
void module_free(struct module *module);

struct place {
    uint64_t address, function_start;
    const char *name; /* "" if unknown */
    bool is_stub;     /* in the PLT, on the way to `name` */
    struct rule rule;
    const struct symbol *symbol; /* in the module's `symbols`, or NULL */
};

/* False if the file has no code at this offset. */
bool module_address(const struct module *module, uint64_t offset, uint64_t *address);
struct place module_describe(const struct module *module, uint64_t address);
