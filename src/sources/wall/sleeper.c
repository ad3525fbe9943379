/* A caller built with a frame pointer needs FP, which blocking calls often leave in its register.
 * On arm64 a leaf's return address may be in a register too. Either way the missing link is a
 * frame record on the stack: a saved FP, and above it a return address.
 *
 * A candidate counts only if every return address from it to the root follows a call. Dead frames
 * leave records that pass this test as well, so the first call must also be one that can have led
 * to the function. Where that leaves a doubt, the stack stays truncated.
 *
 * That is mostly so in a function with alloca() that was reached through a pointer or a tail call.
 * A sleep that ends during the copy is truncated too, and one in code without unwind rules may have
 * only its innermost function. On arm64 the caller of a leaf such as syscall() is known only by the
 * call to it: its line is then the function's first, and it is [unknown] if that call was indirect.
 */
#include "sources/wall/sleeper.h"

#include "unwind/facts.h"

enum {
    NO_FP = 1, /* no walk can follow it */
    SAVED_BYTES_MAX = 6 * 8,
    ENTRY_BYTES_MAX = 128,
    CANDIDATES_MAX = 256,
    KNOWN_MAX = 16 << 10,
};

struct search {
    struct sleepers *known;
    struct collector *collector;
    struct process *process;
    struct code_space *space;
    const struct sleeper *sleeper;
    struct code_facts *facts;
};

/* A frame. `address` is inside its running or calling instruction. */
struct position {
    uint64_t address, sp, fp;
    struct site site;
};

static bool is_code(const struct search *s, uint64_t address)
{
    return code_map_find(&s->process->code, address, s->collector->out.time);
}

static struct call_site call_at(const struct search *s, const struct position *at)
{
    struct call_site call = facts_call(s->facts, at->address + 1);
    return call.kind == CALL_UNREADABLE ? (struct call_site){.kind = CALL_NONE} : call;
}

/* 0 unless the call is direct. */
static uint64_t target_of(const struct position *caller, struct call_site call)
{
    return call.kind == CALL_DIRECT ? caller->address + 1 + call.reach : 0;
}

/* 0 if unknown. */
static uint64_t function_of(const struct search *s, const struct position *at)
{
    return facts_function(s->facts, at->address);
}

static struct prologue prologue_of(const struct search *s, const struct position *at)
{
    struct map *prologues = &s->known->prologues;
    uint64_t known = map_get(prologues, at->site.frame);
    if (known)
        return (struct prologue){known >> 2, known & 2};
    /* Generated code, one of whose frames may stand for many addresses, has no known start. */
    uint64_t start = function_of(s, at), length = at->address - start;
    if (!start)
        return (struct prologue){0};

    uint8_t code[PROLOGUE_BYTES];
    size_t size = facts_read(s->facts, start, code, length < sizeof code ? length : sizeof code);
    struct prologue prologue = instructions_prologue(code, size);
    prologue.is_exact &= size == length;
    if (prologues->count == KNOWN_MAX)
        map_clear(prologues);
    map_put(prologues, at->site.frame, (uint64_t)prologue.locals << 2 | prologue.is_exact << 1 | 1);
    return prologue;
}

static bool find_site(const struct search *s, struct position *at)
{
    struct code_space *space = s->space;
    if (space->find(space, at->address, &at->site)) {
        if (at->site.rule.kind == RULE_NONE) {
            bool is_leaf = at->address == s->sleeper->pc;
            struct derived_rule derived = facts_rule(s->facts, at->address + !is_leaf, is_leaf);
            at->site.rule = derived_rule_simplify(&derived);
        }
        return true;
    }
    return space->find_passing && space->find_passing(space, at->address, &at->site);
}

static bool read_return(const struct search *s, uint64_t slot, struct position *caller)
{
    uint64_t value;
    if (!stack_read(&s->sleeper->stack, slot, &value))
        return false;
    caller->address = code_address(value) - 1;
    return true;
}

/* By a simple rule. */
static bool step(const struct search *s, struct position *at)
{
    const struct rule rule = at->site.rule;
    uint64_t base = rule.kind == RULE_SP ? at->sp : at->fp, top = base + rule.frame_size;
    if (top <= at->sp || !read_return(s, base + rule.return_at, at))
        return false;
    if (rule.fp_at)
        stack_read(&s->sleeper->stack, top + rule.fp_at, &at->fp);
    at->sp = top;
    return find_site(s, at);
}

/* To the caller that the record at `fp` names. It may be any bytes, so the first checks are cheap.
 */
static bool step_by_record(const struct search *s, uint64_t fp, struct position *at)
{
    if (!read_return(s, fp + 8, at) || !is_code(s, at->address) ||
        !stack_read(&s->sleeper->stack, fp, &at->fp) || !find_site(s, at))
        return false;
    at->sp = fp + 16;
    /* On arm64 the record may be anywhere in its frame, but the caller's FP tells its SP. */
    if (HAS_LINK_REGISTER && at->site.rule.kind == RULE_SP && at->site.rule.fp_at)
        at->sp = at->fp - at->site.rule.fp_at - at->site.rule.frame_size;
    else if (HAS_LINK_REGISTER && at->site.rule.kind == RULE_SP)
        return false;
    return at->sp >= fp + 16;
}

