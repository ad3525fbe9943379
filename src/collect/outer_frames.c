/* By the time that a sample is read its thread has moved on, and an earlier stack that looks alike
 * may have had other callers. Nor does it help to read the thread just after the sample, since two
 * callers that take turns can leave the same bytes in the copy. So only two things are taken as
 * proof.
 *
 * The program's call graph: if all ways to a function lead through one caller, that caller is on
 * the stack. What may lie between them, as in a recursion, is shown as [more frames].
 *
 * The base of a thread: the C library's frames under the thread's first function, such as main(),
 * never change. They are learnt from any whole stack, or else read from the process. The address of
 * a first function is always taken, though, so other threads may reach it through a pointer or by a
 * tail call. Its base is added only if its frame ends where it does directly above that base, or,
 * where that end is unknown, if this very thread is known to have begun with it.
 *
 * The kernel's frame-pointer chain (unwind/chain.c) covers the innermost 127 frames, unless
 * kernel.perf_event_max_stack is raised. The proof by the call graph needs a file that loads at
 * most 8 MiB. GMP can defeat both: its exported functions keep large numbers on the stack, and its
 * assembly uses the frame pointer's register for data. */
#include "collect/outer_frames.h"

#include <sys/param.h>

#include "base/scope.h"
#include "collect/callers.h"
#include "collect/collector.h"
#include "os/clock.h"
#include "unwind/facts.h"

#define OWN_LIBRARY_PREFIX "libownperf-" /* the preloaded library and the core */

enum {
    HANDLER_FRAMES_MAX = 32,
    GROUP_MAX = 16,
    BASE_FRAMES_MAX = 3, /* glibc's _start, __libc_start_main and __libc_start_call_main */
    BASE_SLOTS = 61,
    STACK_ALIGNMENT = 4096, /* of the tops of the stacks that the C library makes */
    MISSES_MAX = 8,
    READ_BYTES_MAX = 1 << 20,
    READ_WALKS_MAX = 8,
    REST_NS_MIN = 10 * NS_PER_MS,
    REST_NS_MAX = 2 * NS_PER_S,
};

/* The threads that share a base: a process's first, or all its others. */
struct thread_kind {
    uint32_t space;
    bool is_first;
};

/* The frames under a function. */
struct base {
    struct thread_kind threads;
    uint64_t function;
    bool is_starter; /* the function is itself one of the C library's, which start the thread */
    size_t count;
    uint32_t frames[BASE_FRAMES_MAX]; /* innermost first */
    /* The thread that it was learnt from, and where the function's frame ended there. */
    uint32_t tid;
    uint64_t frame_end;
};

struct outer_frames {
    struct callers_cache callers;
    struct base bases[BASE_SLOTS];
    struct thread_kind wanted; /* the last whose base was missed */
    bool is_still_wanted;      /* no whole stack of theirs has come since */
    uint32_t misses;           /* since the process was last read */
    uint64_t next_read, rest;  /* the time of the next read, and the pause before it */
    struct unwound scratch;
};

/* The work on one sample. */
struct recovery {
    struct collector *collector;
    struct outer_frames *known;
    struct code_space *space;
    struct code_facts *facts;
    struct thread *thread;
    struct thread_kind threads;
    /* The outermost function so far, and the end of its frame: its caller's SP, or 0 if unknown. */
    uint64_t function, frame_end;
};

static bool begin(struct recovery *r, struct collector *c, struct thread *thread)
{
    if (!c->outer && !c->out.error)
        c->outer = output_allocated(&c->out, calloc(1, sizeof *c->outer));
    struct code_space *space = frames_space(&c->frames, thread->process);
    *r = (struct recovery){c,      c->outer,
                           space,  space->facts(space),
                           thread, {space->id, thread->tid == thread->process->pid}};
    return r->known && r->facts;
}

static bool same_threads(struct thread_kind a, struct thread_kind b)
{
    return a.space == b.space && a.is_first == b.is_first;
}

/* Bases. */

static struct base *base_slot(const struct recovery *r, uint64_t function)
{
    return &r->known->bases[(function + 2 * (uint64_t)r->threads.space + r->threads.is_first) %
                            BASE_SLOTS];
}

static const struct base *base_of(const struct recovery *r, uint64_t function)
{
    const struct base *base = base_slot(r, function);
    return base->function == function && same_threads(base->threads, r->threads) ? base : NULL;
}

/* Whether the address is in a file whose name, without its folder, begins so. */
static bool is_in_file(const struct recovery *r, uint64_t address, const char *prefix)
{
    const struct mapping *mapping =
        code_map_find(&r->thread->process->code, address, r->collector->out.time);
    return mapping && mapping->origin &&
           !strncmp(basename(mapping->origin->path), prefix, strlen(prefix));
}

