#include "unwind/plain_rules.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "base/cursor.h"

enum {
    REMEMBERED_MAX = 4,
    NUMBER_BYTES_MAX = 4, /* so that no product of two numbers overflows */
    FACTOR_MAX = 256,
    OPERAND_MASK = 0x3f, /* of the three instructions that have an operand in their first byte */
};

/* One row of a function's table of rules. The CFA is `base` plus `offset`. A register is saved at
 * its own offset from the CFA, which is 0 while it is unchanged. */
struct row {
    uint64_t base;
    int64_t offset, fp_at, return_at;
};

struct interpreter {
    const Dwarf_CIE *common; /* the entry with what many functions have in common */
    uint64_t location;       /* from which the row holds */
    struct row row, initial;
    struct row remembered[REMEMBERED_MAX];
    size_t remembered_count;
};

/* In unsigned LEB128. One that is too long counts as an overrun. */
static uint32_t take_number(struct cursor *in)
{
    uint32_t number = 0;
    for (int i = 0; i < NUMBER_BYTES_MAX; i++) {
        uint8_t byte = cursor_read(in, uint8_t);
        number |= (uint32_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80)
            return number;
    }
    in->overrun = true;
    return 0;
}

/* Each of the next three returns false for what is not plain. */

static bool save_register(struct interpreter *m, uint32_t number, uint32_t slots)
{
    int64_t offset = slots * m->common->data_alignment_factor;
    if (number == REGISTER_FP)
        m->row.fp_at = offset;
    if (number == REGISTER_RETURN)
        m->row.return_at = offset;
    return number != REGISTER_SP && offset && offset == (int16_t)offset;
}

static bool run_extended(struct interpreter *m, uint8_t code, struct cursor *in)
{
    const uint64_t step = m->common->code_alignment_factor;
    switch (code) {
    case DW_CFA_nop:
        return true;
    case DW_CFA_advance_loc1:
        m->location += step * cursor_read(in, uint8_t);
        return true;
    case DW_CFA_advance_loc2:
        m->location += step * cursor_read(in, uint16_t);
        return true;
    case DW_CFA_def_cfa:
        m->row.base = take_number(in);
        m->row.offset = take_number(in);
        return true;
    case DW_CFA_def_cfa_register:
    case DW_CFA_def_cfa_offset:
        if (m->row.base == UINT64_MAX)
            return false;
        if (code == DW_CFA_def_cfa_register)
            m->row.base = take_number(in);
        else
            m->row.offset = take_number(in);
        return true;
    case DW_CFA_remember_state:
        if (m->remembered_count == REMEMBERED_MAX)
            return false;
        m->remembered[m->remembered_count++] = m->row;
        return true;
    case DW_CFA_restore_state:
        if (!m->remembered_count)
            return false;
        m->row = m->remembered[--m->remembered_count];
        return true;
    case DW_CFA_GNU_args_size:
        take_number(in);
        return true;
    default:
        return false;
    }
}

/* Run instructions until the row is that of `address`. */
static bool run(struct interpreter *m, struct cursor in, uint64_t address)
{
    bool is_plain = true;
    while (is_plain && cursor_left(&in) && m->location <= address) {
        const uint8_t code = cursor_read(&in, uint8_t), operand = code & OPERAND_MASK;
        switch (code - operand) {
        case DW_CFA_advance_loc:
            m->location += m->common->code_alignment_factor * operand;
            break;
        case DW_CFA_offset:
            is_plain = save_register(m, operand, take_number(&in));
            break;
        case DW_CFA_restore:
            if (operand == REGISTER_FP)
                m->row.fp_at = m->initial.fp_at;
            if (operand == REGISTER_RETURN)
                m->row.return_at = m->initial.return_at;
            break;
        default:
            is_plain = run_extended(m, code, &in);
        }
    }
    return is_plain && !in.overrun;
}

static bool read_entry(const struct eh_frame *section, uint64_t offset, Dwarf_CFI_Entry *entry)
{
    static const unsigned char identity[EI_NIDENT] = {
        [EI_CLASS] = ELFCLASS64, [EI_DATA] = ELFDATA2LSB};
    return section->data && offset < section->data->d_size &&
           dwarf_next_cfi(identity, section->data, true, offset, &(Dwarf_Off){0}, entry) == 0;
}

/* Its "augmentation" must be that of C or of C++. Either has the encoding of addresses last. */
static bool is_plain_common_entry(const Dwarf_CIE *common)
{
    if (strcmp(common->augmentation, "zR") != 0 && strcmp(common->augmentation, "zPLR") != 0)
        return false;
    const size_t size = common->augmentation_data_size;
    return size && common->augmentation_data[size - 1] == (DW_EH_PE_pcrel | DW_EH_PE_sdata4) &&
           common->initial_instructions <= common->initial_instructions_end &&
           common->return_address_register == REGISTER_RETURN &&
           common->code_alignment_factor <= FACTOR_MAX && common->data_alignment_factor < 0 &&
           common->data_alignment_factor >= -FACTOR_MAX;
}

static bool make_rule(const struct row *row, struct rule *rule)
{
    if (row->base == REGISTER_SP)
        *rule = (struct rule){.kind = row->return_at ? RULE_SP : RULE_LINK};
    else if (row->base == REGISTER_FP && row->return_at)
        *rule = (struct rule){.kind = RULE_FP};
    else
        return false;
    rule->frame_size = (int32_t)row->offset;
    rule->return_at = (int32_t)(row->offset + row->return_at);
    rule->fp_at = (int16_t)row->fp_at;
    return true;
}

bool plain_rule(const struct eh_frame *section, uint64_t entry, uint64_t address, struct rule *rule)
{
    Dwarf_CFI_Entry own, common;
    if (!read_entry(section, entry - section->address, &own) || dwarf_cfi_cie_p(&own) ||
        own.fde.start > own.fde.end || !read_entry(section, own.fde.CIE_pointer, &common) ||
        !dwarf_cfi_cie_p(&common) || !is_plain_common_entry(&common.cie))
        return false;

    struct cursor in = cursor_over(own.fde.start, own.fde.end - own.fde.start);
    uint64_t start = section->address + (own.fde.start - (const uint8_t *)section->data->d_buf);
    start += cursor_read(&in, int32_t);
    const int32_t size = cursor_read(&in, int32_t);
    cursor_take(&in, take_number(&in)); /* what only exceptions need */
    if (in.overrun || size < 0 || address - start >= (uint64_t)size)
        return false;

    const uint8_t *first = common.cie.initial_instructions;
    struct interpreter m = {&common.cie, .row.base = UINT64_MAX};
    if (!run(&m, cursor_over(first, common.cie.initial_instructions_end - first), 0) ||
        m.location || m.remembered_count)
        return false;
    m.initial = m.row;
    m.location = start;
    return run(&m, in, address) && make_rule(&m.row, rule);
}