/* Out of a frame that a runtime's provider knows, as in a JVM. False for any other. */
static bool step_by_runtime(const struct search *s, struct position *at, enum step *result)
{
    struct frame_state frame;
    frame_return_to(&frame, at->address + 1, at->sp, at->fp);
    struct runtime_step step = {&frame, &s->sleeper->stack, .result = STEP_FAILED};
    if (!s->space->step || !s->space->step(s->space, &step))
        return false;

    const uint64_t callee_sp = at->sp;
    *at = (struct position){frame_address(&frame), frame.value[REGISTER_SP],
                            frame.value[REGISTER_FP]};
    const bool is_lost = step.result == STEP_DONE && (at->sp <= callee_sp || !find_site(s, at));
    *result = is_lost ? STEP_FAILED : step.result;
    return true;
}

/* What a chain of frames has to do with the function whose record is sought. */
struct relation {
    uint64_t function;
    bool has_it, calls_it; /* a frame of it; a direct call to it, beyond the first */
};

/* Whether calls lead from here to the root, or to a frame that only the unwinder can pass. A null
 * FP proves no root here, since any dead return address may have a zero below it. */
static bool is_chain(const struct search *s, struct position at, struct relation *relation)
{
    for (size_t depth = 0; depth < UNWIND_FRAMES_MAX; depth++) {
        enum step result;
        if (step_by_runtime(s, &at, &result)) {
            if (result != STEP_DONE)
                return result == STEP_ROOT;
            continue;
        }

        uint8_t kind = at.site.rule.kind;
        if (kind == RULE_ROOT || kind == RULE_SIGNAL || kind == RULE_SIGRETURN)
            return true;
        struct call_site call = call_at(s, &at);
        if (call.kind == CALL_NONE)
            return false;
        if (relation->function) {
            relation->has_it |= function_of(s, &at) == relation->function;
            relation->calls_it |= depth && target_of(&at, call) == relation->function;
        }
        if (kind == RULE_GENERAL)
            return true;
        if (kind == RULE_NONE ? at.fp < at.sp || !step_by_record(s, at.fp, &at)
                              : kind > RULE_FP || !step(s, &at))
            return false;
    }
    return false;
}

/* Search upward for the record of the function at `at`. Returns its address, or NO_FP. */
static uint64_t scan(const struct search *s, const struct position *at, uint64_t from)
{
    const struct stack_copy *stack = &s->sleeper->stack;
    uint64_t indirect = NO_FP;
    bool passed_one = false; /* that may be the true one, if a tail call led to the function */
    size_t tried = 0;
    for (uint64_t fp = from; fp < stack->address + stack->size && tried < CANDIDATES_MAX; fp += 8) {
        struct position caller;
        struct relation relation = {function_of(s, at)};
        if (!step_by_record(s, fp, &caller))
            continue;
        tried++;
        struct call_site call = call_at(s, &caller);
        if (!is_chain(s, caller, &relation)) {
            /* Among frames without rules, a live one may have no way to the root. */
            passed_one |= at->site.rule.kind == RULE_NONE && call.kind != CALL_NONE;
            continue;
        }
        uint64_t target = target_of(&caller, call);
        if (target && facts_enters(s->facts, target, at->address))
            return indirect == NO_FP ? fp : NO_FP;
        if (target)
            passed_one |= !relation.has_it;
        else if (relation.has_it && indirect == NO_FP) /* its callee's dead frame, or recursion */
            return NO_FP;
        else if (indirect == NO_FP && !passed_one && !relation.calls_it)
            indirect = fp;
    }
    return indirect;
}

/* Where the prologue says that the record is, any call will do, since a tail call may have
 * followed it. Not so if the chain shows that the frame is larger than it seemed. */
static uint64_t infer_fp(const struct search *s, const struct position *at)
{
    struct prologue prologue = prologue_of(s, at);
    uint64_t from = at->sp + prologue.locals;
    for (uint64_t fp = from; prologue.is_exact && fp <= from + SAVED_BYTES_MAX; fp += 8) {
        struct position caller;
        struct relation relation = {function_of(s, at)};
        if (!step_by_record(s, fp, &caller) || !is_chain(s, caller, &relation))
            continue;
        uint64_t target = target_of(&caller, call_at(s, &caller));
        if (target == relation.function || (relation.has_it ? !target : !relation.calls_it))
            return fp;
    }
    return scan(s, at, from);
}

