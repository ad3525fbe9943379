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
    LINES_HASHED = 64,
    /* The most that a step adds, apart from a whole table of lines. */
    STEP_BYTES_MAX = 2 * PYTHON_TEXT_MAX + 256,
};

/* A read that fails gives 0, and spoils the walk. */
WALK uint64_t read_number(struct python_reader *r, uint64_t address, uint32_t size)
{
    uint64_t number = 0;
    if (!python_read(r, address, &number, size))
        r->walk.has_failed = true;
    return number;
}

WALK uint64_t read_word(struct python_reader *r, uint64_t address)
{
    return read_number(r, address, sizeof(uint64_t));
}

WALK int32_t read_int(struct python_reader *r, uint64_t address)
{
    return (int32_t)read_number(r, address, sizeof(int32_t));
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

/* Returns the number of bytes. One of a subclass of str is not "compact", and is left empty. */
WALK uint16_t copy_string(struct python_reader *r, uint64_t string, uint8_t *width)
{
    enum {
        WIDTH_BITS = 7,
        IS_COMPACT = 8,
        IS_ASCII = 16,
        LONGEST = PYTHON_TEXT_MAX - 8,
    };
    const struct python_layout *l = &r->walk.runtime.layout;
    uint32_t state = (uint32_t)read_int(r, string + l->string_state) >> l->string_width_shift;
    *width = state & WIDTH_BITS;
    if (!(state & IS_COMPACT))
        return 0;
    uint64_t size = read_word(r, string + l->object_length) * *width;
    if (size > LONGEST)
        size = LONGEST;
    if (!copy_bytes(r, string + (state & IS_ASCII ? l->ascii_data : l->unicode_data), size))
        r->walk.has_failed = true;
    return size;
}

WALK uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

WALK uint64_t hash_written(struct python_reader *r, uint32_t start, uint32_t end)
{
    uint64_t hash = 0;
    for (uint32_t i = 0; i < STEP_BYTES_MAX && start + i < end; i += 8)
        hash = mix(hash, *(const uint64_t *)out_at(r, start + i));
    return hash;
}

/* The verifier would go through that loop again for each path that leads to it. So the BPF program
 * puts it in a function of its own. */
#ifndef PYTHON_HASH
#define PYTHON_HASH hash_written
#endif

/* Work out the code's ID, by writing its definition. That is kept only if it has to be sent. */
WALK uint64_t define_code(struct python_reader *r, uint64_t code)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    const uint32_t start = w->size;
    struct python_definition *definition = out_at(r, start);
    w->size += sizeof *definition;
    *definition = (struct python_definition){read_int(r, code + l->code_first_line)};
    definition->name_size =
        copy_string(r, read_word(r, code + l->code_name), &definition->name_width);
    definition->file_size =
        copy_string(r, read_word(r, code + l->code_file), &definition->file_width);

    /* The table may be long, so it is known by its address, its size and its beginning. In BPF it
     * cannot be read if its page has never been touched. */
    const uint32_t lines_start = w->size;
    uint64_t lines = read_word(r, code + l->code_lines), size = 0;
    bool has_lines =
        python_read(r, lines + l->object_length, &size, sizeof size) &&
        copy_bytes(r, lines + l->bytes_data, size < LINES_HASHED ? size : LINES_HASHED);
    uint64_t id = mix(mix(PYTHON_HASH(r, start, w->size), lines), size);
    uint64_t *sent = &r->sent[BELOW(PYTHON_SENT_SLOTS, id)];
    if (*sent == (id ^ w->epoch)) {
        w->size = start;
        return id;
    }

    /* Frames come first. If a table finds no room, a later copy brings it. */
    uint32_t kept = size < PYTHON_LINES_MAX ? size : PYTHON_LINES_MAX - 8;
    bool has_room = lines_start + kept < PYTHON_COPY_MAX / 2;
    w->size = lines_start;
    if (has_lines && has_room && copy_bytes(r, lines + l->bytes_data, kept))
        definition->lines_size = kept;
    definition->lacks_lines = !has_lines || definition->lines_size != size;
    if (has_room && !w->has_failed)
        *sent = id ^ w->epoch;
    return id;
}

/* The type is known by its size, since a program may hold a copy of PyCode_Type, and in BPF its
 * name may be unreadable. */
WALK bool is_code(struct python_reader *r, uint64_t object)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    uint64_t type = read_word(r, object + l->object_type);
    if (!w->code_type && read_word(r, type + l->type_basic_size) == l->code_basic_size)
        w->code_type = type;
    return type && type == w->code_type;
}

/* Frames */

/* In bytes. From 3.11 a frame points into the bytecode, which shows whether the two match. */
WALK int64_t find_instruction(struct python_reader *r, uint64_t frame, uint64_t code)
{
    const struct python_layout *l = &r->walk.runtime.layout;
    if (l->minor_version < 11) {
        int64_t index = read_int(r, frame + l->frame_instruction);
        return l->minor_version == 10 ? 2 * index : index;
    }
    uint64_t bytecode = code + l->code_bytecode;
    uint64_t copy = l->code_copies ? (uint32_t)read_int(r, frame + l->frame_copy_index) : 0;
    if (copy) /* an array that begins with its length */
        bytecode = read_word(r, read_word(r, code + l->code_copies) + 8 + 8 * copy);
    uint64_t offset = read_word(r, frame + l->frame_instruction) - bytecode;
    if (offset + 2 > 2 * read_word(r, code + l->object_length) + 2)
        r->walk.has_failed = true;
    return (int64_t)offset;
}

WALK void add_mark(struct python_reader *r, uint64_t address)
{
    *(struct python_item *)out_at(r, r->walk.size) = (struct python_item){address, .is_mark = 1};
    r->walk.size += sizeof(struct python_item);
}

WALK void add_frame(struct python_reader *r, uint64_t frame)
{
    struct python_walk *w = &r->walk;
    const struct python_layout *l = &w->runtime.layout;
    uint64_t owner = l->frame_owner ? read_number(r, frame + l->frame_owner, 1) : 0;
    if (owner >= OWNED_BY_INTERPRETER) {
        add_mark(r, frame);
        return;
    }
    /* In 3.14 the low bits of a reference are flags. */
    uint64_t code = read_word(r, frame + l->frame_code) & ~UINT64_C(3);
    if (!is_code(r, code)) {
        w->has_failed = true;
        return;
    }
    /* As in a traceback, a frame that is still being set up is left out. So are the interpreter's
     * own little stubs, which never get further than that. */
    int64_t instruction = find_instruction(r, frame, code);
    if (l->code_first_traceable && owner != OWNED_BY_GENERATOR &&
        instruction < 2 * (int64_t)read_int(r, code + l->code_first_traceable))
        return;

    const uint32_t start = w->size;
    w->size += sizeof(struct python_item);
    if (code != w->last_code)
        w->last_code_id = define_code(r, code);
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
    w->frame = w->cframe = w->code_type = w->last_code = 0;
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
        uint64_t frame = w->frame;
        w->frame = read_word(r, frame + l->frame_previous);
        add_frame(r, frame);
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
