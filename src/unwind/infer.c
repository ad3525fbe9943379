/* Finding the caller of a frame without usable rules. In order of trust:
 *
 *   1. a rule derived from the function's instructions;
 *   2. a frame record: the caller's FP and the return address, side by side where FP points;
 *   3. a search of the stack for the return address.
 *
 * Whatever is found must follow a call that can have led to the frame. A stack is littered with the
 * return addresses of calls that have ended, so a guess or a find must also pass a trial: a walk
 * from it, with that test at every step, has to reach the root. A dead return address
 * that passes is a "leftover". Where doubt remains, the stack is truncated. */
#include "unwind/walk.h"

enum {
    TRIALS_MAX = 64, /* for one sample */
    TRIAL_DEPTH_MAX = 4,
    TRACE_FRAMES = 64,
    SAVED_REGISTERS_MAX = 6,
};

/* The innermost frames that a trial passed. */
struct trace {
    size_t count;
    bool begins_with_search; /* the step from its first frame was one */
    struct unwind_place at[TRACE_FRAMES];
};

/* Most words of a stack fail this, which is cheaper than a look at the code map. */
static bool may_be_address(uint64_t word)
{
    return word >= 4096 && word >> 56 == 0;
}

static bool is_signal(const struct site *site)
{
    return site->rule.kind == RULE_SIGNAL || site->rule.kind == RULE_SIGRETURN;
}

/* No call precedes the return address that the kernel or a runtime puts under a signal handler or
 * a fiber. Some runtimes put a plain pointer to a function there, with a null FP if it has no
 * rules. Stacks are full of such pointers, so they count only where a step that is sure has found
 * them. */
static bool is_synthetic_return(struct walk *w, const struct site *site,
                                const struct frame_state *caller, bool is_sure)
{
    const uint64_t pc = caller->value[REGISTER_PC];
    if (site->rule.kind == RULE_NONE)
        return is_sure && frame_knows(caller, REGISTER_FP) && caller->value[REGISTER_FP] == 0;
    if (site->rule.kind != RULE_ROOT)
        return is_signal(site);

    uint8_t code[SIGRETURN_BYTES] = {0};
    struct code_facts *facts = walk_facts(w);
    facts_read(facts, pc, code, sizeof code);
    return is_sure || facts_function(facts, pc - 1) != pc || instructions_end_context(code);
}

/* How well `caller` fits as that of the frame at `callee`. */
static enum link link_between(struct walk *w, const struct frame_state *caller, uint64_t callee,
                              bool is_sure)
{
    struct code_facts *facts = walk_facts(w);
    const uint64_t address = frame_address(caller);
    enum link link = facts_link(facts, address + 1, callee);
    if (link != LINK_NO_CALL)
        return link;

    /* Looking up an address that is in no mapping would have the mappings read again. */
    bool is_mapped = facts_code_kind(facts, address) != CODE_NONE;
    const struct site *site = is_mapped || is_sure ? walk_find_site(w, address) : NULL;
    return site && (!is_mapped || is_synthetic_return(w, site, caller, is_sure)) ? LINK_POSSIBLE
                                                                                 : LINK_NO_CALL;
}

static enum step run_trial(struct walk *w, struct trace *trace)
{
    for (size_t depth = 0; depth < UNWIND_FRAMES_MAX; depth++) {
        const uint64_t address = frame_address(&w->frame);
        if (trace && depth < TRACE_FRAMES)
            trace->at[trace->count++] = (struct unwind_place){w->frame.value[REGISTER_SP], address};

        enum step status;
        w->has_searched = false;
        const bool is_runtimes = walk_step_by_runtime(w, 0, &status);
        if (!is_runtimes) {
            const struct site *site = walk_find_site(w, address);
            if (!site)
                return STEP_FAILED;
            const struct rule rule = site->rule;
            status = walk_step(w, &rule);
        }
        if (trace && depth == 0)
            trace->begins_with_search = w->has_searched;
        if (status != STEP_DONE)
            return status;
        if (!is_runtimes && !w->frame.interrupted &&
            link_between(w, &w->frame, address, false) < LINK_POSSIBLE)
            return STEP_FAILED;
    }
    return STEP_FAILED;
}

static bool may_try(const struct walk *w)
{
    return w->trials_made < TRIALS_MAX && w->trial_depth < TRIAL_DEPTH_MAX;
}

