#include "unwind/cfi.h"

#include <dwarf.h>
#include <gelf.h>

#include "base/cursor.h"
#include "base/error.h"
#include "base/scope.h"
#include "base/search.h"

static void read_index(struct cfi *cfi, Elf *elf, const GElf_Phdr *segment, int *err)
{
    Elf_Data *data = try_lookup(
        err, elf_getdata_rawchunk(elf, (int64_t)segment->p_offset, segment->p_filesz, ELF_T_BYTE));
    if (!data)
        return;

    /* Every linker writes these encodings. */
    static const uint8_t usual[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                    DW_EH_PE_datarel | DW_EH_PE_sdata4};
    struct cursor in = cursor_over(data->d_buf, data->d_size);
    const void *encodings = cursor_take(&in, sizeof usual + sizeof(int32_t));
    size_t count = cursor_read(&in, uint32_t);
    const void *table = cursor_take(&in, count * sizeof *cfi->index);
    if (in.overrun || !encodings || memcmp(encodings, usual, sizeof usual) != 0)
        return;
    cfi->index = table;
    cfi->index_count = count;
    cfi->index_base = segment->p_vaddr;
}

/* The section that the index points into. libdw has read it already, and libelf keeps one copy. */
static void find_eh_frame(struct cfi *cfi, Elf *elf, int *err)
{
    const uint64_t entry = cfi->index_base + cfi->index[0].fde;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_ALLOC) ||
            header.sh_type == SHT_NOBITS || entry - header.sh_addr >= header.sh_size)
            continue;
        cfi->eh_frame =
            (struct eh_frame){try_lookup(err, elf_rawdata(section, NULL)), header.sh_addr};
        return;
    }
}

int cfi_open(struct cfi *cfi, Elf *elf)
{
    int err = 0;
    *cfi = (struct cfi){.dwarf = try_lookup(&err, dwarf_getcfi_elf(elf))};
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_type == PT_GNU_EH_FRAME)
            read_index(cfi, elf, &segment, &err);
    if (cfi->dwarf && cfi->index_count)
        find_eh_frame(cfi, elf, &err);
    return err;
}

void cfi_close(struct cfi *cfi)
{
    if (cfi->dwarf)
        dwarf_cfi_end(cfi->dwarf);
    debug_frame_close(&cfi->debug);
}

/* The last function of the index at or before the address, or NULL. */
static const struct cfi_index_entry *find_in_index(const struct cfi *cfi, uint64_t address)
{
    size_t low =
        count_leading(i, cfi->index_count, cfi->index_base + cfi->index[i].start <= address);
    return low ? &cfi->index[low - 1] : NULL;
}

uint64_t cfi_function_start(const struct cfi *cfi, uint64_t address)
{
    const struct cfi_index_entry *entry = find_in_index(cfi, address);
    uint64_t start = entry ? cfi->index_base + entry->start : 0;
    const struct debug_function *other = debug_frame_find(&cfi->debug, address);
    return other && other->start > start ? other->start : start;
}

static Dwarf_Frame *rules_at(const struct cfi *cfi, uint64_t address)
{
    Dwarf_Frame *rules;
    errno = 0;
    if (cfi->dwarf && !dwarf_cfi_addrframe(cfi->dwarf, address, &rules))
        return rules;
    if (debug_frame_find(&cfi->debug, address) &&
        !dwarf_cfi_addrframe(cfi->debug.rules, address, &rules))
        return rules;
    return NULL;
}

/* Where a caller's register is to be found. */
struct location {
    enum {
        UNCHANGED,
        UNDEFINED,
        AT_CFA, /* in memory, at `offset` from the caller's stack pointer */
        COMPUTED,
    } kind;
    int64_t offset;
    Dwarf_Op *ops, storage[3];
    size_t count;
};

static void locate(Dwarf_Frame *rules, int number, struct location *l)
{
    l->offset = 0;
    if (dwarf_frame_register(rules, number, l->storage, &l->ops, &l->count)) {
        l->kind = COMPUTED;
        l->count = 0; /* which fails when evaluated */
    } else if (l->count == 0) {
        /* libdw calls a callee-saved register undefined when no rule mentions it. */
        l->kind = l->ops && number == REGISTER_RETURN ? UNDEFINED : UNCHANGED;
    } else if (l->count == 2 && l->ops[0].atom == DW_OP_call_frame_cfa &&
               l->ops[1].atom == DW_OP_plus_uconst) {
        l->kind = AT_CFA;
        l->offset = (int64_t)l->ops[1].number;
    } else {
        l->kind = COMPUTED;
    }
}

/* The short form of these rules, or RULE_GENERAL if they have none. */
static struct rule reduce(Dwarf_Frame *rules)
{
    const struct rule general = {.kind = RULE_GENERAL};
    bool signal = false;
    int return_register = dwarf_frame_info(rules, NULL, NULL, &signal);
    if (signal)
        return (struct rule){.kind = RULE_SIGNAL};

