/* Stepping out of HotSpot's frames.
 *
 * A compiled frame has a fixed size, and uses FP as any other register. An interpreted frame is
 * found by FP, and holds its method, its bytecode pointer and its caller's SP. A frame that has
 * called a Java method is always in one of these two shapes.
 *
 * A sample may also find a frame half made, or in a stub that has no description. Its caller is
 * then one of a few candidates. A candidate is "confirmed" if several more steps from it succeed,
 * which they do only from one known call to the next. Without one the stack is truncated. */
#include <sys/param.h>

#include "base/scope.h"
#include "collect/providers/hotspot/hotspot.h"

/* Where an interpreted frame keeps things, in bytes below FP. */
enum {
    SLOT_CALLER_SP = 8,
    SLOT_LAST_SP = 16, /* the top of its operands while it calls a method, and else 0 */
    SLOT_METHOD = 24,
    SLOT_BYTECODE = HAS_LINK_REGISTER ? 72 : 64,
    INTERPRETED_FRAME_MIN = SLOT_BYTECODE + 8,
};

enum {
    CONFIRMING_STEPS = 3,
    CONFIRMING_DEPTH_MAX = 2,
    COMPILED_FRAME_MIN = 32,
    PUSHED_BYTES_MAX = 24, /* by compiled code for a moment; less than any frame, to skip none */
    STUB_FRAME_MAX = 512,  /* of a stub that neither states its size nor keeps FP */
    FRAME_BYTES_MAX = 64 << 10,
    CALL_STUB_BYTES = 512, /* on either side of its call */
    ON_STACK = -1,
};

/* While the interpreter or an adapter enters or leaves a method, the caller's SP is in one
 * register, and the return address in another or at the top of the stack. */
struct transition {
    int8_t caller_sp, return_address;
    bool is_entry;
};

#if defined(__x86_64__)
enum {
    RAX = 0,
    RBX = 3,
    RDI = 5,
    R11 = 11,
    R13 = 13,
    REGISTER_METHOD = RBX,
    REGISTER_BYTECODE = R13,
};
static const struct transition transitions[] = {
    {R13, ON_STACK, true}, {R13, RAX, true}, {RBX, ON_STACK}, {RBX, R13},
    {R11, ON_STACK},       {R11, RDI},
};
#else
enum {
    REGISTER_METHOD = 12,
    REGISTER_BYTECODE = 22,
};
/* The caller's SP is passed in x13 in JDK 17, and in x19 later. x20 has it on the way out. */
static const struct transition transitions[] = {
    {19, REGISTER_RETURN, true},
    {13, REGISTER_RETURN, true},
    {20, REGISTER_RETURN},
    {REGISTER_SP, REGISTER_RETURN},
};
#endif

struct java_frame {
    uint64_t pc, sp, fp;
    bool has_called_java;      /* its callee was a Java method, or on the way to one */
    const uint64_t *registers; /* NULL unless it was interrupted */
};

struct walker {
    struct jvm *jvm;
    const struct stack_copy *stack;
    struct runtime_step *names; /* NULL if they are not wanted */
    int depth;                  /* of confirmations within confirmations */
    bool ran_out;
};

static bool step_out(struct walker *w, struct java_frame *frame);

static bool read_slot(struct walker *w, uint64_t address, uint64_t *value)
{
    if (stack_read(w->stack, address, value))
        return true;
    w->ran_out |= address + 8 - (w->stack->address + w->stack->size) <= FRAME_BYTES_MAX;
    return false;
}

static void add_frame(struct walker *w, uint32_t frame)
{
    if (frame && w->names->count < w->names->room)
        w->names->frames[w->names->count++] = frame;
}

/* Candidates. */

static bool is_in_file(const struct jvm *jvm, uint64_t address)
{
    const struct mapping *mapping =
        code_map_find(&jvm->follower.process->code, address, jvm->collector->out.time);
    return mapping && mapping->origin;
}