/* NO_FP also if some frame has saved it before any needs it. */
static uint64_t missing_fp(const struct search *s, struct position at)
{
    while (at.site.rule.kind == RULE_SP && !at.site.rule.fp_at)
        if (!step(s, &at))
            return NO_FP;
    uint8_t kind = at.site.rule.kind;
    return kind == RULE_FP || kind == RULE_GENERAL || kind == RULE_NONE ? infer_fp(s, &at) : NO_FP;
}

/* Step out of a function that is known only by its `entry`, with the rule that its prologue sets
 * up. False unless that has the return address in `slot`. */
static bool step_by_entry(const struct search *s, uint64_t entry, uint64_t slot,
                          struct position *at)
{
    for (at->address = entry; at->address < entry + ENTRY_BYTES_MAX; at->address += 4) {
        if (!find_site(s, at) || function_of(s, at) != entry)
            return false;
        if (at->site.rule.kind == RULE_SP && at->sp + at->site.rule.return_at == slot)
            return step(s, at);
    }
    return false;
}

/* The leaf's caller is not on the stack, but the lowest return address there is its own. The walk
 * begins with it as if just called, or in unknown code if that call does not name it. */
static bool infer_caller(const struct search *s, const struct position *leaf, uint64_t *registers)
{
    const uint64_t sp = leaf->sp + leaf->site.rule.frame_size;
    struct position at;
    uint64_t slot = sp;
    for (;; slot += 8) {
        if (!read_return(s, slot, &at))
            return false;
        if (is_code(s, at.address) && find_site(s, &at) && call_at(s, &at).kind != CALL_NONE)
            break;
    }

    struct position entry = {.address = target_of(&at, call_at(s, &at))};
    bool is_named = is_code(s, entry.address) && find_site(s, &entry) &&
                    entry.site.rule.kind == RULE_LINK && !entry.site.rule.frame_size;
    at = (struct position){.sp = sp, .fp = NO_FP};
    if (!(is_named && step_by_entry(s, entry.address, slot, &at)) &&
        !step_by_record(s, slot - 8, &at))
        return false;
    if (at.fp == NO_FP)
        at.fp = missing_fp(s, at);
    if (!is_chain(s, at, &(struct relation){0}))
        return false;
    registers[REGISTER_RETURN] = at.address + 1;
    registers[REGISTER_PC] = is_named ? entry.address : 0;
    registers[REGISTER_SP] = is_named ? at.sp : slot - 8;
    registers[REGISTER_FP] = is_named ? at.fp : slot - 8;
    return true;
}

/* Fill in what the walk lacks. Returns whether there was such a thing, and it was found. *leaf is
 * then the frame that the registers leave out, if any. */
static bool infer(const struct search *s, uint64_t *registers, uint32_t *leaf)
{
    struct position at = {s->sleeper->pc, s->sleeper->stack.address, .fp = NO_FP};
    if (!s->facts || !find_site(s, &at))
        return false;
    if (at.site.rule.kind == RULE_LINK) {
        *leaf = at.site.frame;
        return infer_caller(s, &at, registers);
    }
    return (registers[REGISTER_FP] = missing_fp(s, at)) != NO_FP;
}

static uint32_t walk(const struct search *s, bool *is_inferred)
{
    struct collector *c = s->collector;
    const struct sleeper *sleeper = s->sleeper;
    uint64_t given[REGISTER_COUNT] = {0}, inferred[REGISTER_COUNT];
    given[REGISTER_SP] = sleeper->stack.address;
    given[REGISTER_FP] = NO_FP;
    given[REGISTER_PC] = sleeper->pc;
    memcpy(inferred, given, sizeof given);

    uint32_t leaf = 0, stack;
    struct capture capture = {sleeper->thread, .registers = inferred, .stack = sleeper->stack,
                              .python = sleeper->python};
    if ((*is_inferred = infer(s, inferred, &leaf))) {
        stack = collector_stack(c, &capture);
        if ((*is_inferred = c->unwound.complete))
            return leaf ? stacks_extend(&c->stacks, &c->out, stack, leaf) : stack;
    }
    capture.registers = sleeper->pc ? given : NULL;
    stack = collector_stack(c, &capture);
    *is_inferred = c->unwound.inferred;
    return stack;
}

uint32_t sleeper_stack(struct sleepers *known, struct collector *c, const struct sleeper *sleeper,
                       bool *is_inferred)
{
    struct process *process = sleeper->thread->process;
    providers_advance(c, process);
    c->unwound.complete = true; /* a runtime may hand over the stack in place of any walk */
    struct search s = {known, c, process, frames_space(&c->frames, process), sleeper};
    s.facts = s.space->facts(s.space);
    uint32_t stack = walk(&s, is_inferred);
    /* Without perf, a program reports its libraries only when it is sampled on the CPU. */
    if (c->unwound.complete || !tasks_look_for_code_of(&c->tasks, process, c->out.time))
        return stack;
    s.space = frames_space(&c->frames, process);
    return walk(&s, is_inferred);
}

void sleepers_free(struct sleepers *known)
{
    map_free(&known->prologues);
}