static bool is_in_libc(const struct recovery *r, uint64_t address)
{
    return is_in_file(r, address, "libc.so") || is_in_file(r, address, "libc-2.") ||
           is_in_file(r, address, "ld-musl");
}

/* Whether this may be one of the C library's functions that start a thread. Those that it does not
 * export have no names unless its symbols are installed. */
static bool is_starter(const struct recovery *r, uint64_t address)
{
    struct code_source *source = r->facts->explorer.source;
    const char *name = source->describe(source, address).name;
    if (!*name)
        return is_in_libc(r, address);
    return strstr(name, "libc_start_") || !strcmp(name, "start_thread");
}

static uint64_t address_of(const struct unwind_place *places, size_t frame)
{
    return places[frame].pc - (frame > 0);
}

/* From a complete stack. Unless `is_own`, an earlier thread may have left it in the same memory. */
static void learn(const struct recovery *r, const struct unwound *stack,
                  const struct unwind_place *places, bool is_own)
{
    /* A thread other than the first has its root in the library, and one frame above that. */
    const size_t root = stack->count - 1, most = BASE_FRAMES_MAX - !r->threads.is_first;
    size_t height = 1; /* of the base */
    while (height < most && height <= root && is_starter(r, address_of(places, root - height)))
        height++;
    bool has_first_function =
        height > 1 && height <= root && !is_in_libc(r, address_of(places, root - height));

    for (size_t count = 1; count < height + has_first_function; count++) {
        const size_t i = root - count;
        uint64_t function = facts_function(r->facts, address_of(places, i));
        if (!function)
            continue;
        struct base *base = base_slot(r, function);
        *base = (struct base){
            r->threads, function, count < height, count, .tid = r->thread->tid, places[i + 1].sp};
        memcpy(base->frames, stack->frames + i + 1, base->count * sizeof *base->frames);
        if (is_own && !base->is_starter)
            r->thread->first_function = function;
    }
}

static void walk_and_learn(const struct recovery *r, const uint64_t *registers,
                           const struct stack_copy *stack, bool is_own)
{
    struct collector *c = r->collector;
    unwind_with_places(&c->cache, r->space, registers, stack, &r->known->scratch, c->places);
    if (r->known->scratch.complete)
        learn(r, &r->known->scratch, c->places, is_own);
}

/* Once a base has been missed, learn from the next whole stack of such a thread, and from the first
 * of each. */
void outer_frames_learn(struct collector *c, const struct capture *capture)
{
    struct recovery r;
    struct thread *thread = capture->thread;
    if (c->outer->wanted.space != thread->process->code.space ||
        (thread->has_shown_base && !c->outer->is_still_wanted) || !begin(&r, c, thread) ||
        !same_threads(r.threads, r.known->wanted))
        return;
    r.known->is_still_wanted = false;
    thread->has_shown_base = true;
    walk_and_learn(&r, capture->registers, &capture->stack, true);
}

/* The base of r->function, if that function lies directly above it in this sample. */
static const struct base *base_below(const struct recovery *r)
{
    const struct base *base = base_of(r, r->function);
    if (!base || base->is_starter)
        return base;
    if (!r->frame_end)
        return r->threads.is_first || r->thread->first_function == r->function ? base : NULL;
    const uint64_t distance = r->frame_end - base->frame_end;
    bool is_in_place = base->tid == r->thread->tid ? !distance : distance % STACK_ALIGNMENT == 0;
    return is_in_place ? base : NULL;
}

/* Given an address in *context, replace it by the end of the mapping that holds it. */
static int find_end_of_mapping(void *context, const struct proc_mapping *mapping)
{
    uint64_t *address = context;
    if (*address < mapping->start || *address >= mapping->end)
        return 0;
    *address = mapping->end;
    return 1;
}

/* Walk the top of the stack as it is now: from the sample's last frame, and from return addresses
 * in r->function. It does no harm if they are dead by now, since learn() takes only a base. */
static void read_base(const struct recovery *r, const struct capture *capture)
{
    const struct system *system = r->collector->system;
    const uint64_t sp = capture->registers[REGISTER_SP];
    uint64_t end = sp;
    if (SYSTEM_ASK(system, visit_mappings, r->thread->tid, find_end_of_mapping, &end) <= 0)
        return;
    const size_t size = MIN(end - sp, READ_BYTES_MAX) & ~UINT64_C(7);
    scoped_free uint8_t *bytes = size ? output_allocated(&r->collector->out, malloc(size)) : NULL;
    if (!bytes)
        return;
    const struct stack_copy top = {
        end - size, bytes, SYSTEM_ASK(system, read_memory, r->thread->tid, end - size, bytes, size),
        .may_be_stale = true};

    const struct frame_state *last = &r->collector->unwound.last;
    if (frame_knows(last, REGISTER_SP))
        walk_and_learn(r, last->value, &top, true);

    size_t walks = 0;
    for (uint64_t slot = end - 8; slot > top.address && walks < READ_WALKS_MAX; slot -= 8) {
        uint64_t registers[REGISTER_COUNT] = {[REGISTER_SP] = slot + 8}, word;
        if (base_below(r) || !stack_read(&top, slot, &word))
            return;
        word = code_address(word);
        if (word - r->function > INT32_MAX || facts_function(r->facts, word - 1) != r->function ||
            facts_call(r->facts, word).kind == CALL_NONE)
            continue;
        registers[REGISTER_PC] = word;
        stack_read(&top, slot - 8, &registers[REGISTER_FP]);
        walk_and_learn(r, registers, &top, false);
        walks++;
    }
}

