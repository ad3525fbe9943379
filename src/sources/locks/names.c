#include "sources/locks/names.h"

#include <inttypes.h>

#include "base/scope.h"
#include "symbols/demangle.h"

/* The module of a mapping of code, and the address in it that a running one has. NULL if unknown.
 */
static const struct module *locate(struct collector *c, const struct mapping *mapping,
                                   uint64_t *address)
{
    if (!mapping)
        return NULL;
    uint64_t start = mapping->start;
    const struct module *module = frames_module(&c->frames, mapping, &start);
    if (!module || !module->file.elf)
        return NULL;
    /* A segment of code need not begin where its first page does. */
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(module->file.elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
            start < segment.p_offset + segment.p_filesz) {
            *address += start - mapping->start + segment.p_vaddr - segment.p_offset;
            return module;
        }
    }
    return NULL;
}

static bool is_in_segment(const struct module *module, uint64_t address)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(module->file.elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_memsz)
            return true;
    return false;
}

/* The symbol of the variable that holds this address, or NULL. The module has read this table. */
static const char *find_variable(const struct elf_file *file, uint64_t address, uint64_t *offset)
{
    GElf_Shdr header;
    Elf_Scn *section =
        elf_file_section(file, ".symtab", &header) ?: elf_file_section(file, ".dynsym", &header);
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        *offset = address - symbol.st_value;
        if (GELF_ST_TYPE(symbol.st_info) == STT_OBJECT && *offset < symbol.st_size)
            return elf_strptr(file->elf, header.sh_link, symbol.st_name);
    }
    return NULL;
}

static void write_name(struct collector *c, const char *prefix, const char *symbol, uint64_t offset,
                       char name[LOCK_NAME_MAX])
{
    scoped_free char *plain = output_allocated(&c->out, demangle(symbol));
    int length = snprintf(name, LOCK_NAME_MAX, "%s%.160s", prefix, plain ?: symbol);
    /* GCC numbers a function's static variables, and differently from one build to the next. */
    char *dot = strrchr(name, '.');
    if (dot && !strstr(name, ".so.") && !dot[1 + strspn(dot + 1, "0123456789")]) {
        *dot = '\0';
        length = (int)(dot - name);
    }
    if (offset)
        snprintf(name + length, LOCK_NAME_MAX - length, "+0x%" PRIx64, offset);
    /* It becomes a label, and a newline would end that. */
    for (char *at = name; (at = strchr(at, '\n'));)
        *at = ' ';
}

/* The same as locate(), for a variable. A module's variables follow its code. */
static const struct module *locate_variable(struct collector *c, const struct process *process,
                                            uint64_t *address)
{
    const struct mapping *below = NULL;
    vec_each (mapping, &process->code.mappings)
        if (mapping->origin && mapping->start <= *address)
            below = mapping;
    const struct module *module = locate(c, below, address);
    return module && is_in_segment(module, *address) ? module : NULL;
}

static void name_by_variable(struct collector *c, const struct module *module, uint64_t address,
                             char name[LOCK_NAME_MAX])
{
    uint64_t offset;
    const char *symbol = find_variable(&module->symbol_file, address, &offset)
                             ?: find_variable(&module->file, address, &offset);
    if (symbol)
        write_name(c, "", symbol, offset, name);
    else
        write_name(c, "", basename(module->path), address, name);
}

static bool name_by_maker(struct collector *c, const struct process *process, uint64_t address,
                          char name[LOCK_NAME_MAX])
{
    const struct module *module =
        locate(c, code_map_find(&process->code, address, c->out.time), &address);
    if (!module)
        return false;
    struct place place = module_describe(module, address - 1);
    if (*place.name)
        write_name(c, "made in ", place.name, address - place.function_start, name);
    else
        write_name(c, "made in ", basename(module->path), address, name);
    return true;
}

bool lock_name(struct collector *c, struct process *process, uint64_t address, uint64_t made_at,
               char name[LOCK_NAME_MAX])
{
    frames_space(&c->frames, process);
    uint64_t in_module = address;
    const struct module *module = locate_variable(c, process, &in_module);
    if (module)
        name_by_variable(c, module, in_module, name);
    else if (!name_by_maker(c, process, made_at, name))
        snprintf(name, LOCK_NAME_MAX, "0x%" PRIx64, address);
    return !module || strncmp(basename(module->path), "libownperf", 10) != 0;
}
