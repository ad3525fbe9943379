/* Recognising V8 in an ELF file, and what differs between its releases.
 *
 * Node exports constants that describe V8's objects to debuggers, as v8dbg_NAME. They give the
 * numbers of types. Most offsets that we need are missing from them or stale in some release, so
 * those are listed here, and a release that is not listed is left alone. */
#include "base/scope.h"
#include "collect/providers/v8/v8.h"

#define BUILTIN_NAME "[V8 builtin]"

enum {
    BUILTIN_BYTES_MIN = 1 << 20,
};

/* clang-format off */
static const struct v8_release releases[] = {
    {11, 3, /* Node 20 */
     .closure_shared = 24, .shared_scope = 16, .shared_script = 32, .shared_id = 52,
     .bytecode_constants = 16,
     .code_data = 16, .code_positions = 24, .code_flags = 48, .code_size = 56, .regexp_kind = 3,
     .data_literals = 2, .data_shared = 6, .data_inlinings = 7,
     .baseline_feedback = -40},
    {12, 4, /* Node 22 */
     .closure_shared = 32, .shared_scope = 16, .shared_script = 32, .shared_id = 52,
     .bytecode_constants = 40,
     .code_data = 8, .code_positions = 16, .code_flags = 48, .code_size = 52, .regexp_kind = 3,
     .data_literals = 2, .data_shared = 6, .data_inlinings = 7,
     .interpreter_feedback = -48, .baseline_feedback = -48},
    {13, 6, /* Node 24 */
     .closure_shared = 32, .shared_scope = 24, .shared_script = 40, .shared_id = 60,
     .scope_has_position_first = true, .bytecode_constants = 40,
     .code_data = 8, .code_positions = 16, .code_flags = 52, .code_size = 56, .regexp_kind = 3,
     .data_literals = 3, .data_shared = 7, .data_inlinings = 8,
     .interpreter_feedback = -48, .baseline_feedback = -48},
    {14, 6, /* Node 26 */
     .closure_shared = 32, .shared_scope = 24, .shared_script = 40, .shared_id = 60,
     .scope_has_position_first = true, .bytecode_constants = 40,
     .code_data = 8, .code_positions = 16, .code_flags = 52, .code_size = 56, .regexp_kind = 4,
     .data_literals = 3, .data_shared = 7, .data_inlinings = 8, .positions_have_flags = true,
     .interpreter_feedback = -48, .baseline_feedback = -48},
};
/* clang-format on */

const struct v8_release *v8_find_release(int major, int minor)
{
    for (size_t i = 0; i < COUNT_OF(releases); i++)
        if (releases[i].major == major && releases[i].minor == minor)
            return &releases[i];
    return NULL;
}

/* Only the symbol's own bytes are read, since its section may have tens of megabytes. */
static int read_constant(const struct elf_file *file, const GElf_Sym *symbol, int32_t *value)
{
    GElf_Shdr header;
    if (!gelf_getshdr(elf_getscn(file->elf, symbol->st_shndx), &header) ||
        header.sh_type != SHT_PROGBITS)
        return 0;
    errno = 0;
    const uint64_t offset = header.sh_offset + symbol->st_value - header.sh_addr;
    Elf_Data *data = elf_getdata_rawchunk(file->elf, (int64_t)offset, sizeof *value, ELF_T_BYTE);
    if (data)
        memcpy(value, data->d_buf, sizeof *value);
    return !data && errno == ENOMEM ? fail_memory() : 0;
}

