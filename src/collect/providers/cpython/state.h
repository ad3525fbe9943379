/* What the files of the CPython provider share. */
#pragma once

#include "collect/providers/cpython/codes.h"
#include "collect/providers/cpython/cpython.h"

enum python_loss {
    LOST_BY_CHANGE,
    LOST_DEFINITION,
    LOST_AT_START,
    LOST_WITHOUT_READER,
    LOST_BY_VERSION,
};

/* The table of a module that holds an interpreter. */
struct interpreter_file {
    bool is_known; /* its version */
    struct python_runtime runtime;
};

/* A frame of the sample, and the index of the native frame that it runs within. */
struct placed_frame {
    uint32_t frame, native;
};

struct cpython {
    struct provider provider;
    struct python_codes codes;
    bool has_reader_in_kernel;

    /* These are valid while `forgotten` is what frames.h says. */
    uint32_t forgotten;
    struct map roles; /* of native frames, by number */
    uint32_t gil_frame;

    /* Of the sample being handled, innermost first. */
    VEC(struct placed_frame) frames;
    VEC(uint32_t) calls; /* the native frames of the interpreter's loop, before 3.11 */
    size_t gil_depth;    /* how many native frames are the wait for the GIL */
};

struct python_process {
    struct follower follower;
    bool must_look;     /* for the interpreter, among its mappings */
    bool copies_itself; /* its frames */
    uint64_t code;      /* an address in the interpreter; 0 if none has been found */
    struct interpreter_file interpreter; /* at its address in the process */
    unsigned told;                       /* enum cpython_listener */
};

static inline const struct interpreter_file *interpreter_in(const struct module *module)
{
    return module && module->table_provider == &cpython_provider ? module->table : NULL;
}

/* provider.c. False if the process has no interpreter. */
bool python_find_interpreter(struct python_process *python);

/* A copy's next item, and the definition that follows it. False at the end. */
bool python_next_item(struct cursor *in, struct python_item *item, struct cursor *definition);

/* placement.c */
enum provided_frames python_find_frames(struct follower *self, const struct capture *capture);
size_t python_add_frames(struct follower *self, struct native_frame *native, uint32_t *frames,
                         size_t room);
