/* In assembly that gives its symbols no type, a local function and a loop's label look alike in the
 * symbol table. The code tells them apart: a label is branched to, and never called or pointed at.
 *
 * x86 code is not decoded, but tried at every byte. Bytes that only look like an instruction
 * rarely lead to the very address of a symbol. */
#include "base/cursor.h"
#include "base/error.h"
#include "base/map.h"
#include "base/scope.h"
#include "symbols/symtab.h"

enum use {
    DOUBTFUL = 1,
    BRANCHED_TO = 2,
    CALLED = 4, /* or its address is taken */
};

enum {
    CODE_MAX = 1 << 20 /* of one function */
};

struct reference {
    enum use use; /* 0: none */
    uint64_t target;
};

/* An unconditional jump counts as a branch only backwards: forwards it may be a tail call. */
static struct reference jump(uint64_t from, int64_t distance)
{
    return (struct reference){distance < 0 ? BRANCHED_TO : 0, from + distance};
}

#if defined(__x86_64__)
enum {
    INSTRUCTION_ALIGNMENT = 1
};

static struct reference reference_at(struct cursor code, uint64_t address)
{
    uint8_t first = cursor_read(&code, uint8_t);
    if ((first & 0xf0) == 0x70 || first == 0xe2) /* jcc, loop */
        return (struct reference){BRANCHED_TO, address + 2 + cursor_read(&code, int8_t)};
    if (first == 0xeb)
        return jump(address + 2, cursor_read(&code, int8_t));
    if (first == 0xe9)
        return jump(address + 5, cursor_read(&code, int32_t));
    if (first == 0xe8)
        return (struct reference){CALLED, address + 5 + cursor_read(&code, int32_t)};

    uint8_t second = cursor_read(&code, uint8_t);
    uint64_t target = address + 6 + cursor_read(&code, int32_t);
    if (first == 0x0f && (second & 0xf0) == 0x80) /* jcc */
        return (struct reference){BRANCHED_TO, target};
    bool is_lea = first == 0x8d && (second & 0xc7) == 0x05;
    return (struct reference){is_lea ? CALLED : 0, target};
}
#else
enum {
    INSTRUCTION_ALIGNMENT = 4
};

/* These bits of an instruction hold a signed number of instructions. Returns it in bytes. */
static int64_t distance_in(uint32_t instruction, int lowest, int bits)
{
    return 4 * ((int64_t)((uint64_t)(instruction >> lowest) << (64 - bits)) >> (64 - bits));
}

static struct reference reference_at(struct cursor code, uint64_t address)
{
    uint32_t word = cursor_read(&code, uint32_t);
    if (word >> 26 == 0x25) /* bl */
        return (struct reference){CALLED, address + distance_in(word, 0, 26)};
    if (word >> 26 == 0x05) /* b */
        return jump(address + 4, distance_in(word, 0, 26) - 4);
    if ((word & 0x7e000000) == 0x36000000) /* tbz, tbnz */
        return (struct reference){BRANCHED_TO, address + distance_in(word, 5, 14)};

    uint64_t target = address + distance_in(word, 5, 19);
    if (word >> 24 == 0x54 || (word & 0x7e000000) == 0x34000000) /* b.cond, cbz, cbnz */
        return (struct reference){BRANCHED_TO, target};
    return (struct reference){word >> 24 == 0x10 ? CALLED : 0, target}; /* adr */
}
#endif

/* A function's code, or NULL if the file does not have it. */
static const Elf_Data *code_of(const struct elf_file *file, const struct symbol *symbol, int *err)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
        uint64_t within = symbol->start - segment.p_vaddr;
        if (segment.p_type == PT_LOAD && within < segment.p_filesz)
            return try_lookup(err,
                              elf_getdata_rawchunk(file->elf, (int64_t)(segment.p_offset + within),
                                                   symbol->size, ELF_T_BYTE));
    }
    return NULL;
}

static int note_uses(struct map *uses, const struct elf_file *file, const struct symbol *symbol)
{
    int err = 0;
    const Elf_Data *data = symbol->size <= CODE_MAX ? code_of(file, symbol, &err) : NULL;
    for (size_t at = 0; data && at < data->d_size; at += INSTRUCTION_ALIGNMENT) {
        struct cursor code = cursor_over((const char *)data->d_buf + at, data->d_size - at);
        struct reference reference = reference_at(code, symbol->start + at);
        struct map_slot *slot = reference.use ? map_probe(uses, reference.target) : NULL;
        if (slot && slot->value)
            slot->value |= reference.use;
    }
    return fail_reading(err, "a function's code");
}

int symtab_find_labels(struct symtab *table, const struct elf_file *file)
{
    scoped(map_free) struct map uses = {0};
    vec_each (symbol, &table->symbols) {
        int err = symbol->extent == EXTENT_DOUBTFUL ? map_put(&uses, symbol->start, DOUBTFUL) : 0;
        if (err)
            return err;
    }
    if (!uses.count)
        return 0;

    vec_each (symbol, &table->symbols) {
        int err = symbol->extent != EXTENT_STATED ? note_uses(&uses, file, symbol) : 0;
        if (err)
            return err;
    }

    /* A label's code goes to the function that ends where the label begins. */
    struct symbol *function = NULL;
    vec_each (symbol, &table->symbols) {
        if (function && function->start + function->size == symbol->start &&
            map_get(&uses, symbol->start) == (DOUBTFUL | BRANCHED_TO)) {
            function->size += symbol->size;
            symbol->size = 0;
            symbol->extent = EXTENT_STATED;
        } else if (symbol->size) {
            function = symbol->extent == EXTENT_STATED ? NULL : symbol;
        }
    }
    return 0;
}
