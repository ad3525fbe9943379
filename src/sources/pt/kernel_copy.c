/* Copying the kernel, and noticing when it has changed.
 *
 * The code is copied at the start and compared at the end, when new modules and BPF programs are
 * added. Code that changes and changes back in between goes unnoticed, unless the trace then
 * contradicts it. The thunks of the ITS mitigation are saved, though they have no symbols. Other
 * such code, as of a compiled seccomp filter, may not be, and a call that runs it is partial. */
#include "sources/pt/kernel_copy.h"

#include <fcntl.h>
#include <gelf.h>
#include <inttypes.h>

#include "base/scope.h"
#include "os/machine.h"
#include "recording/pt_files.h"

enum {
    PIECE_MAX = 256 << 10, /* each has a checksum, so damage costs no more */
    /* Symbols have no sizes, so this much is taken after each one in a module. */
    FUNCTION_MAX = 32 << 10,
    CHANGE_SLACK = 16,
    BRANCH_SIZE = 5, /* of a direct call or jump with a 32-bit offset */
};

static int read_segments(struct kernel_copy *copy)
{
    if ((copy->core = machine_open(MACHINE_KERNEL_MEMORY)) < 0)
        return fail(-copy->core, "the kernel's code cannot be read: /proc/kcore: %s",
                    strerror(-copy->core));
    size_t count = 0;
    int err = 0;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(copy->core, ELF_C_READ, NULL);
    elf_getphdrnum(elf, &count);
    for (size_t i = 0; !err && i < count; i++) {
        GElf_Phdr h;
        if (gelf_getphdr(elf, (int)i, &h) && h.p_type == PT_LOAD)
            err =
                vec_push(&copy->segments, (struct kernel_piece){h.p_vaddr, h.p_filesz, h.p_offset});
    }
    elf_end(elf);
    return err ?: copy->segments.count ? 0 : fail(EIO, "/proc/kcore lists no memory");
}

static int hidden(void)
{
    return fail(EACCES, "/proc/kallsyms hides the kernel's addresses");
}

/* NULL, with errno set, on failure. */
static FILE *open_symbols(void)
{
    int fd = machine_open(MACHINE_KERNEL_SYMBOLS);
    if (fd < 0)
        errno = -fd;
    return file_from_fd(fd, "r");
}

/* Straight after the last line, or a failure to open. */
static int check_symbols(FILE *file)
{
    return file && !ferror(file) ? 0 : fail_errno("cannot read /proc/kallsyms");
}

int kernel_copy_check(void)
{
    scoped(kernel_copy_close) struct kernel_copy copy = {0};
    int err = read_segments(&copy);
    scoped_file FILE *file = open_symbols();
    char line[1024];
    while (!err && file && fgets_unlocked(line, sizeof line, file))
        if (strstr(line, " _stext\n"))
            return strtoull(line, NULL, 16) ? 0 : hidden();
    return err ?: check_symbols(file) ?: hidden();
}

static int keep_symbol(struct kernel_copy *copy, const char *line)
{
    size_t length = strlen(line);
    int err = vec_reserve(&copy->symbols, copy->symbols.count + length);
    if (!err)
        copy->symbols.count =
            (char *)mempcpy(copy->symbols.at + copy->symbols.count, line, length) -
            copy->symbols.at;
    return err;
}

static int keep_module_symbol(struct kernel_copy *copy, uint64_t address, const char *line)
{
    if (map_get(&copy->known, address))
        return 0;
    int err = map_put(&copy->known, address, 1);
    err = err ?: vec_push(&copy->ranges, (struct kernel_range){address, address + FUNCTION_MAX});
    return err ?: keep_symbol(copy, line);
}

/* What lies after _etext, such as the code for booting, has been freed and reused. */
static int find_code(struct kernel_copy *copy, bool with_kernel_proper)
{
    scoped_file FILE *file = open_symbols();
    struct kernel_range text = {0};
    char line[1024], *rest;
    int err = 0;
    while (!err && file && fgets_unlocked(line, sizeof line, file)) {
        uint64_t address = strtoull(line, &rest, 16);
        if (!address || strlen(rest) < 4)
            continue;
        text.start = strcmp(rest + 2, " _stext\n") ? text.start : address;
        text.end = strcmp(rest + 2, " _etext\n") ? text.end : address;
        if (!strchr("tTwW", rest[1]))
            continue;
        if (strchr(rest, '['))
            err = keep_module_symbol(copy, address, line);
        else if (with_kernel_proper)
            err = keep_symbol(copy, line);
    }
    if (err || (err = check_symbols(file)) || !with_kernel_proper)
        return err;
    copy->kernel_proper = text;
    return text.start && text.end > text.start ? vec_push(&copy->ranges, text) : hidden();
}

