/* Wherever a function is, it must undo its frame before it returns. So running it symbolically
 * from the sampled address to any return gives formulas for the caller's registers, with no need to
 * know where the function begins. One that never returns is run from its start instead.
 *
 * The code does not say which calls return, or where a computed jump goes. So paths with the fewest
 * calls are tried first, and a result that depends on such things is marked as a guess. */
#include "unwind/derive.h"

#include <stdlib.h>
#include <sys/param.h>

#include "unwind/instructions.h"

enum {
    INSTRUCTIONS_MAX = 30000, /* unrolled ciphers run on for thousands without a branch */
    RANGE_GAP = 64,           /* padding and small tables within a function */
};

enum goal {
    GOAL_RETURN,  /* a rule, from a path to any return */
    GOAL_ADDRESS, /* a rule, from a path from the entry to `wanted` */
    GOAL_EXTENT,  /* all the code that can be reached */
};

/* One search through the code, with the paths that are yet to be tried. */
struct exploration {
    struct explorer *explorer;
    enum goal goal;
    uint64_t origin, wanted;
    struct code_key origin_key;
    size_t instructions, visited_count;

    /* Paths that wait: a stack of those that have only branched, and a queue of the others. */
    size_t near_count, far_first, far_count;

    bool left_straight_line; /* some path has branched, called or jumped to who knows where */
    bool trapped;
    struct derived_rule rule;
    struct extent extent;
};

static const struct instruction *instruction_at(const struct exploration *e, uint64_t address)
{
    struct code_key key = e->origin_key;
    key.offset += address - e->origin;
    struct decoded *slot = &e->explorer->decoded[code_key_slot(key, DECODED_SLOTS)];
    if (!code_keys_equal(slot->key, key)) {
        uint8_t code[INSTRUCTION_BYTES_MAX];
        struct code_source *source = e->explorer->source;
        *slot =
            (struct decoded){key, decode(code, source->read(source, address, code, sizeof code))};
    }
    return &slot->instruction;
}

/* Returns whether the path is the first of its kind to get here. */
static bool visit(struct exploration *e, const struct code_path *path)
{
    uint64_t *visited = e->explorer->visited, mark = path->address << 1 | path->is_guess;
    size_t slot = (mark * UINT64_C(0x9e3779b97f4a7c15) >> 32) % VISITED_SLOTS;
    for (; visited[slot]; slot = (slot + 1) % VISITED_SLOTS)
        if (visited[slot] == mark)
            return false;
    if (e->visited_count == VISITED_SLOTS * 3 / 4) {
        e->extent.is_open = true;
        return false;
    }
    e->visited_count++;
    visited[slot] = mark;
    return true;
}

static void postpone_branch(struct exploration *e, const struct code_path *path, uint64_t address)
{
    struct code_path *copy = NULL;
    if (e->near_count < PATHS_MAX)
        copy = &e->explorer->near[e->near_count++];
    else if (e->far_count < PATHS_MAX)
        copy = &e->explorer->far[(e->far_first + e->far_count++) % PATHS_MAX];
    if (!copy) {
        e->extent.is_open = true;
        return;
    }
    *copy = *path;
    copy->address = address;
}

static void postpone(struct exploration *e, const struct code_path *path)
{
    if (e->far_count < PATHS_MAX)
        e->explorer->far[(e->far_first + e->far_count++) % PATHS_MAX] = *path;
    else
        postpone_branch(e, path, path->address);
}

static bool take_path(struct exploration *e, struct code_path *path)
{
    if (e->near_count) {
        *path = e->explorer->near[--e->near_count];
        return true;
    }
    if (!e->far_count)
        return false;
    *path = e->explorer->far[e->far_first++ % PATHS_MAX];
    e->far_count--;
    return true;
}