static size_t count_threads(const struct process *process, size_t most)
{
    size_t count = 0;
    for (const struct thread *t = LIST_FIRST(&process->threads); t && count < most;
         t = LIST_NEXT(t, link))
        count++;
    return count;
}

/* Read a missing base from the process. That waits for the program's mmap lock, which a preempted
 * thread may hold. So where there are many threads a whole stack is given time to come first, and
 * reads that teach nothing become rare. */
static const struct base *seek_base(const struct recovery *r, const struct capture *capture)
{
    struct outer_frames *known = r->known;
    const uint64_t now = r->collector->out.time;
    known->wanted = r->threads;
    known->is_still_wanted = true;
    if (now < known->next_read || ++known->misses < count_threads(r->thread->process, MISSES_MAX))
        return NULL;
    read_base(r, capture);

    const struct base *base = base_below(r);
    known->rest = base ? REST_NS_MIN : MIN(2 * known->rest + REST_NS_MIN, REST_NS_MAX);
    known->next_read = now + known->rest;
    known->misses = 0;
    return base;
}

/* Our own signal handler. */

static bool may_run_for_us(const struct recovery *r, uint64_t address)
{
    return is_in_file(r, address, OWN_LIBRARY_PREFIX) || is_in_libc(r, address) ||
           is_in_file(r, address, "[vdso]");
}

/* Our handler runs on an alternate stack, so the copy has nothing of the stack that it interrupted.
 * Nor is its time the program's. If the sample is in it, end the stack with [ownperf];[signal]. A
 * handler of the program's that we only pass a signal on to has frames in other files. */
static bool end_at_own_handler(const struct recovery *r, const struct capture *capture)
{
    struct collector *c = r->collector;
    struct unwound *stack = &c->unwound, *scratch = &r->known->scratch;
    if (stack->count > HANDLER_FRAMES_MAX || !may_run_for_us(r, capture->registers[REGISTER_PC]))
        return false;
    unwind_with_places(&c->cache, r->space, capture->registers, &capture->stack, scratch,
                       c->places);

    for (size_t i = 1; i < MIN(stack->count, scratch->count); i++) {
        struct site site;
        const uint64_t address = address_of(c->places, i);
        if (!may_run_for_us(r, address) || !r->space->find(r->space, address, &site))
            return false;
        if (site.rule.kind != RULE_SIGNAL && site.rule.kind != RULE_SIGRETURN)
            continue;
        if (!is_in_file(r, address_of(c->places, i - 1), OWN_LIBRARY_PREFIX))
            return false;
        stack->frames[i + 1] = c->frames.markers[MARKER_OWNPERF];
        stack->count = i + 2;
        stack->complete = true;
        stack->unread_frame_end = 0;
        return true;
    }
    return false;
}

/* The call graph. */

/* A set of functions whose callers are all known. The first is the one whose caller is sought. */
struct group {
    size_t count;
    uint64_t functions[GROUP_MAX];
    struct callers callers[GROUP_MAX];
};

/* The calls that come into a group from outside it. */
struct way_in {
    size_t call_count, caller_count;
    uint64_t callers[GROUP_MAX];
    uint64_t return_address; /* of the last */
    uint64_t entry;          /* the function that they all go to, or 0 */
    bool has_inner_calls;
};

static bool contains(const uint64_t *functions, size_t count, uint64_t function)
{
    for (size_t i = 0; i < count; i++)
        if (functions[i] == function)
            return true;
    return false;
}

static bool find_way_in(const struct recovery *r, const struct group *group, struct way_in *way)
{
    *way = (struct way_in){0};
    for (size_t i = 0; i < group->count; i++) {
        for (size_t j = 0; j < group->callers[i].count; j++) {
            uint64_t return_address = group->functions[i] + group->callers[i].returns[j];
            uint64_t caller = facts_function(r->facts, return_address - 1);
            if (contains(group->functions, group->count, caller)) {
                way->has_inner_calls = true;
                continue;
            }
            if (!caller || way->caller_count == GROUP_MAX)
                return false;
            if (!contains(way->callers, way->caller_count, caller))
                way->callers[way->caller_count++] = caller;
            bool is_same_entry = !way->call_count++ || way->entry == group->functions[i];
            way->entry = is_same_entry ? group->functions[i] : 0;
            way->return_address = return_address;
        }
    }
    return way->caller_count;
}

