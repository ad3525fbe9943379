#include "symbols/kernel.h"

#include <libdeflate.h>
#include <linux/bpf.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/cursor.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/machine.h"
#include "symbols/cache.h"

/* The file gives no sizes, so a function ends where the next symbol begins. A gap wider than
 * this follows the last symbol of a module or of the kernel's text. */
enum {
    FUNCTION_MAX = 64 << 10
};

enum {
    ENTRY_NAME_SIZE = 96,
    ENTRY_LAYOUT = 1, /* of an entry in the cache; it changes with the structures below */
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

static int read_kallsyms(struct kernel_symbols *kernel)
{
    scoped_file FILE *file = file_from_fd(machine_open(MACHINE_KERNEL_SYMBOLS), "r");
    int err = file ? kernel_symbols_parse(kernel, file) : 0;
    bool is_cut = file ? ferror(file) : is_shortage(errno);
    return !err && is_cut ? fail_errno("cannot read /proc/kallsyms") : err;
}

/* Each of the next two adds to a checksum of what the kernel's symbols depend on, or fails. */
static bool sum_modules(uint32_t *sum)
{
    scoped_file FILE *modules = file_from_fd(machine_open(MACHINE_KERNEL_MODULES), "r");
    if (!modules)
        return errno == ENOENT;
    /* Between a module's size and its address stands who uses it, which changes. */
    for (char line[4096]; fgets(line, sizeof line, modules);) {
        const char *size = strchrnul(line, ' '), *address = strstr(line, " 0x") ?: "";
        *sum = libdeflate_crc32(*sum, line, size - line);
        *sum = libdeflate_crc32(*sum, size, *size ? 1 + strcspn(size + 1, " ") : 0);
        *sum = libdeflate_crc32(*sum, address, strlen(address));
    }
    return !ferror(modules);
}

static bool sum_bpf_objects(uint32_t *sum, enum bpf_cmd get_next_id)
{
    /* A seccomp filter might end the process for asking. */
    if (prctl(PR_GET_SECCOMP) > 0)
        return false;
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    while (syscall(SYS_bpf, get_next_id, &request, sizeof request) == 0) {
        request.start_id = request.next_id;
        *sum = libdeflate_crc32(*sum, &request.start_id, sizeof request.start_id);
    }
    return errno == ENOENT || errno == ENOSYS;
}

/* The kernel takes some 50 ms to write the file, which is most of what a short recording costs. It
 * stays the same until a boot, or until a module or a BPF program comes or goes. Its first lines
 * show whether this user may see addresses. False if any of that is unknown. */
static bool name_cache_entry(char name[ENTRY_NAME_SIZE])
{
    char boot[64], start[1024];
    ssize_t length = machine_read(MACHINE_KERNEL_SYMBOLS, start, sizeof start);
    if (length <= 0 || machine_read(MACHINE_BOOT_ID, boot, sizeof boot) <= 0)
        return false;
    uint32_t sum = libdeflate_crc32(ENTRY_LAYOUT, start, length);
    if (!sum_modules(&sum) || !sum_bpf_objects(&sum, BPF_PROG_GET_NEXT_ID) ||
        !sum_bpf_objects(&sum, BPF_LINK_GET_NEXT_ID))
        return false;
    snprintf(name, ENTRY_NAME_SIZE, "%.*s-%08x.kernel", (int)strspn(boot, "0123456789abcdef-"),
             boot, sum);
    return true;
}

/* An entry is this, then the symbols, and then their names. */
struct entry_header {
    uint64_t text_start, count;
};

struct entry_symbol {
    uint64_t start;
    uint32_t size, name; /* an offset into the names */
};

static void write_entry(const struct kernel_symbols *kernel, const char *name)
{
    struct entry_header header = {kernel->text_start, kernel->table.symbols.count};
    size_t size = sizeof header + header.count * sizeof(struct entry_symbol) + kernel->names.count;
    scoped_free char *entry = large_allocate(size);
    if (!entry)
        return;
    struct entry_symbol *out = mempcpy(entry, &header, sizeof header);
    vec_each (symbol, &kernel->table.symbols)
        *out++ =
            (struct entry_symbol){symbol->start, symbol->size, symbol->name - kernel->names.at};
    memcpy(out, kernel->names.at, kernel->names.count);
    cache_write(name, entry, size);
}

/* The whole entry is kept as `names`. cache_read() puts a NUL after it, so every name ends. */
static bool read_entry(struct kernel_symbols *kernel, const char *name)
{
    size_t size;
    scoped_free char *entry = cache_read(name, &size);
    if (!entry)
        return false;
    struct cursor in = cursor_over(entry, size);
    struct entry_header header = cursor_read(&in, struct entry_header);
    if (in.overrun || header.count > cursor_left(&in) / sizeof(struct entry_symbol) ||
        vec_reserve(&kernel->table.symbols, header.count))
        return false;

    const struct entry_symbol *symbols = cursor_take(&in, header.count * sizeof *symbols);
    for (size_t i = 0; i < header.count; i++) {
        if (symbols[i].name >= cursor_left(&in))
            return false;
        kernel->table.symbols.at[i] = (struct symbol){
            symbols[i].start, symbols[i].size, .name = (const char *)in.at + symbols[i].name};
    }
    kernel->table.symbols.count = header.count;
    kernel->text_start = header.text_start;
    kernel->names.at = take_ptr(entry);
    kernel->names.count = kernel->names.room = size;
    return true;
}

int kernel_symbols_read(struct kernel_symbols *kernel)
{
    char name[ENTRY_NAME_SIZE];
    bool is_cached = name_cache_entry(name);
    if (is_cached && read_entry(kernel, name))
        return 0;
    int err = read_kallsyms(kernel);
    if (!err && is_cached && kernel->table.symbols.count)
        write_entry(kernel, name);
    return err;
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
