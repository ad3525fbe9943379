/* The layouts of the versions of CPython that we know. tests/languages/python_layout.c holds each
 * to that version's own headers. */
#include <string.h>

#include "agent/python/copy.h"
#include "base/scope.h"

/* Objects have a longer header where there is no GIL. */
#define OBJECTS(more)                                                                        \
    .object_type = 8 + (more), .object_length = 16 + (more), .type_basic_size = 32 + (more), \
    .bytes_data = 32 + (more), .string_state = 32 + (more)

#define BEFORE_3_11                                                                                \
    OBJECTS(0), .runtime_interpreters = 32, .interpreter_threads = 8, .thread_next = 8,            \
                .thread_id = 176, .thread_frame = 24, .frame_previous = 24, .frame_code = 32,      \
                .code_basic_size = 176, .code_name = 112, .code_file = 104, .code_first_line = 40, \
                .code_lines = 120, .string_width_shift = 2, .ascii_data = 48, .unicode_data = 72

#define SINCE_3_12(more, bytecode)                                                                \
    OBJECTS(more), .is_free_threaded = (more) != 0, .thread_next = 8, .frame_previous = 8,        \
                   .frame_instruction = 56, .code_name = 128 + (more), .code_file = 112 + (more), \
                   .code_first_line = 68 + (more), .code_lines = 136 + (more),                    \
                   .code_basic_size = (bytecode), .code_bytecode = (bytecode),                    \
                   .ascii_data = 40 + (more), .unicode_data = 56 + (more)

#define SINCE_3_13(more, bytecode) SINCE_3_12(more, bytecode), .thread_id = 152, .thread_frame = 72

/* clang-format off */
static const struct python_layout layouts[] = {
    {9, BEFORE_3_11, .frame_instruction = 104},
    {10, BEFORE_3_11, .frame_instruction = 96, .thread_cframe = 48, .cframe_previous = 8},
    {11, OBJECTS(0), .runtime_interpreters = 40, .interpreter_threads = 16, .thread_next = 8,
     .thread_id = 152, .thread_cframe = 56, .cframe_frame = 8, .cframe_previous = 16,
     .frame_previous = 48, .frame_code = 32, .frame_instruction = 56, .frame_owner = 69,
     .code_basic_size = 184, .code_name = 128, .code_file = 112, .code_first_line = 72,
     .code_lines = 136, .code_bytecode = 184, .code_first_traceable = 168,
     .string_width_shift = 2, .ascii_data = 48, .unicode_data = 72},
    {12, SINCE_3_12(0, 192), .runtime_interpreters = 40, .interpreter_threads = 72,
     .thread_id = 136, .thread_cframe = 56, .cframe_previous = 8, .frame_owner = 70,
     .code_first_traceable = 176, .string_width_shift = 2},
    {13, SINCE_3_13(0, 200), .frame_owner = 70, .code_first_traceable = 184,
     .string_width_shift = 2},
    {13, SINCE_3_13(16, 216), .frame_owner = 70, .code_first_traceable = 200,
     .string_width_shift = 2},
    {14, SINCE_3_13(0, 208), .frame_owner = 74, .code_first_traceable = 192,
     .string_width_shift = 2},
    {14, SINCE_3_13(16, 232), .frame_owner = 78, .code_first_traceable = 208,
     .string_width_shift = 8, .frame_copy_index = 72, .code_copies = 224},
};
/* clang-format on */

/* From 3.13, _PyRuntime begins with a description of itself. We need it for the large structs,
 * whose layout depends on the machine and on the options of the build. */
struct debug_offsets {
    char cookie[8];
    uint64_t version, is_free_threaded;
    uint64_t runtime_size, runtime_finalizing, runtime_interpreters;
    uint64_t interpreter_size, interpreter_id, interpreter_next, interpreter_threads;
};

/* 0 for a version before 3.9, or one whose layout was not yet frozen. */
static unsigned find_minor_version(python_symbol_fn *find, void *context)
{
    enum {
        RELEASE_CANDIDATE = 0xc
    };
    uint64_t version = 0;
    if (find(context, "Py_Version", &version, sizeof version)) {
        bool is_frozen = (version >> 4 & 15) >= RELEASE_CANDIDATE;
        return version >> 24 == 3 && is_frozen ? version >> 16 & 255 : 0;
    }
    /* The versions before 3.11 are told by a function that each was the first to have. */
    if (find(context, "PyIter_Send", NULL, 0))
        return 10;
    return find(context, "PyCMethod_New", NULL, 0) ? 9 : 0;
}

bool python_identify(struct python_runtime *runtime, python_symbol_fn *find, void *context)
{
    runtime->address = find(context, "_PyRuntime", NULL, 0);
    if (!runtime->address)
        return false;
    unsigned minor_version = find_minor_version(find, context);
    struct debug_offsets offsets = {0};
    if (minor_version >= 13) {
        find(context, "_PyRuntime", &offsets, sizeof offsets);
        if (memcmp(offsets.cookie, "xdebugpy", sizeof offsets.cookie) != 0)
            return false;
    }

    for (const struct python_layout *l = layouts; l < layouts + COUNT_OF(layouts); l++) {
        if (l->minor_version != minor_version || l->is_free_threaded != offsets.is_free_threaded)
            continue;
        runtime->layout = *l;
        if (minor_version >= 13) {
            runtime->layout.runtime_interpreters = offsets.runtime_interpreters;
            runtime->layout.interpreter_next = offsets.interpreter_next;
            runtime->layout.interpreter_threads = offsets.interpreter_threads;
        }
        return true;
    }
    return false;
}