/* Make a trial from `caller`. STEP_ROOT if it passes. `trace` may be NULL. */
static enum step try_caller(struct walk *w, const struct frame_state *caller, struct trace *trace)
{
    if (!may_try(w))
        return STEP_FAILED;
    struct walk trial = *w;
    trial.frame = *caller;
    trial.trial_depth++;
    trial.trials_made++;
    if (trace)
        trace->count = 0;
    enum step status = run_trial(&trial, trace);
    w->trials_made = trial.trials_made;
    w->unread_frame_end = w->unread_frame_end ?: trial.unread_frame_end;
    return status == STEP_NEEDS_REGISTER && w->thorough ? STEP_FAILED : status;
}

static enum step accept_inferred(struct walk *w, const struct frame_state *caller)
{
    w->frame = *caller;
    w->inferred = true;
    return STEP_DONE;
}

/* The search. */

enum search_kind {
    SEARCH_ANY_CALL,
    SEARCH_DIRECT_CALL, /* one whose target is unknown is not evidence enough */
    /* The same, but a recursion is no ground for doubt. The function has pushed more than its rule
     * says, and so has overwritten the return addresses of its own earlier calls. */
    SEARCH_DESPITE_RULE,
};

struct candidate {
    enum link link;
    struct frame_state frame;
};

/* The caller's registers if the return address is in `slot`. Rules that only lack the frame's top
 * still say where the others are saved. */
static struct frame_state caller_at(struct walk *w, uint64_t slot, uint64_t return_address)
{
    struct frame_state caller = w->frame;
    uint64_t address = frame_address(&w->frame);
    const struct cfi *cfi = w->space->rules(w->space, &address);
    if (cfi && cfi_step_from(cfi, address, slot + 8, w->stack, &caller) == STEP_DONE &&
        caller.value[REGISTER_PC] == return_address)
        return caller;

    caller.value[REGISTER_PC] = return_address;
    caller.value[REGISTER_SP] = slot + 8;
    caller.known = FAST_REGISTERS & (w->frame.known | ~REGISTER_BIT(REGISTER_FP));
    caller.interrupted = false;
    return caller;
}

/* The function may have saved the caller's FP among the registers that it pushed first. */
static enum step try_with_any_fp(struct walk *w, struct frame_state *caller, struct trace *trace)
{
    const uint64_t sp = caller->value[REGISTER_SP];
    enum step status = try_caller(w, caller, trace);
    for (uint64_t i = 0, fp; i < SAVED_REGISTERS_MAX && status == STEP_FAILED; i++) {
        uint64_t slot = sp - 16 - 8 * i;
        if (slot < w->frame.value[REGISTER_SP] || !stack_read(w->stack, slot, &fp) || fp < sp ||
            fp >= w->stack->address + w->stack->size)
            continue;
        caller->value[REGISTER_FP] = fp;
        caller->known |= REGISTER_BIT(REGISTER_FP);
        status = try_caller(w, caller, trace);
    }
    return status;
}

/* Whether the word in `slot` may be the frame's return address, before any trial. */
static bool find_candidate(struct walk *w, uint64_t slot, struct candidate *candidate)
{
    struct code_facts *facts = walk_facts(w);
    uint64_t word;
    if (!stack_read(w->stack, slot, &word) || !may_be_address(word))
        return false;
    candidate->link = facts_link(facts, word, frame_address(&w->frame));
    if (candidate->link < LINK_POSSIBLE ||
        facts_calls_elsewhere(facts, word, frame_address(&w->frame)))
        return false;
    /* A pointer to a function also follows a call, if the function before it ends with one. But
     * musl's entry point ends by calling the function that comes next, to which nothing points. */
    const struct call_site call = facts_call(facts, word);
    const bool calls_next = call.kind == CALL_DIRECT && call.reach == 0;
    if (candidate->link != LINK_DIRECT && !calls_next && facts_function(facts, word) == word)
        return false;
    candidate->frame = caller_at(w, slot, word);
    return true;
}

/* If the lowest candidate that passes is a leftover, the true return address lies higher. Either
 * the trace has stepped over it, or it is on the trace, under a frame of the same function.
 * STEP_DONE if neither can be so. */
