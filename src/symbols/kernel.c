#include "symbols/kernel.h"

#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "base/search.h"
#include "os/machine.h"

/* The file gives no sizes, so a function ends where the next symbol begins. A gap wider than
 * this follows the last symbol of a module or of the kernel's text. */
enum {
    FUNCTION_MAX = 64 << 10
};

/* A line is "ADDRESS TYPE NAME [MODULE]". While `names` may still be reallocated, a symbol's `name`
 * holds an offset into it. */
static int add_line(struct kernel_symbols *kernel, const char *line)
{
    char *rest;
    uint64_t address = strtoull(line, &rest, 16);
    if (!address || strlen(rest) < 4 || !strchr("tTwW", rest[1]))
        return 0;

    const char *name = rest + 3;
    size_t length = strcspn(name, " \t\n"), offset = kernel->names.count;
    if (!strncmp(name, "__pfx_", 6)) /* the padding before a function */
        return 0;
    if (!strncmp(name, "_stext\n", 7))
        kernel->text_start = address;

    int err = vec_reserve(&kernel->names, offset + length + 1);
    if (err)
        return err;
    *(char *)mempcpy(kernel->names.at + offset, name, length) = '\0';
    kernel->names.count += length + 1;
    return vec_push(&kernel->table.symbols,
                    (struct symbol){address, 0, strspn(name, "_"), .name = (const char *)offset});
}

/* It is among the file's first lines, and the kernel writes only as many as are read. */
static uint64_t find_text_start(FILE *file)
{
    for (char line[1024]; fgets_unlocked(line, sizeof line, file);)
        if (strstr(line, " _stext\n"))
            return strtoull(line, NULL, 16);
    return 0;
}

static bool open_query(struct kernel_symbols *kernel)
{
    struct symbol first;
    if (kernel_query_open(&kernel->query) &&
        kernel_query_find(&kernel->query, kernel->text_start, &first))
        return true;
    kernel_query_close(&kernel->query);
    return false;
}

int kernel_symbols_read(struct kernel_symbols *kernel)
{
    int err = 0;
    scoped_file FILE *file = file_from_fd(machine_open(MACHINE_KERNEL_SYMBOLS), "r");
    if (!file)
        return is_shortage(errno) ? fail_errno("cannot read /proc/kallsyms") : 0;
    /* Where the file hides its addresses, as under kptr_restrict, we do not ask either. */
    kernel->text_start = find_text_start(file);
    if (kernel->text_start && !open_query(kernel)) {
        rewind(file);
        err = kernel_symbols_parse(kernel, file);
    }
    return !err && ferror(file) ? fail_errno("cannot read /proc/kallsyms") : err;
}

int kernel_symbols_parse(struct kernel_symbols *kernel, FILE *file)
{
    char line[1024];
    while (fgets_unlocked(line, sizeof line, file)) {
        int err = add_line(kernel, line);
        if (err)
            return err;
    }

    vec_each (symbol, &kernel->table.symbols)
        symbol->name = kernel->names.at + (uintptr_t)symbol->name;
    symtab_sort(&kernel->table);
    for (size_t i = 0; i + 1 < kernel->table.symbols.count; i++) {
        struct symbol *symbol = &kernel->table.symbols.at[i];
        uint64_t gap = symbol[1].start - symbol->start;
        symbol->size = gap <= FUNCTION_MAX ? gap : 1;
    }
    return 0;
}

/* Keep an answer in the table, in place of any that it overlaps: those were of a module or a BPF
 * program that has gone. Without memory for it, it is only asked for again. */
static void remember(struct kernel_symbols *kernel, struct symbol symbol)
{
    size_t count = kernel->table.symbols.count;
    symbol.name = intern(&kernel->answered_names, symbol.name);
    if (!symbol.name || vec_reserve(&kernel->table.symbols, count + 1))
        return;
    struct symbol *at = kernel->table.symbols.at;
    size_t before = count_leading(i, count, at[i].start + at[i].size <= symbol.start);
    size_t after = count_leading(i, count, at[i].start < symbol.start + symbol.size);
    memmove(at + before + 1, at + after, (count - after) * sizeof *at);
    at[before] = symbol;
    kernel->table.symbols.count = before + 1 + count - after;
}

const struct symbol *kernel_symbols_find(struct kernel_symbols *kernel, uint64_t address)
{
    const struct symbol *known = symtab_find(&kernel->table, address, 0);
    if (known || !kernel_query_find(&kernel->query, address, &kernel->latest_answer))
        return known;
    remember(kernel, kernel->latest_answer);
    return &kernel->latest_answer;
}

void kernel_symbols_free(struct kernel_symbols *kernel)
{
    symtab_free(&kernel->table);
    vec_free(&kernel->names);
    kernel_query_close(&kernel->query);
    intern_free(&kernel->answered_names);
}