/* Sets the release only if all that it needs is there, and pointers are not compressed. */
static int read_constants(const struct elf_file *file, struct v8_layout *layout)
{
    int32_t pointer_size = 0;
    const struct {
        const char *name;
        int32_t *value;
    } wanted[] = {
        {"_ZN2v88internal7Version6major_E", &layout->major},
        {"_ZN2v88internal7Version6minor_E", &layout->minor},
        {"v8dbg_TaggedSize", &pointer_size},
        {"v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE", &layout->shared_type},
        {"v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE", &layout->scope_type},
        {"v8dbg_type_Script__SCRIPT_TYPE", &layout->script_type},
        {"v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE", &layout->bytecode_type},
        {"v8dbg_type_Code__CODE_TYPE", &layout->code_type},
        {"v8dbg_CodeKindBaseline", &layout->baseline_kind},
    };
    int err = 0;
    const Elf_Data *names = elf_file_data(file, ".dynstr", &err);
    Elf_Data *symbols = elf_file_data(file, ".dynsym", &err);
    if (!names || !symbols || !memmem(names->d_buf, names->d_size, "v8dbg_", 6))
        return err;

    GElf_Sym symbol;
    for (int i = 1; !err && gelf_getsym(symbols, i, &symbol); i++) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_name >= names->d_size)
            continue;
        const char *name = (const char *)names->d_buf + symbol.st_name;
        for (size_t k = 0; !err && k < COUNT_OF(wanted); k++)
            if (strncmp(name, wanted[k].name, names->d_size - symbol.st_name) == 0)
                err = read_constant(file, &symbol, wanted[k].value);
    }

    bool has_all = pointer_size == 8;
    for (size_t k = 0; k < COUNT_OF(wanted); k++)
        has_all &= *wanted[k].value > 0;
    layout->release = has_all ? v8_find_release(layout->major, layout->minor) : NULL;
    return err;
}

/* The builtins' symbols may have been stripped, but they are by far the longest stretch of the file
 * in which no call-frame rules begin. */
static int find_builtins(const struct elf_file *file, struct range *builtins)
{
    struct cfi cfi = {0};
    int err = cfi_open(&cfi, file->elf);
    uint64_t longest = BUILTIN_BYTES_MIN;
    for (size_t i = 1; !err && i < cfi.index_count; i++) {
        const uint64_t start = cfi.index_base + cfi.index[i - 1].start;
        const uint64_t end = cfi.index_base + cfi.index[i].start;
        if (end > start && end - start > longest) {
            *builtins = (struct range){start, end};
            longest = end - start;
        }
    }
    cfi_close(&cfi);
    return err;
}

int v8_open_table(struct elf_file *file, void **table, size_t *bytes)
{
    GElf_Shdr text;
    if (!elf_file_section(file, ".text", &text) || text.sh_size < V8_TEXT_BYTES_MIN)
        return 0;
    struct v8_layout layout = {0};
    int err = read_constants(file, &layout);
    if (err || layout.major <= 0)
        return err;
    err = find_builtins(file, &layout.builtins);
    if (err)
        return err;
    if (!layout.builtins.end)
        layout.release = NULL;

    if (!(*table = malloc(sizeof layout)))
        return fail_memory();
    memcpy(*table, &layout, sizeof layout);
    *bytes = sizeof layout;
    return 0;
}

/* A symbol, if the file has one, takes the place of this name. */
bool v8_describe(const void *table, uint64_t address, struct place *place)
{
    const struct v8_layout *layout = table;
    if (!layout->release || address < layout->builtins.start || address >= layout->builtins.end)
        return false;
    place->function_start = layout->builtins.start + 1;
    place->name = BUILTIN_NAME;
    return true;
}

static bool starts_with_any(const char *name, const char *const *prefixes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* V8 is internal. Node's own functions and the libraries in it are not. */
bool v8_is_internal(const struct module *module, const struct place *place)
{
    static const char *const of_v8[] = {"Builtins_",      BUILTIN_NAME,  "_ZN2v8",
                                        "_ZNK2v8",        "_ZZN2v8",     "_ZN4heap4base",
                                        "_ZNK4heap4base", "_ZN7unibrow", "PushAllRegisters"};
    /* The ways into work that a programmer thinks of apart from the function that asked for it. */
    static const char *const shown[] = {
        "_ZN2v88internal4Heap14CollectGarbageE",
        "_ZN2v88internal8Compiler7CompileE",
        "_ZN2v88internal17Builtin_JsonParseE",
        "_ZN2v88internal21Builtin_JsonStringifyE",
    };
    if (!module->table || module->table_provider != &v8_provider)
        return false;
    if (starts_with_any(place->name, shown, COUNT_OF(shown)))
        return false;
    return starts_with_any(place->name, of_v8, COUNT_OF(of_v8)) ||
           strstr(place->name, "2v88internal");
}
