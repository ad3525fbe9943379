#include "symbols/sections.h"

#include <endian.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <sys/stat.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/error.h"
#include "base/scope.h"
#include "symbols/cache.h"

enum {
    COMPRESSED_ZLIB = 1, /* the values of ch_type */
    COMPRESSED_ZSTD = 2,
    RATIO_MAX = 1 << 15, /* more than either format can reach */
    NAME_SIZE = 32,
    CACHED_MIN = 128 << 10, /* a smaller section inflates about as fast as an entry is read */
    ENTRY_NAME_SIZE = BUILD_ID_TEXT + 64,
};

#define DAMAGED "a compressed debug section is damaged"
#define CUT_SHORT "the file ends inside a debug section"

static const char names[DEBUG_SECTIONS][NAME_SIZE] = {
    [DEBUG_INFO] = ".debug_info",         [DEBUG_ABBREV] = ".debug_abbrev",
    [DEBUG_STR] = ".debug_str",           [DEBUG_STR_OFFSETS] = ".debug_str_offsets",
    [DEBUG_RNGLISTS] = ".debug_rnglists", [DEBUG_RANGES] = ".debug_ranges",
    [DEBUG_ADDR] = ".debug_addr",         [DEBUG_ARANGES] = ".debug_aranges",
    [DEBUG_LINE] = ".debug_line",         [DEBUG_LINE_STR] = ".debug_line_str",
};

static int refuse(const char **cause, const char *why)
{
    *cause = why;
    return -EBADMSG;
}

