#include "symbols/kernel.h"

#include <string.h>

#include "base/shortage.h"
#include "core/error.h"
#include "core/scope.h"
#include "core/sys/sys.h"

/* The file gives no sizes, so a function ends where the next symbol begins. A gap wider than
 * this follows the last symbol of a module or of the kernel's text. */
enum {
    FUNCTION_MAX = 64 << 10
};

/* Until all are read and `names` has stopped moving, `name` is an offset into it. */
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

int kernel_symbols_read(struct kernel_symbols *kernel)
{
    scoped_file FILE *file = file_from_fd(sys_open("/proc/kallsyms"), "r");
    int err = file ? kernel_symbols_parse(kernel, file) : 0;
    bool is_cut = file ? ferror(file) : is_shortage(errno);
    return !err && is_cut ? fail_errno("cannot read /proc/kallsyms") : err;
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

void kernel_symbols_free(struct kernel_symbols *kernel)
{
    symtab_free(&kernel->table);
    vec_free(&kernel->names);
}