static void add_to_extent(struct extent *extent, int64_t start, int64_t end)
{
    if (start != (int32_t)start || end != (int32_t)end) {
        extent->is_open = true;
        return;
    }
    struct extent_range *nearest = NULL;
    int64_t least_gap = INT64_MAX;
    for (struct extent_range *r = extent->ranges; r < extent->ranges + extent->count; r++) {
        int64_t gap = MAX(r->start - end, start - r->end);
        if (gap < least_gap) {
            least_gap = gap;
            nearest = r;
        }
    }
    if (!nearest || (least_gap > RANGE_GAP && extent->count < EXTENT_RANGES))
        extent->ranges[extent->count++] = (struct extent_range){(int32_t)start, (int32_t)end};
    else
        *nearest = (struct extent_range){(int32_t)MIN(start, nearest->start),
                                         (int32_t)MAX(end, nearest->end)};
}

bool extent_holds(const struct extent *extent, int64_t offset)
{
    for (size_t i = 0; i < extent->count; i++)
        if (offset >= extent->ranges[i].start && offset < extent->ranges[i].end)
            return true;
    return false;
}

/* Keep the rule if it is usable, and surer than the best so far. */
static void offer(struct exploration *e, const struct derived_rule *rule)
{
    if (rule->kind > e->rule.kind && formula_is_known(rule->caller[PRESERVED_PC]) &&
        formula_is_known(rule->caller[PRESERVED_SP]))
        e->rule = *rule;
}

/* After a call that never returns, a path runs on into the next function, and then "returns" with
 * the stack pointer of that call. A real return pops a frame, and the ABI aligns both ends of it.
 */
static bool pops_a_frame(const struct code_path *path, struct formula caller_sp)
{
    int64_t size;
    if (!path->has_called || !formula_distance(caller_sp, path->call_sp, &size))
        return true;
    return size > 0 && size % 16 == 0;
}

static void offer_return(struct exploration *e, const struct code_path *path, bool is_guess)
{
    const struct formula *registers = path->state.registers;
    struct derived_rule rule;
    for (size_t i = 0; i < PRESERVED_COUNT; i++)
        rule.caller[i] = registers[preserved_registers[i]];
    struct formula pc, sp = registers[REGISTER_SP];
    if (HAS_LINK_REGISTER) {
        pc = registers[REGISTER_RETURN];
    } else {
        /* A function that pops its arguments moves its return address, but the caller's frame ends
         * where the call put it. */
        pc = symbolic_load(&path->state, sp);
        if (pc.loads && !pc.offsets[pc.loads]) {
            sp = pc;
            sp.loads--;
        }
        sp = formula_plus(sp, CALL_PUSHES);
    }
    rule.caller[PRESERVED_PC] = pc;
    rule.caller[PRESERVED_SP] = sp;

    int64_t size;
    if (formula_distance(sp, formula_of(REGISTER_SP), &size) && size < CALL_PUSHES)
        return;
    is_guess |= path->is_guess || !pops_a_frame(path, sp);
    rule.kind = is_guess ? DERIVED_GUESS : DERIVED_SURE;
    offer(e, &rule);
}

/* Where the value that a register had at the function's entry is now, given where that entry's
 * stack pointer is. */
static struct formula entry_value(const struct symbolic_state *state, int number,
                                  struct formula entry_sp)
{
    int64_t offset;
    for (size_t i = 0; i < state->store_count; i++)
        if (formulas_equal(state->stores[i].value, formula_of(number)) &&
            formula_distance(state->stores[i].address, formula_of(REGISTER_SP), &offset))
            return formula_load(formula_plus(entry_sp, offset));
    bool is_unchanged = formulas_equal(state->registers[number], formula_of(number));
    return formula_of(is_unchanged ? number : REGISTER_COUNT);
}

/* The path has come from the function's entry, so its formulas must be turned round. A frame
 * pointer is preferred to SP, which alloca() may have moved on another path. */