static enum step rule_out_others(struct walk *w, const struct trace *trace, enum search_kind kind)
{
    struct code_facts *facts = walk_facts(w);
    const uint64_t address = frame_address(&w->frame);
    for (size_t i = 1; i < trace->count; i++) {
        if (kind != SEARCH_DESPITE_RULE &&
            facts_link(facts, trace->at[i].pc + 1, address) == LINK_DIRECT)
            return STEP_FAILED;
        const uint64_t end = trace->at[i].sp - 8;
        if (end - w->stack->address > w->stack->size)
            continue; /* a signal handler's stack ends here */
        for (uint64_t slot = trace->at[i - 1].sp; slot < end; slot += 8) {
            struct candidate other;
            if (!find_candidate(w, slot, &other))
                continue;
            enum step status = try_with_any_fp(w, &other.frame, NULL);
            if (status != STEP_FAILED || !may_try(w))
                return status == STEP_NEEDS_REGISTER ? status : STEP_FAILED;
        }
    }
    return STEP_DONE;
}

/* Look up the stack for the frame's return address, and accept the lowest that passes every test.
 */
static enum step search(struct walk *w, enum search_kind kind)
{
    /* Without a decoder, too few calls can be ruled out to trust the rest. */
    const enum link least =
        kind == SEARCH_ANY_CALL && decode_is_built ? LINK_POSSIBLE : LINK_DIRECT;
    if (HAS_LINK_REGISTER || !frame_knows(&w->frame, REGISTER_SP))
        return STEP_FAILED;
    const uint64_t sp = w->frame.value[REGISTER_SP];
    if (!w->trial_depth)
        w->trials_made /= 2; /* so that a stack with many such frames can repeat its trials */

    for (uint64_t slot = sp; slot - w->stack->address < w->stack->size && may_try(w); slot += 8) {
        struct candidate candidate;
        struct trace trace;
        if (!find_candidate(w, slot, &candidate))
            continue;
        enum step status = try_with_any_fp(w, &candidate.frame, &trace);
        /* Generated code may be live although no trial gets past it. */
        if (status == STEP_FAILED &&
            facts_code_kind(walk_facts(w), frame_address(&candidate.frame)) == CODE_IN_FILE)
            continue;
        if (status != STEP_ROOT)
            return status;
        w->has_searched = true;
        if (candidate.link < least)
            return STEP_FAILED;

        /* Any leftover whose own caller has to be searched for passes, by finding ours. */
        if (candidate.link != LINK_DIRECT && trace.begins_with_search &&
            facts_link(walk_facts(w), trace.at[1].pc + 1, frame_address(&w->frame)) >=
                LINK_POSSIBLE)
            return STEP_FAILED;

        status = rule_out_others(w, &trace, kind);
        if (status != STEP_DONE)
            return status;
        w->has_passed_trial = true;
        return accept_inferred(w, &candidate.frame);
    }
    return STEP_FAILED;
}

/* A function whose rule reads its first SP from memory may keep a second copy of that in its frame.
 * Finds the one direct call whose return address is pointed at from below. */
static bool find_pointed_candidate(struct walk *w, struct candidate *found)
{
    uint64_t end = UINT64_MAX, word;
    for (uint64_t slot = w->frame.value[REGISTER_SP];
         slot < end && stack_read(w->stack, slot, &word); slot += 8) {
        struct candidate candidate;
        if (word <= slot || word == end || !find_candidate(w, word, &candidate) ||
            candidate.link != LINK_DIRECT)
            continue;
        if (end != UINT64_MAX)
            return false;
        end = word;
        *found = candidate;
    }
    return end != UINT64_MAX;
}

enum step infer_by_search(struct walk *w)
{
    if (!walk_facts(w))
        return STEP_FAILED;
    enum step status = search(w, SEARCH_ANY_CALL);
    if (status != STEP_FAILED || !w->has_searched)
        return status;

    /* More than one return address has passed, as when two callers take turns. */
    struct candidate candidate;
    if (!find_pointed_candidate(w, &candidate))
        return STEP_FAILED;
    status = try_caller(w, &candidate.frame, NULL);
    return status == STEP_ROOT ? accept_inferred(w, &candidate.frame) : status;
}

/* Derived rules. */

/* On arm64 a step by a frame record leaves SP unknown. FP then points at the frame's own record,
 * and a rule that says how far above SP the caller's FP is saved gives SP back. */
static void recover_sp(struct frame_state *frame, const struct derived_rule *rule)
{
    const struct formula saved_fp = rule->caller[PRESERVED_FP];
    if (frame_knows(frame, REGISTER_SP) || !frame_knows(frame, REGISTER_FP) ||
        rule->kind != DERIVED_SURE || saved_fp.base != REGISTER_SP || saved_fp.loads != 1)
        return;
    frame->value[REGISTER_SP] = frame->value[REGISTER_FP] - saved_fp.offsets[0];
    frame->known |= REGISTER_BIT(REGISTER_SP);
}

