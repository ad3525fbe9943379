/* Giving each address a frame number, and defining its module, function and frame in the output on
 * first sight.
 *
 * A "frame" is a place in a function, and a "site" is a frame together with its unwind rule. A
 * "marker" is a frame that stands for no code, such as [truncated]. Addresses are those of the
 * "current process", which frames_space() sets.
 *
 * The tables start afresh when full, so memory does not grow with a recording's length. Numbers
 * stay valid until frames_forget(). Whoever keeps one must check `forgotten`. */
#pragma once

#include "collect/scripts.h"
#include "collect/tasks.h"
#include "symbols/kernel.h"
#include "unwind/unwind.h"

enum marker {
    MARKER_TRUNCATED,
    MARKER_UNKNOWN,
    MARKER_ANONYMOUS,
    MARKER_KERNEL,
    MARKER_MORE,
    MARKER_OWNPERF,
    MARKERS
};

struct frames {
    struct code_space space; /* of the current process */
    struct process *process;

    struct output *out;
    struct modules modules;
    struct code_reader *reader; /* NULL until some code has to be read */
    struct kernel_symbols kernel;
    uint32_t kernel_module, jit_module;
    uint32_t unnamed_function; /* of generated code */
    uint32_t forgotten;        /* the last function number from before frames_forget() */
    uint32_t markers[MARKERS];

    struct map site_by_place, function_by_start, kernel_frames;
    VEC(struct site) sites;
    struct scripts scripts;
    uint32_t module_count, function_count, frame_count;
    uint32_t space_count;
};

/* `frames` must be zeroed. Emits the markers. */
void frames_begin(struct frames *frames, struct output *out);
void frames_forget(struct frames *frames);
void frames_free(struct frames *frames);

/* Make it the current process, and give its code at the output's time. */
struct code_space *frames_space(struct frames *frames, struct process *process);

/* The module of one of the current process's mappings, or NULL. *address becomes an offset in its
 * file. */
struct module *frames_module(struct frames *frames, const struct mapping *mapping,
                             uint64_t *address);

/* Each returns the new number. */
uint32_t frames_define_module(struct frames *frames, enum module_kind kind, const char *path,
                              const char *build_id);
uint32_t frames_define_function(struct frames *frames, uint32_t module, uint64_t start,
                                const char *name);
/* For a piece of a runtime that has no symbol, such as a generated stub. See enum function_role. */
uint32_t frames_define_internal(struct frames *frames, uint32_t module, const char *name);
uint32_t frames_define_frame(struct frames *frames, uint32_t function, uint64_t address);

/* The frame of an address in the kernel. */
uint32_t frames_kernel(struct frames *frames, uint64_t address);
