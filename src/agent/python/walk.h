/* Making a copy of a thread's Python frames: see copy.h.
 *
 * It is also compiled for BPF. So it goes in steps, with all its state in one struct, and it masks
 * offsets that are in range already, to prove that to the kernel's verifier.
 *
 * A reader defines the following, and then includes this file:
 *
 *   struct python_reader, with the members
 *       walk    a struct python_walk
 *       out     PYTHON_COPY_MAX bytes for the copy, aligned to 8
 *       sent    PYTHON_SENT_SLOTS words that last from copy to copy, and say what has been defined
 *   bool python_read(struct python_reader *, uint64_t address, void *out, uint32_t size)
 *       which must not fault, since the thread may have been stopped at any instruction
 *
 * Signals: safe. */
#pragma once

#include "agent/python/copy.h"

#define WALK static inline __attribute__((always_inline, unused))

/* `limit` is a power of two. The compiler is kept from seeing that the mask changes nothing. */
#define BELOW(limit, value)                   \
    ({                                        \
        uint64_t masked_ = (value);           \
        __asm__ volatile("" : "+r"(masked_)); \
        masked_ &((limit)-1);                 \
    })

enum {
    OWNED_BY_GENERATOR = 1,
    OWNED_BY_INTERPRETER = 3, /* or more: it runs no code, and lies on the C stack */
    /* Neither a PyThreadState nor what a pthread_t points to is larger than this. */
    THREAD_STATE_BYTES = 1024,
    PTHREAD_BYTES = 4096,
    SEQUENCE_BYTES_LOADED = 160,
    BYTES_HASHED = 128,
    /* The most that a step adds, apart from a whole table of lines. */
    STEP_BYTES_MAX = 2 * PYTHON_TEXT_MAX + 256,
};

/* A read that fails gives 0, and spoils the walk. */
WALK uint64_t read_word(struct python_reader *r, uint64_t address)
{
    uint64_t word = 0;
    if (!python_read(r, address, &word, sizeof word))
        r->walk.has_failed = true;
    return word;
}

WALK void *out_at(struct python_reader *r, uint32_t offset)
{
    return &r->out[BELOW(PYTHON_COPY_MAX, offset) & ~7UL];
}

/* Finding the thread */

/* Make it the present cframe. The outermost lies in the thread's state, and stands for no call. */
WALK void enter_cframe(struct python_reader *r, uint64_t cframe)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    w->cframe = cframe - w->thread < THREAD_STATE_BYTES ? 0 : cframe;
    if (!w->cframe)
        return;
    w->outer_cframe = read_word(r, cframe + l->cframe_previous);
    if (l->minor_version == 11)
        w->outer_frame = read_word(r, w->outer_cframe + l->cframe_frame);
}

/* Whether this is a PyThreadState of the thread, and has frames. If so, the steps can begin. */
WALK bool python_try_thread(struct python_reader *r, uint64_t thread)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    w->has_failed = false;
    w->frame = w->cframe = 0;
    if (w->anchor - read_word(r, thread + l->thread_id) >= PTHREAD_BYTES)
        return false;

    w->thread = thread;
    uint64_t cframe = l->thread_cframe ? read_word(r, thread + l->thread_cframe) : 0;
    w->frame = read_word(r, l->thread_frame ? thread + l->thread_frame : cframe + l->cframe_frame);
    if (w->frame && (l->minor_version == 10 || l->minor_version == 11))
        enter_cframe(r, cframe);
    return w->frame;
}

/* The search goes through the threads of all interpreters. Others may change those lists meanwhile,
 * and it then finds nothing. */
WALK void python_begin_search(struct python_reader *r)
{
    struct python_walk *w = &r->walk;
    w->next_interpreter = read_word(r, w->runtime.address + w->runtime.layout.runtime_interpreters);
    w->next_thread = 0;
}

/* False once the search is over. */
WALK bool python_search_step(struct python_reader *r)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    if (w->next_thread) {
        if (python_try_thread(r, w->next_thread))
            return false;
        w->next_thread = read_word(r, w->next_thread + l->thread_next);
        return true;
    }
    if (!w->next_interpreter)
        return false;
    w->next_thread = read_word(r, w->next_interpreter + l->interpreter_threads);
    w->next_interpreter = read_word(r, w->next_interpreter + l->interpreter_next);
    return true;
}