static enum step apply_rule(struct walk *w, const struct derived_rule *rule,
                            struct frame_state *caller)
{
    if (HAS_LINK_REGISTER)
        recover_sp(&w->frame, rule);
    *caller = (struct frame_state){0};
    /* SP comes before PC, since it tells how much of the frame the copy lacks. */
    for (size_t i = PRESERVED_COUNT; i--;) {
        const int number = preserved_registers[i];
        enum step status =
            formula_evaluate(rule->caller[i], &w->frame, w->stack, &caller->value[number]);
        if (status == STEP_DONE) {
            caller->known |= REGISTER_BIT(number);
        } else if (i <= PRESERVED_SP) {
            if (i == PRESERVED_PC && status == STEP_FAILED)
                w->unread_frame_end = caller->value[REGISTER_SP];
            return status;
        }
    }
    caller->value[REGISTER_PC] = code_address(caller->value[REGISTER_PC]);
    bool may_keep_sp = HAS_LINK_REGISTER && w->frame.interrupted;
    bool rises = caller->value[REGISTER_SP] + may_keep_sp > w->frame.value[REGISTER_SP];
    return rises ? STEP_DONE : STEP_FAILED;
}

/* arm64's first function may be entered by a jump, with both halves of its record cleared. */
static bool is_null_caller(const struct walk *w, uint64_t pc, uint64_t fp)
{
    return HAS_LINK_REGISTER && !w->frame.interrupted && !w->trial_depth && pc == 0 && fp == 0;
}

static bool has_null_record(const struct walk *w)
{
    uint64_t record = w->frame.value[REGISTER_FP], pc, fp;
    return frame_knows(&w->frame, REGISTER_FP) && record == w->frame.value[REGISTER_SP] &&
           stack_read(w->stack, record, &fp) && stack_read(w->stack, record + 8, &pc) &&
           is_null_caller(w, code_address(pc), fp);
}

static enum step step_by_derived_rule(struct walk *w, const struct derived_rule *rule)
{
    struct frame_state caller;
    enum step status = apply_rule(w, rule, &caller);
    if (status != STEP_DONE)
        return status == STEP_NEEDS_REGISTER && w->thorough ? STEP_FAILED : status;
    bool is_sure = rule->kind == DERIVED_SURE && !w->trial_depth;
    if (is_sure && is_null_caller(w, caller.value[REGISTER_PC], caller.value[REGISTER_FP]))
        return STEP_ROOT;
    if (link_between(w, &caller, frame_address(&w->frame), is_sure) < LINK_POSSIBLE)
        return STEP_FAILED;

    /* The instructions may just confirm that FP points at a frame record. */
    if (formulas_equal(rule->caller[PRESERVED_FP], formula_load(formula_of(REGISTER_FP))) &&
        rule->caller[PRESERVED_SP].base == REGISTER_FP) {
        w->frame = caller;
        w->followed_record = true;
        return STEP_DONE;
    }

    /* Within a trial, the rest of that trial is the test. */
    if (rule->kind == DERIVED_GUESS && !w->trial_depth && !w->has_passed_trial) {
        status = try_caller(w, &caller, NULL);
        if (status != STEP_ROOT)
            return status;
        w->has_passed_trial = true;
    }
    return accept_inferred(w, &caller);
}

/* Frame records. */

/* Code that makes no record leaves FP at that of some caller, which would then be left out. */
static enum step step_by_checked_record(struct walk *w, enum link least)
{
    const struct frame_state callee = w->frame;
    enum step status = walk_step_by_record(w);
    if (status == STEP_DONE &&
        link_between(w, &w->frame, frame_address(&callee), !w->trial_depth) < least) {
        w->frame = callee;
        return STEP_FAILED;
    }
    return status;
}

/* 0 if FP points at none. */
static uint64_t return_address_in_record(const struct walk *w)
{
    uint64_t fp = w->frame.value[REGISTER_FP], word;
    if (!frame_knows(&w->frame, REGISTER_FP) || fp < w->frame.value[REGISTER_SP] ||
        !stack_read(w->stack, fp + 8, &word))
        return 0;
    return code_address(word);
}

/* Most JITs keep frame records, and their code is costly to read. A record is doubted only if it
 * names a direct call from a file, since such a call does not go to generated code. */
