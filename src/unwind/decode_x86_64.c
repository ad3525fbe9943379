#include <Zydis/Zydis.h>

#include "os/registers.h"
#include "unwind/decode.h"

const bool decode_is_built = true;

enum {
    NO_REGISTER = -1
};

/* Our number for a whole general register. */
static int number_of(ZydisRegister name)
{
    static const uint8_t numbers[] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    if (name < ZYDIS_REGISTER_RAX || name > ZYDIS_REGISTER_R15)
        return NO_REGISTER;
    return numbers[name - ZYDIS_REGISTER_RAX];
}

static int register_in(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER ? number_of(operand->reg.value)
                                                        : NO_REGISTER;
}

/* The base of an operand in memory, if its address is just a register plus a constant. */
static int base_in(const ZydisDecodedOperand *operand)
{
    if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY || operand->mem.index != ZYDIS_REGISTER_NONE ||
        operand->mem.segment == ZYDIS_REGISTER_FS || operand->mem.segment == ZYDIS_REGISTER_GS)
        return NO_REGISTER;
    return number_of(operand->mem.base);
}

static void decode_jump(const ZydisDecodedOperand *to, enum flow if_direct, struct instruction *out)
{
    if (to->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
        out->flow = if_direct;
        out->target = (int32_t)(to->imm.value.s + out->length);
    } else if (to->type == ZYDIS_OPERAND_TYPE_MEMORY && to->mem.base == ZYDIS_REGISTER_RIP) {
        out->flow = FLOW_TAIL_CALL;
    } else {
        out->flow = FLOW_COMPUTED_JUMP;
    }
}

/* Each of the next two returns whether it has described all that the instruction does. */
static bool decode_flow(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *operands,
                        struct instruction *out)
{
    switch (in->mnemonic) {
    case ZYDIS_MNEMONIC_JMP:
        decode_jump(operands, FLOW_JUMP, out);
        return true;
    case ZYDIS_MNEMONIC_CALL:
        out->flow = FLOW_CALL;
        if (operands->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
            decode_jump(operands, FLOW_CALL, out);
        return true;
    case ZYDIS_MNEMONIC_RET:
        out->flow = FLOW_RETURN;
        return true;
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
        out->flow = FLOW_STOP;
        return true;
    default:
        if (in->meta.category == ZYDIS_CATEGORY_COND_BR && in->raw.imm[0].is_relative)
            decode_jump(operands, FLOW_BRANCH, out);
        return false;
    }
}

static bool decode_moves(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *operands,
                         struct instruction *out)
{
    if (in->operand_width != 64)
        return false;
    const ZydisDecodedOperand *first = &operands[0], *second = &operands[1];
    int subject = register_in(first);

    switch (in->mnemonic) {
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHFQ:
        if (in->mnemonic == ZYDIS_MNEMONIC_PUSH && subject != NO_REGISTER)
            instruction_add_move(out, MOVE_STORE, subject, REGISTER_SP, -8);
        instruction_add_move(out, MOVE_ADD, REGISTER_SP, REGISTER_SP, -8);
        return true;
    case ZYDIS_MNEMONIC_POP:
    case ZYDIS_MNEMONIC_POPFQ:
        instruction_add_move(out, MOVE_ADD, REGISTER_SP, REGISTER_SP, 8);
        if (in->mnemonic == ZYDIS_MNEMONIC_POP && subject != NO_REGISTER)
            instruction_add_move(out, MOVE_LOAD, subject, REGISTER_SP, -8);
        return true;
    case ZYDIS_MNEMONIC_LEAVE:
        instruction_add_move(out, MOVE_ADD, REGISTER_SP, REGISTER_FP, 8);
        instruction_add_move(out, MOVE_LOAD, REGISTER_FP, REGISTER_FP, 0);
        return true;
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
        if (subject != NO_REGISTER && second->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
            int64_t sign = in->mnemonic == ZYDIS_MNEMONIC_ADD ? 1 : -1;
            instruction_add_move(out, MOVE_ADD, subject, subject, sign * second->imm.value.s);
        }
        break;
    case ZYDIS_MNEMONIC_LEA:
        if (base_in(second) != NO_REGISTER)
            instruction_add_move(out, MOVE_ADD, subject, base_in(second), second->mem.disp.value);
        break;
    case ZYDIS_MNEMONIC_MOV:
        if (subject != NO_REGISTER && register_in(second) != NO_REGISTER)
            instruction_add_move(out, MOVE_ADD, subject, register_in(second), 0);
        else if (subject != NO_REGISTER && base_in(second) != NO_REGISTER)
            instruction_add_move(out, MOVE_LOAD, subject, base_in(second), second->mem.disp.value);
        else if (base_in(first) != NO_REGISTER && register_in(second) != NO_REGISTER)
            instruction_add_move(out, MOVE_STORE, register_in(second), base_in(first),
                                 first->mem.disp.value);
        break;
    default:
        break;
    }
    return out->move_count;
}

static uint32_t registers_written(const ZydisDecodedInstruction *in,
                                  const ZydisDecodedOperand *operands)
{
    uint32_t written = 0;
    for (const ZydisDecodedOperand *o = operands; o < operands + in->operand_count; o++) {
        if (o->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            !(o->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        int number =
            number_of(ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, o->reg.value));
        if (number != NO_REGISTER)
            written |= 1U << number;
    }
    return written;
}

struct instruction decode(const uint8_t *code, size_t size)
{
    ZydisDecoder decoder;
    ZydisDecodedInstruction in;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    /* Two zero bytes do make an instruction, but are the unused part of a page or a JIT's arena. */
    if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code, size, &in, operands)) ||
        (in.length == 2 && !code[0] && !code[1]))
        return (struct instruction){.flow = FLOW_STOP};

    struct instruction out = {.length = in.length, .flow = FLOW_NEXT};
    if (!decode_flow(&in, operands, &out) && !decode_moves(&in, operands, &out))
        out.overwritten = registers_written(&in, operands);
    return out;
}
