#include "unwind/expression.h"

#include <dwarf.h>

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
    if (m->depth < sizeof m->stack / sizeof *m->stack)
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

enum step expression_evaluate(const struct expression_context *context, const Dwarf_Op *ops,
                              size_t count, uint64_t *result, bool *is_value)
{
    struct machine m = {.status = STEP_DONE};
    *is_value = false;
    for (size_t i = 0; i < count && m.status == STEP_DONE; i++)
        apply(&m, context, &ops[i], is_value);
    *result = pop(&m);
    return m.status;
}