    struct location ra, fp, sp;
    locate(rules, return_register, &ra);
    locate(rules, REGISTER_FP, &fp);
    locate(rules, REGISTER_SP, &sp);
    if (ra.kind == UNDEFINED)
        return (struct rule){.kind = RULE_ROOT};

    Dwarf_Op *cfa;
    size_t count;
    if (dwarf_frame_cfa(rules, &cfa, &count) || count != 1 || cfa->atom != DW_OP_bregx ||
        (cfa->number != REGISTER_SP && cfa->number != REGISTER_FP) || cfa->number2 > INT32_MAX / 2)
        return general;
    bool sp_is_cfa = sp.kind == UNCHANGED || (sp.count == 2 && sp.kind == COMPUTED &&
                                              sp.ops[0].atom == DW_OP_call_frame_cfa);
    if (!sp_is_cfa || return_register != REGISTER_RETURN || ra.kind == COMPUTED ||
        fp.kind == COMPUTED || fp.offset != (int16_t)fp.offset || ra.offset != (int16_t)ra.offset)
        return general;
    if (ra.kind == UNCHANGED && cfa->number != REGISTER_SP)
        return general;

    const enum rule_kind by_base = cfa->number == REGISTER_SP ? RULE_SP : RULE_FP;
    return (struct rule){
        .kind = ra.kind == UNCHANGED ? RULE_LINK : by_base,
        .frame_size = (int32_t)cfa->number2,
        .return_at = (int32_t)((int64_t)cfa->number2 + ra.offset),
        .fp_at = (int16_t)fp.offset,
    };
}

struct rule cfi_rule(const struct cfi *cfi, uint64_t address)
{
    const struct cfi_index_entry *entry = find_in_index(cfi, address);
    struct rule rule;
    if (entry && plain_rule(&cfi->eh_frame, cfi->index_base + entry->fde, address, &rule))
        return rule;
    scoped_free Dwarf_Frame *rules = rules_at(cfi, address);
    return rules ? reduce(rules) : (struct rule){.kind = RULE_NONE};
}

/* The DWARF expressions that rules may use, run on a small stack machine. */

struct expression_context {
    const struct frame_state *frame;
    const struct stack_copy *stack;
    uint64_t cfa;
};

struct machine {
    uint64_t stack[16];
    size_t depth;
    enum step status;
};

static void stop(struct machine *m, enum step why)
{
    if (m->status == STEP_DONE)
        m->status = why;
}

static void push(struct machine *m, uint64_t value)
{
    if (m->depth < COUNT_OF(m->stack))
        m->stack[m->depth++] = value;
    else
        stop(m, STEP_FAILED);
}

static uint64_t pop(struct machine *m)
{
    if (m->depth)
        return m->stack[--m->depth];
    stop(m, STEP_FAILED);
    return 0;
}

static void push_register(struct machine *m, const struct frame_state *frame, uint64_t number,
                          uint64_t offset)
{
    if (number >= REGISTER_COUNT)
        stop(m, STEP_FAILED);
    else if (!frame_knows(frame, (int)number))
        stop(m, STEP_NEEDS_REGISTER);
    else
        push(m, frame->value[number] + offset);
}

static void apply_binary(struct machine *m, uint8_t atom)
{
    uint64_t b = pop(m), a = pop(m);
    /* clang-format off */
    switch (atom) {
    case DW_OP_plus:  push(m, a + b); break;
    case DW_OP_minus: push(m, a - b); break;
    case DW_OP_mul:   push(m, a * b); break;
    case DW_OP_and:   push(m, a & b); break;
    case DW_OP_or:    push(m, a | b); break;
    case DW_OP_xor:   push(m, a ^ b); break;
    case DW_OP_shl:   push(m, b < 64 ? a << b : 0); break;
    case DW_OP_shr:   push(m, b < 64 ? a >> b : 0); break;
    case DW_OP_eq:    push(m, a == b); break;
    case DW_OP_ne:    push(m, a != b); break;
    case DW_OP_ge:    push(m, (int64_t)a >= (int64_t)b); break;
    case DW_OP_gt:    push(m, (int64_t)a > (int64_t)b); break;
    case DW_OP_le:    push(m, (int64_t)a <= (int64_t)b); break;
    case DW_OP_lt:    push(m, (int64_t)a < (int64_t)b); break;
    case DW_OP_swap:  push(m, b); push(m, a); break;
    case DW_OP_over:  push(m, a); push(m, b); push(m, a); break;
    default:          stop(m, STEP_FAILED);
    }
    /* clang-format on */
}