static void offer_from_entry(struct exploration *e, const struct code_path *path)
{
    const struct symbolic_state *state = &path->state;
    struct formula saved_fp = symbolic_load(state, state->registers[REGISTER_FP]);
    int anchor = formulas_equal(saved_fp, formula_of(REGISTER_FP)) ? REGISTER_FP : REGISTER_SP;
    int64_t depth;
    if (!formula_distance(formula_of(REGISTER_SP), state->registers[anchor], &depth) || depth < 0)
        return;

    struct formula entry_sp = formula_plus(formula_of(anchor), depth);
    struct derived_rule rule = {path->is_guess ? DERIVED_GUESS : DERIVED_SURE};
    for (size_t i = 0; i < PRESERVED_COUNT; i++)
        rule.caller[i] = entry_value(state, preserved_registers[i], entry_sp);
    rule.caller[PRESERVED_PC] =
        HAS_LINK_REGISTER ? entry_value(state, REGISTER_RETURN, entry_sp) : formula_load(entry_sp);
    rule.caller[PRESERVED_SP] = formula_plus(entry_sp, CALL_PUSHES);
    offer(e, &rule);
}

/* The path is just past a call. False if a function begins here, so the call cannot return. */
static bool pass_call(const struct exploration *e, struct code_path *path)
{
    struct formula sp = path->state.registers[REGISTER_SP];
    int64_t rise;
    /* One that alloca() has made unknown is lower than any that was known. */
    const bool is_higher =
        formula_distance(sp, path->call_sp, &rise) ? rise > 0 : formula_is_known(sp);
    if (!path->has_called || is_higher)
        path->call_sp = sp;
    path->has_called = true;
    struct code_source *source = e->explorer->source;
    return source->describe(source, path->address).start != path->address;
}

/* A jump that follows an epilogue is a tail call. Any other is more likely by a switch statement,
 * one of whose cases tends to come next. */
static void pass_computed_jump(struct exploration *e, struct code_path *path)
{
    e->extent.is_open = true;
    if (e->goal == GOAL_EXTENT)
        return;
    int64_t rise;
    bool same_base =
        formula_distance(path->state.registers[REGISTER_SP], formula_of(REGISTER_SP), &rise);
    if (e->goal == GOAL_RETURN && (!same_base || rise > 0))
        offer_return(e, path, true);
    path->is_guess = true;
    postpone(e, path);
}

/* Act on an instruction at `at` that does not simply lead to the next. Returns whether the path
 * goes on at once. */
static bool follow_transfer(struct exploration *e, struct code_path *path, uint64_t at,
                            const struct instruction *instruction)
{
    uint64_t target = at + instruction->target;
    e->left_straight_line |= instruction->flow != FLOW_STOP;
    switch (instruction->flow) {
    case FLOW_JUMP:
        path->address = target;
        return true;
    case FLOW_BRANCH: /* The way out of a function mostly lies ahead. */
        postpone_branch(e, path, MIN(target, path->address));
        path->address = MAX(target, path->address);
        return true;
    case FLOW_CALL:
        if (pass_call(e, path))
            postpone(e, path);
        return false;
    case FLOW_COMPUTED_JUMP:
        pass_computed_jump(e, path);
        return false;
    case FLOW_TAIL_CALL:
    case FLOW_RETURN:
        e->extent.is_open |= instruction->flow == FLOW_TAIL_CALL;
        if (e->goal == GOAL_RETURN)
            offer_return(e, path, false);
        return false;
    default:
        e->trapped = instruction->length;
        e->extent.is_open |= !instruction->length;
        return false;
    }
}

/* Run to the end of a basic block. Returns whether the path goes on at once. */
static bool run_block(struct exploration *e, struct code_path *path)
{
    const uint64_t start = path->address;
    while (e->instructions++ < INSTRUCTIONS_MAX) {
        const uint64_t at = path->address;
        const struct instruction *instruction = instruction_at(e, at);
        if (e->goal == GOAL_ADDRESS && e->wanted - at < instruction->length) {
            offer_from_entry(e, path);
            return false;
        }
        symbolic_run(&path->state, instruction);
        path->address += instruction->length;
        if (instruction->flow == FLOW_NEXT)
            continue;
        add_to_extent(&e->extent, (int64_t)(start - e->origin),
                      (int64_t)(path->address - e->origin));
        return follow_transfer(e, path, at, instruction);
    }
    e->extent.is_open = true;
    return false;
}

