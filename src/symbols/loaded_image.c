#include "symbols/loaded_image.h"

#include <stddef.h>
#include <string.h>

#include "base/cursor.h"
#include "base/error.h"
#include "base/scope.h"

enum {
    SEGMENTS_MAX = 32,
    IMAGE_MAX = 1 << 30,
};

/* Section headers are not loaded, so those that libelf and our readers look for are made up. */
enum {
    SECTION_NAMES = 1,
    SECTION_SYMBOLS,
    SECTION_STRINGS,
    SECTION_VERSIONS,
    SECTION_NOTES, /* one for each segment, used or not */
    SECTIONS = SECTION_NOTES + SEGMENTS_MAX,
};

static const char section_names[SECTION_NOTES][16] = {
    [SECTION_SYMBOLS] = ".dynsym",
    [SECTION_STRINGS] = ".dynstr",
    [SECTION_VERSIONS] = ".gnu.version",
};

/* What is appended to the segments. */
struct trailer {
    Elf64_Shdr sections[SECTIONS];
    char names[sizeof section_names];
};

struct image {
    int memory; /* the descriptor to read from */
    int *error; /* where a shortage is kept */
    Elf64_Ehdr header;
    Elf64_Phdr segments[SEGMENTS_MAX];
    uint64_t bias; /* what the loader has added to the file's addresses */
    uint8_t *bytes;
    size_t size; /* without the trailer */
};

static bool read_memory(const struct image *image, void *out, size_t size, uint64_t address)
{
    return try_lookup(image->error,
                      pread(image->memory, out, size, (off_t)address) == (ssize_t)size);
}

/* A writable segment holds the program's data, of which only the dynamic section is needed. */
static bool is_wanted(const Elf64_Phdr *segment)
{
    if (segment->p_type == PT_LOAD)
        return segment->p_flags & PF_X || !(segment->p_flags & PF_W);
    return segment->p_type == PT_DYNAMIC;
}

static bool read_headers(struct image *image, uint64_t base)
{
    Elf64_Ehdr *header = &image->header;
    if (!read_memory(image, header, sizeof *header, base) ||
        memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64 ||
        header->e_ident[EI_DATA] != ELFDATA2LSB || header->e_phnum > SEGMENTS_MAX ||
        !read_memory(image, image->segments, header->e_phnum * sizeof *image->segments,
                     base + header->e_phoff))
        return false;

    bool has_bias = false;
    for (int i = 0; i < image->header.e_phnum; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type == PT_LOAD && !has_bias) {
            image->bias = base - (segment->p_vaddr - segment->p_offset);
            has_bias = true;
        }
        if (!is_wanted(segment))
            continue;
        if (segment->p_offset > IMAGE_MAX || segment->p_filesz > IMAGE_MAX - segment->p_offset)
            return false;
        if (segment->p_offset + segment->p_filesz > image->size)
            image->size = segment->p_offset + segment->p_filesz;
    }
    image->size = (image->size + 7) & ~(size_t)7;
    return has_bias && image->size >= sizeof *header;
}

/* The offset in the image of a table that the dynamic section points to, or 0. glibc's loader
 * relocates some of those pointers in place, and musl's none. */
static uint64_t offset_of(const struct image *image, uint64_t pointer)
{
    uint64_t address = pointer >= image->bias ? pointer - image->bias : pointer;
    for (int i = 0; i < image->header.e_phnum; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type == PT_LOAD && is_wanted(segment) &&
            address - segment->p_vaddr < segment->p_filesz)
            return address - segment->p_vaddr + segment->p_offset;
    }
    return 0;
}

static uint64_t dynamic_value(struct cursor dynamic, int64_t tag)
{
    for (Elf64_Dyn entry; (entry = cursor_read(&dynamic, Elf64_Dyn)).d_tag != DT_NULL;)
        if (entry.d_tag == tag)
            return entry.d_un.d_val;
    return 0;
}

