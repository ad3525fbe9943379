#include "collect/module.h"

#include <string.h>

#include "base/scope.h"
#include "collect/provider.h"
#include "symbols/debug_file.h"
#include "symbols/sections.h"

static size_t section_size(const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    return elf_file_section(file, name, &header) ? header.sh_size : 0;
}

static int read_symbols(struct module *m, const char *root)
{
    if (!section_size(&m->file, ".symtab") &&
        !debug_file_by_build_id(&m->symbol_file, m->file.build_id, root) &&
        !debug_file_by_link(&m->symbol_file, &m->file, m->path, root))
        debug_file_embedded(&m->symbol_file, &m->file);
    /* For want of a descriptor, names are left to whoever reads the recording. */
    if (m->symbol_file.error == -ENOMEM)
        return -ENOMEM;

    int err = symtab_add_file(&m->symbols, &m->file);
    if (!err)
        err = symtab_add_file(&m->symbols, &m->symbol_file);
    if (!err)
        err = plt_read(&m->plt, &m->file);
    symtab_sort(&m->symbols);
    m->memory += 128 * m->symbols.symbols.count;
    return err ?: symtab_find_labels(&m->symbols, &m->file);
}

static int read_table(struct module *m, const struct providers *providers)
{
    int err = 0;
    size_t bytes = 0;
    for (size_t i = 0; providers && i < providers->count && !err && !m->table; i++) {
        m->table_provider = providers->at[i]->ops;
        if (m->table_provider->open_table)
            err = m->table_provider->open_table(&m->file, &m->table, &bytes);
    }
    m->memory += bytes;
    return err;
}

/* A section that is damaged is done without. */
static int read_debug_frame(struct module *m, const struct elf_file *file)
{
    struct cursor contents = {0};
    const char *cause;
    int err = elf_file_unpack(file, ".debug_frame", &contents, &cause);
    scoped_free void *bytes = (void *)contents.at;
    if (err || !bytes)
        return err == -ENOMEM ? err : 0;
    m->memory += cursor_left(&contents);
    return debug_frame_open(&m->cfi.debug, bytes, cursor_left(&contents));
}

/* A provider's table takes the place of .debug_frame. Go's, for one, knows nothing of the switches
 * between its stacks. */
static int read_rules(struct module *m, const struct providers *providers)
{
    GElf_Ehdr header;
    if (!gelf_getehdr(m->file.elf, &header) || header.e_machine != ELF_MACHINE)
        return 0;
    m->entry = header.e_entry;
    m->memory += section_size(&m->file, ".eh_frame");
    int err = cfi_open(&m->cfi, m->file.elf);
    if (!err)
        err = read_table(m, providers);
    if (!err && !m->table)
        err = read_debug_frame(m, &m->file);
    if (!err && !m->table && !m->cfi.debug.image)
        err = read_debug_frame(m, &m->symbol_file);
    return err;
}

/* libelf keeps what the first call reads, so later ones work after the file has been closed. */
static bool find_dynamic_symbol(const struct elf_file *file, const char *wanted, bool is_defined,
                                GElf_Sym *symbol)
{
    GElf_Shdr header;
    Elf_Scn *section = elf_file_section(file, ".dynsym", &header);
    Elf_Data *symbols = section ? elf_getdata(section, NULL) : NULL;
    Elf_Data *names = symbols ? elf_getdata(elf_getscn(file->elf, header.sh_link), NULL) : NULL;
    const size_t size = strlen(wanted) + 1;
    for (int i = 1; names && names->d_buf && gelf_getsym(symbols, i, symbol); i++) {
        if ((symbol->st_shndx != SHN_UNDEF) == is_defined &&
            symbol->st_name + size <= names->d_size &&
            !memcmp((const char *)names->d_buf + symbol->st_name, wanted, size))
            return true;
    }
    return false;
}

/* C puts its tracepoints in a section. C++ cannot, but imports the function that loads them. */
static bool has_tracepoints(const struct elf_file *file)
{
    GElf_Sym symbol;
    if (find_dynamic_symbol(file, "ownperf_inline_load", false, &symbol))
        return true;
    return elf_file_section(file, "ownperf_sites", NULL);
}

uint64_t module_export(const struct module *m, const char *name)
{
    GElf_Sym symbol;
    bool is_listed = m->file.elf && find_dynamic_symbol(&m->file, name, true, &symbol);
    return is_listed ? symbol.st_value : 0;
}

static int read_file(struct module *m, const char *root, const struct providers *providers)
{
    memcpy(m->build_id, m->file.build_id, sizeof m->build_id);
    m->memory = m->file.image_size;
    int err = read_symbols(m, root);
    if (!err)
        err = read_rules(m, providers);
    m->has_tracepoints = has_tracepoints(&m->file);
    elf_file_done_reading(&m->symbol_file);
    elf_file_done_reading(&m->file);
    return err;
}