static bool is_confirmed(const struct walker *w, struct java_frame frame)
{
    struct walker trial = {w->jvm, w->stack, NULL, w->depth + 1};
    if (trial.depth > CONFIRMING_DEPTH_MAX || !hotspot_is_in_code_cache(w->jvm, frame.pc))
        return false;
    for (int i = 0; i < CONFIRMING_STEPS; i++) {
        if (!step_out(&trial, &frame))
            return trial.ran_out;
        if (!hotspot_is_in_code_cache(w->jvm, frame.pc))
            return is_in_file(w->jvm, frame.pc);
    }
    return true;
}

/* Make `frame` this caller, if that is confirmed. */
static bool try_caller(const struct walker *w, struct java_frame *frame, struct java_frame caller)
{
    caller.pc = code_address(caller.pc);
    if (caller.sp < frame->sp || !is_confirmed(w, caller))
        return false;
    *frame = caller;
    return true;
}

/* The caller of a frame that ends at `end` with a frame record. */
static bool read_record(struct walker *w, uint64_t end, bool is_java, struct java_frame *caller)
{
    *caller = (struct java_frame){.sp = end, .has_called_java = is_java};
    if (!read_slot(w, end - 8, &caller->pc) || !read_slot(w, end - 16, &caller->fp))
        return false;
    caller->pc = code_address(caller->pc);
    return true;
}

static bool try_record(struct walker *w, struct java_frame *frame, uint64_t end, bool is_java)
{
    struct java_frame caller;
    return end - 16 >= frame->sp && read_record(w, end, is_java, &caller) &&
           try_caller(w, frame, caller);
}

/* The caller of an interrupted frame that has `size` bytes, and has not saved FP in them. */
static struct java_frame caller_before_saving(struct walker *w, const struct java_frame *frame,
                                              uint64_t size, bool is_java)
{
    struct java_frame caller = {frame->registers[REGISTER_RETURN], frame->sp + size, frame->fp,
                                is_java};
    if (!HAS_LINK_REGISTER && !read_slot(w, caller.sp - 8, &caller.pc))
        caller.pc = 0;
    return caller;
}

static bool try_frameless(struct walker *w, struct java_frame *frame, bool is_java)
{
    return frame->registers &&
           try_caller(w, frame, caller_before_saving(w, frame, HAS_LINK_REGISTER ? 0 : 8, is_java));
}

/* Returns the transition that the frame was interrupted in, or NULL. */
static const struct transition *try_transitions(struct walker *w, struct java_frame *frame)
{
    for (size_t i = 0; frame->registers && i < COUNT_OF(transitions); i++) {
        const struct transition *t = &transitions[i];
        struct java_frame caller = {0, frame->registers[t->caller_sp], frame->fp, true};
        if (t->return_address != ON_STACK)
            caller.pc = frame->registers[t->return_address];
        else
            stack_read(w->stack, frame->sp, &caller.pc);
        if (caller.sp - frame->sp <= FRAME_BYTES_MAX && try_caller(w, frame, caller))
            return t;
    }
    return NULL;
}

/* Compiled frames. */