/* Nothing states the symbol table's size, but another of the loader's tables always follows it. */
static uint64_t count_symbols(const struct image *image, struct cursor dynamic, uint64_t symbols)
{
    static const int64_t tables[] = {DT_STRTAB, DT_HASH,    DT_GNU_HASH, DT_VERSYM,
                                     DT_VERDEF, DT_VERNEED, DT_RELA,     DT_JMPREL};
    uint64_t end = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        uint64_t offset = offset_of(image, dynamic_value(dynamic, tables[i]));
        if (offset > symbols && offset < end)
            end = offset;
    }
    return symbols && end != UINT64_MAX ? (end - symbols) / sizeof(Elf64_Sym) : 0;
}

/* The section stays empty unless it lies within the image. */
static void describe_section(const struct image *image, struct trailer *trailer, int index,
                             Elf64_Shdr section)
{
    section.sh_name = index < SECTION_NOTES ? index * sizeof *section_names : 0;
    if (section.sh_offset && section.sh_size && section.sh_offset < image->size &&
        section.sh_size <= image->size - section.sh_offset)
        trailer->sections[index] = section;
}

static void describe_symbols(const struct image *image, struct trailer *trailer,
                             struct cursor dynamic)
{
    uint64_t symbols = offset_of(image, dynamic_value(dynamic, DT_SYMTAB));
    uint64_t count = count_symbols(image, dynamic, symbols);
    describe_section(image, trailer, SECTION_SYMBOLS,
                     (Elf64_Shdr){0, SHT_DYNSYM, .sh_offset = symbols, count * sizeof(Elf64_Sym),
                                  .sh_link = SECTION_STRINGS});
    describe_section(image, trailer, SECTION_STRINGS,
                     (Elf64_Shdr){0, SHT_STRTAB,
                                  .sh_offset = offset_of(image, dynamic_value(dynamic, DT_STRTAB)),
                                  dynamic_value(dynamic, DT_STRSZ)});
    describe_section(image, trailer, SECTION_VERSIONS,
                     (Elf64_Shdr){0, SHT_GNU_versym,
                                  .sh_offset = offset_of(image, dynamic_value(dynamic, DT_VERSYM)),
                                  count * sizeof(Elf64_Versym)});
}

static void add_sections(struct image *image)
{
    struct trailer trailer = {0};
    memcpy(trailer.names, section_names, sizeof section_names);
    trailer.sections[SECTION_NAMES] =
        (Elf64_Shdr){0, SHT_STRTAB, .sh_offset = image->size + offsetof(struct trailer, names),
                     sizeof section_names};
    for (int i = 0; i < image->header.e_phnum; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        if (segment->p_type == PT_DYNAMIC)
            describe_symbols(image, &trailer,
                             cursor_over(image->bytes + segment->p_offset, segment->p_filesz));
        if (segment->p_type == PT_NOTE)
            describe_section(image, &trailer, SECTION_NOTES + i,
                             (Elf64_Shdr){0, SHT_NOTE, .sh_offset = segment->p_offset,
                                          segment->p_filesz, .sh_addralign = segment->p_align});
    }

    image->header.e_shoff = image->size;
    image->header.e_shentsize = sizeof(Elf64_Shdr);
    image->header.e_shnum = SECTIONS;
    image->header.e_shstrndx = SECTION_NAMES;
    memcpy(image->bytes, &image->header, sizeof image->header);
    memcpy(image->bytes + image->size, &trailer, sizeof trailer);
}

bool loaded_image_read(struct elf_file *file, int memory, uint64_t base)
{
    struct image image = {memory, &file->error};
    *file = (struct elf_file){0};
    if (!read_headers(&image, base))
        return false;
    size_t size = image.size + sizeof(struct trailer);
    scoped_free uint8_t *bytes = image.bytes = try_lookup(&file->error, calloc(1, size));
    if (!bytes)
        return false;

    for (int i = 0; i < image.header.e_phnum; i++) {
        const Elf64_Phdr *segment = &image.segments[i];
        if (is_wanted(segment) && !read_memory(&image, bytes + segment->p_offset, segment->p_filesz,
                                               image.bias + segment->p_vaddr))
            return false;
    }
    add_sections(&image);
    return elf_file_adopt(file, take_ptr(bytes), size);
}
