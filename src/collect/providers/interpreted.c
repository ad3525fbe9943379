/* Putting an interpreter's frames among the native ones, in the order of the calls. */
#include <sys/param.h>

#include "collect/providers/runtime.h"
#include "os/clock.h"

enum {
    ENTRIES_MAX = 512,
    DEPTH_MAX = 1 << 24, /* no real stack is deeper */
    LINES_MAX = 96 << 10,
};

/* One entry into the interpreter. */
struct entry {
    uint64_t address, end; /* of something in the frame of its C function */
    uint64_t caller;       /* that function's return address, or 0 if it was not given */
    const uint8_t *frames;
    uint32_t count;
    bool has_more, wild;
};

struct weaving {
    struct runtime *runtime;
    size_t depth, room; /* of the stack so far, and for more of the interpreter's frames */
    bool dropped;
    size_t count;
    struct entry entries[ENTRIES_MAX];
};

static struct entry read_entry(const struct stack_copy *stack, size_t offset)
{
    struct ownperf_frames given;
    memcpy(&given, stack->bytes + offset, sizeof given);
    uint64_t address = stack->address + offset, array = address + sizeof given;
    uint32_t count = MIN(given.depth, given.capacity);
    size_t left = stack->size - offset - sizeof given;
    return (struct entry){
        address,
        array + (uint64_t)given.capacity * sizeof *given.at,
        code_address((uintptr_t)given.caller) ?: 1,
        stack->bytes + offset + sizeof given,
        count,
        given.depth > given.capacity,
        (uintptr_t)given.at != array || given.depth > DEPTH_MAX ||
            given.capacity > OWNPERF_FRAMES_MAX || count * sizeof *given.at > left,
    };
}

static void find_on_stack(struct weaving *w, const struct stack_copy *stack)
{
    const size_t least = sizeof(struct ownperf_frames);
    for (size_t at = -stack->address % 8; at + least <= stack->size; at += 8) {
        uint64_t word;
        memcpy(&word, stack->bytes + at, sizeof word);
        if (__builtin_expect((word ^ (stack->address + at)) != OWNPERF_FRAMES_MARK, 1))
            continue;
        if (w->count < ENTRIES_MAX)
            w->entries[w->count++] = read_entry(stack, at);
        else
            w->dropped = true;
    }
}

/* Returns whether any is to be shown without native frames. */
static bool find_handed(struct weaving *w, struct thread *thread)
{
    struct runtime *r = w->runtime;
    const struct handed *h = &r->handed;
    /* A callback that has not come back for some ticks knows nothing of the present. */
    uint64_t patience = 4 * NS_PER_S / (r->collector->runtimes.rate ?: 1) + 50 * NS_PER_MS;
    if (!h->latest_by_tid.count || r->collector->out.time > h->time + patience)
        return false;

    bool alone = false;
    for (uint32_t n = map_get(&h->latest_by_tid, told_tid(r, thread));
         n && w->count < ENTRIES_MAX;) {
        const struct handed_segment *s = &h->segments.at[n - 1];
        w->entries[w->count++] = (struct entry){
            s->entry, s->entry, .frames = (const uint8_t *)(h->frames.at + s->first), s->count};
        alone |= !s->entry;
        n = s->earlier;
    }
    return alone;
}

/* Innermost first. There are few, and they are mostly in order. */
static void sort_entries(struct weaving *w)
{
    for (size_t i = 1; i < w->count; i++) {
        struct entry moving = w->entries[i];
        size_t j = i;
        for (; j && w->entries[j - 1].address > moving.address; j--)
            w->entries[j] = w->entries[j - 1];
        w->entries[j] = moving;
    }
}

/* 0 if there is no such function. */
static uint32_t frame_for(struct runtime *r, struct ownperf_frame given)
{
    struct frames *f = &r->collector->frames;
    uint64_t key = map_pair(given.function, given.line);
    uint32_t frame = map_get(&r->frame_by_line, key);
    struct told_function *told = frame ? NULL : (void *)map_get(&r->functions, given.function);
    if (!told)
        return frame;

    /* Its file is its module, which keeps functions of one name apart. */
    if (told->function <= f->forgotten)
        told->function = frames_define_function(
            f, frames_define_module(f, MODULE_RUNTIME, *told->file ? told->file : "[script]", ""),
            0, told->name);
    frame = frames_define_frame(f, told->function, 0);
    if (*told->file)
        EMIT(f->out, EVENT_FRAME_SOURCE,
             .frame_source = {frame, told->function, given.line, told->file});
    output_failed(f->out, map_put(&r->frame_by_line, key, frame));
    return frame;
}

/* All of them or none. */
static void add_frames(struct weaving *w, const struct entry *entry)
{
    struct runtime *r = w->runtime;
    struct frames *f = &r->collector->frames;
    uint32_t *out = r->collector->stack + w->depth;
    size_t count = w->room ? MIN(entry->count, w->room - 1) : 0;
    bool good = !entry->wild && w->room;
    for (size_t i = 0; good && i < count; i++) {
        struct ownperf_frame given;
        memcpy(&given, entry->frames + i * sizeof given, sizeof given);
        good = (out[i] = frame_for(r, given));
    }
    w->dropped |= !good;
    if (!good)
        return;
    if (entry->has_more || count < entry->count)
        out[count++] = f->markers[MARKER_MORE];
    w->depth += count;
    w->room -= count;
}

/* A mark that a longjmp() left behind lies in the frame of some other call. */
static void add_if_within(struct weaving *w, struct entry entry, const struct unwind_place *caller)
{
    if (entry.caller && entry.caller != caller->pc)
        return;
    entry.wild |= entry.end > caller->sp;
    add_frames(w, &entry);
}

static void weave(struct weaving *w, const struct capture *capture)
{
    struct collector *c = w->runtime->collector;
    const struct unwound *native = &c->unwound;
    unwind_with_places(&c->cache, frames_space(&c->frames, capture->thread->process),
                       capture->registers, &capture->stack, &c->unwound, c->places);
    if (!native->complete)
        c->stack[w->depth++] = c->frames.markers[MARKER_TRUNCATED];

    size_t left = w->count;
    for (size_t i = native->count; i-- > capture->requested;) {
        c->stack[w->depth++] = native->frames[i];
        /* Where the outermost frame ends is not known. */
        for (; left && w->entries[left - 1].address >= c->places[i].sp; left--)
            if (i + 1 < native->count)
                add_if_within(w, w->entries[left - 1], &c->places[i + 1]);
    }
}

static void check_numbers(struct runtime *r)
{
    uint32_t forgotten = r->collector->frames.forgotten;
    if (r->forgotten == forgotten && r->frame_by_line.count < LINES_MAX)
        return;
    map_clear(&r->frame_by_line);
    r->forgotten = forgotten;
}

size_t runtime_interleave(const struct capture *capture)
{
    struct runtime *r = capture->thread->process->runtime;
    if (!r->functions.count || !capture->registers)
        return 0;
    struct weaving w; /* its entries are many, and are filled as needed */
    w.runtime = r;
    w.depth = w.count = w.dropped = 0;
    w.room = OWNPERF_FRAMES_MAX + 1;
    check_numbers(r);

    if (find_handed(&w, capture->thread)) {
        for (size_t i = w.count; i--;)
            add_frames(&w, &w.entries[i]);
    } else {
        find_on_stack(&w, &capture->stack);
        sort_entries(&w);
        if (w.count)
            weave(&w, capture);
    }
    runtime_lose(r, LOST_FRAMES, w.dropped);
    return w.depth;
}
