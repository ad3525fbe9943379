/* Most frames need only SP, FP and the return address, so the fast loop follows just those. A
 * frame that needs another register, as in ld.so's resolver, restarts the walk in a thorough
 * mode that restores them all. Hand-written rules may be wrong, so a walk that steps into no code
 * is also repeated, this time without trusting the rule of its last frame. */
#include <signal.h>

#include "unwind/walk.h"

/* The slot depends on the PID, so that forked processes do not evict each other's entries. It does
 * not depend on the space's ID, so a process's next space touches no more of the cache's pages. */
static inline uint32_t slot_offset(const struct code_space *space, uint64_t key)
{
    return (key + space->pid * UINT64_C(1021)) % UNWIND_CACHE_SIZE * sizeof(struct unwind_entry);
}

static inline struct unwind_entry *entry_at(struct unwind_cache *cache, uint32_t offset)
{
    return (struct unwind_entry *)((char *)cache->entries + offset);
}

static inline bool holds(const struct unwind_entry *entry, uint32_t space, uint64_t key)
{
    return entry->key == key && entry->space == space;
}

const struct site *walk_find_site(struct walk *w, uint64_t address)
{
    const uint64_t key = address + 1;
    struct unwind_entry *entry = entry_at(w->cache, slot_offset(w->space, key));
    if (!holds(entry, w->space->id, key)) {
        struct site site;
        if (!w->space->find(w->space, address, &site)) {
            if (!w->space->find_passing || !w->space->find_passing(w->space, address, &w->passing))
                return NULL;
            return &w->passing;
        }
        *entry = (struct unwind_entry){key, w->space->id, 0, site};
    }
    return &entry->site;
}

static uint64_t key_of(const struct frame_state *frame)
{
    return frame->value[REGISTER_PC] + frame->interrupted;
}

/* Step for as long as each frame is cached and simple: one probe and two loads a frame.
 *
 * The probe tries the entry of the last caller seen. Mostly that is right, and then the CPU can
 * run ahead through many frames without waiting for each return address, which for a stack that
 * another CPU has just written is a cache miss. */
static __attribute__((noinline)) void run_fast(struct walk *w)
{
    /* SP and FP are moved to point into the copy. */
    const uintptr_t bottom = (uintptr_t)w->stack->bytes, shift = bottom - w->stack->address;
    const uintptr_t last = w->stack->size - sizeof(uint64_t);
    const uint32_t space = w->space->id;
    struct unwind_cache *const cache = w->cache;
    uint32_t *const first = w->out->frames + w->out->count, *next = first;
    uint32_t *const end =
        w->out->frames + (w->out->count <= w->doubted ? w->doubted : UNWIND_FRAMES_MAX - 1);
    uintptr_t sp = w->frame.value[REGISTER_SP] + shift, fp = w->frame.value[REGISTER_FP] + shift;
    uint64_t key = key_of(&w->frame);

    for (uint32_t leaf = slot_offset(w->space, key), *guess = &leaf; next < end; next++) {
        struct unwind_entry *entry = entry_at(cache, *guess);
        if (__builtin_expect(!holds(entry, space, key), 0)) {
            entry = entry_at(cache, *guess = slot_offset(w->space, key));
            if (!holds(entry, space, key))
                break;
        }
        guess = &entry->last_caller;

        const struct rule *rule = &entry->site.rule;
        uintptr_t base = rule->kind == RULE_SP ? sp : fp;
        uintptr_t return_at = base + rule->return_at, caller_sp = base + rule->frame_size;
        if (__builtin_expect(rule->kind > RULE_FP || return_at - bottom > last || caller_sp <= sp,
                             0))
            break;
        memcpy(&key, (const void *)return_at, sizeof key);
        key = code_address(key);

        /* Below the copy, an epilogue has already popped it. */
        if (rule->fp_at && caller_sp + rule->fp_at - bottom <= last) {
            memcpy(&fp, (const void *)(caller_sp + rule->fp_at), sizeof fp);
            fp += shift;
        }
        sp = caller_sp;
        *next = entry->site.frame;
    }
    if (next == first)
        return;

    w->out->count += next - first;
    w->frame.value[REGISTER_SP] = sp - shift;
    w->frame.value[REGISTER_FP] = fp - shift;
    w->frame.value[REGISTER_PC] = key;
    w->frame.known = FAST_REGISTERS;
    w->frame.interrupted = w->followed_record = false;
}

