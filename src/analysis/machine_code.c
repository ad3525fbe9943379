#include "analysis/machine_code.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "analysis/short_name.h"
#include "base/scope.h"
#include "base/search.h"
#include "os/clock.h"
#include "symbols/demangle.h"

enum {
    BODY_BYTES_MAX = 4 << 20,
};

/* The section with code at the address, or with `address` 0 any. A debug file has none. */
static Elf_Scn *code_section(const struct elf_file *file, uint64_t address, GElf_Shdr *header)
{
    for (Elf_Scn *section = NULL; file->elf && (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type == SHT_PROGBITS &&
            header->sh_flags & SHF_EXECINSTR &&
            (!address || address - header->sh_addr < header->sh_size))
            return section;
    return NULL;
}

static const char *why_no_file(const struct machine_code *code)
{
    const struct profile_module *module = code->module;
    if (module->kind == MODULE_KERNEL || !strcmp(module->path, "[vdso]"))
        return "The kernel's code is not recorded";
    if (!*module->path)
        return "It stands for something other than code";
    if (code->files.program.elf)
        return "Its file has no table of sections";
    if (!*module->build_id)
        return "Its file has gone, or has changed since the recording. Record again";
    return "Its file has gone, or is no longer the build that ran. Record again, or give "
           "--symbols DIR with a copy of that build";
}

int machine_code_open(struct machine_code *code, const struct ownperf_profile *p, uint32_t module)
{
    struct module_files *files = &code->files;
    code->module = &p->code.modules.at[module];
    if (code->module->kind == MODULE_RUNTIME)
        return 0;
    int err = module_files_open(files, p, module, MODULE_NEEDS_NAMES | MODULE_NEEDS_CODE);
    if (err)
        return fail_reading(err, code->module->name);

    GElf_Shdr section;
    GElf_Ehdr header;
    code->file = code_section(&files->program, 0, &section) ? &files->program : &files->debug;
    if (!code_section(code->file, 0, &section) || !gelf_getehdr(code->file->elf, &header)) {
        code->file = NULL;
        code->obstacle = why_no_file(code);
        return 0;
    }
    struct stat st;
    if (try_lookup(&err, fstat(code->file->fd, &st) == 0))
        code->modified = st.st_mtim.tv_sec * NS_PER_S + st.st_mtim.tv_nsec;
    if (!err)
        err = cfi_open(&code->cfi, code->file->elf);
    if (!err)
        err = plt_read(&code->plt, code->file);
    if (err)
        return fail_reading(err, code->module->name);
    return disassembler_open(&code->disassembler, header.e_machine, &code->obstacle);
}

void machine_code_close(struct machine_code *code)
{
    disassembler_close(&code->disassembler);
    symtab_free(&code->plt.stubs);
    cfi_close(&code->cfi);
    module_files_close(&code->files);
    memset(code, 0, sizeof *code);
}

uint64_t machine_code_address(const struct machine_code *code, const struct profile_frame *frame)
{
    uint64_t address = frame->address;
    if (code->module->kind == MODULE_UNREAD && code->file)
        elf_file_address(code->file, address, &address);
    return address;
}

struct extent {
    uint64_t start, end;
    bool is_exact; /* or else `end` is only a limit */
};

/* Without a symbol, a function with call-frame rules runs up to the next one that has any. */
static struct extent find_extent(const struct machine_code *code, uint64_t start, uint64_t last)
{
    const struct cfi *cfi = &code->cfi;
    const struct symbol *symbol = symtab_find(&code->plt.stubs, last, 0);
    if (!symbol)
        symbol = symtab_find(&code->files.symbols, last, 0);
    if (symbol)
        return (struct extent){symbol->start, symbol->start + symbol->size, true};
    size_t next = count_leading(i, cfi->index_count, cfi->index_base + cfi->index[i].start <= last);
    if (next == cfi->index_count)
        return (struct extent){start, UINT64_MAX};
    return (struct extent){start, cfi->index_base + cfi->index[next].start,
                           cfi_function_start(cfi, last) == start};
}

/* Where the end is not known, stop at the first return or jump after the last sample. */
static int decode_extent(const struct machine_code *code, const uint8_t *bytes,
                         struct extent extent, uint64_t last, struct body *body)
{
    for (uint64_t at = extent.start; at < extent.end;) {
        struct disassembled next =
            disassemble(&code->disassembler, bytes + (at - extent.start), extent.end - at, at);
        if (vec_push(&body->instructions, next))
            return -ENOMEM;
        at += next.length;
        if (!extent.is_exact && next.ends_flow && at > last)
            break;
    }
    return 0;
}

static int decode_generated(struct machine_code *code, const struct profile_symbol *symbol,
                            struct body *body)
{
    disassembler_close(&code->disassembler);
    int err = disassembler_open(&code->disassembler, symbol->machine, &code->obstacle);
    if (err || code->obstacle)
        return err;
    size_t size = strlen(symbol->machine_code) / 2;
    scoped_free uint8_t *bytes = malloc(size + 1);
    if (!bytes)
        return fail_memory();
    for (size_t i = 0; i < size; i++) {
        const char *digits = symbol->machine_code + 2 * i;
        bytes[i] = strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16);
    }
    return decode_extent(code, bytes, (struct extent){0, size, true}, 0, body);
}

