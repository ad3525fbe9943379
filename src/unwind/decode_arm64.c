/* A64 instructions are sorted by class, as in the Arm Architecture Reference Manual's index by
 * encoding. Only those that make and undo frames are described exactly. Of any other we need to
 * know just which general registers it may write, and it does no harm to name one too many. */
#include "os/registers.h"
#include "unwind/decode.h"

const bool decode_is_built = true;

enum {
    /* In an operand that cannot be SP, this number stands for a register that is always zero. */
    ZERO_REGISTER = 31,
    /* The linker's stubs jump through this one. */
    PLT_REGISTER = 17,
};

/* How a load or store uses its offset. The numbers are those of the encoding. */
enum indexing {
    INDEX_NONE = 0,
    INDEX_AFTER = 1,  /* the base register grows by the offset after the access */
    INDEX_BEFORE = 3, /* and here before it */
};

static int bits(uint32_t word, int high, int low)
{
    return (int)(word >> low & ((1U << (high - low + 1)) - 1));
}

static bool bit(uint32_t word, int at)
{
    return word >> at & 1;
}

static int signed_bits(uint32_t word, int high, int low)
{
    return bits(word, high, low) - (bit(word, high) << (high - low + 1));
}

/* The usual places of operands. The first is a result, or what is loaded or stored. */
static int first_register(uint32_t word)
{
    return bits(word, 4, 0);
}

static int base_register(uint32_t word)
{
    return bits(word, 9, 5);
}

static int index_register(uint32_t word)
{
    return bits(word, 20, 16);
}

static void overwrite_maybe_sp(struct instruction *out, int number)
{
    out->overwritten |= 1U << number;
}

static void overwrite(struct instruction *out, int number)
{
    if (number != ZERO_REGISTER)
        overwrite_maybe_sp(out, number);
}

/* Arithmetic. An instruction that sets the flags never writes SP. */

static void decode_with_immediate(uint32_t word, struct instruction *out)
{
    const int result = first_register(word), class = bits(word, 25, 23);
    const bool is_wide = bit(word, 31);
    const bool is_sum = class == 2, is_tagged_sum = class == 3, is_logical = class == 4;
    const bool sets_flags = is_logical ? bits(word, 30, 29) == 3 : bit(word, 29);

    if (is_sum && is_wide && !sets_flags) {
        const int64_t amount = bits(word, 21, 10) << (bit(word, 22) ? 12 : 0);
        instruction_add_move(out, MOVE_ADD, result, base_register(word),
                             bit(word, 30) ? -amount : amount);
    } else if ((word & 0x7fe00000) == 0x52800000 && result != ZERO_REGISTER) { /* MOVZ */
        instruction_add_move(out, MOVE_SET, result, result, bits(word, 20, 5));
    } else if ((is_sum || is_tagged_sum || is_logical) && !sets_flags) {
        overwrite_maybe_sp(out, result);
    } else {
        overwrite(out, result);
    }
}

static void decode_with_registers(uint32_t word, struct instruction *out)
{
    const int result = first_register(word), index = index_register(word);
    const bool is_copy = (word & 0xffe0ffe0) == 0xaa0003e0;
    const bool is_extended_sum = (word & 0x3fe00000) == 0x0b200000;
    const bool is_plain_sum = (word & 0xbfe0fc00) == 0x8b206000; /* of two whole registers */
    const bool is_conditional_compare = (word & 0x1fe00000) == 0x1a400000;

    if (is_copy && result != ZERO_REGISTER && index != ZERO_REGISTER)
        instruction_add_move(out, MOVE_ADD, result, index, 0);
    else if (is_plain_sum && index != ZERO_REGISTER)
        instruction_add_move(out, bit(word, 30) ? MOVE_SUBTRACT_REGISTER : MOVE_ADD_REGISTER,
                             result, base_register(word), index);
    else if (is_extended_sum)
        overwrite_maybe_sp(out, result);
    else if (!is_conditional_compare)
        overwrite(out, result);
}

/* Loads and stores. */

struct access {
    int base, offset;
    enum indexing indexing;
    bool is_load;
    bool is_general, is_whole; /* it moves general registers; all 64 bits of them */
    int count, registers[2];
};