static bool has_likely_record(struct walk *w, struct code_facts *facts)
{
    const uint64_t word = return_address_in_record(w);
    enum code_kind kind = facts_code_kind(facts, word - 1);
    return kind == CODE_IN_MEMORY ||
           (kind == CODE_IN_FILE && facts_call(facts, word).kind == CALL_INDIRECT);
}

/* A null FP ends a chain of records. It may be just a number anywhere else, or where a search has
 * seen frames further out. A trial is not convinced either, since any dead return address may have
 * a zero below it. */
static enum step end_of_records(const struct walk *w, bool followed_record)
{
    bool is_null = frame_knows(&w->frame, REGISTER_FP) && w->frame.value[REGISTER_FP] == 0;
    return is_null && followed_record && !w->has_searched && !w->trial_depth ? STEP_ROOT
                                                                             : STEP_FAILED;
}

/* By a derived rule, or else by a frame record, or else by a search. */
static enum step step_by_code(struct walk *w, struct code_facts *facts)
{
    const struct derived_rule rule =
        facts_rule(facts, w->frame.value[REGISTER_PC], w->frame.interrupted);
    if (rule.kind == DERIVED_ROOT || (rule.kind != DERIVED_SURE && has_null_record(w)))
        return STEP_ROOT;
    enum step status = rule.kind == DERIVED_NOTHING ? STEP_FAILED : step_by_derived_rule(w, &rule);
    if (status != STEP_FAILED)
        return status;

    /* A sure rule that fails more likely shows that the frame is dead or the copy too short than
     * that the rule is wrong, except among a JIT's own conventions. Elsewhere only the best
     * evidence outweighs it. */
    enum link least = LINK_POSSIBLE;
    if (rule.kind == DERIVED_SURE) {
        if (facts_code_kind(facts, return_address_in_record(w) - 1) == CODE_IN_MEMORY)
            return walk_step_by_record(w);
        if (w->trial_depth)
            return STEP_FAILED;
        least = LINK_DIRECT;
    }
    status = step_by_checked_record(w, least);
    return status == STEP_FAILED
               ? search(w, least == LINK_DIRECT ? SEARCH_DIRECT_CALL : SEARCH_ANY_CALL)
               : status;
}

static enum step step_if_sure(struct walk *w, struct code_facts *facts)
{
    const struct derived_rule rule =
        facts_rule(facts, w->frame.value[REGISTER_PC], w->frame.interrupted);
    return rule.kind == DERIVED_SURE ? step_by_derived_rule(w, &rule) : STEP_FAILED;
}

/* If FP points at some caller's record, the frame's own return address lies below that. */
static bool has_code_address_below_record(const struct walk *w, struct code_facts *facts)
{
    uint64_t word;
    for (uint64_t slot = w->frame.value[REGISTER_SP];
         slot < w->frame.value[REGISTER_FP] && stack_read(w->stack, slot, &word); slot += 8)
        if (may_be_address(word) && facts_code_kind(facts, word) != CODE_NONE)
            return true;
    return false;
}

/* Generated code that was reached by a record is taken to make one too. On arm64 an interrupted
 * frame may have its return address in a register. */
static enum step step_by_likely_record(struct walk *w, struct code_facts *facts,
                                       bool followed_record)
{
    enum step status = STEP_FAILED;
    const bool may_use_link = HAS_LINK_REGISTER && w->frame.interrupted;
    if (may_use_link || (!followed_record && has_code_address_below_record(w, facts)))
        status = step_if_sure(w, facts);
    return status == STEP_FAILED ? walk_step_by_record(w) : status;
}

/* The address that the rule gave may also be in code that is not yet known. The rule is right then,
 * and a search would pass over the true caller, so a find must be beyond doubt. */
enum step infer_despite_rule(struct walk *w)
{
    struct code_facts *facts = walk_facts(w);
    if (!facts)
        return STEP_FAILED;
    enum step status = step_if_sure(w, facts);
    return status == STEP_FAILED ? search(w, SEARCH_DESPITE_RULE) : status;
}

enum step infer_without_rule(struct walk *w, bool followed_record)
{
    struct code_facts *facts = walk_facts(w);
    enum code_kind kind = facts ? facts_code_kind(facts, frame_address(&w->frame)) : CODE_NONE;
    enum step status;
    w->has_searched = false;
    if (kind == CODE_NONE)
        status = walk_step_by_record(w);
    else if (kind == CODE_IN_MEMORY && has_likely_record(w, facts))
        status = step_by_likely_record(w, facts, followed_record);
    else
        status = step_by_code(w, facts);
    return status == STEP_FAILED ? end_of_records(w, followed_record) : status;
}