int machine_code_decode(struct machine_code *code, const struct profile_symbol *symbol,
                        uint64_t last, struct body *body)
{
    if (symbol->machine_code)
        return decode_generated(code, symbol, body);
    if (!code->file || code->obstacle)
        return 0;
    /* Of a file that could not be read while it ran, no function's start was recorded. */
    uint64_t start = symbol->start;
    if (code->module->kind == MODULE_UNREAD)
        start = cfi_function_start(&code->cfi, last) ?: last;
    struct extent extent = find_extent(code, start, last);

    int err = 0;
    GElf_Shdr header;
    Elf_Scn *section = code_section(code->file, extent.start, &header);
    if (!section || extent.start < header.sh_addr || extent.end <= extent.start)
        return 0;
    uint64_t offset = extent.start - header.sh_addr;
    size_t size = MIN(MIN(extent.end - extent.start, header.sh_size - offset), BODY_BYTES_MAX);
    Elf_Data *data =
        try_lookup(&err, elf_getdata_rawchunk(code->file->elf, (int64_t)(header.sh_offset + offset),
                                              size, ELF_T_BYTE));
    if (!data)
        return fail_reading(err, code->module->name);
    extent.end = extent.start + size;
    return decode_extent(code, data->d_buf, extent, last, body);
}

void body_free(struct body *body)
{
    vec_free(&body->instructions);
}

size_t body_find(const struct body *body, uint64_t address)
{
    const struct disassembled *all = body->instructions.at;
    size_t count = body->instructions.count;
    size_t after = count_leading(i, count, all[i].address <= address);
    return after && address - all[after - 1].address < all[after - 1].length ? after - 1 : count;
}

/* What the loader puts in a slot: the address of a function of another module, whose symbol is then
 * *name, or that of one of this module, which is *target. */
static int look_up_slot(const struct elf_file *file, uint64_t slot, const char **name,
                        uint64_t *target)
{
    int err = 0;
    GElf_Shdr header;
    Elf_Scn *section = elf_file_section(file, ".dynsym", &header);
    Elf_Data *symbols = try_lookup(&err, elf_getdata(section, NULL));
    Elf_Data *data = symbols ? elf_file_data(file, ".rela.dyn", &err) : NULL;
    GElf_Rela relocation;
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getrela(data, i, &relocation); i++) {
        if (relocation.r_offset != slot)
            continue;
        /* Any other slot is a variable, which the program may have changed. */
        GElf_Shdr got;
        if (!elf_file_section(file, ".got", &got) || slot - got.sh_addr >= got.sh_size)
            break;
        if (GELF_R_TYPE(relocation.r_info) == R_X86_64_RELATIVE)
            *target = relocation.r_addend;
        else if (gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol))
            *name = try_lookup(&err, elf_strptr(file->elf, header.sh_link, symbol.st_name));
        break;
    }
    return fail_reading(err, "relocations");
}

int machine_code_name_target(const struct machine_code *code, const struct disassembled *branch,
                             char *name, size_t size)
{
    const char *symbol = NULL, *suffix = "";
    uint64_t target = branch->target, distance = 0;
    *name = '\0';
    if (!code->file)
        return 0;
    int err = branch->slot ? look_up_slot(code->file, branch->slot, &symbol, &target) : 0;
    if (err || (!symbol && !target))
        return err;

    const struct symbol *stub = symtab_find(&code->plt.stubs, target, 0);
    const struct symbol *function = symtab_find(&code->files.symbols, target, target);
    if (stub) {
        symbol = stub->name;
        suffix = "@plt";
    } else if (function) {
        symbol = function->name;
        distance = target - function->start;
    }
    if (!symbol || !*symbol) {
        if (target)
            snprintf(name, size, "%s+0x%" PRIx64, code->module->name, target);
        return 0;
    }
    char room[SHORT_NAME_MAX], offset[24] = "";
    scoped_free char *plain = demangle(symbol);
    if (!plain)
        return fail_memory();
    if (distance)
        snprintf(offset, sizeof offset, "+0x%" PRIx64, distance);
    snprintf(name, size, "%s%s%s", short_name(plain, room), suffix, offset);
    return 0;
}