static enum step step_by_rule(struct walk *w, const struct rule *rule)
{
    uint64_t *value = w->frame.value, pc = value[REGISTER_RETURN], caller_sp;
    if (rule->kind != RULE_FP && frame_knows(&w->frame, REGISTER_SP))
        caller_sp = value[REGISTER_SP] + rule->frame_size;
    else if (rule->kind == RULE_FP && frame_knows(&w->frame, REGISTER_FP))
        caller_sp = value[REGISTER_FP] + rule->frame_size;
    else if (rule->fp_at && frame_knows(&w->frame, REGISTER_FP))
        caller_sp = value[REGISTER_FP] - rule->fp_at; /* FP points at the saved FP */
    else
        return STEP_FAILED;

    if (rule->kind == RULE_LINK) {
        if (!w->frame.interrupted || !frame_knows(&w->frame, REGISTER_RETURN))
            return STEP_FAILED;
    } else if (caller_sp <= value[REGISTER_SP]) {
        return STEP_FAILED;
    } else if (!stack_read(w->stack, caller_sp - rule->frame_size + rule->return_at, &pc)) {
        w->unread_frame_end = caller_sp;
        return STEP_FAILED;
    }

    w->frame.known = (FAST_REGISTERS & ~REGISTER_BIT(REGISTER_FP)) |
                     (w->frame.known & REGISTER_BIT(REGISTER_FP));
    if (rule->fp_at && stack_read(w->stack, caller_sp + rule->fp_at, &value[REGISTER_FP]))
        w->frame.known = FAST_REGISTERS;
    value[REGISTER_SP] = caller_sp;
    value[REGISTER_PC] = code_address(pc);
    w->frame.interrupted = false;
    return STEP_DONE;
}

static enum step step_by_record(struct walk *w)
{
    uint64_t *value = w->frame.value, fp = value[REGISTER_FP], pc;
    if (!frame_knows(&w->frame, REGISTER_FP))
        return STEP_FAILED;
    if (fp < value[REGISTER_SP] || fp % 8 || !stack_read(w->stack, fp + 8, &pc) ||
        !stack_read(w->stack, fp, &value[REGISTER_FP]))
        return STEP_FAILED;

    /* x86-64 keeps the record at the top of its frame. On arm64 this is only a lower bound. */
    value[REGISTER_SP] = fp + 16;
    value[REGISTER_PC] = code_address(pc);
    w->frame.known = FAST_REGISTERS & ~(HAS_LINK_REGISTER ? REGISTER_BIT(REGISTER_SP) : 0);
    w->frame.interrupted = false;
    w->followed_record = true;
    return STEP_DONE;
}

/* On arm64, running code without rules, such as the vDSO's, may have made no frame record. The
 * record at FP is then its caller's, and following it would leave the caller out. A link register
 * that points into code with rules is the true return address, so a record that holds another is
 * not this frame's. */
static bool has_no_record(struct walk *w)
{
    if (!HAS_LINK_REGISTER || !w->frame.interrupted)
        return false;
    uint64_t link = code_address(w->frame.value[REGISTER_RETURN]), saved;
    if (stack_read(w->stack, w->frame.value[REGISTER_FP] + 8, &saved) &&
        code_address(saved) == link)
        return false;
    struct site caller;
    return w->space->find(w->space, link - 1, &caller) && caller.rule.kind <= RULE_FP;
}

enum step walk_step_by_record(struct walk *w)
{
    if (!has_no_record(w))
        return step_by_record(w);
    w->frame.value[REGISTER_PC] = code_address(w->frame.value[REGISTER_RETURN]);
    w->frame.known = FAST_REGISTERS & ~REGISTER_BIT(REGISTER_SP); /* only a lower bound */
    w->frame.interrupted = false;
    w->followed_record = true;
    return STEP_DONE;
}

