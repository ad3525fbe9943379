/* Naming V8's frames and stepping out of them.
 *
 * Every frame begins with a frame record. Below that, a frame of JavaScript has
 *
 *   FP - 8    its context; any other frame has a small number there, which gives its type
 *   FP - 16   its closure
 *   FP - 32   its bytecode, if it is unoptimized
 *   FP - 40   the offset in the bytecode, if it is interpreted
 *
 * Many builtins make no frame, so FP may point at their caller's. Optimized code and builtins leave
 * slots of their frames unwritten, so those may hold pointers and return addresses of earlier
 * calls.
 */
#include "collect/providers/v8/v8.h"
#include "unwind/facts.h"

#define ENGINE_FILE "[v8]"

enum {
    SLOT_CONTEXT = -8,
    SLOT_CLOSURE = -16,
    SLOT_BYTECODE = -32,
    SLOT_BYTECODE_OFFSET = -40,
    FEEDBACK_SHARED = 24, /* the offset of the shared info in a feedback vector */
    FRAMELESS_SLOTS = 48, /* the most that a builtin without a frame is taken to push */
    REGISTER_R9 = 9,      /* of x86-64, like the next */
    REGISTER_R10 = 10,
};

/* The frame that a step is at. */
struct frame {
    struct v8_process *v8;
    struct v8_heap *heap;
    struct runtime_step *step;
    uint64_t sp, fp, address;
    bool is_leaf;
};

/* Where a frame's code may return to. */
struct return_to {
    uint64_t pc, sp;
};

/* The stack. */

/* 0 if it has not been pushed yet. */
static uint64_t slot(const struct frame *f, int offset)
{
    uint64_t word;
    const uint64_t address = f->fp + offset;
    return address >= f->sp && stack_read(f->step->stack, address, &word) ? word : 0;
}

static bool is_javascript(const struct frame *f)
{
    return v8_is_object(slot(f, SLOT_CONTEXT)) && v8_is_object(slot(f, SLOT_CLOSURE));
}

static bool looks_interpreted(const struct frame *f)
{
    const uint64_t offset = slot(f, SLOT_BYTECODE_OFFSET);
    return v8_is_object(slot(f, SLOT_BYTECODE)) && offset && (uint32_t)offset == 0;
}

static const struct mapping *mapping_at(const struct frame *f, uint64_t address)
{
    return code_map_find(&f->v8->follower.process->code, address, v8_sample_time(f->heap));
}

static bool is_generated(const struct frame *f, uint64_t address)
{
    const struct mapping *mapping = mapping_at(f, address);
    return mapping && !mapping->origin;
}

static struct return_to return_in_slot(const struct frame *f, size_t index)
{
    const uint64_t address = f->sp + index * sizeof(uint64_t);
    uint64_t word;
    return (struct return_to){stack_read(f->step->stack, address, &word) ? code_address(word) : 0,
                              address + sizeof word};
}

/* Where a leaf that has no frame, or has only just begun one, has its return address. */
static struct return_to first_return(const struct frame *f)
{
    if (HAS_LINK_REGISTER)
        return (struct return_to){code_address(f->step->frame->value[REGISTER_RETURN]), f->sp};
    const struct return_to top = return_in_slot(f, 0);
    return top.pc == f->fp ? return_in_slot(f, 1) : top;
}

static void return_without_frame(struct frame *f, struct return_to to)
{
    frame_return_to(f->step->frame, to.pc, to.sp, f->fp);
    f->step->result = STEP_DONE;
}

/* On arm64 the caller's SP is only a lower bound, since V8's entry saves registers above it. */
static void return_by_record(struct frame *f)
{
    struct runtime_step *step = f->step;
    uint64_t fp, pc;
    if (!stack_read(step->stack, f->fp, &fp) || !stack_read(step->stack, f->fp + 8, &pc)) {
        step->ran_out = true;
        return;
    }
    frame_return_to(step->frame, pc, f->fp + 16, fp);
    if (HAS_LINK_REGISTER)
        step->frame->known &= ~REGISTER_BIT(REGISTER_SP);
    step->result = STEP_DONE;
}

/* Names. */

