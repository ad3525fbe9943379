#include "symbols/sections.h"

#include <endian.h>
#include <libdeflate.h>
#include <sys/stat.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/scope.h"
#include "base/shortage.h"
#include "symbols/cache.h"

enum {
    COMPRESSED_ZLIB = 1, /* the values of ch_type */
    COMPRESSED_ZSTD = 2,
    RATIO_MAX = 1 << 15, /* more than either format can reach */
    NAME_SIZE = 32,
    CACHED_MIN = 512 << 10, /* a smaller section inflates in about a millisecond */
};

#define DAMAGED "a compressed debug section is damaged"
#define CUT_SHORT "the file ends inside a debug section"
#define NO_MEMORY "there is not enough memory"

static const char names[DEBUG_SECTIONS][NAME_SIZE] = {
    [DEBUG_INFO] = ".debug_info",         [DEBUG_ABBREV] = ".debug_abbrev",
    [DEBUG_STR] = ".debug_str",           [DEBUG_STR_OFFSETS] = ".debug_str_offsets",
    [DEBUG_RNGLISTS] = ".debug_rnglists", [DEBUG_RANGES] = ".debug_ranges",
    [DEBUG_ADDR] = ".debug_addr",         [DEBUG_ARANGES] = ".debug_aranges",
    [DEBUG_LINE] = ".debug_line",         [DEBUG_LINE_STR] = ".debug_line_str",
};

static bool lies_in_file(const struct elf_file *file, const GElf_Shdr *header)
{
    struct stat st = {.st_size = (off_t)file->image_size};
    if (!file->image && (!file->has_fd || !sought(fstat(file->fd, &st) == 0)))
        return false;
    uint64_t size = st.st_size;
    return header->sh_offset <= size && header->sh_size <= size - header->sh_offset;
}

static bool read_section(const struct elf_file *file, const GElf_Shdr *header, uint8_t *out)
{
    if (file->image)
        return memcpy(out, (const char *)file->image + header->sh_offset, header->sh_size);
    for (size_t done = 0; done < header->sh_size;) {
        ssize_t got;
        if (!sought((got = pread(file->fd, out + done, header->sh_size - done,
                                 (off_t)(header->sh_offset + done))) > 0))
            return false;
        done += got;
    }
    return true;
}

/* Take the header off a compressed section. Those named .zdebug_* have an older one. */
static Elf64_Chdr take_header(struct cursor *in, const struct elf_file *file, bool is_zdebug)
{
    if (is_zdebug) {
        cursor_take(in, strlen("ZLIB"));
        return (Elf64_Chdr){COMPRESSED_ZLIB, .ch_size = be64toh(cursor_read(in, uint64_t))};
    }
    if (gelf_getclass(file->elf) == ELFCLASS64)
        return cursor_read(in, Elf64_Chdr);
    Elf32_Chdr narrow = cursor_read(in, Elf32_Chdr);
    return (Elf64_Chdr){narrow.ch_type, .ch_size = narrow.ch_size};
}

/* These two return why they failed, or NULL. */
static const char *inflate_zlib(struct cursor in, uint8_t *out, size_t size)
{
    struct libdeflate_decompressor *inflater = sought(libdeflate_alloc_decompressor());
    if (!inflater)
        return NO_MEMORY;
    enum libdeflate_result result =
        libdeflate_zlib_decompress(inflater, in.at, cursor_left(&in), out, size, NULL);
    libdeflate_free_decompressor(inflater);
    return result == LIBDEFLATE_SUCCESS ? NULL : DAMAGED;
}

static const char *inflate_zstd(struct cursor in, uint8_t *out, size_t size)
{
    size_t result = ZSTD_decompress(out, size, in.at, cursor_left(&in));
    if (ZSTD_getErrorCode(result) != ZSTD_error_memory_allocation)
        return result == size ? NULL : DAMAGED;
    shortage_note(ENOMEM);
    return NO_MEMORY;
}

static void *failed(const char **cause, const char *why)
{
    *cause = why;
    return NULL;
}

static void *inflate_section(struct cursor in, Elf64_Chdr header, const char **cause)
{
    if (in.overrun || header.ch_size / RATIO_MAX > cursor_left(&in))
        return failed(cause, DAMAGED);
    if (header.ch_type != COMPRESSED_ZLIB && header.ch_type != COMPRESSED_ZSTD)
        return failed(cause, "its debug sections are compressed with neither zlib nor zstd");
    scoped_free uint8_t *out = sought(large_allocate(header.ch_size));
    if (!out)
        return failed(cause, NO_MEMORY);
    const char *why = header.ch_type == COMPRESSED_ZLIB ? inflate_zlib(in, out, header.ch_size)
                                                        : inflate_zstd(in, out, header.ch_size);
    return why ? failed(cause, why) : take_ptr(out);
}

/* zstd is too fast to gain from the cache. A build ID alone would not do as the entry's name, since
 * tools such as dwz rewrite sections and keep it. */
