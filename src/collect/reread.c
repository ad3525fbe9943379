/* A thread's outer frames mostly last far longer than it takes to read them. So once a thread has
 * had a stack that nothing could finish it is "watched": passes are timed to come just after its
 * samples. The thread has still moved on meanwhile, so what is read counts only if:
 *
 *   - it is read within LAG_NS_MAX of the sample;
 *   - it shows the thread at the sample's "place", such as the same function at the same depth;
 *   - each of its return addresses follows a call of the frame before it, up to the root;
 *   - no other callers have ever been read at that place.
 *
 * A wrong caller then needs the thread to leave the place and return to it from another function,
 * all within that lag, and that function never to have been read there. It is far commoner for one
 * function to call another twice in a row, so the place of a call within its function is given only
 * where earlier samples had it too. */
#include "collect/reread.h"

#include <sys/param.h>
#include <unistd.h>

#include "collect/collector.h"
#include "collect/goroutine.h"
#include "os/clock.h"
#include "unwind/facts.h"

enum {
    LAG_NS_MAX = 300000,
    PERIOD_NS_MIN = 500000, /* a pass for each sample would cost too much at higher rates */
    DELIVERY_NS = 10000,    /* from when a sample is due until it is in its ring */

    WATCHED_MAX = 4,
    WATCH_PERIODS = 500, /* after a thread's last cut stack */
    /* A busy machine, or a program that cannot be read, makes watching useless. */
    FAILURES_BEFORE_REST = 32,
    REST_NS = NS_PER_S,

    COPY_BYTES_MAX = 64 << 10,
    REACH_BYTES_MIN = 64 << 10, /* how much is read beyond the copy */
    REACH_BYTES_MAX = 1 << 20,

    PLACES_MAX = 16 << 10,
    /* A goroutine may leave and enter its place many times within the lag. */
    GOROUTINE_READINGS_MIN = 3,
};

/* What has been read at one place. It is stored as a map's value, and is 0 at first. */
union history {
    struct {
        uint32_t callers; /* a hash */
        uint16_t readings;
        bool is_ambiguous;
    };
    uint64_t value;
};

struct watched {
    uint32_t tid;
    uint64_t last_sample, until;
    /* The last sample's frames, outermost first, and how many of them the one before had too. */
    size_t count, repeated;
    uint32_t frames[UNWIND_FRAMES_MAX];
};

struct rereads {
    struct watched watched[WATCHED_MAX];
    unsigned failures; /* since the last success or rest */
    uint64_t last_failure, rest_until;
    struct map histories; /* by place */
    size_t reach;

    /* Of the sample being handled. If `is_found`, the walk has its frames from `first` outward. */
    bool is_found, is_remembered;
    size_t first;
    struct unwound walk; /* its places are the collector's */
    uint8_t bytes[COPY_BYTES_MAX + REACH_BYTES_MAX];
};

/* The work on one sample. */
struct rereading {
    struct collector *collector;
    struct rereads *state;
    const struct capture *capture;
    struct code_space *space;
    struct code_facts *facts;
    /* The outermost frame that the copy leads to, and its index. */
    struct unwind_place last;
    size_t last_index;
};

void rereads_free(struct rereads *rereads)
{
    if (rereads)
        map_free(&rereads->histories);
    free(rereads);
}

/* Watching. */

/* NULL if the thread is not watched. */
static struct watched *find_watched(const struct collector *c, uint32_t tid)
{
    for (struct watched *w = c->rereads->watched; w < c->rereads->watched + WATCHED_MAX; w++)
        if (w->tid == tid && w->until > c->out.time)
            return w;
    return NULL;
}

/* False if too many other threads are watched. */
static bool watch(const struct collector *c, uint32_t tid)
{
    struct watched *chosen = find_watched(c, tid);
    for (size_t i = 0; !chosen && i < WATCHED_MAX; i++) {
        if (c->rereads->watched[i].until > c->out.time)
            continue;
        chosen = &c->rereads->watched[i];
        chosen->tid = tid;
        chosen->count = chosen->repeated = 0;
    }
    if (chosen)
        chosen->until = c->out.time + WATCH_PERIODS * c->period;
    return chosen;
}