static bool has_room(const struct frame *f)
{
    return f->step->count < f->step->room;
}

static void add_frame(struct frame *f, uint32_t frame)
{
    if (frame && has_room(f))
        f->step->frames[f->step->count++] = frame;
}

static void add_marker(struct frame *f, const char *name)
{
    if (has_room(f))
        add_frame(f, scripts_frame(&f->heap->collector->frames,
                                   &(struct script_line){ENGINE_FILE, name}));
}

static void add_unnamed(struct frame *f)
{
    if (has_room(f) && !f->v8->has_counted_loss) {
        f->v8->follower.provider->lost[f->heap->was_read ? V8_LOST_CHANGED : V8_LOST_UNREADABLE]++;
        f->v8->has_counted_loss = true;
    }
    add_marker(f, "[JavaScript]");
}

static void add_line(struct frame *f, struct v8_line *line)
{
    struct frames *frames = &f->heap->collector->frames;
    const struct v8_function *function = line->function;
    if (!has_room(f))
        return;
    const bool may_be_newer = function->script->since > v8_sample_time(f->heap);
    if (may_be_newer && v8_may_be_replaced(f->heap, function)) {
        add_unnamed(f);
        return;
    }
    if (!line->frame || line->forgotten != frames->forgotten) {
        line->frame =
            scripts_frame(frames, &(struct script_line){function->script->file, function->name,
                                                        function->first_line,
                                                        function->first_column, line->line});
        line->forgotten = frames->forgotten;
    }
    add_frame(f, line->frame);
}

static struct v8_function *function_of_closure(const struct frame *f)
{
    return v8_function_of_closure(f->heap, slot(f, SLOT_CLOSURE));
}

/* The function of the frame's closure, if the frame has that function's bytecode. */
static struct v8_function *function_with_bytecode(const struct frame *f)
{
    struct v8_function *function = function_of_closure(f);
    return v8_function_has_bytecode(f->heap, function, slot(f, SLOT_BYTECODE)) ? function : NULL;
}

/* A closure may live for microseconds. The feedback vector, in which V8 notes how a function
 * behaves, lasts longer and can vouch for the bytecode in its place. */
static struct v8_function *function_of_feedback(const struct frame *f, int feedback_slot)
{
    const uint64_t shared = v8_field(f->heap, slot(f, feedback_slot), FEEDBACK_SHARED);
    struct v8_function *function = v8_function_of_shared(f->heap, shared);
    if (!v8_function_has_bytecode(f->heap, function, slot(f, SLOT_BYTECODE)))
        return NULL;
    const bool may_be_newer = function->bytecode_since > v8_sample_time(f->heap);
    return may_be_newer && v8_may_be_replaced(f->heap, function) ? NULL : function;
}

/* For a frame that is known to be unoptimized. */
static void add_unoptimized(struct frame *f, int feedback_slot)
{
    struct v8_function *function = function_with_bytecode(f);
    if (!function && feedback_slot)
        function = function_of_feedback(f, feedback_slot);
    if (!function)
        function = v8_function_of_bytecode(f->heap, slot(f, SLOT_BYTECODE));
    if (function)
        add_line(f, &function->any_line);
    else
        add_unnamed(f);
}

static bool is_code_of_closure(const struct frame *f, const struct v8_code *code)
{
    return code && v8_is_same_function(code->function, function_of_closure(f));
}

static bool was_there_throughout(const struct frame *f, const struct v8_code *code)
{
    const uint64_t time = v8_sample_time(f->heap);
    return code->since <= time && code->checked_at >= time;
}

static void add_optimized(struct frame *f, const struct v8_code *code)
{
    struct v8_call *call = v8_call_at(code, f->address);
    if (!call)
        add_line(f, &code->function->any_line);
    for (; call; call = call->caller < 0 ? NULL : &code->inlined_at[call->caller])
        add_line(f, &call->line);
}

/* Compiled code. */