static void apply(struct machine *m, const struct expression_context *context, const Dwarf_Op *op,
                  bool *is_value)
{
    uint64_t value = 0;
    switch (op->atom) {
    case DW_OP_lit0 ... DW_OP_lit31:
        push(m, op->atom - DW_OP_lit0);
        break;
    case DW_OP_const1u ... DW_OP_consts:
        push(m, op->number);
        break;
    case DW_OP_breg0 ... DW_OP_breg31:
        push_register(m, context->frame, op->atom - DW_OP_breg0, op->number);
        break;
    case DW_OP_bregx:
        push_register(m, context->frame, op->number, op->number2);
        break;
    case DW_OP_regx:
        push_register(m, context->frame, op->number, 0);
        *is_value = true;
        break;
    case DW_OP_stack_value:
        *is_value = true;
        break;
    case DW_OP_call_frame_cfa:
        push(m, context->cfa);
        break;
    case DW_OP_plus_uconst:
        push(m, pop(m) + op->number);
        break;
    case DW_OP_deref:
        if (!stack_read(context->stack, pop(m), &value))
            stop(m, STEP_FAILED);
        push(m, value);
        break;
    case DW_OP_dup:
        value = pop(m);
        push(m, value);
        push(m, value);
        break;
    case DW_OP_drop:
        pop(m);
        break;
    default:
        apply_binary(m, op->atom);
    }
}

/* *is_value tells whether the result is the value itself or the address where it is stored. */
static enum step expression_evaluate(const struct expression_context *context, const Dwarf_Op *ops,
                                     size_t count, uint64_t *result, bool *is_value)
{
    struct machine m = {.status = STEP_DONE};
    *is_value = false;
    for (size_t i = 0; i < count && m.status == STEP_DONE; i++)
        apply(&m, context, &ops[i], is_value);
    *result = pop(&m);
    return m.status;
}

/* Stepping by the full rules. */

/* Find the value that one register has in the caller. */
static enum step restore(Dwarf_Frame *rules, int number, const struct expression_context *context,
                         uint64_t *value)
{
    struct location l;
    locate(rules, number, &l);
    if (l.kind == UNDEFINED)
        return STEP_ROOT;
    if (l.kind != UNCHANGED) {
        bool is_value;
        enum step status = expression_evaluate(context, l.ops, l.count, value, &is_value);
        if (status != STEP_DONE || is_value)
            return status;
        /* An epilogue pops a register without saying so: a slot below the stack pointer means
         * that the register has its caller's value again. */
        if (*value >= context->stack->address || number == REGISTER_PC)
            return stack_read(context->stack, *value, value) ? STEP_DONE : STEP_FAILED;
    }
    *value = number == REGISTER_SP ? context->cfa : context->frame->value[number];
    bool known = number == REGISTER_SP || frame_knows(context->frame, number);
    return known ? STEP_DONE : STEP_NEEDS_REGISTER;
}

static enum step restore_all(Dwarf_Frame *rules, const struct expression_context *context,
                             struct frame_state *frame)
{
    struct frame_state caller = {.known = REGISTER_BIT(REGISTER_PC)};
    int return_register = dwarf_frame_info(rules, NULL, NULL, &caller.interrupted);
    if (return_register < 0 || return_register >= REGISTER_COUNT)
        return STEP_FAILED;

    uint64_t pc = 0;
    enum step status = restore(rules, return_register, context, &pc);
    if (status != STEP_DONE)
        return status;

    for (int i = 0; i < REGISTER_PC; i++)
        if (restore(rules, i, context, &caller.value[i]) == STEP_DONE)
            caller.known |= REGISTER_BIT(i);
    caller.value[REGISTER_PC] = code_address(pc);
    *frame = caller;
    return STEP_DONE;
}

enum step cfi_step(const struct cfi *cfi, uint64_t address, const struct stack_copy *stack,
                   struct frame_state *frame)
{
    scoped_free Dwarf_Frame *rules = rules_at(cfi, address);
    Dwarf_Op *ops;
    size_t count;
    if (!rules || dwarf_frame_cfa(rules, &ops, &count))
        return STEP_FAILED;

    struct expression_context context = {.frame = frame, .stack = stack};
    bool is_value;
    enum step status = expression_evaluate(&context, ops, count, &context.cfa, &is_value);
    return status == STEP_DONE ? restore_all(rules, &context, frame) : status;
}

enum step cfi_step_from(const struct cfi *cfi, uint64_t address, uint64_t caller_sp,
                        const struct stack_copy *stack, struct frame_state *frame)
{
    scoped_free Dwarf_Frame *rules = rules_at(cfi, address);
    struct expression_context context = {.frame = frame, .stack = stack, .cfa = caller_sp};
    return rules ? restore_all(rules, &context, frame) : STEP_FAILED;
}