/* Returns how many outer frames this stack shares with both of the thread's last two. */
static size_t remember(struct watched *w, const struct unwound *stack)
{
    const size_t count = stack->complete ? MIN(stack->count, UNWIND_FRAMES_MAX) : 0;
    const size_t repeated_before = w->repeated;
    w->repeated = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t frame = stack->frames[stack->count - 1 - i];
        w->repeated += w->repeated == i && i < w->count && w->frames[i] == frame;
        w->frames[i] = frame;
    }
    w->count = count;
    return MIN(w->repeated, repeated_before);
}

void reread_see_sample(struct collector *c, uint32_t tid)
{
    struct watched *w = find_watched(c, tid);
    if (w)
        w->last_sample = c->out.time;
    if (w && !c->rereads->is_remembered)
        remember(w, &c->unwound);
    c->rereads->is_remembered = false;
}

uint64_t reread_next_pass(const struct collector *c)
{
    const struct rereads *state = c->rereads;
    const uint64_t horizon = c->out.time;
    uint64_t due = UINT64_MAX;
    if (c->period < PERIOD_NS_MIN)
        return due;
    for (const struct watched *w = state->watched; w < state->watched + WATCHED_MAX; w++) {
        if (w->until <= horizon)
            continue;
        /* A thread that has run all the time has its samples a period apart. One that is overdue
         * is awaited for a little while, and then the next is. */
        const uint64_t since = horizon - w->last_sample;
        const uint64_t periods = since < c->period + LAG_NS_MAX / 2 ? 1 : since / c->period + 1;
        due = MIN(due, w->last_sample + periods * c->period + DELIVERY_NS);
    }
    if (due == UINT64_MAX)
        return due;
    const uint64_t now = collector_now(c);
    return due > now + DELIVERY_NS ? due - now : DELIVERY_NS;
}

/* Checking what is read. */

static bool is_recent(const struct rereading *r)
{
    return collector_now(r->collector) - r->collector->out.time <= LAG_NS_MAX;
}

/* Returns how many bytes could be read in time. */
static size_t read_stack(const struct rereading *r, uint64_t address, uint8_t *out, size_t size)
{
    size =
        SYSTEM_ASK(r->collector->system, read_memory, r->capture->thread->tid, address, out, size);
    return is_recent(r) ? size : 0;
}

/* Returns whether it reaches the root. `is_all` says that the stack ends with these bytes. */
static bool walk_to_root(const struct rereading *r, const uint64_t *registers,
                         const struct stack_copy *stack, bool is_all)
{
    struct rereads *state = r->state;
    unwind_with_places(&r->collector->cache, r->space, registers, stack, &state->walk,
                       r->collector->places);
    if (state->walk.ran_out && !is_all)
        state->reach = MIN(2 * state->reach, REACH_BYTES_MAX);
    return state->walk.complete;
}

/* A direct call that may lead anywhere, as one through the PLT, is not enough here. It would pass
 * for the caller of a frame that has ended and is not yet overwritten. */
static bool follows_call_of(const struct rereading *r, uint64_t return_address, uint64_t callee)
{
    const enum link link = facts_link(r->facts, return_address, callee);
    return link == LINK_DIRECT ||
           (link == LINK_POSSIBLE && facts_call(r->facts, return_address).kind == CALL_INDIRECT);
}