/* The section's bytes as they are stored. *stored is malloc'ed, and may be so after a failure. */
static int read_stored(const struct elf_file *file, const GElf_Shdr *header, uint8_t **stored,
                       const char **cause)
{
    struct stat st = {.st_size = (off_t)file->image_size};
    if (file->has_fd && fstat(file->fd, &st) && is_shortage(errno))
        return -errno;
    uint64_t size = st.st_size;
    if (header->sh_offset > size || header->sh_size > size - header->sh_offset)
        return refuse(cause, CUT_SHORT);
    *stored = large_allocate(header->sh_size);
    if (!*stored)
        return -ENOMEM;
    if (file->image) {
        memcpy(*stored, (const char *)file->image + header->sh_offset, header->sh_size);
        return 0;
    }
    for (size_t done = 0; done < header->sh_size;) {
        ssize_t got = pread(file->fd, *stored + done, header->sh_size - done,
                            (off_t)(header->sh_offset + done));
        if (got <= 0)
            return got && is_shortage(errno) ? -errno : refuse(cause, CUT_SHORT);
        done += got;
    }
    return 0;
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

static int inflate_zlib(struct cursor in, uint8_t *out, size_t size, const char **cause)
{
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    if (!inflater)
        return -ENOMEM;
    enum libdeflate_result result =
        libdeflate_zlib_decompress(inflater, in.at, cursor_left(&in), out, size, NULL);
    libdeflate_free_decompressor(inflater);
    return result == LIBDEFLATE_SUCCESS ? 0 : refuse(cause, DAMAGED);
}

static int inflate_zstd(struct cursor in, uint8_t *out, size_t size, const char **cause)
{
    size_t result = ZSTD_decompress(out, size, in.at, cursor_left(&in));
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        return -ENOMEM;
    return result == size ? 0 : refuse(cause, DAMAGED);
}

static int inflate_section(struct cursor in, Elf64_Chdr header, struct cursor *contents,
                           const char **cause)
{
    if (in.overrun || header.ch_size / RATIO_MAX > cursor_left(&in))
        return refuse(cause, DAMAGED);
    if (header.ch_type != COMPRESSED_ZLIB && header.ch_type != COMPRESSED_ZSTD)
        return refuse(cause, "its debug sections are compressed with neither zlib nor zstd");
    scoped_free uint8_t *out = large_allocate(header.ch_size);
    if (!out)
        return -ENOMEM;
    int err = header.ch_type == COMPRESSED_ZLIB ? inflate_zlib(in, out, header.ch_size, cause)
                                                : inflate_zstd(in, out, header.ch_size, cause);
    if (!err)
        *contents = cursor_over(take_ptr(out), header.ch_size);
    return err;
}

/* Name the section's entry in the cache, without reading all of it. False if it should have none:
 * zstd is too fast to gain. A build ID alone would not do, since tools such as dwz rewrite sections
 * and keep it. But a zlib stream ends with a checksum of its contents. */
static bool name_entry(const struct elf_file *file, const GElf_Shdr *header, bool is_zdebug,
                       char name[ENTRY_NAME_SIZE], size_t *inflated_size)
{
    uint8_t start[sizeof(Elf64_Chdr)];
    uint32_t checksum;
    off_t end = (off_t)(header->sh_offset + header->sh_size);
    if (!file->has_fd || !*file->build_id || header->sh_size < sizeof start + sizeof checksum ||
        pread(file->fd, start, sizeof start, (off_t)header->sh_offset) != sizeof start ||
        pread(file->fd, &checksum, sizeof checksum, end - sizeof checksum) != sizeof checksum)
        return false;

    struct cursor in = cursor_over(start, sizeof start);
    Elf64_Chdr packing = take_header(&in, file, is_zdebug);
    *inflated_size = packing.ch_size;
    snprintf(name, ENTRY_NAME_SIZE, "%s-%" PRIx64 "-%08x.section", file->build_id, header->sh_size,
             checksum);
    return packing.ch_type == COMPRESSED_ZLIB && packing.ch_size >= CACHED_MIN &&
           packing.ch_size <= CACHE_ENTRY_MAX;
}

static bool read_entry(const char *name, size_t inflated_size, struct cursor *contents)
{
    size_t size;
    scoped_free void *cached = cache_read(name, &size);
    if (!cached || size != inflated_size)
        return false;
    *contents = cursor_over(take_ptr(cached), size);
    return true;
}

int elf_file_unpack(const struct elf_file *file, const char *name, struct cursor *contents,
                    const char **cause)
{
    GElf_Shdr header;
    char zdebug[2 * NAME_SIZE];
    snprintf(zdebug, sizeof zdebug, ".z%s", name + 1);
    bool is_zdebug = !elf_file_section(file, name, &header);
    *contents = (struct cursor){0};
    if (is_zdebug && !elf_file_section(file, zdebug, &header))
        return 0;

    char entry[ENTRY_NAME_SIZE];
    size_t inflated_size;
    bool is_compressed = is_zdebug || header.sh_flags & SHF_COMPRESSED;
    bool has_entry = is_compressed && name_entry(file, &header, is_zdebug, entry, &inflated_size);
    if (has_entry && read_entry(entry, inflated_size, contents))
        return 0;

    scoped_free uint8_t *stored = NULL;
    int err = read_stored(file, &header, &stored, cause);
    if (err)
        return err;
    if (!is_compressed) {
        *contents = cursor_over(take_ptr(stored), header.sh_size);
        return 0;
    }
    struct cursor in = cursor_over(stored, header.sh_size);
    Elf64_Chdr packing = take_header(&in, file, is_zdebug);
    err = inflate_section(in, packing, contents, cause);
    if (!err && has_entry)
        cache_write(entry, contents->at, cursor_left(contents));
    return err;
}

int debug_sections_read(struct debug_sections *sections, const struct elf_file *file,
                        const char *suffix, const char **cause)
{
    int err = 0;
    *sections = (struct debug_sections){0};
    for (int i = 0; !err && i < DEBUG_SECTIONS; i++) {
        char name[2 * NAME_SIZE];
        snprintf(name, sizeof name, "%.31s%s", names[i], suffix);
        err = elf_file_unpack(file, name, &sections->bytes[i], cause);
    }
    return err;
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
struct empty_elf {
    Elf64_Ehdr header;
    Elf64_Shdr none, name_table, sections[DEBUG_SECTIONS];
    char names[sizeof names];
};

static struct empty_elf *empty_elf_new(const struct elf_file *like)
{
    struct empty_elf *image = calloc(1, sizeof *image);
    if (!image)
        return NULL;
    gelf_getehdr(like->elf, &image->header);
    /* Each unit states its own address size. */
    image->header.e_ident[EI_CLASS] = ELFCLASS64;
    image->header.e_phoff = image->header.e_phnum = 0;
    image->header.e_shoff = offsetof(struct empty_elf, none);
    image->header.e_shentsize = sizeof(Elf64_Shdr);
    image->header.e_shnum = 2 + DEBUG_SECTIONS;
    image->header.e_shstrndx = 1;
    image->name_table = (Elf64_Shdr){.sh_name = NAME_SIZE - 1, /* an empty name */
                                     .sh_type = SHT_STRTAB,
                                     .sh_offset = offsetof(struct empty_elf, names),
                                     .sh_size = sizeof names};
    memcpy(image->names, names, sizeof names);
    for (int i = 0; i < DEBUG_SECTIONS; i++)
        image->sections[i] = (Elf64_Shdr){i * NAME_SIZE, SHT_PROGBITS, .sh_addralign = 1};
    return image;
}

bool dwarf_view_open(struct dwarf_view *view, const struct debug_sections *sections,
                     const struct elf_file *like)
{
    *view = (struct dwarf_view){0};
    struct empty_elf *image = try_lookup(&view->file.error, empty_elf_new(like));
    if (!image || !elf_file_adopt(&view->file, image, sizeof *image))
        return false;

    for (int i = 0; i < DEBUG_SECTIONS; i++) {
        struct cursor bytes = sections->bytes[i];
        /* libdw refuses a file of nothing but strings, which dwz may well write. */
        if (i == DEBUG_LINE && !cursor_left(&bytes))
            bytes = cursor_over("", 1);
        Elf_Data *data =
            try_lookup(&view->file.error, elf_getdata(elf_getscn(view->file.elf, 2 + i), NULL));
        if (!data)
            return false;
        data->d_buf = (void *)bytes.at;
        data->d_size = cursor_left(&bytes);
    }
    view->dwarf =
        try_lookup(&view->file.error, dwarf_begin_elf(view->file.elf, DWARF_C_READ, NULL));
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