static void add_access(const struct access *a, struct instruction *out)
{
    if (a->indexing == INDEX_BEFORE)
        instruction_add_move(out, MOVE_ADD, a->base, a->base, a->offset);

    const int offset = a->indexing == INDEX_NONE ? a->offset : 0;
    for (int step = 0; a->is_general && step < a->count; step++) {
        /* A load that replaces the base comes last. */
        const int i = a->registers[0] == a->base ? a->count - 1 - step : step;
        if (a->is_whole && a->registers[i] != ZERO_REGISTER)
            instruction_add_move(out, a->is_load ? MOVE_LOAD : MOVE_STORE, a->registers[i], a->base,
                                 offset + 8 * i);
        else if (a->is_load)
            overwrite(out, a->registers[i]);
    }

    if (a->indexing == INDEX_AFTER)
        instruction_add_move(out, MOVE_ADD, a->base, a->base, a->offset);
}

static enum indexing indexing_of(int field)
{
    return field & 1 ? (enum indexing)field : INDEX_NONE;
}

static void decode_pair(uint32_t word, struct instruction *out)
{
    const int size = bits(word, 31, 30);
    struct access a = {
        .base = base_register(word),
        .indexing = indexing_of(bits(word, 24, 23)),
        .is_load = bit(word, 22),
        .is_general = !bit(word, 26),
        .is_whole = size == 2,
        .count = 2,
        .registers = {first_register(word), bits(word, 14, 10)},
    };
    int unit = a.is_whole ? 8 : 4;
    if (!a.is_general)
        unit = 4 << size;
    else if (size == 1 && !a.is_load) /* STGP */
        unit = 16;
    a.offset = signed_bits(word, 21, 15) * unit;
    add_access(&a, out);
}

static void decode_single(uint32_t word, struct instruction *out)
{
    const int size = bits(word, 31, 30), operation = bits(word, 23, 22);
    const bool is_prefetch = size == 3 && operation == 2;
    struct access a = {
        .base = base_register(word),
        .is_load = operation != 0,
        .is_general = !bit(word, 26) && !is_prefetch,
        .is_whole = size == 3,
        .count = 1,
        .registers = {first_register(word)},
    };
    if (bit(word, 24)) {
        a.offset = bits(word, 21, 10) << size;
    } else if (!bit(word, 21)) {
        a.offset = signed_bits(word, 20, 12);
        a.indexing = indexing_of(bits(word, 11, 10));
    } else if (bits(word, 11, 10) == 2) { /* the offset is in a register */
        a.is_whole = false;
    } else { /* an atomic operation, or a load that authenticates its address */
        a.is_general = a.is_load = true;
        a.is_whole = false;
        if (bits(word, 11, 10) == 3)
            overwrite_maybe_sp(out, a.base);
    }
    add_access(&a, out);
}

/* LD1 to LD4 and ST1 to ST4, with which hand-written code saves vector registers. */
static void decode_vectors(uint32_t word, struct instruction *out)
{
    static const uint8_t counts[16] = {4, 0, 4, 0, 3, 0, 3, 1, 2, 0, 2};
    const int base = base_register(word);
    const bool moves_base = bit(word, 23), is_of_whole_vectors = !bit(word, 24);
    if (moves_base && is_of_whole_vectors && index_register(word) == ZERO_REGISTER)
        instruction_add_move(out, MOVE_ADD, base, base,
                             counts[bits(word, 15, 12)] << (bit(word, 30) ? 4 : 3));
    else if (moves_base)
        overwrite_maybe_sp(out, base);
}

/* Exclusive and ordered accesses, and compare-and-swap. */
static void decode_exclusive(uint32_t word, struct instruction *out)
{
    const int status = index_register(word);
    const bool swaps_pair = (word & 0x80a00000) == 0x00200000;
    overwrite(out, status);
    if (swaps_pair)
        overwrite(out, status | 1);
    if (bit(word, 22)) {
        overwrite(out, first_register(word));
        overwrite(out, bits(word, 14, 10));
    }
}

static void decode_memory(uint32_t word, struct instruction *out)
{
    if (bits(word, 29, 27) == 5)
        decode_pair(word, out);
    else if (bits(word, 29, 27) == 7)
        decode_single(word, out);
    else if ((word & 0xbe000000) == 0x0c000000)
        decode_vectors(word, out);
    else if ((word & 0x3f000000) == 0x08000000)
        decode_exclusive(word, out);
    else if ((word & 0xff200400) == 0xd9200400) /* it stores a memory tag and moves its base */
        overwrite_maybe_sp(out, base_register(word));
    else if (!bit(word, 26))
        overwrite(out, first_register(word));
}