/* Of the walk's frames from `first` outward. A root's return address may have been planted. */
static bool are_linked(const struct rereading *r, size_t first)
{
    const struct unwind_place *places = r->collector->places;
    const size_t count = r->state->walk.count;
    for (size_t i = first + 1; i < count; i++) {
        const bool is_planted =
            i == count - 1 && facts_call(r->facts, places[i].pc).kind == CALL_NONE;
        if (!is_planted && !follows_call_of(r, places[i].pc, places[i - 1].pc - (i > 1)))
            return false;
    }
    return true;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* Note that the callers with this hash were read at this place. Returns how often they have been,
 * or 0 if others have too. */
static unsigned count_reading(const struct rereading *r, uint64_t place, uint64_t callers)
{
    struct map *histories = &r->state->histories;
    const uint64_t key = mix(place, r->capture->thread->process->pid) | 1;
    union history history = {.value = map_get(histories, key)};
    history.is_ambiguous |= history.readings && history.callers != (uint32_t)callers;
    history.callers = (uint32_t)callers;
    history.readings += history.readings < UINT16_MAX;
    if (histories->count == PLACES_MAX)
        map_clear(histories);
    output_failed(&r->collector->out, map_put(histories, key, history.value));
    return history.is_ambiguous ? 0 : history.readings;
}

/* Deep stacks. The place is the last frame's function and its stack pointer. */

/* Where the copy has the address at which the last frame goes on, or 0. */
static uint64_t find_return_slot(const struct rereading *r)
{
    uint64_t word;
    for (uint64_t slot = r->last.sp - 8;
         r->last_index && stack_read(&r->capture->stack, slot, &word); slot -= 8)
        if (code_address(word) == r->last.pc)
            return slot;
    return 0;
}

/* The kernel's chain may have shown more frames than the copy. */
static bool agrees_with_sample(const struct rereading *r)
{
    const struct unwound *known = &r->collector->unwound, *walk = &r->state->walk;
    return known->count <= walk->count &&
           !memcmp(known->frames, walk->frames, known->count * sizeof *known->frames);
}

static uint64_t function_of_caller(const struct rereading *r, size_t frame)
{
    return facts_function(r->facts, r->collector->places[frame].pc - 1);
}

/* Put each frame that was only reread at the start of its function, unless it has lasted. */
static void forget_doubtful_call_sites(const struct rereading *r)
{
    struct unwound *walk = &r->state->walk;
    const size_t lasting = remember(find_watched(r->collector, r->capture->thread->tid), walk);
    r->state->is_remembered = true;
    for (size_t i = r->collector->unwound.count; i + MAX(lasting, 1) < walk->count; i++) {
        const uint64_t function = function_of_caller(r, i);
        struct site site;
        if (function && r->space->find(r->space, function, &site))
            walk->frames[i] = site.frame;
    }
}

static bool find_deep_frames(const struct rereading *r)
{
    const struct stack_copy *copy = &r->capture->stack;
    uint8_t *bytes = r->state->bytes;
    const uint64_t function = facts_function(r->facts, r->last.pc - (r->last_index > 0));
    const uint64_t slot = find_return_slot(r);
    const size_t skipped = slot ? slot - copy->address : copy->size;
    const size_t wanted = copy->size + r->state->reach;
    const size_t size =
        skipped + read_stack(r, copy->address + skipped, bytes + skipped, wanted - skipped);
    const struct stack_copy joined = {copy->address, bytes, size, .may_be_stale = true};
    if (!function || size <= copy->size)
        return false;

    /* The function may have gone on to its next call, which leaves its callers as they were. */
    uint64_t word;
    if (slot && stack_read(&joined, slot, &word) &&
        facts_function(r->facts, code_address(word) - 1) != function)
        return false;

    memcpy(bytes, copy->bytes, copy->size);
    if (!walk_to_root(r, r->capture->registers, &joined, size < wanted) ||
        !are_linked(r, r->last_index))
        return false;

    uint64_t callers = 0;
    for (size_t i = r->last_index + 1; i < r->state->walk.count; i++)
        callers = mix(callers, function_of_caller(r, i));
    if (!count_reading(r, mix(function, r->last.sp), callers) || !agrees_with_sample(r))
        return false;
    forget_doubtful_call_sites(r);
    r->state->first = 0;
    return true;
}

/* Go's switches of stack. The place is the function that runs on the thread's own stack, and the
 * depth of the goroutine's where the sample shows that. */

static bool find_goroutine_frames(const struct rereading *r)
{
    struct goroutine goroutine = {r->collector, r->capture, r->facts, r->last};
    if (!r->last_index)
        return false;
    goroutine.callee = r->collector->places[r->last_index - 1].pc - (r->last_index > 1);
    if (!goroutine_locate(&goroutine))
        return false;

    const size_t size = read_stack(r, goroutine.sp, r->state->bytes, r->state->reach);
    const struct stack_copy stack = {goroutine.sp, r->state->bytes, size, .may_be_stale = true};
    uint64_t registers[REGISTER_COUNT] = {0};
    if (!goroutine_find_caller(&goroutine, &stack, registers) ||
        !walk_to_root(r, registers, &stack, size < r->state->reach) || !are_linked(r, 0))
        return false;

    uint64_t callers = 0;
    for (size_t i = 0; i < r->state->walk.count; i++)
        callers = mix(callers, r->collector->places[i].pc);
    const uint64_t call = mix(r->last.pc, facts_function(r->facts, goroutine.callee));
    const uint64_t place = mix(call, goroutine.position);
    r->state->first = r->last_index + 1;
    return count_reading(r, place, callers) >= GOROUTINE_READINGS_MIN &&
           r->state->first + r->state->walk.count <= UNWIND_FRAMES_MAX;
}

/* The copy may just have stopped at a page that was not in memory. sources/stack_holes.c mends that
 * for good, and for the other threads too. */
static bool ends_at_hole(const struct collector *c, const struct stack_copy *copy)
{
    return (copy->address + copy->size) % getpagesize() == 0 &&
           c->unwound.unread_frame_end - copy->address <= COPY_BYTES_MAX;
}

static bool is_worth_rereading(const struct collector *c, const struct stack_copy *copy)
{
    if (c->period < PERIOD_NS_MIN || !c->unwound.count)
        return false;
    if (HAS_LINK_REGISTER && c->unwound.ends_at_switch)
        return true;
    return c->unwound.ran_out && c->unwound.count < UNWIND_FRAMES_MAX &&
           copy->size <= COPY_BYTES_MAX && !ends_at_hole(c, copy);
}

static bool find_frames(struct collector *c, const struct capture *capture)
{
    struct code_space *space = frames_space(&c->frames, capture->thread->process);
    struct rereading r = {c, c->rereads, capture, space, space->facts(space)};
    if (!r.facts || !is_recent(&r))
        return false;

    struct unwound *walk = &r.state->walk;
    unwind_with_places(&c->cache, space, capture->registers, &capture->stack, walk, c->places);
    if (!walk->count)
        return false;
    r.last_index = walk->count - 1;
    r.last = c->places[r.last_index];
    if (HAS_LINK_REGISTER && walk->ends_at_switch)
        return find_goroutine_frames(&r);
    return walk->ran_out && find_deep_frames(&r);
}

void reread_begin(struct collector *c, const struct capture *capture)
{
    if (!c->rereads)
        return;
    c->rereads->is_found = is_worth_rereading(c, &capture->stack) &&
                           find_watched(c, capture->thread->tid) && find_frames(c, capture);
}

static void count_failure(const struct collector *c)
{
    /* Samples that were waiting together count as one. */
    struct rereads *state = c->rereads;
    if (c->out.time < state->last_failure)
        return;
    state->last_failure = collector_now(c);
    if (++state->failures < FAILURES_BEFORE_REST)
        return;
    state->failures = 0;
    state->rest_until = c->out.time + REST_NS;
    for (size_t i = 0; i < WATCHED_MAX; i++)
        state->watched[i].until = 0;
}

void reread_finish(struct collector *c, const struct capture *capture)
{
    if (!is_worth_rereading(c, &capture->stack))
        return;
    if (!c->rereads) {
        c->rereads = output_allocated(&c->out, calloc(1, sizeof *c->rereads));
        if (!c->rereads)
            return;
        c->rereads->reach = REACH_BYTES_MIN;
    }

    struct rereads *state = c->rereads;
    if (c->out.time < state->rest_until || !watch(c, capture->thread->tid))
        return;
    if (!state->is_found) {
        count_failure(c);
        return;
    }
    const struct unwound *walk = &state->walk;
    memcpy(c->unwound.frames + state->first, walk->frames, walk->count * sizeof *walk->frames);
    c->unwound.count = state->first + walk->count;
    c->unwound.complete = c->unwound.inferred = true;
    state->failures = 0;
}