/* A signal frame holds a context: on arm64 after a siginfo_t, and on x86-64 before it. */
static enum step step_over_sigreturn(struct walk *w)
{
    const size_t size = offsetof(ucontext_t, uc_mcontext) + (REGISTER_COUNT + 1) * sizeof(uint64_t);
    uint64_t offset = w->frame.value[REGISTER_SP] - w->stack->address;
    offset += HAS_LINK_REGISTER ? sizeof(siginfo_t) : 0;
    if (!frame_knows(&w->frame, REGISTER_SP) || w->stack->size < size ||
        offset > w->stack->size - size)
        return STEP_FAILED;
    ucontext_t context;
    memcpy(&context, w->stack->bytes + offset, size);
    registers_from_context(w->frame.value, &context);
    w->frame.known = ALL_REGISTERS;
    w->frame.interrupted = true;
    return STEP_DONE;
}

static enum step step_by_cfi(struct walk *w)
{
    uint64_t address = key_of(&w->frame) - 1, sp = w->frame.value[REGISTER_SP];
    bool was_leaf = w->frame.interrupted;
    const struct cfi *cfi = w->space->rules(w->space, &address);
    enum step status = cfi ? cfi_step(cfi, address, w->stack, &w->frame) : STEP_FAILED;
    if (status == STEP_DONE && !w->frame.interrupted &&
        w->frame.value[REGISTER_SP] + was_leaf <= sp)
        return STEP_FAILED;
    return status;
}

/* Hand-written code may keep the top of its frame below SP, which the kernel does not copy. */
static enum step step_by_general_rule(struct walk *w)
{
    const struct frame_state callee = w->frame;
    enum step status = step_by_cfi(w);
    if (status != STEP_FAILED)
        return status;
    w->frame = callee;
    return callee.interrupted ? infer_by_search(w) : STEP_FAILED;
}

enum step walk_step(struct walk *w, const struct rule *rule)
{
    const bool followed_record = w->followed_record;
    w->followed_record = false;
    switch (rule->kind) {
    case RULE_SP:
    case RULE_FP:
    case RULE_LINK:
        if (w->thorough && step_by_cfi(w) == STEP_DONE)
            return STEP_DONE;
        return step_by_rule(w, rule);
    case RULE_ROOT:
        return STEP_ROOT;
    case RULE_SIGRETURN:
        return step_over_sigreturn(w);
    case RULE_CLONE: /* the call returns 0, in the first register, to the new thread */
        if (!w->frame.interrupted)
            return STEP_FAILED;
        return w->frame.value[0] ? step_by_rule(w, &(struct rule){8, 0, 0, RULE_SP}) : STEP_ROOT;
    case RULE_SWITCH:
        return rule->fp_use == FP_AT_OWN_RECORD ? step_by_record(w) : STEP_FAILED;
    case RULE_UNKNOWABLE:
        return STEP_FAILED;
    case RULE_NONE:
        return infer_without_rule(w, followed_record);
    case RULE_GENERAL:
        return step_by_general_rule(w);
    default:
        return step_by_cfi(w);
    }
}

static struct unwind_place place_of(const struct frame_state *frame)
{
    return (struct unwind_place){frame->value[REGISTER_SP], frame->value[REGISTER_PC],
                                 frame_knows(frame, REGISTER_FP) ? frame->value[REGISTER_FP] : 0};
}

/* Out of the frame that was added last. `registers` are the sample's. */
static enum step step_out(struct walk *w, struct rule rule, const uint64_t *registers)
{
    const size_t index = w->out->count - 1;
    if (rule.kind == RULE_ROOT)
        return STEP_ROOT;
    if (index == UNWIND_FRAMES_MAX - 1) {
        w->out->ran_out = true;
        return STEP_FAILED;
    }

    w->unread_frame_end = 0;
    enum step status = index == w->doubted && rule.kind <= RULE_GENERAL ? infer_despite_rule(w)
                                                                        : walk_step(w, &rule);
    if (status != STEP_FAILED)
        return status;
    w->out->ran_out = w->unread_frame_end;
    return w->stack->chain_count && !w->places ? chain_follow(w, rule, registers) : STEP_FAILED;
}

