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

static int read_bytes(const struct elf_file *file, uint8_t *out, size_t size, uint64_t offset,
                      const char **cause)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, out + done, size - done, (off_t)(offset + done));
        if (got <= 0)
            return got && is_shortage(errno) ? -errno : refuse(cause, CUT_SHORT);
        done += got;
    }
    return 0;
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
    return read_bytes(file, *stored, header->sh_size, header->sh_offset, cause);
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
    return packing.ch_type == COMPRESSED_ZLIB && packing.ch_size >= LARGE_SECTION &&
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

/* Find out whether parts of a section can be read by themselves. Returns its size if so, or 0. */
static size_t find_unread(struct unread_section *unread, const struct elf_file *file,
                          const char *name)
{
    GElf_Shdr header;
    struct stat st;
    if (!file->has_fd || !elf_file_section(file, name, &header))
        return 0;
    if (!(header.sh_flags & SHF_COMPRESSED)) {
        if (header.sh_size < LARGE_SECTION || fstat(file->fd, &st) ||
            header.sh_size > (uint64_t)st.st_size || header.sh_offset > st.st_size - header.sh_size)
            return 0;
        *unread = (struct unread_section){SECTION_IN_FILE, header.sh_offset};
        return header.sh_size;
    }

    char entry_name[ENTRY_NAME_SIZE];
    size_t inflated_size, size;
    if (!name_entry(file, &header, false, entry_name, &inflated_size))
        return 0;
    scoped_fd int entry = cache_open(entry_name, &size);
    if (entry < 0 || size != inflated_size)
        return 0;
    *unread = (struct unread_section){SECTION_IN_CACHE, .cache_entry = take_fd(entry)};
    return size;
}

int debug_sections_prepare(struct debug_sections *sections, const struct elf_file *file,
                           const char **cause)
{
    /* Without that section, finding a unit takes reading them all. */
    bool lists_units = elf_file_section(file, names[DEBUG_ARANGES], NULL);
    *sections = (struct debug_sections){0};
    for (int i = 0; i < DEBUG_SECTIONS; i++) {
        bool has_parts = lists_units && (i == DEBUG_INFO || i == DEBUG_ABBREV || i == DEBUG_LINE);
        size_t size = has_parts ? find_unread(&sections->unread[i], file, names[i]) : 0;
        if (!size) {
            int err = elf_file_unpack(file, names[i], &sections->bytes[i], cause);
            if (err)
                return err;
            continue;
        }
        /* Pages that are never written take no memory. */
        void *zeros = calloc(1, size + 1);
        if (!zeros)
            return -ENOMEM;
        sections->bytes[i] = cursor_over(zeros, size);
    }
    return 0;
}

static void mark_as_read(struct unread_section *unread)
{
    if (unread->place == SECTION_IN_CACHE)
        close(unread->cache_entry);
    *unread = (struct unread_section){0};
}

/* For a damaged entry, which this also replaces. libdw points at the old bytes, so they must stay
 * where they are. */
static int inflate_again(const struct elf_file *file, const char *name, struct cursor bytes,
                         const char **cause)
{
    struct cursor whole;
    int err = elf_file_unpack(file, name, &whole, cause);
    scoped_free void *inflated = (void *)whole.at;
    if (err)
        return err;
    if (!inflated || cursor_left(&whole) != cursor_left(&bytes))
        return refuse(cause, DAMAGED);
    memcpy((void *)bytes.at, inflated, cursor_left(&bytes));
    return 0;
}

int debug_sections_fill(struct debug_sections *sections, enum debug_section section,
                        uint64_t offset, uint64_t size, const struct elf_file *file,
                        const char **cause)
{
    struct unread_section *unread = &sections->unread[section];
    struct cursor all = sections->bytes[section];
    uint8_t *bytes = (uint8_t *)all.at;
    bool has_all = size == cursor_left(&all);
    int err = 0;
    if (has_all && unread->place != SECTION_IS_READ)
        prefer_huge_pages(bytes, size);
    if (unread->place == SECTION_IN_FILE) {
        err = read_bytes(file, bytes + offset, size, unread->file_offset + offset, cause);
    } else if (unread->place == SECTION_IN_CACHE &&
               !cache_read_part(unread->cache_entry, bytes, cursor_left(&all), offset, size)) {
        err = inflate_again(file, names[section], all, cause);
        has_all = true;
    }
    if (!err && has_all)
        mark_as_read(unread);
    return err;
}

void debug_sections_free(struct debug_sections *sections)
{
    for (int i = 0; i < DEBUG_SECTIONS; i++) {
        mark_as_read(&sections->unread[i]);
        free((void *)sections->bytes[i].at);
    }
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
