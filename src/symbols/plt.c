#include "symbols/plt.h"

#include <string.h>

#include "base/cursor.h"
#include "base/error.h"
#include "base/map.h"
#include "base/scope.h"

static const char *const section_names[] = {".plt", ".plt.sec", ".plt.got", ".iplt"};

#if defined(__x86_64__)
enum {
    STUB_ALIGNMENT = 8
};

/* The GOT slot that a stub jumps through: [endbr64] [bnd] jmp *slot(%rip). 0 if none. */
static uint64_t stub_slot(struct cursor code, uint64_t address)
{
    const uint8_t *start = code.at;
    if (cursor_left(&code) > 4 && !memcmp(code.at, "\xf3\x0f\x1e\xfa", 4))
        code.at += 4;
    if (*code.at == 0xf2)
        code.at++;
    if (cursor_read(&code, uint16_t) != 0x25ff)
        return 0;
    int32_t distance = cursor_read(&code, int32_t);
    return address + (code.at - start) + distance;
}

/* A lazy stub is jmp (6 bytes), push (5), jmp. The first one pushes again after 6. */
int plt_pushed(const struct plt *plt, uint64_t address)
{
    uint64_t offset = address - plt->sections[0].start;
    if (offset >= plt->sections[0].size)
        return 0;
    return offset < 16 ? 8 + 8 * (offset >= 6) : 8 * (offset % 16 >= 11);
}
#else
enum {
    STUB_ALIGNMENT = 4
};

/* The GOT slot that a stub jumps through: adrp x16, page; ldr x17, [x16, #offset]. */
static uint64_t stub_slot(struct cursor code, uint64_t address)
{
    uint32_t adrp = cursor_read(&code, uint32_t), ldr = cursor_read(&code, uint32_t);
    if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211)
        return 0;
    uint32_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);
    int64_t distance = (int64_t)((uint64_t)pages << 43) >> 31;
    return (address & ~UINT64_C(0xfff)) + distance + (ldr >> 10 & 0xfff) * 8;
}

/* Only the first stub pushes, with its first instruction. */
int plt_pushed(const struct plt *plt, uint64_t address)
{
    uint64_t offset = address - plt->sections[0].start;
    return offset >= 4 && offset < 32 && offset < plt->sections[0].size ? 16 : 0;
}
#endif

/* Adds a stub for each jump, and files it under its GOT slot. */
static int find_stubs(struct plt *plt, const Elf_Data *code, uint64_t start, struct map *by_slot)
{
    for (size_t at = 0; at < code->d_size; at += STUB_ALIGNMENT) {
        uint64_t slot =
            stub_slot(cursor_over((const char *)code->d_buf + at, code->d_size - at), start + at);
        if (!slot)
            continue;
        size_t size = code->d_size - at < 16 ? code->d_size - at : 16;
        int err = vec_push(&plt->stubs.symbols, (struct symbol){start + at, size, .name = ""});
        if (!err)
            err = map_put(by_slot, slot, plt->stubs.symbols.count);
        if (err)
            return err;
    }
    return 0;
}

/* A relocation of a stub's GOT slot names the function that the stub calls. */
static int name_stubs(struct plt *plt, const struct elf_file *file, const char *relocations,
                      const struct map *by_slot)
{
    int err = 0;
    GElf_Shdr header;
    Elf_Scn *section = elf_file_section(file, ".dynsym", &header);
    Elf_Data *symbols = try_lookup(&err, elf_getdata(section, NULL));
    Elf_Data *data = symbols ? elf_file_data(file, relocations, &err) : NULL;
    GElf_Rela relocation;
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getrela(data, i, &relocation); i++) {
        uint64_t number = map_get(by_slot, relocation.r_offset);
        if (number && gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol))
            plt->stubs.symbols.at[number - 1].name =
                try_lookup(&err, elf_strptr(file->elf, header.sh_link, symbol.st_name)) ?: "";
    }
    return fail_reading(err, "the relocations of the PLT");
}

int plt_read(struct plt *plt, const struct elf_file *file)
{
    scoped(map_free) struct map by_slot = {0};
    GElf_Shdr header;
    int err = 0;
    for (size_t i = 0; i < COUNT_OF(section_names); i++) {
        Elf_Scn *section = elf_file_section(file, section_names[i], &header);
        Elf_Data *code = try_lookup(&err, elf_getdata(section, NULL));
        if (err)
            return fail_reading(err, "the PLT");
        if (!code || !code->d_buf)
            continue;
        plt->sections[i].start = header.sh_addr;
        plt->sections[i].size = header.sh_size;
        err = find_stubs(plt, code, header.sh_addr, &by_slot);
        if (err)
            return err;
    }

    err = name_stubs(plt, file, ".rela.plt", &by_slot);
    /* The few stubs of .plt.got are not worth reading megabytes of relocations for. */
    if (!err && elf_file_section(file, ".rela.dyn", &header) && header.sh_size < 256 << 10)
        err = name_stubs(plt, file, ".rela.dyn", &by_slot);
    symtab_sort(&plt->stubs);
    return err;
}

bool plt_contains(const struct plt *plt, uint64_t address)
{
    for (size_t i = 0; i < COUNT_OF(plt->sections); i++)
        if (address - plt->sections[i].start < plt->sections[i].size)
            return true;
    return false;
}