int kernel_copy_open(struct kernel_copy *copy)
{
    *copy = (struct kernel_copy){.core = -1, .text = -1};
    return read_segments(copy) ?: find_code(copy, true);
}

/* Returns how many of the bytes are there. */
static size_t read_code(const struct kernel_copy *copy, uint64_t address, void *out, size_t size)
{
    vec_each (segment, &copy->segments) {
        uint64_t into = address - segment->address;
        if (into >= segment->size)
            continue;
        size = size < segment->size - into ? size : segment->size - into;
        ssize_t got = pread(copy->core, out, size, (off_t)(segment->offset + into));
        return got > 0 ? got : 0;
    }
    return 0;
}

/* Move the start past what is saved already, and return how much from there is not. */
static uint64_t unsaved(const struct kernel_copy *copy, struct kernel_range *range)
{
    for (bool moved = true; moved;) {
        moved = false;
        vec_each (piece, &copy->saved)
            if (range->start - piece->address < piece->size) {
                range->start = piece->address + piece->size;
                moved = true;
            }
    }
    uint64_t end = range->end;
    vec_each (piece, &copy->saved)
        if (piece->address > range->start && piece->address < end)
            end = piece->address;
    return end > range->start ? end - range->start : 0;
}

/* A thunk is a jump through a register and a breakpoint. Its page starts with breakpoints. */
static bool is_thunk(const struct kernel_copy *copy, uint64_t address)
{
    static const uint8_t breakpoints[] = {[0 ... 31] = 0xcc};
    uint8_t bytes[sizeof breakpoints] = {0};
    read_code(copy, address, bytes, 4);
    const uint8_t *jump = bytes + (bytes[0] == 0x41); /* past the prefix for r8 to r15 */
    if (jump[0] != 0xff || (jump[1] & 0xf8) != 0xe0 || jump[2] != 0xcc)
        return false;
    return read_code(copy, address - address % PT_PAGE, bytes, sizeof bytes) == sizeof bytes &&
           !memcmp(bytes, breakpoints, sizeof bytes);
}

/* The name is like those of the kernel's own thunks, which the decoder looks through. */
static int name_thunk(struct kernel_copy *copy, uint64_t address)
{
    char line[64];
    snprintf(line, sizeof line, "%016" PRIx64 " t __x86_indirect_its_thunk\t[its]\n", address);
    return map_put(&copy->known, address, 1) ?: keep_symbol(copy, line);
}

static int keep_thunk(struct kernel_copy *copy, uint64_t address)
{
    struct kernel_range page = {address - address % PT_PAGE, (address | (PT_PAGE - 1)) + 1};
    int err = name_thunk(copy, address);
    if (err || map_get(&copy->known, page.end - 1))
        return err;
    /* A symbol reaches to the next, so the page's last thunk needs one after it. */
    return name_thunk(copy, page.end - 1) ?: vec_push(&copy->ranges, page);
}

/* Against Indirect Target Selection, the kernel turns indirect branches into direct ones to thunks
 * in pages that have no symbol: see its_allocate_thunk() in arch/x86/kernel/alternative.c. Any byte
 * may be taken for a branch here, so only a target that is a thunk is kept, and never data. */
static int find_thunks(struct kernel_copy *copy, uint64_t address, const uint8_t *code, size_t size)
{
    int err = 0;
    for (size_t i = 0; !err && i + BRANCH_SIZE <= size; i++) {
        if (code[i] != 0xe8 && code[i] != 0xe9)
            continue;
        int32_t offset;
        memcpy(&offset, code + i + 1, sizeof offset);
        uint64_t target = address + i + BRANCH_SIZE + offset;
        if (target >= copy->kernel_proper.end && !map_get(&copy->known, target) &&
            is_thunk(copy, target))
            err = keep_thunk(copy, target);
    }
    return err;
}

