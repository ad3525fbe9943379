/* Giving each of a sample's Python frames its place among the native ones.
 *
 * The copy and the C stack are of the same moment, and must agree: each mark has to lie in a native
 * frame of the interpreter, in the right order. If they do not, the sample keeps only its native
 * frames, and is counted. */
#include "collect/providers/cpython/state.h"

#define GIL_NAME "[waiting for the GIL]"

enum {
    ROLES_MAX = 96 << 10,
    /* How far from the leaf a wait on a condition variable can be. */
    WAIT_DEPTH_MAX = 6,
};

/* What a native frame is. */
enum role {
    ROLE_OTHER = 1,
    ROLE_CONDITION_WAIT,
    ROLE_INTERPRETER,
    ROLE_LOOP, /* of the interpreter, which runs bytecode */
};

struct placement {
    struct cpython *cpython;
    struct collector *c;
    struct process *process;
    size_t count; /* of native frames; as an index it means outside them all */
};

static enum role look_up_role(const struct placement *p, size_t index)
{
    struct collector *c = p->c;
    uint64_t address = c->places[index].pc - (index > 0);
    const struct mapping *mapping = code_map_find(&p->process->code, address, c->out.time);
    const struct module *m = mapping ? frames_module(&c->frames, mapping, &address) : NULL;
    if (!m || !m->file.elf || !module_address(m, address, &address))
        return ROLE_OTHER;
    const char *name = module_describe(m, address).name;
    if (interpreter_in(m))
        return strstr(name, "PyEval_EvalFrameDefault") || !strcmp(name, "PyEval_EvalFrameEx")
                   ? ROLE_LOOP
                   : ROLE_INTERPRETER;
    return strstr(name, "pthread_cond_") && strstr(name, "wait") ? ROLE_CONDITION_WAIT : ROLE_OTHER;
}

static enum role role_of(const struct placement *p, size_t index)
{
    struct map *roles = &p->cpython->roles;
    uint32_t frame = p->c->unwound.frames[index];
    enum role role = map_get(roles, frame);
    if (!role) {
        role = look_up_role(p, index);
        output_failed(&p->c->out, map_put(roles, frame, role));
    }
    return role;
}

/* The first from this index outwards. */
static size_t find_loop(const struct placement *p, size_t index)
{
    while (index < p->count && role_of(p, index) != ROLE_LOOP)
        index++;
    return index;
}

/* The native frame that holds an address, from this index outwards. */
static size_t find_holder(const struct placement *p, size_t index, uint64_t address)
{
    const struct unwind_place *places = p->c->places;
    for (; index + 1 < p->count; index++)
        if (address >= places[index].sp && address < places[index + 1].sp)
            return index;
    return p->count;
}

/* On Linux the interpreter waits on a condition variable only to take the GIL or hand it over. That
 * holds in a stripped build too, where the functions which do so have no names. */
static size_t measure_gil_wait(const struct placement *p)
{
    for (size_t i = 1; i < p->count && i <= WAIT_DEPTH_MAX; i++)
        if (role_of(p, i) >= ROLE_INTERPRETER)
            return role_of(p, i - 1) == ROLE_CONDITION_WAIT ? i : 0;
    return 0;
}

/* Before 3.11 each call of the loop runs one frame, so the two lists are paired. They differ by one
 * while the innermost call is being entered or left. */
static bool pair_with_calls(const struct placement *p, const struct python_copy *head)
{
    struct cpython *s = p->cpython;
    size_t first_call = 0, calls = s->calls.count;
    bool is_whole = p->c->unwound.complete && head->status == PYTHON_WHOLE;
    if (is_whole && calls == s->frames.count + 1) {
        first_call = 1;
    } else if (is_whole && calls + 1 == s->frames.count && head->minor_version == 10 &&
               role_of(p, 0) == ROLE_LOOP && (!calls || s->calls.at[0] > 0)) {
        memmove(s->frames.at, s->frames.at + 1, --s->frames.count * sizeof *s->frames.at);
    } else if (is_whole && calls < s->frames.count) {
        return false;
    }
    for (size_t i = 0; i < s->frames.count; i++)
        s->frames.at[i].native = first_call + i < calls ? s->calls.at[first_call + i] : p->count;
    return true;
}

/* Whether native code that this frame has called runs the loop again. With no mark for that call,
 * it is of another interpreter than the one whose frames were copied, or has only just begun. */
static bool calls_back_into_loop(const struct placement *p, size_t caller)
{
    for (size_t i = find_loop(p, 0); i < caller; i++)
        if (role_of(p, i) < ROLE_INTERPRETER)
            return true;
    return false;
}

/* Fill in cpython->frames. Returns false, and the cause in *loss, if that cannot be done. */
static bool place_frames(const struct placement *p, struct python_frames copy,
                         enum python_loss *loss)
{
    struct cpython *s = p->cpython;
    struct output *out = &p->c->out;
    struct cursor in = cursor_over(copy.bytes, copy.size), definition;
    struct python_copy head = cursor_read(&in, struct python_copy);
    *loss = LOST_BY_CHANGE;
    if (head.status != PYTHON_WHOLE && head.status != PYTHON_CUT)
        return false;

