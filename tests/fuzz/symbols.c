/* What a program's files hold is arbitrary: the index of a .dwp package, a compressed section, a
 * symbol, the list of units, and the headers that a library is rebuilt from. */
#include <link.h>
#include <sys/mman.h>

#include "fuzz/fuzz.h"
#include "symbols/demangle.h"
#include "symbols/loaded_image.h"
#include "symbols/split.h"
#include "symbols/supplement.h"
#include "symbols/symtab.h"
#include "symbols/units.h"

enum {
    PACKAGE_INDEX = 'i',
    COMPRESSED = 'c', /* a .debug_sup section */
    SYMBOL = 's',
    MEMORY = 'm',
    ARANGES = 'a',
    UNIT_ID = 5,
    MEMORY_SIZE = 1 << 16,
};

static bool select_unit(struct cursor index)
{
    static const uint8_t bytes[64];
    struct debug_sections sections;
    for (int i = 0; i < DEBUG_SECTIONS; i++)
        sections.bytes[i] = cursor_over(bytes, sizeof bytes);
    bool found = split_select_unit(index, UNIT_ID, &sections);
    for (struct cursor *part = sections.bytes; part < sections.bytes + DEBUG_SECTIONS; part++)
        CHECK(!part->at || (part->at >= bytes && part->end <= bytes + sizeof bytes));
    return found;
}

static bool read_link(struct cursor contents)
{
    struct image {
        Elf64_Ehdr header;
        Elf64_Shdr sections[3];
        char names[16];
    };
    size_t size = cursor_left(&contents);
    struct image *image = malloc(sizeof *image + size);
    *image = (struct image){
        {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
         .e_version = EV_CURRENT,
         .e_shoff = offsetof(struct image, sections),
         .e_shentsize = sizeof(Elf64_Shdr),
         .e_shnum = 3,
         .e_shstrndx = 1},
        {{0},
         {0, SHT_STRTAB, .sh_offset = offsetof(struct image, names), sizeof image->names},
         {1, SHT_PROGBITS, SHF_COMPRESSED, .sh_offset = sizeof *image, size}},
        "\0.debug_sup"};
    memcpy(image + 1, contents.at, size);

    scoped(elf_file_close) struct elf_file file;
    struct supplement_link link;
    CHECK(elf_file_adopt(&file, image, sizeof *image + size));
    return supplement_link_read(&file, &link) && !strcmp(link.id, "abcd");
}

static bool name_symbol(struct cursor bytes)
{
    scoped_free char *symbol = take_text(&bytes);
    scoped_free char *name = demangle(symbol);
    scoped_free char *parameters = demangle_parameters(symbol);
    scoped_free char *unique_part = demangle_unique_part(symbol);
    CHECK(name && parameters && unique_part);
    return strstr(name, "::");
}

static bool rebuild(struct cursor bytes)
{
    scoped_fd int memory = memfd_create("memory", MFD_CLOEXEC);
    CHECK(write(memory, bytes.at, cursor_left(&bytes)) >= 0 && !ftruncate(memory, MEMORY_SIZE));
    scoped(elf_file_close) struct elf_file file;
    scoped(symtab_free) struct symtab table = {0};
    if (!loaded_image_read(&file, memory, 0))
        return false;
    OK(symtab_add_file(&table, &file));
    symtab_sort(&table);
    const struct symbol *symbol = symtab_find(&table, 0x100, 0);
    return symbol && !strcmp(symbol->name, "entry");
}

static bool list_units(struct cursor aranges)
{
    scoped(single_units_free) struct single_units units = {0};
    OK(single_units_list(&units, aranges));
    const struct unit_range *range = single_units_find(&units, 0x110);
    CHECK(!range || (range->start <= 0x110 && range->end > 0x110));
    return range;
}

static bool run(struct cursor input)
{
    bool is_valid = true;
    for (struct part p; next_part(&input, &p);)
        is_valid &= p.tag == PACKAGE_INDEX ? select_unit(p.bytes)
                    : p.tag == COMPRESSED  ? read_link(p.bytes)
                    : p.tag == ARANGES     ? list_units(p.bytes)
                    : p.tag == SYMBOL      ? name_symbol(p.bytes)
                                           : p.tag == MEMORY && rebuild(p.bytes);
    return is_valid;
}

static void sow_library(void)
{
    struct library {
        Elf64_Ehdr header;
        Elf64_Phdr segments[2];
        Elf64_Dyn dynamic[4];
        Elf64_Sym symbols[2];
        char strings[8];
    };
    static const struct library library = {
        {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
         .e_version = EV_CURRENT,
         .e_phoff = offsetof(struct library, segments),
         .e_phentsize = sizeof(Elf64_Phdr),
         .e_phnum = 2},
        {{PT_LOAD, PF_R | PF_X, .p_filesz = sizeof library},
         {PT_DYNAMIC, PF_R, offsetof(struct library, dynamic), offsetof(struct library, dynamic),
          .p_filesz = sizeof library.dynamic}},
        {{DT_SYMTAB, {offsetof(struct library, symbols)}},
         {DT_STRTAB, {offsetof(struct library, strings)}},
         {DT_STRSZ, {sizeof library.strings}}},
        {{0}, {1, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 1, 0x100, 16}},
        "\0entry"};
    seed_part(MEMORY, &library, sizeof library);
    seed_end();
}

static void sow(void)
{
    /* Two columns, one unit and two slots; the IDs, the rows, the columns, offsets and sizes. */
    static const uint32_t index[] = {5, 2, 1, 2, 0, 0, UNIT_ID, 0, 0, 1, 1, 3, 8, 16, 24, 32};
    seed_part(PACKAGE_INDEX, index, sizeof index);
    seed_end();

    /* The length, version 2, the unit's offset and the size of an address; a range, and the end. */
    static const uint32_t aranges[] = {44, 2, 8 << 16, 0, 0x100, 0, 0x20, 0, 0, 0, 0, 0};
    seed_part(ARANGES, aranges, sizeof aranges);
    seed_end();

    /* A zstd frame with one block that is not compressed. */
    SEED_PART(COMPRESSED, Elf64_Chdr, 2, 0, 8, 1);
    seed_more("\x28\xb5\x2f\xfd\x20\x08\x41\0\0"
              "\5\0\0x\0\2\xab\xcd",
              17);
    seed_end();

    seed_text(SYMBOL, "_ZNK2db5TableIiE4scanEPKc._omp_fn.1.lto_priv.0@@V1");
    seed_text(SYMBOL, "_ZN3app4main17h0123456789abcdefE.llvm.12");
    seed_text(SYMBOL, "_ZN2db4scanIJ3c0");
    seed_end();
    sow_library();
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 1500};
