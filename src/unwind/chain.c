/* The kernel follows the frame pointer when it takes a sample, and needs no copy for that. So its
 * chain of return addresses gets past frames that are larger than the copy, and onto other stacks.
 *
 * The chain silently skips a function that makes no frame record. It is followed only from frame to
 * frame for as long as each is known to have made one. */
#include "unwind/walk.h"

/* The index in the chain of the frame record at `wanted`. The chain does not say where its records
 * were, so it is retraced through the copy, from the record at `fp`, which has `index`. */
static size_t find_in_chain(const struct stack_copy *stack, size_t index, uint64_t fp,
                            uint64_t wanted)
{
    for (; index < stack->chain_count && fp != wanted; index++)
        if (!stack_read(stack, fp, &fp))
            return stack->chain_count;
    return index;
}

/* The rule of a frame that has none may be derived. */
static struct rule rule_of(struct code_facts *facts, const struct frame_state *frame,
                           struct rule given)
{
    if (given.kind != RULE_NONE)
        return given;
    struct derived_rule derived = facts_rule(facts, frame->value[REGISTER_PC], frame->interrupted);
    return derived_rule_simplify(&derived);
}

/* The weakest link that shows the next return address in the chain to be this frame's. A direct
 * call to its function always does. Any call does if the frame is known to have made a record. */
static enum link link_needed(struct code_facts *facts, const struct frame_state *frame,
                             struct rule rule, uint64_t return_address)
{
    if (rule.kind == RULE_NONE && facts_code_kind(facts, frame_address(frame)) == CODE_IN_MEMORY)
        return LINK_POSSIBLE;
    if (HAS_LINK_REGISTER && rule.fp_use == FP_AT_OWN_RECORD && !frame->interrupted)
        return LINK_POSSIBLE;
    rule = rule_of(facts, frame, rule);
    if (!rule.fp_at || rule.return_at != rule.frame_size + rule.fp_at + 8)
        return LINK_DIRECT;
    if (rule.kind == RULE_FP || rule.fp_use == FP_AT_OWN_RECORD)
        return LINK_POSSIBLE;

    /* arm64's rules go by SP even so. Its functions save that pair in order to make a record, and
     * one that is in a call has done so. */
    bool is_indirect = facts_call(facts, return_address).kind == CALL_INDIRECT;
    return HAS_LINK_REGISTER && !frame->interrupted && is_indirect ? LINK_POSSIBLE : LINK_DIRECT;
}

/* The chain lacks the return address of a function that has no frame. Where the next record is
 * known to be its caller's, the call that made that record names the caller, if it is direct. */
static void add_skipped_caller(struct walk *w, struct code_facts *facts, uint64_t return_address)
{
    struct call_site call = facts_call(facts, return_address);
    const struct site *site =
        call.kind == CALL_DIRECT ? walk_find_site(w, return_address + call.reach) : NULL;
    w->inferred = true;
    w->out->frames[w->out->count++] = site ? site->frame : w->space->unknown_frame;
}

/* Go's table does not say where in a prologue FP is saved, so a step out of one may restore any
 * number. FP has not changed yet there. */
static bool is_above_go_leaf(struct walk *w, const uint64_t *registers)
{
    const struct site *leaf = w->out->count == 2 ? walk_find_site(w, registers[REGISTER_PC]) : NULL;
    return leaf && leaf->rule.fp_use == FP_AT_OWN_RECORD;
}

/* Go calls its routines that clear and copy memory with FP at a record just below SP, which the
 * copy lacks. That record leads to the one in the caller's frame. Returns where this is, or 0. */
static uint64_t record_after_go_routine(struct walk *w, const uint64_t *registers)
{
    uint64_t sp = registers[REGISTER_SP], address = registers[REGISTER_PC], saved;
    const uint64_t below = sp - registers[REGISTER_FP];
    if (below == 8 && stack_read(w->stack, sp, &address)) { /* in the routine */
        sp += 8;
        address--;
    } else if (below != 16) { /* else about to call it, or just back */
        return 0;
    }

    struct site caller;
    if (w->stack->chain_count < 2 || !w->space->find(w->space, address, &caller) ||
        caller.rule.kind != RULE_SP || caller.rule.fp_use != FP_AT_OWN_RECORD)
        return 0;
    const uint64_t record = sp + caller.rule.frame_size + caller.rule.fp_at;
    return stack_read(w->stack, record + 8, &saved) && saved == w->stack->chain[1] ? record : 0;
}