/* Objects. A read costs much the same whatever its size, so each object is read in one piece. */

WALK void load(struct python_reader *r, uint64_t address, uint32_t size)
{
    if (!python_read(r, address, r->walk.object, BELOW(PYTHON_OBJECT_MAX, size)))
        r->walk.has_failed = true;
}

/* Of the object that was loaded last. For a shorter field, cast the result. */
WALK uint64_t field(struct python_reader *r, uint32_t offset)
{
    uint64_t at = BELOW(PYTHON_OBJECT_MAX, offset);
    return r->walk.object[at / 8] >> at % 8 * 8;
}

/* Load a string or a bytes object from its length on, and with luck its contents. What follows it
 * may not be mapped, so they are read only up to the end of a page. Returns the number of bytes. */
WALK uint32_t load_sequence(struct python_reader *r, uint64_t object, uint32_t header_size)
{
    const uint32_t skipped = r->walk.runtime.layout.object_length;
    uint32_t size = PYTHON_PAGE_BYTES - (object + skipped) % PYTHON_PAGE_BYTES;
    if (size > SEQUENCE_BYTES_LOADED)
        size = SEQUENCE_BYTES_LOADED;
    if (size < header_size - skipped)
        size = header_size - skipped;
    load(r, object + skipped, size);
    return size;
}

/* Where the contents of a string or a bytes object are. */
struct contents {
    uint32_t offset, size;
    uint8_t width;   /* of a character */
    uint32_t loaded; /* as load_sequence() says */
};

/* One of a subclass of str is not "compact", and is taken as empty. */
WALK struct contents load_string(struct python_reader *r, uint64_t string)
{
    enum {
        WIDTH_BITS = 7,
        IS_COMPACT = 8,
        IS_ASCII = 16,
        LONGEST = PYTHON_TEXT_MAX - 8,
    };
    const struct python_layout *l = &r->walk.runtime.layout;
    struct contents text = {.loaded = load_sequence(r, string, l->ascii_data)};
    uint32_t state =
        (uint32_t)field(r, l->string_state - l->object_length) >> l->string_width_shift;
    text.width = state & WIDTH_BITS;
    text.offset = state & IS_ASCII ? l->ascii_data : l->unicode_data;
    uint64_t size = state & IS_COMPACT ? field(r, 0) * text.width : 0;
    text.size = size < LONGEST ? size : LONGEST;
    return text;
}

WALK uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* Of part of the object that was loaded last. */
WALK uint64_t hash_loaded(struct python_reader *r, uint32_t start, uint32_t size)
{
    uint64_t hash = size;
    for (uint32_t i = 0; i < BYTES_HASHED && i < size; i += 8) {
        uint64_t word = r->walk.object[BELOW(PYTHON_OBJECT_MAX, start + i) / 8];
        hash = mix(hash, size - i < 8 ? word << (8 - (size - i)) * 8 : word);
    }
    return hash;
}

/* The verifier would go through a function again for each path that leads to it. So the BPF program
 * puts some in functions of their own, which take no reader. */
#ifndef APART
#define APART(function, r, ...) function(r, __VA_ARGS__)
#endif

/* Of the last bytes, which is where paths differ. */
WALK uint64_t hash_contents(struct python_reader *r, uint64_t object, struct contents contents)
{
    uint32_t start = contents.offset - r->walk.runtime.layout.object_length, size = contents.size;
    if (size > BYTES_HASHED || start + size > contents.loaded) {
        start = 0;
        size = size < BYTES_HASHED ? size : BYTES_HASHED;
        load(r, object + contents.offset + contents.size - size, size);
    }
    return APART(hash_loaded, r, start, size);
}

WALK uint64_t hash_string(struct python_reader *r, uint64_t string)
{
    return mix(hash_contents(r, string, load_string(r, string)), string);
}

/* Of a table of lines, by its beginning. In BPF it cannot be read if its page has never been
 * touched, which only costs the lines. */