static int save_range(struct kernel_copy *copy, struct kernel_range range,
                      const struct pt_store *store, struct output *out, uint8_t *bytes)
{
    for (uint64_t size; (size = unsaved(copy, &range));) {
        if (!(size = read_code(copy, range.start, bytes, size < PIECE_MAX ? size : PIECE_MAX)))
            return 0;
        int err = pt_file_append(store, PT_TEXT_FILE, bytes, size);
        err = err
                  ?: vec_push(&copy->saved,
                              (struct kernel_piece){range.start, size, copy->text_size});
        if (err)
            return err;
        EMIT(out, EVENT_PT_CODE,
             .pt_code = {PT_CODE_TEXT, range.start, copy->text_size, size,
                         pt_checksum(bytes, size)});
        copy->text_size += size;
        /* A branch may reach into the next piece. */
        size += read_code(copy, range.start + size, bytes + size, BRANCH_SIZE - 1);
        if ((err = find_thunks(copy, range.start, bytes, size)))
            return err;
    }
    return 0;
}

static int save_symbols(struct kernel_copy *copy, const struct pt_store *store, struct output *out)
{
    size_t size = copy->symbols.count;
    int err = size ? pt_file_append(store, PT_SYMBOLS_FILE, copy->symbols.at, size) : 0;
    if (size && !err)
        EMIT(out, EVENT_PT_CODE,
             .pt_code = {PT_CODE_SYMBOLS, 0, copy->symbols_size, size,
                         pt_checksum(copy->symbols.at, size)});
    copy->symbols_size += size;
    vec_free(&copy->symbols);
    return err;
}

static int by_start(const void *a, const void *b)
{
    return COMPARE(((const struct kernel_range *)a)->start,
                   ((const struct kernel_range *)b)->start);
}

/* Takes the ranges that were found so far, and may find more. */
static int save_ranges(struct kernel_copy *copy, const struct pt_store *store, struct output *out,
                       uint8_t *bytes)
{
    __typeof__(copy->ranges) ranges = copy->ranges;
    copy->ranges = (__typeof__(ranges)){0};
    vec_sort(&ranges, by_start);
    int err = 0;
    for (size_t i = 0; !err && i < ranges.count;) {
        struct kernel_range range = ranges.at[i++];
        for (; i < ranges.count && ranges.at[i].start <= range.end; i++)
            range.end = ranges.at[i].end > range.end ? ranges.at[i].end : range.end;
        err = save_range(copy, range, store, out, bytes);
    }
    vec_free(&ranges);
    return err;
}

int kernel_copy_save(struct kernel_copy *copy, const struct pt_store *store, struct output *out)
{
    if (copy->text < 0)
        copy->text = openat(store->folder, PT_TEXT_FILE, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (copy->text < 0)
        return fail_errno("cannot create the recording's file \"" PT_TEXT_FILE "\"");
    scoped_free uint8_t *bytes = malloc(PIECE_MAX + BRANCH_SIZE);
    int err = bytes ? 0 : fail_memory();
    while (!err && copy->ranges.count)
        err = save_ranges(copy, store, out, bytes);
    if (!err)
        err = save_symbols(copy, store, out);
    return err ?: copy->text_size ? 0 : fail(EIO, "/proc/kcore does not hold the kernel's code");
}

static void note_changes(struct output *out, const struct kernel_piece *piece, const uint8_t *then,
                         const uint8_t *now, size_t size)
{
    for (size_t i = memcmp(then, now, size) ? 0 : size; i < size; i++) {
        if (then[i] == now[i])
            continue;
        size_t first = i, last = i;
        for (; i < size && i - last < CHANGE_SLACK; i++)
            last = then[i] != now[i] ? i : last;
        i = last;
        EMIT(out, EVENT_PT_CODE,
             .pt_code = {PT_CODE_CHANGED, piece->address + first, 0, last + 1 - first, 0});
    }
}

int kernel_copy_finish(struct kernel_copy *copy, const struct pt_store *store, struct output *out)
{
    scoped_free uint8_t *then = malloc(2 * (size_t)PIECE_MAX);
    if (!then)
        return fail_memory();
    vec_each (piece, &copy->saved) {
        if (pread(copy->text, then, piece->size, (off_t)piece->offset) != (ssize_t)piece->size)
            return fail_errno("cannot read the recording's file \"" PT_TEXT_FILE "\"");
        uint8_t *now = then + PIECE_MAX;
        note_changes(out, piece, then, now, read_code(copy, piece->address, now, piece->size));
    }
    return find_code(copy, false) ?: kernel_copy_save(copy, store, out);
}

void kernel_copy_close(struct kernel_copy *copy)
{
    scope_close(&copy->core);
    scope_close(&copy->text);
    vec_free(&copy->segments);
    vec_free(&copy->saved);
    vec_free(&copy->ranges);
    vec_free(&copy->symbols);
    map_free(&copy->known);
}