/* Whether a leaf is in its prologue or epilogue, and so FP is its caller's. */
static bool is_outside_frame(const struct frame *f, const struct v8_code *code,
                             struct return_to *to)
{
    if (!f->is_leaf)
        return false;
    if (HAS_LINK_REGISTER) {
        /* Within its frame, the link register is that of the frame's record, or of its last call.
         */
        *to = first_return(f);
        const bool is_own = to->pc > code->range.start && to->pc <= code->range.end;
        return !is_own && to->pc != code_address(slot(f, 8)) && mapping_at(f, to->pc - 1);
    }

    const enum v8_return_place place = v8_return_place_at(code, f->address);
    if (place == V8_IN_R9)
        *to = (struct return_to){f->step->frame->value[REGISTER_R9], f->sp};
    else if (place == V8_IN_R10)
        *to = (struct return_to){f->step->frame->value[REGISTER_R10], f->sp};
    else
        *to = return_in_slot(f, place == V8_ABOVE_SP);
    return place != V8_IN_FRAME && mapping_at(f, to->pc - 1);
}

/* At the very ends of a call, a function that cannot be named yet is left out: its caller alone is
 * the stack of a moment before or after. */
static void step_out_of_optimized(struct frame *f, const struct v8_code *code)
{
    struct return_to to;
    const bool is_outside = is_outside_frame(f, code, &to);
    const bool has_closure = !is_outside && is_javascript(f);
    if (was_there_throughout(f, code) || (has_closure && is_code_of_closure(f, code)))
        add_optimized(f, code);
    else if (has_closure)
        add_unnamed(f);

    if (is_outside)
        return_without_frame(f, to);
    else
        return_by_record(f);
}

/* A builtin makes its frame for it. That holds only values, so an address of code on top of the
 * stack shows that there is none yet. */
static void step_out_of_baseline(struct frame *f, const struct v8_code *code)
{
    struct return_to to = return_in_slot(f, 0);
    if (HAS_LINK_REGISTER ? is_outside_frame(f, code, &to) : mapping_at(f, to.pc - 1) != NULL) {
        return_without_frame(f, to);
        return;
    }
    if (slot(f, SLOT_BYTECODE))
        add_unoptimized(f, f->heap->layout->release->baseline_feedback);
    return_by_record(f);
}

static void step_out_of_regexp(struct frame *f, const struct v8_code *code)
{
    struct return_to to;
    add_marker(f, "[regular expression]");
    if (is_outside_frame(f, code, &to))
        return_without_frame(f, to);
    else
        return_by_record(f);
}

/* Builtins. */

static bool is_interpreter_return(const struct v8_process *v8, uint64_t pc)
{
    for (size_t i = 0; pc && i < V8_INTERPRETER_RETURNS; i++)
        if (v8->interpreter_returns[i] == pc)
            return true;
    return false;
}

static struct v8_code *code_returned_to(const struct frame *f, uint64_t pc)
{
    return is_generated(f, pc - 1) ? v8_code_at(f->heap, pc - 1) : NULL;
}

/* For a builtin that runs on a script's frame: the address at which that frame's code goes on. It
 * may lie under what the builtin has pushed, or have been popped into a register. It is believed
 * there only if it is in the code of the frame's own function. */
static bool find_return_to_script(const struct frame *f, struct return_to *to)
{
    if (f->is_leaf) {
        *to = first_return(f);
        const struct v8_code *code = code_returned_to(f, to->pc);
        if (is_interpreter_return(f->v8, to->pc) || (code && code->kind >= V8_BASELINE))
            return true;
    }
    if (!function_of_closure(f))
        return false;
    for (size_t i = 0; i < FRAMELESS_SLOTS && f->sp + i * sizeof(uint64_t) < f->fp; i++) {
        *to = return_in_slot(f, i);
        if (is_code_of_closure(f, code_returned_to(f, to->pc)))
            return true;
    }
    for (int i = 0; f->is_leaf && i < REGISTER_COUNT; i++) {
        *to = (struct return_to){code_address(f->step->frame->value[i]), f->sp};
        if (i != REGISTER_PC && is_code_of_closure(f, code_returned_to(f, to->pc)))
            return true;
    }
    return false;
}