/* Branches and system instructions. */

static void decode_branch_to_register(uint32_t word, struct instruction *out)
{
    const int to = base_register(word);
    switch (bits(word, 23, 21)) {
    case 0:
        out->flow = to == PLT_REGISTER ? FLOW_TAIL_CALL : FLOW_COMPUTED_JUMP;
        break;
    case 1:
        out->flow = FLOW_CALL;
        break;
    case 2: /* The forms that authenticate name no register, and use the link register. */
        out->flow = FLOW_RETURN;
        if (to != ZERO_REGISTER)
            instruction_add_move(out, MOVE_ADD, REGISTER_RETURN, to, 0);
        break;
    default:
        out->flow = FLOW_STOP;
    }
}

static void decode_control(uint32_t word, struct instruction *out)
{
    if (bits(word, 30, 26) == 5) { /* B and BL */
        out->flow = bit(word, 31) ? FLOW_CALL : FLOW_JUMP;
        out->target = 4 * signed_bits(word, 25, 0);
    } else if (bits(word, 31, 24) == 0x54 || bits(word, 30, 25) == 0x1a) { /* B.cond and CBZ */
        out->flow = FLOW_BRANCH;
        out->target = 4 * signed_bits(word, 23, 5);
    } else if (bits(word, 30, 25) == 0x1b) { /* TBZ */
        out->flow = FLOW_BRANCH;
        out->target = 4 * signed_bits(word, 18, 5);
    } else if (bits(word, 31, 25) == 0x6b) {
        decode_branch_to_register(word, out);
    } else if ((word & 0xffe0001f) == 0xd4000001) { /* SVC */
        overwrite(out, 0);
    } else if (bits(word, 31, 24) != 0xd5) { /* BRK, HLT and the like */
        out->flow = FLOW_STOP;
    } else if (bit(word, 21)) { /* MRS */
        overwrite(out, first_register(word));
    }
}

/* The few vector and floating-point instructions whose result is a general register. */

static void decode_floating(uint32_t word, struct instruction *out)
{
    const int operation = bits(word, 18, 16);
    const bool is_conversion =
        (word & 0x5f20fc00) == 0x1e200000 || (word & 0x5f200000) == 0x1e000000;
    const bool is_to_vector = operation == 2 || operation == 3 || operation == 7;
    const bool copies_lane = (word & 0xbfe0ec00) == 0x0e002c00;
    if ((is_conversion && !is_to_vector) || copies_lane)
        overwrite(out, first_register(word));
}

static void decode_scalable(uint32_t word, struct instruction *out)
{
    const bool adds_vector_length = (word & 0xff20f000) == 0x04205000;
    const bool counts_elements = (word & 0xff20e000) == 0x0420e000;
    const bool counts_predicate = (word & 0xff30c000) == 0x25208000;
    const bool copies_lane = (word & 0xff2ee000) == 0x0520a000;
    if (adds_vector_length)
        overwrite_maybe_sp(out, first_register(word));
    else if (counts_elements || counts_predicate || copies_lane)
        overwrite(out, first_register(word));
}

struct instruction decode(const uint8_t *code, size_t size)
{
    uint32_t word = 0;
    if (size >= sizeof word)
        memcpy(&word, code, sizeof word);
    /* Zeros are the unused part of a page or of a JIT's arena. */
    if (!word)
        return (struct instruction){.flow = FLOW_STOP};

    struct instruction out = {.length = sizeof word, .flow = FLOW_NEXT};
    const int class = bits(word, 28, 25);
    if ((class & 0xe) == 0x8)
        decode_with_immediate(word, &out);
    else if ((class & 0xe) == 0xa)
        decode_control(word, &out);
    else if ((class & 0x5) == 0x4)
        decode_memory(word, &out);
    else if ((class & 0x7) == 0x5)
        decode_with_registers(word, &out);
    else if ((class & 0x7) == 0x7)
        decode_floating(word, &out);
    else if (class == 0x2)
        decode_scalable(word, &out);
    else if (class || !bit(word, 31)) /* all that is left but the matrix extension */
        out.flow = FLOW_STOP;
    return out;
}
