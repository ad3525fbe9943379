/* libdw reads .debug_frame only together with all the other debug sections of its file, which may
 * be hundreds of megabytes. So it is given a file in memory that has no others. */
#include "unwind/debug_frame.h"

#include "base/cursor.h"
#include "base/error.h"
#include "base/search.h"
#include "os/registers.h"

#define SECTION_NAMES "\0.debug_frame"

struct image {
    Elf64_Ehdr header;
    Elf64_Shdr sections[3];
    char names[16];
    uint8_t bytes[];
};

static void fill_image(struct image *image, const void *bytes, size_t size)
{
    *image = (struct image){
        .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
                               EV_CURRENT},
                   .e_type = ET_DYN,
                   .e_machine = ELF_MACHINE,
                   .e_version = EV_CURRENT,
                   .e_shoff = offsetof(struct image, sections),
                   .e_ehsize = sizeof image->header,
                   .e_shentsize = sizeof *image->sections,
                   .e_shnum = 3,
                   .e_shstrndx = 1},
        .sections[1] = {.sh_type = SHT_STRTAB,
                        .sh_offset = offsetof(struct image, names),
                        .sh_size = sizeof SECTION_NAMES},
        .sections[2] = {.sh_name = 1,
                        .sh_type = SHT_PROGBITS,
                        .sh_offset = offsetof(struct image, bytes),
                        .sh_size = size},
        .names = SECTION_NAMES,
    };
    memcpy(image->bytes, bytes, size);
}

static int compare_starts(const void *a, const void *b)
{
    return COMPARE(((const struct debug_function *)a)->start,
                   ((const struct debug_function *)b)->start);
}

/* The section has no search table. Without this list, libdw would read it to its end for each
 * address that it does not cover. */
static int list_functions(struct debug_frame *section, struct image *image, size_t size)
{
    Elf_Data data = {.d_buf = image->bytes, .d_size = size};
    Dwarf_CFI_Entry entry;
    for (Dwarf_Off at = 0, next;
         dwarf_next_cfi(image->header.e_ident, &data, false, at, &next, &entry) == 0; at = next) {
        if (dwarf_cfi_cie_p(&entry))
            continue;
        struct cursor in = cursor_over(entry.fde.start, entry.fde.end - entry.fde.start);
        struct debug_function function = cursor_read(&in, struct debug_function);
        if (in.overrun)
            continue;
        /* A linker leaves the rules of a function that it has dropped, at address 0. Those of a
         * long one would hide the rules of real code, so they are made to cover nothing. */
        if (function.start == 0) {
            memset(image->bytes + (entry.fde.start - image->bytes), 0, sizeof function);
            continue;
        }
        int err = vec_push(&section->functions, function);
        if (err)
            return err;
    }
    vec_sort(&section->functions, compare_starts);
    return 0;
}

int debug_frame_open(struct debug_frame *section, const void *bytes, size_t size)
{
    struct image *image = section->image = malloc(sizeof *image + size);
    if (!image)
        return fail_memory();
    fill_image(image, bytes, size);
    int err = list_functions(section, image, size);
    if (err)
        return err;

    section->elf = try_lookup(&err, elf_memory(section->image, sizeof *image + size));
    if (section->elf)
        section->dwarf = try_lookup(&err, dwarf_begin_elf(section->elf, DWARF_C_READ, NULL));
    section->rules = try_lookup(&err, dwarf_getcfi(section->dwarf));
    if (!section->rules)
        vec_free(&section->functions);
    return err;
}

void debug_frame_close(struct debug_frame *section)
{
    dwarf_end(section->dwarf);
    elf_end(section->elf);
    free(section->image);
    vec_free(&section->functions);
}

const struct debug_function *debug_frame_find(const struct debug_frame *section, uint64_t address)
{
    const struct debug_function *all = section->functions.at;
    size_t before = count_leading(i, section->functions.count, all[i].start <= address);
    if (before && address - all[before - 1].start < all[before - 1].size)
        return &all[before - 1];
    return NULL;
}
