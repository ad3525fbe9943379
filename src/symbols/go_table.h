/* The table by which Go's runtime names and walks its own stacks, as Go 1.18 and later write it.
 * Stripping leaves it in place. Addresses are the file's own. */
#pragma once

#include "base/cursor.h"
#include "symbols/elf_file.h"

/* A zeroed one is empty. It points into the file, which must stay open as long as the table. */
struct go_table {
    const uint8_t *bytes;
    size_t size;
    uint64_t text; /* what functions' offsets count from */
    uint64_t function_count;
    uint64_t names, steps, functions; /* where each part begins in `bytes` */
    uint8_t instruction_size, flags_at;
};

struct go_function {
    uint64_t start;
    const char *name;
    int32_t stack_used; /* at the address asked about, without what the call itself pushed */
    bool is_root, switches_stacks;
};

/* The table is empty unless this is a Go program. It reads all that it needs at once,
 * so the file's descriptor may then be closed. */
int go_table_open(struct go_table *table, const struct elf_file *file);

/* False if no Go function holds the address. */
bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *function);