struct module *module_load(struct elf_file *file, const char *path, const char *root,
                           const struct providers *providers)
{
    struct module *m = calloc(1, sizeof *m);
    if (!m) {
        elf_file_close(file);
        return NULL;
    }
    m->file = *file;
    *file = (struct elf_file){0};
    m->path = strdup(path);
    if (m->path && (!m->file.elf || read_file(m, root, providers) == 0))
        return m;
    module_free(m);
    return NULL;
}

void module_free(struct module *m)
{
    if (!m)
        return;
    cfi_close(&m->cfi);
    symtab_free(&m->symbols);
    symtab_free(&m->plt.stubs);
    elf_file_close(&m->symbol_file);
    elf_file_close(&m->file);
    free(m->table);
    free(m->path);
    free(m);
}

bool module_address(const struct module *m, uint64_t offset, uint64_t *address)
{
    *address = offset;
    return !m->file.elf || elf_file_address(&m->file, offset, address);
}

static void describe_stub(const struct module *m, struct place *place)
{
    const struct symbol *stub = symtab_find(&m->plt.stubs, place->address, 0);
    place->function_start = stub ? stub->start : place->address & ~UINT64_C(15);
    place->name = stub ? stub->name : "";
    place->is_stub = *place->name;
    /* The linker's own rule is an expression, which would keep this frame off the fast path. */
    if (place->rule.kind != RULE_NONE && place->rule.kind != RULE_GENERAL)
        return;

    int pushed = plt_pushed(&m->plt, place->address);
    place->rule = HAS_LINK_REGISTER ? (struct rule){pushed, 0, 0, RULE_LINK}
                                    : (struct rule){pushed + 8, pushed, 0, RULE_SP};
}

static bool is_sigreturn(const struct module *m, uint64_t address)
{
    const struct symbol *symbol = symtab_find(&m->symbols, address + 1, 0);
    return symbol && strcmp(symbol->name, "__kernel_rt_sigreturn") == 0;
}

/* glibc's clone() for x86-64 has no rules for the few instructions that both threads run. They
 * lie between its own rules and those of the new thread's root. */
static bool is_after_clone(const struct module *m, uint64_t address)
{
    uint64_t next = cfi_function_start(&m->cfi, address + 10);
    return !HAS_LINK_REGISTER && next > address && cfi_rule(&m->cfi, next).kind == RULE_ROOT &&
           next != m->entry && cfi_rule(&m->cfi, next - 11).kind == RULE_SP;
}

/* Supply rules for some code that every program runs, but that comes without any. */
static void supply_rule(const struct module *m, struct place *place, const struct symbol *symbol)
{
    uint64_t address = place->address;
    if (symbol && symbol->extent != EXTENT_STATED)
        symbol = NULL;
    if (m->entry && address - m->entry < 96 && (!symbol || symbol->start == m->entry) &&
        cfi_function_start(&m->cfi, address) < m->entry) {
        /* The dynamic loader's entry point, under the libraries' constructors. */
        place->rule.kind = RULE_ROOT;
        place->function_start = m->entry;
    } else if (is_after_clone(m, address)) {
        place->rule.kind = RULE_CLONE;
        place->function_start = cfi_function_start(&m->cfi, address);
    } else if (!symbol && cfi_function_start(&m->cfi, address + 1) == address + 1) {
        /* No call precedes this return address: makecontext() has planted it. */
        place->rule.kind = RULE_ROOT;
        place->function_start = ++place->address;
    }
}

static const struct symbol *symbol_at(const struct module *m, const struct place *place)
{
    if (place->rule.kind != RULE_NONE || *place->name)
        return symtab_find(&m->symbols, place->address, place->function_start);
    /* A function without a size cannot reach across one that has rules. */
    const struct symbol *symbol = symtab_find(&m->symbols, place->address, 0);
    bool is_cut_off = symbol && symbol->extent != EXTENT_STATED &&
                      cfi_function_start(&m->cfi, place->address) > symbol->start;
    return is_cut_off ? NULL : symbol;
}

struct place module_describe(const struct module *m, uint64_t address)
{
    struct place place = {address, address, "", .rule = cfi_rule(&m->cfi, address)};
    if (place.rule.kind == RULE_NONE)
        keep_shortage(&place.shortage, errno);
    if (plt_contains(&m->plt, address)) {
        describe_stub(m, &place);
        return place;
    }
    if (HAS_LINK_REGISTER && is_sigreturn(m, address))
        place.rule.kind = RULE_SIGRETURN;
    if (place.rule.kind == RULE_SIGNAL || place.rule.kind == RULE_SIGRETURN) {
        place.name = "[signal]";
        return place;
    }

    if (place.rule.kind != RULE_NONE)
        place.function_start = cfi_function_start(&m->cfi, address) ?: address;
    else if (!m->table || !m->table_provider->describe(m->table, address, &place))
        supply_rule(m, &place, symtab_find(&m->symbols, address, 0));

    place.symbol = symbol_at(m, &place);
    if (place.symbol) {
        place.function_start = place.symbol->start;
        place.name = place.symbol->name;
    }
    return place;
}