static bool add_to_group(const struct recovery *r, struct group *group, uint64_t function)
{
    struct callers *callers = &group->callers[group->count];
    if (group->count == GROUP_MAX ||
        !callers_find(&r->known->callers, &r->collector->frames, function, callers) ||
        !callers->is_exhaustive)
        return false;
    group->functions[group->count++] = function;
    return true;
}

/* Take callers into the function's group until only one is left outside. */
static bool find_only_way_in(const struct recovery *r, uint64_t function, struct way_in *way)
{
    struct group group = {0};
    bool has_grown = add_to_group(r, &group, function);
    while (has_grown && find_way_in(r, &group, way)) {
        if (way->caller_count == 1)
            return true;
        has_grown = false;
        for (size_t i = 0; i < way->caller_count; i++)
            has_grown |= add_to_group(r, &group, way->callers[i]);
    }
    return false;
}

static bool add_frame_at(const struct recovery *r, uint64_t address)
{
    struct unwound *stack = &r->collector->unwound;
    struct site site;
    if (!r->space->find(r->space, address, &site))
        return false;
    stack->frames[stack->count++] = site.frame;
    return true;
}

/* Add up to three frames, the last of which is in way->callers[0]. Where the function is certain
 * but not the place in it, the frame is at its start. */
static bool add_way_in(const struct recovery *r, uint64_t function, const struct way_in *way)
{
    struct unwound *stack = &r->collector->unwound;
    const uint32_t gap = r->collector->frames.markers[MARKER_MORE];
    stack->inferred = true;
    if (way->has_inner_calls && way->entry == function && stack->count > 1) {
        /* The last frame may be the outermost of its recursion, so it stands for that. */
        uint32_t *last = &stack->frames[stack->count - 1];
        if (last[-1] != gap) {
            stack->frames[stack->count++] = *last;
            *last = gap;
        }
    } else if (way->has_inner_calls) {
        stack->frames[stack->count++] = gap;
        if (way->entry && !add_frame_at(r, way->entry))
            return false;
    }
    return add_frame_at(r, way->call_count == 1 ? way->return_address - 1 : way->callers[0]);
}

/* A function that is also called directly need not be its thread's first in this sample. Where
 * calls cannot be searched for, only main() is taken to have none. */
static bool may_be_called_directly(const struct recovery *r, uint64_t function)
{
    struct callers callers;
    if (!callers_find(&r->known->callers, &r->collector->frames, function, &callers))
        return true;
    return callers.is_searched ? callers.count > 0 : !r->threads.is_first;
}

static const struct base *prove_base(const struct recovery *r, const struct capture *capture)
{
    const struct base *base = base_below(r);
    if (base && base->is_starter)
        return base;
    if (!is_starter(r, r->function) && may_be_called_directly(r, r->function))
        return NULL;
    return base ?: seek_base(r, capture);
}

/* Where the caller's frame ends. That is known only for a single call from a frame of fixed size.
 */
static uint64_t end_of_caller(const struct recovery *r, const struct way_in *way)
{
    struct site site;
    if (!r->frame_end || way->has_inner_calls || way->call_count != 1 ||
        !r->space->find(r->space, way->return_address - 1, &site) || site.rule.kind != RULE_SP)
        return 0;
    return r->frame_end + site.rule.frame_size;
}

void outer_frames_add(struct collector *c, const struct capture *capture)
{
    struct recovery r;
    struct unwound *stack = &c->unwound;
    if (!begin(&r, c, capture->thread) || end_at_own_handler(&r, capture))
        return;

    const size_t limit = stack->count + UNWIND_OUTER_FRAMES_MAX - 3 - BASE_FRAMES_MAX;
    r.function = facts_function(r.facts, frame_address(&stack->last));
    r.frame_end = frame_knows(&stack->last, REGISTER_SP) ? stack->unread_frame_end : 0;
    while (r.function && stack->count <= limit) {
        const struct base *base = prove_base(&r, capture);
        if (base) {
            memcpy(stack->frames + stack->count, base->frames, base->count * sizeof *base->frames);
            stack->count += base->count;
            stack->complete = stack->inferred = true;
            return;
        }
        struct way_in way;
        if (is_starter(&r, r.function) || !find_only_way_in(&r, r.function, &way) ||
            !add_way_in(&r, r.function, &way))
            return;
        r.frame_end = end_of_caller(&r, &way);
        r.function = way.callers[0];
    }
}