bool walk_step_by_runtime(struct walk *w, size_t room, enum step *status)
{
    if (!w->space->step)
        return false;
    struct frame_state caller = w->frame;
    struct runtime_step step = {&caller, w->stack, w->out->frames + w->out->count, room,
                                .result = STEP_FAILED};
    if (!w->space->step(w->space, &step))
        return false;

    /* The calls that were inlined into a frame share its place. */
    for (size_t i = 0; w->places && i < step.count; i++)
        w->places[w->out->count + i] = place_of(&w->frame);
    w->out->count += step.count;
    w->unread_frame_end = 0;
    w->followed_record = false;

    /* Only an interrupted frame can be empty, so every walk comes to an end. */
    const bool rises = !caller.interrupted && caller.value[REGISTER_SP] + w->frame.interrupted >
                                                  w->frame.value[REGISTER_SP];
    const bool is_full = w->out->count == UNWIND_FRAMES_MAX;
    *status = step.result == STEP_DONE && (!rises || is_full) ? STEP_FAILED : step.result;
    if (*status == STEP_DONE)
        w->frame = caller;
    else if (room)
        w->out->ran_out = step.ran_out || is_full;
    return true;
}

/* One pass from the leaf to the root, or as far as it gets. */
static enum step walk(struct walk *w, const uint64_t *registers)
{
    const struct site unknown = {w->space->unknown_frame, {.kind = RULE_NONE}};
    memcpy(w->frame.value, registers, sizeof w->frame.value);
    w->frame.known = ALL_REGISTERS;
    w->frame.interrupted = true;
    w->followed_record = w->inferred = w->has_passed_trial = w->has_searched = false;
    w->trial_depth = w->trials_made = 0;
    w->out->count = w->unread_frame_end = 0;
    w->out->ran_out = false;

    for (;;) {
        enum step status;
        if (walk_step_by_runtime(w, UNWIND_FRAMES_MAX - w->out->count, &status)) {
            if (status != STEP_DONE)
                return status;
            continue;
        }
        if (!w->thorough && !w->places && !w->space->step && w->stack->size >= sizeof(uint64_t) &&
            (w->frame.known & FAST_REGISTERS) == FAST_REGISTERS)
            run_fast(w);

        const struct site *site = walk_find_site(w, frame_address(&w->frame));
        if (!site && !w->frame.interrupted)
            return STEP_INTO_NO_CODE;
        site = site ?: &unknown;
        if (w->places)
            w->places[w->out->count] = place_of(&w->frame);
        w->out->frames[w->out->count++] = site->frame;

        status = step_out(w, site->rule, registers);
        if (status != STEP_DONE)
            return status;
    }
}

static enum step walk_as_needed(struct walk *w, const uint64_t *registers)
{
    enum step status = walk(w, registers);
    if (status != STEP_NEEDS_REGISTER || w->thorough)
        return status;
    w->thorough = true;
    return walk(w, registers);
}

void unwind_with_places(struct unwind_cache *cache, struct code_space *space,
                        const uint64_t *registers, const struct stack_copy *stack,
                        struct unwound *out, struct unwind_place *places)
{
    struct walk w; /* walk() fills in the rest */
    w.cache = cache;
    w.space = space;
    w.stack = stack;
    w.out = out;
    w.places = places;
    w.thorough = false;
    w.doubted = UNWIND_FRAMES_MAX - 1;

    enum step status = walk_as_needed(&w, registers);
    if (status == STEP_INTO_NO_CODE && !stack->may_be_stale) {
        w.doubted = out->count - 1;
        status = walk_as_needed(&w, registers);
    }
    out->complete = status == STEP_ROOT;
    out->inferred = w.inferred;
    out->unread_frame_end = out->complete ? 0 : w.unread_frame_end;
    out->ran_out &= status == STEP_FAILED;
    if (out->ran_out)
        out->last = w.frame;
}

void unwind(struct unwind_cache *cache, struct code_space *space, const uint64_t *registers,
            const struct stack_copy *stack, struct unwound *out)
{
    unwind_with_places(cache, space, registers, stack, out, NULL);
}
