#include "symbols/go_table.h"

#include "base/error.h"

#define MAGIC_GO_1_18 0xfffffff0
#define MAGIC_GO_1_20 0xfffffff1

enum {
    FLAG_TOP_FRAME = 1,
    FLAG_WRITES_SP = 2,
    MODULE_TEXT_AT = 22 * 8, /* in the runtime's moduledata */
};

struct header {
    uint32_t magic;
    uint16_t zero;
    uint8_t instruction_size, pointer_size;
    uint64_t function_count, file_count, text, names, units, files, steps, functions;
};

/* In order of address. One more marks the end of the last. */
struct index_entry {
    uint32_t start, record;
};

struct record {
    uint32_t start, name, argument_bytes, defer_return, stack_steps;
};

static struct cursor part_at(const struct go_table *t, uint64_t part, uint64_t offset)
{
    struct cursor in = cursor_over(t->bytes, t->size);
    cursor_take(&in, part);
    cursor_take(&in, offset);
    return in;
}

static struct index_entry entry_at(const struct go_table *t, uint64_t i)
{
    struct cursor in = part_at(t, t->functions, i * sizeof(struct index_entry));
    return cursor_read(&in, struct index_entry);
}

/* The address of the code, which the header leaves out since Go 1.26. */
static uint64_t text_of_module(const struct elf_file *file, int *err)
{
    Elf_Data *data = elf_file_data(file, ".go.module", err);
    if (!data)
        return 0;
    struct cursor in = cursor_over(data->d_buf, data->d_size);
    cursor_take(&in, MODULE_TEXT_AT);
    return cursor_read(&in, uint64_t);
}

static bool read_header(struct go_table *table, const struct elf_file *file, struct cursor in,
                        int *err)
{
    struct go_table t = {in.at, cursor_left(&in)};
    struct header h = cursor_read(&in, struct header);
    if ((h.magic != MAGIC_GO_1_18 && h.magic != MAGIC_GO_1_20) || h.zero || h.pointer_size != 8 ||
        h.functions > t.size ||
        h.function_count >= (t.size - h.functions) / sizeof(struct index_entry))
        return false;

    t.text = h.text ?: text_of_module(file, err);
    t.function_count = h.function_count;
    t.names = h.names;
    t.steps = h.steps;
    t.functions = h.functions;
    t.instruction_size = h.instruction_size;
    t.flags_at = h.magic == MAGIC_GO_1_18 ? 37 : 41;

    /* A linker may leave the address to the loader, and a wrong one would give wrong names. */
    GElf_Shdr code;
    if (!elf_file_section(file, ".text", &code) || t.text - code.sh_addr >= code.sh_size)
        return false;
    *table = t;
    return true;
}

int go_table_open(struct go_table *table, const struct elf_file *file)
{
    int err = 0;
    *table = (struct go_table){0};
    Elf_Data *data = elf_file_data(file, ".gopclntab", &err);
    if (!data)
        data = elf_file_data(file, ".data.rel.ro.gopclntab", &err);
    if (data) {
        read_header(table, file, cursor_over(data->d_buf, data->d_size), &err);
    } else if (elf_file_section(file, ".go.buildinfo", NULL) &&
               (data = elf_file_data(file, ".data.rel.ro", &err))) {
        /* In a position-independent program, the C linker merges the table with other data. */
        struct cursor in = cursor_over(data->d_buf, data->d_size);
        while (!in.overrun && !read_header(table, file, in, &err))
            cursor_take(&in, sizeof(uint64_t));
    }
    return fail_reading(err, "Go's table of functions");
}

static uint32_t read_varint(struct cursor *in)
{
    uint32_t value = 0;
    for (int shift = 0; shift < 32; shift += 7) {
        uint8_t byte = cursor_read(in, uint8_t);
        value |= (uint32_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* Each step is a change of the value, in zigzag form, and for how many instructions it then holds.
 * The value starts at -1. Negative past the last step. */
static int32_t value_at(const struct go_table *t, uint32_t steps, uint64_t offset)
{
    struct cursor in = part_at(t, t->steps, steps);
    uint64_t end = 0;
    for (uint32_t value = -1U, change; steps && (change = read_varint(&in));) {
        value += -(change & 1) ^ change >> 1;
        end += (uint64_t)read_varint(&in) * t->instruction_size;
        if (offset < end)
            return (int32_t)value;
    }
    return -1;
}

bool go_table_find(const struct go_table *t, uint64_t address, struct go_function *function)
{
    uint64_t offset = address - t->text, low = 0, high = t->function_count;
    if (!high || offset >= entry_at(t, high).start)
        return false;
    while (high - low > 1) {
        uint64_t middle = (low + high) / 2;
        if (entry_at(t, middle).start <= offset)
            low = middle;
        else
            high = middle;
    }

    struct index_entry entry = entry_at(t, low);
    struct cursor in = part_at(t, t->functions, entry.record);
    struct record record = cursor_read(&in, struct record);
    cursor_take(&in, t->flags_at - sizeof record);
    uint8_t flags = cursor_read(&in, uint8_t);
    struct cursor name = part_at(t, t->names, record.name);
    *function = (struct go_function){
        .start = t->text + entry.start,
        .name = cursor_string(&name),
        .stack_used = value_at(t, record.stack_steps, offset - entry.start),
        .is_root = flags & FLAG_TOP_FRAME,
        .switches_stacks = flags & FLAG_WRITES_SP,
    };
    return !in.overrun && record.start == entry.start && function->stack_used >= 0 &&
           function->stack_used < INT32_MAX / 2;
}