    size_t placed = 0, next_native = 0;
    for (struct python_item item; python_next_item(&in, &item, &definition);) {
        if (!item.is_mark) {
            uint32_t frame =
                python_codes_frame(&s->codes, p->process, item.value, item.instruction);
            if (!frame)
                *loss = LOST_DEFINITION;
            if (!frame || output_failed(out, vec_push(&s->frames, (struct placed_frame){frame})))
                return false;
            continue;
        }
        size_t native = find_holder(p, next_native, item.value);
        bool is_found = native < p->count;
        bool is_sound = is_found ? role_of(p, native) >= ROLE_INTERPRETER : !p->c->unwound.complete;
        /* greenlet makes a mark of its own, which has no frames. */
        if (!is_sound && (head.minor_version == 10 || placed == s->frames.count))
            continue;
        if (!is_sound || output_failed(out, vec_push(&s->calls, native)))
            return false;
        for (; placed < s->frames.count; placed++)
            s->frames.at[placed].native = native;
        next_native = native + is_found;
    }

    if (head.minor_version >= 10 && s->calls.count && s->calls.at[0] < p->count &&
        calls_back_into_loop(p, s->calls.at[0]))
        return false;
    if (head.minor_version >= 11) {
        if (placed < s->frames.count && head.status == PYTHON_WHOLE)
            return false;
        for (size_t native = find_loop(p, next_native); placed < s->frames.count; placed++)
            s->frames.at[placed].native = native;
    } else {
        if (head.minor_version == 9 || head.status == PYTHON_CUT) {
            s->calls.count = 0;
            for (size_t i = find_loop(p, 0); i < p->count; i = find_loop(p, i + 1))
                output_failed(out, vec_push(&s->calls, i));
        }
        if (!pair_with_calls(p, &head))
            return false;
    }

    if (s->frames.count && head.status == PYTHON_CUT)
        vec_last(&s->frames)->frame = p->c->frames.markers[MARKER_MORE];
    /* With no call of the loop on record, there must be none on the stack. */
    return s->calls.count || s->frames.count || find_loop(p, 0) == p->count;
}

static enum python_loss why_no_copy(const struct cpython *s, const struct python_process *python)
{
    if (!python->interpreter.is_known)
        return LOST_BY_VERSION;
    return s->has_reader_in_kernel || python->copies_itself ? LOST_AT_START : LOST_WITHOUT_READER;
}

enum provided_frames python_find_frames(struct follower *self, const struct capture *capture)
{
    struct python_process *python = (struct python_process *)self;
    struct cpython *s = (struct cpython *)self->provider;
    struct collector *c = s->provider.collector;
    if (!capture->registers || !python_find_interpreter(python))
        return PROVIDED_NONE;
    if (s->forgotten != c->frames.forgotten)
        s->gil_frame = 0;
    if (s->forgotten != c->frames.forgotten || s->roles.count >= ROLES_MAX)
        map_clear(&s->roles);
    s->forgotten = c->frames.forgotten;

    collector_unwind(c, capture, c->places);
    const struct placement p = {s, c, self->process, c->unwound.count};
    s->frames.count = s->calls.count = 0;
    s->gil_depth = measure_gil_wait(&p);
    enum python_loss loss;
    if (!capture->python.size) {
        /* A capture that has no weight is of a call or a wait, and not a sample of CPU time. */
        if (capture->weight && find_loop(&p, 0) < p.count)
            s->provider.lost[why_no_copy(s, python)]++;
    } else if (!place_frames(&p, capture->python, &loss)) {
        s->provider.lost[loss]++;
        s->frames.count = 0;
    }
    return s->frames.count || s->gil_depth ? PROVIDED_WITHIN_NATIVE : PROVIDED_NONE;
}

static uint32_t gil_frame(struct cpython *s)
{
    struct frames *f = &s->provider.collector->frames;
    if (!s->gil_frame)
        s->gil_frame = frames_define_frame(f, frames_define_function(f, 0, 0, GIL_NAME), 0);
    return s->gil_frame;
}

size_t python_add_frames(struct follower *self, struct native_frame *native, uint32_t *frames,
                         size_t room)
{
    struct cpython *s = (struct cpython *)self->provider;
    size_t index = native->place - s->provider.collector->places, count = 0;
    if (index < s->gil_depth)
        native->frame = index ? 0 : gil_frame(s);

    /* Where the native stack is truncated, Python's goes on beyond it. Those frames come before the
     * outermost native one. */
    for (; s->frames.count && vec_last(&s->frames)->native >= index; s->frames.count--) {
        const struct placed_frame *placed = vec_last(&s->frames);
        if (count == room)
            continue;
        frames[count++] = placed->frame;
        if (placed->native > index) {
            uint32_t *before = count > 1 ? &frames[count - 2] : &native->frame;
            frames[count - 1] = *before;
            *before = placed->frame;
        }
    }
    return count;
}
