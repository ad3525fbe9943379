/* The code that a profile's samples fell in, from modules down to stacks.
 *
 * A symbol is a function as it was recorded, and a frame is an address in one. Naming (naming.h)
 * later gives each frame its lines: one for its own function, and one for each call inlined there.
 * A stack is a frame on top of a parent stack, so all stacks together form a tree. */
#pragma once

#include "base/intern.h"
#include "events/event.h"

struct profile_module {
    enum module_kind kind;
    const char *path, *build_id;
    const char *name;
    const char *given_path; /* its file in the directory of `--symbols`, or NULL */
    bool is_passed_over;    /* its debug information was not read, by OWNPERF_LOAD_FOR_SUMMARY */
    /* Why its lines and inlined calls are missing, wholly or in part. Each may be NULL. */
    const char *unreadable; /* it has debug information that could not be read */
    const char *absent;     /* none was found */
};

struct profile_symbol {
    uint32_t module;
    uint8_t role; /* enum function_role */
    uint64_t start;
    const char *name;             /* may be "" */
    const char *source, *aliases; /* as in the event; "" or NULL if none */
    const char *machine_code;     /* of a JIT's function, in hexadecimal; or NULL */
    uint32_t machine;             /* of that code, as in an ELF header */
};

/* A function as it is shown: all of its code in one module, inlined or not. */
struct profile_function {
    const char *name, *symbol;
    const char *file; /* may be "" */
    uint32_t module;
    bool only_inlined;
    /* `name` without what tells it from its namesakes in this profile, such as parameters. */
    const char *plain_name;
    /* The plain name with all that could tell it from a namesake and lasts from build to build.
     * It does not depend on what else was sampled. */
    const char *identity;
};

struct profile_line {
    uint32_t function, number; /* 0: unknown */
    const char *file;
};

struct profile_frame {
    uint32_t symbol;
    uint32_t line; /* as a runtime gave it, like `file` */
    uint64_t address;
    /* Outermost first: the function, then those inlined in it. None if no kept sample has it. */
    uint32_t first_line, line_count;
    const char *file; /* may be NULL */
};

enum {
    FRAME_BITS = 26
};

/* There is one for each frame of each distinct stack, so their size decides a profile's. */
struct profile_stack {
    uint32_t parent;
    unsigned frame : FRAME_BITS;
    bool truncated : 1;
    bool in_script : 1; /* it has a frame of a script */
    bool uncovered : 1; /* it is of CPU time that no sample covers */
    unsigned state : 3; /* enum run_state: RUN_ON_CPU, unless it is the stack of a wait */
};

/* What the user has said about finding the code's files. */
struct module_search {
    uint64_t flags;                  /* of struct ownperf_load_options */
    const char *folder, *source_map; /* its `symbols` and `source_map`; each may be NULL */
};

/* Entries refer to each other by index, and index 0 of each table stands for none. Symbols, frames
 * and stacks have their numbers in the recording for indices. */
struct profile_code {
    VEC(struct profile_module) modules;
    VEC(struct profile_symbol) symbols;
    VEC(struct profile_function) functions;
    VEC(struct profile_line) lines;
    VEC(struct profile_frame) frames;
    VEC(struct profile_stack) stacks;

    VEC(uint32_t) module_by_id;
    struct map module_by_file;
    struct module_search search;
    bool keeps_internals; /* OWNPERF_LOAD_INTERNALS */
};

int code_init(struct profile_code *code, const char *empty_string);
void code_free(struct profile_code *code);

/* Take an event that defines a module, function, frame or stack, or gives a frame's source. */
int code_accept(struct profile_code *code, struct intern *strings, const struct event *event);

/* Whether the stack's innermost frame is the marker of this name. */
bool code_ends_in(const struct profile_code *code, uint32_t stack, const char *marker);

/* After the last event: add a frame for a marker, which is then the last. */
int code_add_marker(struct profile_code *code, struct intern *strings, const char *name);

/* A walk over a stack's lines, inlined calls included, from the innermost out. */
struct line_walk {
    const struct profile_code *code;
    uint32_t stack;
    uint32_t passed; /* lines of its frame */
};

/* NULL after the outermost. */
static inline const struct profile_line *line_walk_next(struct line_walk *walk)
{
    const struct profile_code *code = walk->code;
    for (; walk->stack; walk->stack = code->stacks.at[walk->stack].parent, walk->passed = 0) {
        const struct profile_frame *frame = &code->frames.at[code->stacks.at[walk->stack].frame];
        if (walk->passed < frame->line_count)
            return &code->lines.at[frame->first_line + frame->line_count - ++walk->passed];
    }
    return NULL;
}