/* Try the paths from e->origin until one gives a sure rule. */
static void explore(struct exploration *e, bool is_after_call)
{
    struct code_source *source = e->explorer->source;
    if (!source->identify(source, e->origin, &e->origin_key)) {
        e->extent.is_open = true;
        return;
    }
    memset(e->explorer->visited, 0, sizeof e->explorer->visited);
    struct code_path path = {.address = e->origin};
    symbolic_start(&path.state);
    if (is_after_call) {
        symbolic_run(&path.state, &(struct instruction){.flow = FLOW_CALL});
        if (!pass_call(e, &path))
            return;
    }
    do {
        while (visit(e, &path) && run_block(e, &path))
            continue;
    } while (e->rule.kind != DERIVED_SURE && take_path(e, &path));
}

/* The ABI has the outermost frame clear the frame pointer before its one call. */
static bool follows_clearing_of_fp(struct code_source *source, uint64_t pc)
{
    uint8_t code[32];
    return source->read(source, pc - sizeof code, code, sizeof code) == sizeof code &&
           instructions_clear_fp(code, sizeof code);
}

/* A C library's clone() ends the new thread as soon as its first function returns. */
static bool precedes_end_of_thread(struct code_source *source, uint64_t pc)
{
    uint8_t code[SIGRETURN_BYTES] = {0};
    source->read(source, pc, code, sizeof code);
    return instructions_end_thread(code);
}

struct derived_rule derive_rule(struct explorer *explorer, uint64_t pc, bool interrupted,
                                uint64_t function)
{
    if (!interrupted && precedes_end_of_thread(explorer->source, pc))
        return (struct derived_rule){DERIVED_ROOT};

    struct exploration ahead = {explorer, GOAL_RETURN, .origin = pc};
    explore(&ahead, !interrupted);
    if (!interrupted && ahead.trapped && !ahead.left_straight_line &&
        follows_clearing_of_fp(explorer->source, pc))
        return (struct derived_rule){DERIVED_ROOT};
    if (ahead.rule.kind == DERIVED_SURE || !function)
        return ahead.rule;

    struct exploration from_entry = {explorer, GOAL_ADDRESS, function, .wanted = pc - !interrupted};
    explore(&from_entry, false);
    return from_entry.rule.kind > ahead.rule.kind ? from_entry.rule : ahead.rule;
}

/* Whether `saved` is a word on the stack. *offset is then its place from `top`. */
static bool is_saved_at(struct formula saved, struct formula top, int64_t *offset)
{
    *offset = (int64_t)saved.offsets[0] - top.offsets[0];
    return saved.base == top.base && saved.loads == 1 && saved.offsets[1] == 0 && *offset < 0 &&
           *offset >= INT16_MIN;
}

struct rule derived_rule_simplify(const struct derived_rule *rule)
{
    const struct formula sp = rule->caller[PRESERVED_SP], fp = rule->caller[PRESERVED_FP];
    int64_t return_at, fp_at = 0;
    if (rule->kind == DERIVED_ROOT)
        return (struct rule){.kind = RULE_ROOT};
    if (rule->kind != DERIVED_SURE || sp.loads ||
        (sp.base != REGISTER_SP && sp.base != REGISTER_FP) ||
        !(formulas_equal(fp, formula_of(REGISTER_FP)) || is_saved_at(fp, sp, &fp_at)))
        return (struct rule){.kind = RULE_NONE};

    const struct formula pc = rule->caller[PRESERVED_PC];
    if (HAS_LINK_REGISTER && sp.base == REGISTER_SP &&
        formulas_equal(pc, formula_of(REGISTER_RETURN)))
        return (struct rule){sp.offsets[0], sp.offsets[0], (int16_t)fp_at, RULE_LINK};
    if (!is_saved_at(pc, sp, &return_at))
        return (struct rule){.kind = RULE_NONE};
    return (struct rule){sp.offsets[0], (int32_t)(sp.offsets[0] + return_at), (int16_t)fp_at,
                         sp.base == REGISTER_SP ? RULE_SP : RULE_FP};
}

struct extent derive_extent(struct explorer *explorer, uint64_t entry)
{
    struct exploration all = {explorer, GOAL_EXTENT, .origin = entry};
    explore(&all, false);
    return all.extent;
}