WALK uint64_t hash_lines(struct python_reader *r, uint64_t lines)
{
    const struct python_layout *l = &r->walk.runtime.layout;
    const bool had_failed = r->walk.has_failed;
    struct contents start = {l->bytes_data, .loaded = load_sequence(r, lines, l->bytes_data)};
    uint64_t size = field(r, 0);
    start.size = size < BYTES_HASHED ? size : BYTES_HASHED;
    uint64_t hash = mix(mix(hash_contents(r, lines, start), size), lines);
    if (r->walk.has_failed)
        hash = 0;
    r->walk.has_failed = had_failed;
    return hash;
}

/* Code objects */

/* Copy bytes to the end of what is written, and pad them with zeros. */
WALK bool copy_bytes(struct python_reader *r, uint64_t address, uint32_t size)
{
    struct python_walk *w = &r->walk;
    *(uint64_t *)out_at(r, w->size + size) = 0;
    if (!python_read(r, address, out_at(r, w->size), BELOW(PYTHON_LINES_MAX, size)))
        return false;
    w->size += python_padded(size);
    return true;
}

WALK struct contents copy_string(struct python_reader *r, uint64_t string)
{
    struct contents text = load_string(r, string);
    if (!copy_bytes(r, string + text.offset, text.size))
        r->walk.has_failed = true;
    return text;
}

/* Write the definition of the code whose parts are in the walk's state. Frames come first, so a
 * table of lines may find no room. It then returns false, and a later copy has to try again. */
WALK bool define_code(struct python_reader *r, int32_t first_line)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    const uint32_t start = w->size;
    w->size += sizeof(struct python_definition);
    const struct contents name = copy_string(r, w->name), file = copy_string(r, w->file);

    uint64_t size = 0;
    bool has_lines = python_read(r, w->lines + l->object_length, &size, sizeof size);
    uint32_t kept = size < PYTHON_LINES_MAX ? size : PYTHON_LINES_MAX - 8;
    bool has_room = w->size + kept < PYTHON_COPY_MAX / 2;
    if (!has_lines || !has_room || !copy_bytes(r, w->lines + l->bytes_data, kept))
        kept = 0;
    *(struct python_definition *)out_at(r, start) = (struct python_definition){
        first_line, name.size, file.size, kept, name.width, file.width, !has_lines || kept != size};
    return has_room;
}

/* Work out the ID of the code that has just been loaded, and define it if need be. */
WALK uint64_t identify_code(struct python_reader *r)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    const int32_t first_line = (int32_t)field(r, l->code_first_line);
    const uint64_t last_file = w->file;
    w->name = field(r, l->code_name);
    w->file = field(r, l->code_file);
    w->lines = field(r, l->code_lines);
    if (w->file != last_file)
        w->file_hash = APART(hash_string, r, w->file);
    uint64_t id = mix(w->file_hash, (uint32_t)first_line);
    id = mix(id, APART(hash_string, r, w->name));
    id = mix(id, APART(hash_lines, r, w->lines));

    uint64_t *sent = &r->sent[BELOW(PYTHON_SENT_SLOTS, id)];
    if (*sent != (id ^ w->epoch) && APART(define_code, r, first_line) && !w->has_failed)
        *sent = id ^ w->epoch;
    return id;
}

/* Of the object that has just been loaded. The type is known by its size, since a program may hold
 * a copy of PyCode_Type, and in BPF its name may be unreadable. */
WALK bool is_code(struct python_reader *r)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    uint64_t type = field(r, l->object_type);
    if (w->has_failed)
        return false;
    if (!w->code_type && read_word(r, type + l->type_basic_size) == l->code_basic_size)
        w->code_type = type;
    return type && type == w->code_type;
}

/* Frames */

/* In bytes, from what the frame holds. From 3.11 that is a pointer into the bytecode, which shows
 * whether the frame and the code that has just been loaded belong together. */
WALK int64_t find_instruction(struct python_reader *r, uint64_t code, uint64_t held, uint32_t copy)
{
    const struct python_layout *l = &r->walk.runtime.layout;
    if (l->minor_version < 11)
        return (int64_t)(int32_t)held * (l->minor_version == 10 ? 2 : 1);
    uint64_t bytecode = code + l->code_bytecode;
    if (copy) /* in an array that begins with its length */
        bytecode = read_word(r, field(r, l->code_copies) + 8 + UINT64_C(8) * copy);
    uint64_t offset = held - bytecode;
    if (offset + 2 > 2 * field(r, l->object_length) + 2)
        r->walk.has_failed = true;
    return (int64_t)offset;
}

