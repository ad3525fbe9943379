/* Finding an interpreter's frames for a sample, and their places among the native ones.
 *
 * They come from a struct ownperf_frames on the C stack, which is recognised by its mark, or from
 * what the program's callback handed over at the nearest tick.
 *
 * Frames with a wild count or an unknown function are left out of the sample, and counted as lost.
 * Those of the callback can be up to a period away from the native ones; after four missed ticks
 * and 50 ms a sample takes none. */
#include <sys/param.h>

#include "collect/providers/runtime_api/runtime.h"

enum {
    ENTRIES_MAX = 512,
    DEPTH_MAX = 1 << 24, /* no real stack is deeper */
    LINES_MAX = 96 << 10,
};

static void drop_frames(struct runtime *r)
{
    runtime_lose(r, LOST_FRAMES, !r->has_dropped_frames);
    r->has_dropped_frames = true;
}

static void add_entry(struct runtime *r, struct interpreter_entry entry)
{
    if (r->entries.count < ENTRIES_MAX)
        output_failed(&runtime_collector(r)->out, vec_push(&r->entries, entry));
    else
        drop_frames(r);
}

static struct interpreter_entry read_entry(const struct stack_copy *stack, size_t offset)
{
    struct ownperf_frames given;
    memcpy(&given, stack->bytes + offset, sizeof given);
    uint64_t address = stack->address + offset, array = address + sizeof given;
    uint32_t count = MIN(given.depth, given.capacity);
    size_t left = stack->size - offset - sizeof given;
    return (struct interpreter_entry){
        .address = address,
        .end = array + (uint64_t)given.capacity * sizeof *given.at,
        .caller = code_address((uintptr_t)given.caller) ?: 1,
        .frames = stack->bytes + offset + sizeof given,
        .count = count,
        .has_more = given.depth > given.capacity,
        .is_corrupt = (uintptr_t)given.at != array || given.depth > DEPTH_MAX ||
                      given.capacity > OWNPERF_FRAMES_MAX || count * sizeof *given.at > left,
    };
}

static void find_on_stack(struct runtime *r, const struct stack_copy *stack)
{
    const uint8_t *bytes = stack->bytes;
    const uint64_t address = stack->address;
    const size_t size = stack->size;
    for (size_t at = -address % 8; at + sizeof(struct ownperf_frames) <= size; at += 8) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        if (__builtin_expect((word ^ (address + at)) == OWNPERF_FRAMES_MARK, 0))
            add_entry(r, read_entry(stack, at));
    }
}

/* Returns whether any is to be shown without native frames. */
static bool find_handed(struct runtime *r, struct thread *thread)
{
    const struct collector *c = runtime_collector(r);
    const struct handed_stacks *h = &r->handed;
    /* What a callback handed over several ticks ago says nothing about the present. */
    uint64_t lifetime = 4 * NS_PER_S / (c->rate ?: 1) + 50 * NS_PER_MS;
    if (!h->latest_by_tid.count || c->out.time > h->time + lifetime)
        return false;

    bool is_alone = false;
    uint32_t number = map_get(&h->latest_by_tid, runtime_inner_tid(r, thread));
    while (number && r->entries.count < ENTRIES_MAX) {
        const struct handed_segment *s = &h->segments.at[number - 1];
        add_entry(r, (struct interpreter_entry){
                         s->entry, s->entry, .frames = (const uint8_t *)(h->frames.at + s->first),
                         s->count});
        is_alone |= !s->entry;
        number = s->previous;
    }
    return is_alone;
}

/* Innermost first. There are few, and they are mostly in order. */
static void sort_entries(struct interpreter_entry *entries, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        struct interpreter_entry moving = entries[i];
        size_t j = i;
        for (; j && entries[j - 1].address > moving.address; j--)
            entries[j] = entries[j - 1];
        entries[j] = moving;
    }
}

enum provided_frames interpreter_find_frames(struct follower *self, const struct capture *capture)
{
    struct runtime *r = (struct runtime *)self;
    if (!r->functions.count || !capture->registers)
        return PROVIDED_NONE;
    uint32_t forgotten = runtime_collector(r)->frames.forgotten;
    if (r->forgotten != forgotten || r->frame_by_line.count >= LINES_MAX)
        map_clear(&r->frame_by_line);
    r->forgotten = forgotten;
    r->entries.count = 0;
    r->has_dropped_frames = false;

    if (find_handed(r, capture->thread))
        return PROVIDED_ALONE;
    find_on_stack(r, &capture->stack);
    sort_entries(r->entries.at, r->entries.count);
    return r->entries.count ? PROVIDED_WITHIN_NATIVE : PROVIDED_NONE;
}

/* 0 if there is no such function. */
static uint32_t frame_for(struct runtime *r, struct ownperf_frame given)
{
    uint64_t key = map_pair(given.function, given.line);
    uint32_t frame = map_get(&r->frame_by_line, key);
    struct script_function *function =
        frame ? NULL : (void *)map_get(&r->functions, given.function);
    if (!function)
        return frame;

    struct frames *f = &runtime_collector(r)->frames;
    if (function->number <= f->forgotten) {
        /* Its file is its module, which keeps functions of one name apart. */
        const char *path = *function->file ? function->file : "[script]";
        uint32_t module = frames_define_module(f, MODULE_RUNTIME, path, "");
        function->number = frames_define_function(f, module, 0, function->name);
    }
    frame = frames_define_frame(f, function->number, 0);
    if (*function->file)
        EMIT(f->out, EVENT_FRAME_SOURCE,
             .frame_source = {frame, function->number, given.line, function->file});
    output_failed(f->out, map_put(&r->frame_by_line, key, frame));
    return frame;
}

/* Write all of an entry's frames or none, and return how many. The last place of the room is kept
 * for [more frames]. */
static size_t write_frames(struct runtime *r, const struct interpreter_entry *entry,
                           uint32_t *frames, size_t room)
{
    bool is_valid = !entry->is_corrupt && room;
    size_t count = is_valid ? MIN(entry->count, room - 1) : 0;
    for (size_t i = 0; is_valid && i < count; i++) {
        struct ownperf_frame given;
        memcpy(&given, entry->frames + i * sizeof given, sizeof given);
        frames[i] = frame_for(r, given);
        is_valid = frames[i];
    }
    if (!is_valid) {
        drop_frames(r);
        return 0;
    }
    if (entry->has_more || count < entry->count)
        frames[count++] = runtime_collector(r)->frames.markers[MARKER_MORE];
    return count;
}

size_t interpreter_add_frames(struct follower *self, struct native_frame *native, uint32_t *frames,
                              size_t room)
{
    struct runtime *r = (struct runtime *)self;
    size_t count = 0;
    while (r->entries.count && (!native || vec_last(&r->entries)->address >= native->place->sp)) {
        struct interpreter_entry *entry = &r->entries.at[--r->entries.count];
        if (native) {
            /* A mark that longjmp() has left behind lies in the frame of some other call. */
            if (!native->caller || (entry->caller && entry->caller != native->caller->pc))
                continue;
            entry->is_corrupt |= entry->end > native->caller->sp;
        }
        count += write_frames(r, entry, frames + count, room - count);
    }
    return count;
}