static void *inflate_through_cache(struct cursor in, Elf64_Chdr header, const char *build_id,
                                   const char **cause)
{
    if (in.overrun || header.ch_type != COMPRESSED_ZLIB || header.ch_size < CACHED_MIN ||
        header.ch_size > CACHE_ENTRY_MAX || !*build_id)
        return inflate_section(in, header, cause);

    char name[BUILD_ID_TEXT + 32];
    size_t size;
    snprintf(name, sizeof name, "%s-%08x.section", build_id,
             libdeflate_crc32(0, in.at, cursor_left(&in)));
    void *contents = cache_read(name, &size);
    if (contents && size == header.ch_size)
        return contents;
    free(contents);
    if ((contents = inflate_section(in, header, cause)))
        cache_write(name, contents, header.ch_size);
    return contents;
}

void *elf_file_unpacked(const struct elf_file *file, const char *name, size_t *size,
                        const char **cause)
{
    GElf_Shdr header;
    char zdebug[2 * NAME_SIZE];
    snprintf(zdebug, sizeof zdebug, ".z%s", name + 1);
    bool is_zdebug = !elf_file_section(file, name, &header);
    *size = 0;
    if (is_zdebug && !elf_file_section(file, zdebug, &header))
        return NULL;

    if (!lies_in_file(file, &header))
        return failed(cause, CUT_SHORT);
    scoped_free uint8_t *stored = sought(large_allocate(header.sh_size));
    if (!stored)
        return failed(cause, NO_MEMORY);
    if (!read_section(file, &header, stored))
        return failed(cause, CUT_SHORT);
    if (!is_zdebug && !(header.sh_flags & SHF_COMPRESSED)) {
        *size = header.sh_size;
        return take_ptr(stored);
    }

    struct cursor in = cursor_over(stored, header.sh_size);
    Elf64_Chdr packing = take_header(&in, file, is_zdebug);
    void *contents = inflate_through_cache(in, packing, file->build_id, cause);
    *size = contents ? packing.ch_size : 0;
    return contents;
}

const char *debug_sections_read(struct debug_sections *sections, const struct elf_file *file,
                                const char *suffix)
{
    const char *cause = NULL;
    *sections = (struct debug_sections){0};
    for (int i = 0; !cause && i < DEBUG_SECTIONS; i++) {
        char name[2 * NAME_SIZE];
        size_t size;
        snprintf(name, sizeof name, "%.31s%s", names[i], suffix);
        void *contents = elf_file_unpacked(file, name, &size, &cause);
        if (contents)
            sections->bytes[i] = cursor_over(contents, size);
    }
    return cause;
}

void debug_sections_free(struct debug_sections *sections)
{
    for (int i = 0; i < DEBUG_SECTIONS; i++)
        free((void *)sections->bytes[i].at);
    *sections = (struct debug_sections){0};
}

__thread jmp_buf *dwarf_out_of_memory;

__attribute__((noreturn)) static void on_no_memory(void)
{
    longjmp(*dwarf_out_of_memory, 1);
}

/* An ELF file whose debug sections are empty until libelf is told where their bytes are. */
struct shell {
    Elf64_Ehdr header;
    Elf64_Shdr none, name_table, sections[DEBUG_SECTIONS];
    char names[sizeof names];
};

static struct shell *shell_new(const struct elf_file *like)
{
    scoped_free struct shell *shell = sought(calloc(1, sizeof *shell));
    if (!shell || !gelf_getehdr(like->elf, &shell->header))
        return NULL;
    /* Each unit states its own address size. */
    shell->header.e_ident[EI_CLASS] = ELFCLASS64;
    shell->header.e_phoff = shell->header.e_phnum = 0;
    shell->header.e_shoff = offsetof(struct shell, none);
    shell->header.e_shentsize = sizeof(Elf64_Shdr);
    shell->header.e_shnum = 2 + DEBUG_SECTIONS;
    shell->header.e_shstrndx = 1;
    shell->name_table = (Elf64_Shdr){.sh_name = NAME_SIZE - 1, /* an empty name */
                                     .sh_type = SHT_STRTAB,
                                     .sh_offset = offsetof(struct shell, names),
                                     .sh_size = sizeof names};
    memcpy(shell->names, names, sizeof names);
    for (int i = 0; i < DEBUG_SECTIONS; i++)
        shell->sections[i] = (Elf64_Shdr){i * NAME_SIZE, SHT_PROGBITS, .sh_addralign = 1};
    return take_ptr(shell);
}

bool dwarf_view_open(struct dwarf_view *view, const struct debug_sections *sections,
                     const struct elf_file *like)
{
    *view = (struct dwarf_view){0};
    if (!elf_file_adopt(&view->file, shell_new(like), sizeof(struct shell)))
        return false;

    for (int i = 0; i < DEBUG_SECTIONS; i++) {
        struct cursor bytes = sections->bytes[i];
        /* libdw refuses a file of nothing but strings, which dwz may well write. */
        if (i == DEBUG_LINE && !cursor_left(&bytes))
            bytes = cursor_over("", 1);
        Elf_Data *data = sought(elf_getdata(elf_getscn(view->file.elf, 2 + i), NULL));
        if (!data)
            return false;
        data->d_buf = (void *)bytes.at;
        data->d_size = cursor_left(&bytes);
    }
    view->dwarf = sought(dwarf_begin_elf(view->file.elf, DWARF_C_READ, NULL));
    if (view->dwarf)
        dwarf_new_oom_handler(view->dwarf, on_no_memory);
    return view->dwarf;
}

void dwarf_view_close(struct dwarf_view *view)
{
    dwarf_end(view->dwarf);
    view->dwarf = NULL;
    elf_file_close(&view->file);
}