/* On arm64, Go keeps a record just below its frame, so the first is not in the copy and the chain
 * cannot be retraced. It is laid beside the frames found so far instead. It lacks the callers of
 * functions that make no record, but must have the last frame unless that is the leaf's caller. */
static size_t match_frames_with_chain(struct walk *w, const uint64_t *registers)
{
    const struct stack_copy *stack = w->stack;
    struct site site;
    const bool leaf_has_record =
        !w->space->find(w->space, registers[REGISTER_PC], &site) || site.rule.kind != RULE_LINK;
    size_t next = 0;
    bool is_matched = true;
    for (size_t i = leaf_has_record ? 1 : 2; i < w->out->count && next < stack->chain_count; i++) {
        is_matched = w->space->find(w->space, code_address(stack->chain[next]) - 1, &site) &&
                     site.frame == w->out->frames[i];
        next += is_matched;
    }
    return is_matched || w->out->count == 2 ? next : stack->chain_count;
}

/* The index in the chain of the record at the frame's FP, or the chain's length. */
static size_t find_frame_in_chain(struct walk *w, struct rule rule, const uint64_t *registers)
{
    const struct stack_copy *stack = w->stack;
    if (HAS_LINK_REGISTER && (rule.kind == RULE_SWITCH || rule.fp_use == FP_AT_OWN_RECORD))
        return match_frames_with_chain(w, registers);
    if (HAS_LINK_REGISTER)
        return find_in_chain(stack, 0, registers[REGISTER_FP], w->frame.value[REGISTER_FP]);

    const uint64_t wanted = w->frame.value[REGISTER_FP];
    const uint64_t second = record_after_go_routine(w, registers);
    if (second)
        return find_in_chain(stack, 1, second, wanted);
    const size_t index = find_in_chain(stack, 0, registers[REGISTER_FP], wanted);
    return index == stack->chain_count && is_above_go_leaf(w, registers) ? 0 : index;
}

enum step chain_follow(struct walk *w, struct rule rule, const uint64_t *registers)
{
    const struct stack_copy *stack = w->stack;
    struct code_facts *facts = walk_facts(w);
    if (!facts || !frame_knows(&w->frame, REGISTER_FP))
        return STEP_FAILED;

    size_t next = find_frame_in_chain(w, rule, registers);
    for (; next < stack->chain_count && w->out->count + 2 <= UNWIND_FRAMES_MAX; next++) {
        const uint64_t address = frame_address(&w->frame);
        const uint64_t return_address = code_address(stack->chain[next]);
        const struct site *found = facts_code_kind(facts, return_address - 1) == CODE_NONE
                                       ? NULL
                                       : walk_find_site(w, return_address - 1);
        if (!found)
            return STEP_FAILED;
        const struct site caller = *found;

        enum link link = facts_link(facts, return_address, address);
        if (link == LINK_NO_CALL && caller.rule.kind == RULE_ROOT)
            link = LINK_POSSIBLE;
        if (rule.fp_use == FP_AT_CALLERS_RECORD && link != LINK_NO_CALL)
            add_skipped_caller(w, facts, return_address);
        else if (link < link_needed(facts, &w->frame, rule, return_address))
            return STEP_FAILED;

        w->out->frames[w->out->count++] = caller.frame;
        w->frame = (struct frame_state){.value[REGISTER_PC] = return_address,
                                        .known = REGISTER_BIT(REGISTER_PC)};
        w->out->ran_out = true;
        rule = caller.rule;
        if (rule.kind == RULE_ROOT)
            return STEP_ROOT;
    }
    return STEP_FAILED;
}
