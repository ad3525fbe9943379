#include "unwind/symbolic.h"

enum {
    CONSTANT = UINT16_MAX,    /* the base of a formula that is just its offset */
    UNKNOWN = UINT16_MAX - 1, /* and of one that has grown too long */
};

struct formula formula_plus(struct formula formula, int64_t offset)
{
    int32_t *last = &formula.offsets[formula.loads];
    return __builtin_add_overflow(*last, offset, last) ? formula_of(UNKNOWN) : formula;
}

struct formula formula_load(struct formula address)
{
    if (address.loads == LOADS_MAX)
        return formula_of(UNKNOWN);
    address.loads++;
    return address;
}

bool formula_distance(struct formula a, struct formula b, int64_t *distance)
{
    *distance = (int64_t)a.offsets[a.loads] - b.offsets[b.loads];
    a.offsets[a.loads] = b.offsets[b.loads] = 0;
    return a.base != UNKNOWN && formulas_equal(a, b);
}

enum step formula_evaluate(struct formula formula, const struct frame_state *frame,
                           const struct stack_copy *stack, uint64_t *value)
{
    if (!formula_is_known(formula))
        return STEP_FAILED;
    if (!frame_knows(frame, formula.base))
        return STEP_NEEDS_REGISTER;
    *value = frame->value[formula.base] + formula.offsets[0];
    for (int i = 1; i <= formula.loads; i++) {
        if (!stack_read(stack, *value, value))
            return STEP_FAILED;
        *value += formula.offsets[i];
    }
    return STEP_DONE;
}

void symbolic_start(struct symbolic_state *state)
{
    for (int i = 0; i < REGISTER_COUNT; i++)
        state->registers[i] = formula_of(i);
    state->store_count = 0;
    state->next_unknown = REGISTER_COUNT;
}

/* Its place in the list, or the length of the list. */
static size_t find_store(const struct symbolic_state *state, struct formula address)
{
    size_t i = 0;
    while (i < state->store_count && !formulas_equal(state->stores[i].address, address))
        i++;
    return i;
}

struct formula symbolic_load(const struct symbolic_state *state, struct formula address)
{
    size_t i = find_store(state, address);
    return i < state->store_count ? state->stores[i].value : formula_load(address);
}

static bool is_on_stack(const struct symbolic_state *state, struct formula address)
{
    int64_t distance;
    return formula_distance(address, state->registers[REGISTER_SP], &distance) ||
           formula_distance(address, formula_of(REGISTER_SP), &distance) ||
           formula_distance(address, formula_of(REGISTER_FP), &distance);
}

/* Only a known value is worth a new place in the list, or a link register, which must not be taken
 * for what its slot held before. Prologues come first, so a full list loses none of the registers
 * that they save. */
static void store(struct symbolic_state *state, struct formula address, int number)
{
    const struct formula value = state->registers[number];
    const bool is_worth_it = formula_is_known(value) || number == REGISTER_RETURN;
    size_t i = find_store(state, address);
    if (i == state->store_count) {
        if (i == STORES_MAX || !is_worth_it || !is_on_stack(state, address))
            return;
        state->stores[state->store_count++].address = address;
    }
    state->stores[i].value = value;
}

static struct formula new_unknown(struct symbolic_state *state)
{
    const struct formula unknown = formula_of(state->next_unknown);
    state->next_unknown += state->next_unknown < UNKNOWN;
    return unknown;
}

static struct formula sum_of_registers(struct symbolic_state *state, const struct move *move)
{
    int64_t amount;
    if (!formula_distance(state->registers[move->offset], formula_of(CONSTANT), &amount))
        return new_unknown(state);
    return formula_plus(state->registers[move->base],
                        move->kind == MOVE_ADD_REGISTER ? amount : -amount);
}

static void run_move(struct symbolic_state *state, const struct move *move)
{
    struct formula *subject = &state->registers[move->subject];
    struct formula sum = formula_plus(state->registers[move->base], move->offset);
    if (move->kind == MOVE_ADD)
        *subject = sum;
    else if (move->kind == MOVE_LOAD)
        *subject = symbolic_load(state, sum);
    else if (move->kind == MOVE_STORE)
        store(state, sum, move->subject);
    else if (move->kind == MOVE_SET)
        *subject = formula_plus(formula_of(CONSTANT), move->offset);
    else
        *subject = sum_of_registers(state, move);
}

static uint64_t overwritten_by_calls(void)
{
    uint64_t overwritten = ALL_REGISTERS;
    for (size_t i = 0; i < PRESERVED_COUNT; i++)
        overwritten &= ~REGISTER_BIT(preserved_registers[i]);
    return overwritten;
}

void symbolic_run(struct symbolic_state *state, const struct instruction *instruction)
{
    for (size_t i = 0; i < instruction->move_count; i++)
        run_move(state, &instruction->moves[i]);

    uint64_t left =
        instruction->flow == FLOW_CALL ? overwritten_by_calls() : instruction->overwritten;
    for (; left; left &= left - 1)
        state->registers[__builtin_ctzll(left)] = new_unknown(state);
}