WALK void add_mark(struct python_reader *r, uint64_t address)
{
    *(struct python_item *)out_at(r, r->walk.size) = (struct python_item){address, .is_mark = 1};
    r->walk.size += sizeof(struct python_item);
}

/* And go on to its caller. */
WALK void add_frame(struct python_reader *r, uint64_t frame)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    load(r, frame, l->frame_owner ? l->frame_owner + 1 : l->frame_instruction + 4);
    w->frame = field(r, l->frame_previous);
    const uint8_t owner = l->frame_owner ? field(r, l->frame_owner) : 0;
    if (owner >= OWNED_BY_INTERPRETER) {
        add_mark(r, frame);
        return;
    }
    /* In 3.14 the low bits of a reference are flags. */
    const uint64_t code = field(r, l->frame_code) & ~UINT64_C(3);
    const uint64_t held = field(r, l->frame_instruction);
    const uint32_t copy = l->code_copies ? field(r, l->frame_copy_index) : 0;
    load(r, code, l->code_basic_size);
    if (!is_code(r)) {
        w->has_failed = true;
        return;
    }
    /* As in a traceback, a frame that is still being set up is left out. So are the interpreter's
     * own little stubs, which never get further than that. */
    int64_t instruction = find_instruction(r, code, held, copy);
    if (l->code_first_traceable && owner != OWNED_BY_GENERATOR &&
        instruction < 2 * (int64_t)(int32_t)field(r, l->code_first_traceable))
        return;

    const uint32_t start = w->size;
    w->size += sizeof(struct python_item);
    if (code != w->last_code)
        w->last_code_id = identify_code(r);
    w->last_code = code;
    *(struct python_item *)out_at(r, start) =
        (struct python_item){w->last_code_id, (int32_t)instruction,
                             .definition_size = w->size - start - sizeof(struct python_item)};
}

/* `anchor` is the thread's pthread_t, or an address a little above that. Raise `failures` whenever
 * a copy could not be delivered, so that its definitions are sent again. */
WALK void python_begin(struct python_reader *r, const struct python_runtime *runtime,
                       uint64_t anchor, uint64_t time, uint32_t failures)
{
    struct python_walk *w = &r->walk;
    w->runtime = *runtime;
    w->anchor = anchor;
    w->epoch = (time >> PYTHON_RESEND_SHIFT) + ((uint64_t)failures << 40);
    w->frame = w->cframe = w->code_type = w->last_code = w->file = 0;
    w->size = sizeof(struct python_copy);
    w->status = PYTHON_CUT;
}

/* Add a frame or a mark. False once the walk is over. */
WALK bool python_step(struct python_reader *r)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    if (!w->frame && !w->cframe) {
        w->status = PYTHON_WHOLE;
        return false;
    }
    if (w->size >= PYTHON_COPY_MAX - STEP_BYTES_MAX)
        return false;

    const uint32_t size = w->size;
    if (w->cframe && w->frame == (l->minor_version == 11 ? w->outer_frame : 0)) {
        add_mark(r, w->cframe);
        enter_cframe(r, w->outer_cframe);
    } else {
        add_frame(r, w->frame);
    }
    if (!w->has_failed)
        return true;
    w->status = PYTHON_TORN;
    w->size = size;
    return false;
}

/* Returns the size of the copy. Even a torn one must be delivered, for its definitions. */
WALK uint32_t python_finish(struct python_reader *r)
{
    struct python_walk *w = &r->walk;
    *(struct python_copy *)r->out =
        (struct python_copy){w->size, w->runtime.layout.minor_version, w->status};
    return w->size;
}

#ifndef __bpf__
WALK uint32_t python_walk_all(struct python_reader *r)
{
    for (int i = 0; i < PYTHON_STEPS_MAX && python_step(r); i++)
        continue;
    return python_finish(r);
}
#endif