static bool name_scope(struct walker *w, struct blob *nmethod, uint32_t scope)
{
    size_t count = 0;
    const uint32_t *frames = w->names ? hotspot_scope_frames(w->jvm, nmethod, scope, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        add_frame(w, frames[i]);
    return frames || !w->names;
}

static bool name_scope_ahead(struct walker *w, struct blob *nmethod, uint64_t address)
{
    const bool has_scopes = w->names && (nmethod->pc_count || nmethod->may_hide_loops);
    return name_scope(w, nmethod, has_scopes ? hotspot_scope_ahead(w->jvm, nmethod, address) : 0);
}

/* Where the frame's code has pushed registers, or not. */
static bool try_whole_frame(struct walker *w, struct java_frame *frame, const struct blob *nmethod)
{
    /* The frame ends at a multiple of 16. */
    for (uint64_t pushed = frame->sp % 16; pushed <= PUSHED_BYTES_MAX; pushed += 16)
        if (try_record(w, frame, frame->sp + pushed + nmethod->frame_size, true))
            return true;
    return false;
}

static bool step_out_of_running_nmethod(struct walker *w, struct java_frame *frame,
                                        struct blob *nmethod)
{
    const uint64_t pc = frame->pc;
    enum frame_progress progress = hotspot_frame_progress(w->jvm, nmethod, pc);
    /* The stubs at an nmethod's end include those by which it calls the interpreter. The wrappers
     * that have no frame only pass on calls of method handles. */
    if ((pc >= nmethod->stubs || !nmethod->frame_size) && try_frameless(w, frame, true))
        return true;
    if (!HAS_LINK_REGISTER && frame->sp % 16)
        progress = FRAME_NONE;

    bool has_caller = false;
    if (progress == FRAME_NONE)
        has_caller = try_frameless(w, frame, true);
    else if (progress == FRAME_RECORD)
        has_caller = try_record(w, frame, frame->sp + 16, true);
    else if (progress == FRAME_FP_UNSAVED)
        has_caller =
            try_caller(w, frame, caller_before_saving(w, frame, nmethod->frame_size, true));

    const bool is_in_body = !has_caller && pc - nmethod->code.start >= nmethod->frame_complete;
    if (is_in_body ? !name_scope_ahead(w, nmethod, pc) : !name_scope(w, nmethod, 0))
        return false;
    if (has_caller || try_whole_frame(w, frame, nmethod))
        return true;
    /* If the callers cannot be confirmed, some can still be found. */
    return is_in_body && progress == FRAME_WHOLE &&
           read_record(w, frame->sp + nmethod->frame_size, true, frame);
}

/* The scope of the call that a frame is in. NULL if the call has none, which is so only for calls
 * that cannot lead to Java code. */
static const struct pc_scope *scope_of_call(struct walker *w, const struct java_frame *frame,
                                            const struct blob *nmethod)
{
    uint64_t pc = frame->pc;
    if (pc == nmethod->deopt_handlers[0] || pc == nmethod->deopt_handlers[1])
        read_slot(w, frame->sp + nmethod->original_pc, &pc);
    const struct pc_scope *next = hotspot_next_scope(nmethod, pc);
    return next && nmethod->code.start + next->offset == pc ? next : NULL;
}

static bool step_out_of_calling_nmethod(struct walker *w, struct java_frame *frame,
                                        struct blob *nmethod)
{
    const struct pc_scope *call = scope_of_call(w, frame, nmethod);
    if (!nmethod->frame_size || (!call && frame->has_called_java && nmethod->kind == BLOB_NMETHOD))
        return false;
    if (call || frame->has_called_java)
        return name_scope(w, nmethod, call ? call->scope : 0) &&
               read_record(w, frame->sp + nmethod->frame_size, true, frame);

    if (!name_scope_ahead(w, nmethod, frame->pc))
        return false;
    const uint32_t spilled = hotspot_spilled_bytes(w->jvm, nmethod, frame->pc);
    if (spilled && try_record(w, frame, frame->sp + spilled + nmethod->frame_size, true))
        return true;
    return try_whole_frame(w, frame, nmethod);
}

/* Interpreted frames. */

/* The frame at FP, if that is a whole interpreted one. */
struct interpreted {
    struct java_method *method;
    uint64_t bytecode, last_sp;
};

static bool is_in_method(const struct java_method *method, uint64_t bytecode)
{
    return bytecode - method->code <= method->code_size;
}

static bool read_interpreted(struct walker *w, const struct java_frame *frame,
                             struct interpreted *found)
{
    uint64_t method;
    if (frame->fp % 8 || frame->fp < frame->sp + INTERPRETED_FRAME_MIN ||
        !read_slot(w, frame->fp - SLOT_LAST_SP, &found->last_sp) ||
        !read_slot(w, frame->fp - SLOT_METHOD, &method) ||
        !read_slot(w, frame->fp - SLOT_BYTECODE, &found->bytecode))
        return false;
    /* In JDK 25 it is a number of words from FP. */
    if ((int64_t)found->last_sp < 0)
        found->last_sp = frame->fp + 8 * found->last_sp;

    /* A native method has no bytecodes. */
    found->method = hotspot_method(w->jvm, method);
    return found->method &&
           (is_in_method(found->method, found->bytecode) || !found->method->code_size);
}

/* Compiled code may leave FP alone, so that it points at an interpreted frame further out. That one
 * is calling a method, and SP is then lower than its operands by at least a frame. On arm64 the two
 * have nothing to do with each other. */
static bool is_innermost(const struct java_frame *frame, const struct interpreted *found)
{
    if (!found->last_sp || frame->has_called_java)
        return true;
    return HAS_LINK_REGISTER ? !frame->registers : frame->sp + COMPILED_FRAME_MIN >= found->last_sp;
}

static void name_method(struct walker *w, struct java_method *method, int32_t bci)
{
    if (method && w->names)
        add_frame(w, hotspot_method_frame(w->jvm, method, bci));
}

static bool leave_interpreted(struct walker *w, struct java_frame *frame, struct interpreted *found)
{
    /* The bytecode pointer is saved only for calls. */
    if (frame->registers && is_in_method(found->method, frame->registers[REGISTER_BYTECODE]))
        found->bytecode = frame->registers[REGISTER_BYTECODE];
    name_method(w, found->method, (int32_t)(found->bytecode - found->method->code));

    uint64_t caller_sp;
    if (!read_slot(w, frame->fp - SLOT_CALLER_SP, &caller_sp) || caller_sp <= frame->sp ||
        !read_record(w, frame->fp + 16, true, frame))
        return false;
    frame->sp = caller_sp;
    return true;
}

/* The frame has its record, and the rest is being pushed. */
static bool try_half_made(struct walker *w, struct java_frame *frame)
{
    struct java_frame caller;
    if (frame->fp - frame->sp >= INTERPRETED_FRAME_MIN ||
        !read_record(w, frame->fp + 16, true, &caller))
        return false;
    caller.sp = frame->registers[transitions[0].caller_sp];
    if (frame->fp > frame->sp)
        read_slot(w, frame->fp - SLOT_CALLER_SP, &caller.sp);
    return try_caller(w, frame, caller);
}

static bool step_out_of_interpreter(struct walker *w, struct java_frame *frame)
{
    const uint64_t *registers = frame->registers;
    struct interpreted found;
    const bool is_whole = read_interpreted(w, frame, &found);
    if (registers && (!is_whole || found.last_sp)) {
        const bool is_half_made = try_half_made(w, frame);
        const struct transition *transition = is_half_made ? NULL : try_transitions(w, frame);
        if (is_half_made || (transition && transition->is_entry))
            name_method(w, hotspot_method(w->jvm, registers[REGISTER_METHOD]), 0);
        if (is_half_made || transition)
            return true;
    }
    return is_whole && is_innermost(frame, &found) && leave_interpreted(w, frame, &found);
}

/* Stubs. */

static bool is_called_from(const struct walker *w, const struct blob *stub, uint64_t return_address)
{
    if (!hotspot_is_in_code_cache(w->jvm, return_address))
        return false;
    struct blob *caller = hotspot_blob(w->jvm, return_address - 1, false);
    return caller && hotspot_calls_into(w->jvm, caller, return_address, stub);
}

/* The stubs by which native code calls Java keep a frame record. */
static bool return_to_native(struct walker *w, struct java_frame *frame)
{
    struct java_frame caller;
    if (frame->fp < frame->sp || !read_record(w, frame->fp + 16, false, &caller) ||
        !is_in_file(w->jvm, caller.pc))
        return false;
    *frame = caller;
    return true;
}

/* If FP pointed at some caller's record, the frame's own return address would lie below that. */
static bool is_own_record(const struct walker *w, const struct java_frame *frame)
{
    if (HAS_LINK_REGISTER || frame->fp - frame->sp > STUB_FRAME_MAX)
        return false;
    for (uint64_t slot = frame->sp, word; slot < frame->fp; slot += 8)
        if (!stack_read(w->stack, slot, &word) || is_in_file(w->jvm, word) ||
            hotspot_is_in_code_cache(w->jvm, word))
            return false;
    return true;
}

/* Look up the stack for the return address of a call to this stub. */
static bool search_for_call(struct walker *w, struct java_frame *frame, const struct blob *stub)
{
    struct java_frame caller = {.sp = frame->sp + 8};
    for (; caller.sp - frame->sp <= STUB_FRAME_MAX; caller.sp += 8) {
        if (!stack_read(w->stack, caller.sp - 8, &caller.pc))
            return false;
        caller.fp = frame->fp;
        if (frame->fp >= frame->sp && frame->fp < caller.sp)
            stack_read(w->stack, frame->fp, &caller.fp);
        if (is_called_from(w, stub, code_address(caller.pc)) && try_caller(w, frame, caller))
            return true;
    }
    return false;
}

/* Some stubs that state a size build their frame in steps. Those keep FP, which then lies in it. */
static bool try_stated_frame(struct walker *w, struct java_frame *frame, const struct blob *stub)
{
    if (!stub->frame_size)
        return false;
    if (!HAS_LINK_REGISTER && frame->sp % 16 && try_frameless(w, frame, false))
        return true;
    if (frame->fp - frame->sp < stub->frame_size)
        return try_record(w, frame, frame->fp + 16, false);
    const bool is_whole = !frame->registers || frame->pc - stub->code.start >= stub->frame_complete;
    return is_whole && try_record(w, frame, frame->sp + stub->frame_size, false);
}

/* On x86-64, stubs that make no frame and that no call in the code cache names. The JVM calls some
 * itself, and compiled code jumps to one that asks the JVM where an exception is to go on. */
static bool try_top_of_stack(struct walker *w, struct java_frame *frame, const struct blob *stub)
{
    struct java_frame caller = {.sp = (frame->sp + 16) & ~UINT64_C(15), .fp = frame->fp};
    if (!stack_read(w->stack, caller.sp - 8, &caller.pc))
        return false;
    if (!frame->registers || caller.sp != frame->sp + 8 || !is_in_file(w->jvm, caller.pc))
        return strstr(stub->name, "unwind_exception") && try_caller(w, frame, caller);
    *frame = caller;
    return true;
}

static bool step_out_of_stub(struct walker *w, struct java_frame *frame, struct blob *stub)
{
    const enum frame_progress progress =
        frame->registers ? hotspot_frame_progress(w->jvm, stub, frame->pc) : FRAME_WHOLE;
    if (progress == FRAME_NONE && try_frameless(w, frame, false))
        return true;
    if (progress == FRAME_RECORD && try_record(w, frame, frame->sp + 16, false))
        return true;
    if (try_stated_frame(w, frame, stub))
        return true;

    uint64_t in_record;
    if (stack_read(w->stack, frame->fp + 8, &in_record) &&
        is_called_from(w, stub, code_address(in_record)) &&
        try_record(w, frame, frame->fp + 16, false))
        return true;

    const bool is_call_stub =
        frame->pc + CALL_STUB_BYTES - w->jvm->call_stub_return < 2 * (uint64_t)CALL_STUB_BYTES;
    const bool has_record = progress == FRAME_WHOLE && (is_call_stub || is_own_record(w, frame));
    if (has_record && return_to_native(w, frame))
        return true;
    if (HAS_LINK_REGISTER)
        return frame->registers && is_called_from(w, stub, frame->registers[REGISTER_RETURN]) &&
               try_frameless(w, frame, false);
    return try_top_of_stack(w, frame, stub) || search_for_call(w, frame, stub);
}

/* Virtual threads. */

static bool is_carrier(const struct walker *w, struct java_frame frame)
{
    uint32_t innermost = 0;
    struct runtime_step names = {.frames = &innermost, .room = 1};
    step_out(&(struct walker){w->jvm, w->stack, &names, w->depth + 1}, &frame);
    return map_get(&w->jvm->carrier_frames, innermost);
}

/* A virtual thread that resumes gets only its innermost frames back from the heap. They return to a
 * stub that fetches more, and above them is the call from the carrier's Continuation.run(). */
static bool skip_to_carrier(struct walker *w, struct java_frame *frame)
{
    if (w->names)
        add_frame(w, w->jvm->collector->frames.markers[MARKER_MORE]);
    struct java_frame caller;
    for (uint64_t end = (frame->sp + 31) & ~UINT64_C(15); end - frame->sp < FRAME_BYTES_MAX;
         end += 16) {
        if (!read_record(w, end, true, &caller))
            return false;
        if (is_confirmed(w, caller) && is_carrier(w, caller)) {
            *frame = caller;
            return true;
        }
    }
    return false;
}

/* Any frame. */

static bool step_out_of_glue(struct walker *w, struct java_frame *frame, struct blob *blob)
{
    if (frame->has_called_java && blob->kind != BLOB_UPCALL)
        return false;
    if (w->names)
        add_frame(w, hotspot_internal_frame(w->jvm, blob->name));
    if (blob->kind == BLOB_UPCALL)
        return return_to_native(w, frame);
    if (blob->kind == BLOB_ADAPTERS && try_transitions(w, frame))
        return true;
    if (blob->kind == BLOB_ADAPTERS || blob->kind == BLOB_DISPATCH)
        return try_frameless(w, frame, true);
    return step_out_of_stub(w, frame, blob);
}

/* A return address that is exactly that of a known call shows that a cached nmethod is still there.
 * Anything else needs a look at the process. */
static struct blob *blob_of(struct walker *w, const struct java_frame *frame)
{
    /* The address that deoptimisation leaves is the start of a handler, and follows no call. */
    struct blob *blob = frame->registers ? NULL : hotspot_blob(w->jvm, frame->pc, false);
    if (blob && blob->kind == BLOB_NMETHOD && scope_of_call(w, frame, blob))
        return blob;
    return hotspot_blob(w->jvm, frame->pc, true);
}

static bool step_out(struct walker *w, struct java_frame *frame)
{
    if (frame->pc == w->jvm->call_stub_return)
        return return_to_native(w, frame);
    struct blob *blob = blob_of(w, frame);
    if (!blob)
        return false;

    switch (blob->kind) {
    case BLOB_NMETHOD:
    case BLOB_NATIVE_WRAPPER:
        return frame->registers ? step_out_of_running_nmethod(w, frame, blob)
                                : step_out_of_calling_nmethod(w, frame, blob);
    case BLOB_INTERPRETER:
        return step_out_of_interpreter(w, frame);
    case BLOB_CONTINUATIONS:
        return skip_to_carrier(w, frame);
    default:
        return step_out_of_glue(w, frame, blob);
    }
}

/* Count the sample once, if its code had been replaced or its process had ended. */
static void count_if_too_late(struct jvm *jvm)
{
    hotspot_last_unloading(jvm);
    if (jvm->has_counted_loss || !(jvm->has_doubted || jvm->is_unreadable))
        return;
    jvm->has_counted_loss = true;
    jvm->follower.provider->lost[LOST_JAVA_FRAMES]++;
}

bool hotspot_step(struct follower *self, struct runtime_step *step)
{
    struct jvm *jvm = (struct jvm *)self;
    const struct frame_state *state = step->frame;
    const uint64_t sp = state->value[REGISTER_SP];
    if (!hotspot_is_in_code_cache(jvm, state->value[REGISTER_PC]))
        return false;

    const bool has_called_java = !state->interrupted && sp == jvm->java_caller_sp;
    struct java_frame frame = {state->value[REGISTER_PC], sp,
                               frame_knows(state, REGISTER_FP) ? state->value[REGISTER_FP] : 0,
                               has_called_java, state->interrupted ? state->value : NULL};
    struct walker w = {jvm, step->stack, step->room ? step : NULL};
    /* Only code in the code cache calls a Java method. */
    if (step_out(&w, &frame) &&
        (!frame.has_called_java || hotspot_is_in_code_cache(jvm, frame.pc))) {
        jvm->java_caller_sp = frame.has_called_java ? frame.sp : 0;
        frame_return_to(step->frame, frame.pc, frame.sp, frame.fp);
        step->result = STEP_DONE;
        return true;
    }

    step->ran_out = w.ran_out;
    /* A supposed caller of a Java method that proves not to be one is left out. */
    if (w.names && !step->count && !has_called_java)
        add_frame(&w, jvm->collector->frames.markers[MARKER_ANONYMOUS]);
    if (w.names)
        count_if_too_late(jvm);
    return true;
}