/* Whether a leaf was called by another builtin, and has no frame of its own. */
static bool find_return_to_builtin(const struct frame *f, struct return_to *to)
{
    struct code_space *space = &f->heap->collector->frames.space;
    *to = first_return(f);
    if (!f->is_leaf || !mapping_at(f, to->pc - 1) || to->pc == code_address(slot(f, 8)))
        return false;
    struct code_facts *facts = space->facts(space);
    return facts && facts_link(facts, to->pc, f->address) == LINK_DIRECT;
}

/* `own` is the builtin's frame number. It is 0 for code that is not known, which may be a copy of
 * a builtin, or a script's code that has gone. */
static void step_out_of_builtin(struct frame *f, uint32_t own)
{
    struct v8_process *v8 = f->v8;
    const uint64_t pc = f->step->frame->value[REGISTER_PC];
    const struct v8_function *function = is_javascript(f) ? function_of_closure(f) : NULL;
    const bool may_be_script = is_javascript(f) && (!function || function->script);
    struct return_to to;

    bool is_interpreter = may_be_script && !f->is_leaf && is_interpreter_return(v8, pc);
    if (may_be_script && !f->is_leaf && !is_interpreter && looks_interpreted(f) &&
        function_with_bytecode(f)) {
        v8->interpreter_returns[v8->interpreter_return_count++ % V8_INTERPRETER_RETURNS] = pc;
        is_interpreter = true;
    }
    if (is_interpreter) {
        add_unoptimized(f, f->heap->layout->release->interpreter_feedback);
        return_by_record(f);
        return;
    }

    add_frame(f, own);
    if (may_be_script ? find_return_to_script(f, &to) : find_return_to_builtin(f, &to)) {
        return_without_frame(f, to);
        return;
    }
    /* A leaf may be in the middle of making the frame. */
    const bool is_made = may_be_script && (!f->is_leaf || f->fp + SLOT_BYTECODE_OFFSET >= f->sp);
    struct v8_function *unoptimized = is_made ? function_with_bytecode(f) : NULL;
    if (unoptimized)
        add_line(f, &unoptimized->any_line);
    else if (is_made && (function || !own || looks_interpreted(f)))
        add_unnamed(f);
    return_by_record(f);
}

/* The frame number of a builtin, or 0. Node may map the builtins a second time, near its JIT's
 * code. */
static uint32_t builtin_at(const struct frame *f, const struct mapping *mapping)
{
    struct frames *frames = &f->heap->collector->frames;
    uint64_t address = f->address;
    const struct module *module = frames_module(frames, mapping, &address);
    if (!module || !module->table || module->table_provider != &v8_provider ||
        !module_address(module, address, &address))
        return 0;
    const struct range builtins = ((const struct v8_layout *)module->table)->builtins;
    struct site site;
    if (address < builtins.start || address >= builtins.end ||
        !frames->space.find(&frames->space, f->address, &site))
        return 0;
    return site.rule.kind == RULE_NONE ? site.frame : 0;
}

bool v8_step(struct v8_process *v8, struct runtime_step *step)
{
    const struct frame_state *state = step->frame;
    struct frame f = {v8,
                      &v8->heap,
                      step,
                      state->value[REGISTER_SP],
                      state->value[REGISTER_FP],
                      frame_address(state),
                      state->interrupted};
    const struct mapping *mapping = mapping_at(&f, f.address);
    if (!mapping || !frame_knows(state, REGISTER_FP) || f.fp < f.sp || f.fp % 8)
        return false;
    const uint32_t builtin = mapping->origin ? builtin_at(&f, mapping) : 0;
    if ((mapping->origin && !builtin) || !v8_begin_frame(v8))
        return false;
    if (builtin) {
        step_out_of_builtin(&f, builtin);
        return true;
    }

    const struct v8_code *code = v8_code_at(f.heap, f.address);
    if (code && code->kind == V8_OPTIMIZED)
        step_out_of_optimized(&f, code);
    else if (code && code->kind == V8_BASELINE)
        step_out_of_baseline(&f, code);
    else if (code && code->kind == V8_REGEXP && (f.is_leaf || !is_javascript(&f)))
        step_out_of_regexp(&f, code);
    else if (is_javascript(&f))
        step_out_of_builtin(&f, 0);
    else
        return false;
    return true;
}
