/* A "copy" of a thread's Python frames, which goes to the collector with its registers and stack.
 *
 * CPython's frames are not on the C stack, and are reused within microseconds. So they are copied
 * at a moment when the thread cannot move them, by one of three "readers" that share walk.h:
 *
 *   agent/preload/python.c         on the thread itself: in the sampler's handler, or in a call
 *                                  that --heap or --locks has intercepted
 *   sources/perf/python.bpf.c      in the kernel, in the very interrupt that takes a perf sample
 *   sources/wall/python_sleeper.c  from outside, while the thread is asleep
 *
 * Code objects are freed too, and a process may have ended before its samples are read. So a frame
 * names its code by a hash of the contents, and a reader sends those contents along, as a
 * "definition", unless it has done so within the last second. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    PYTHON_COPY_MAX = 32 << 10, /* bytes; these four are powers of two, and none is reached */
    PYTHON_TEXT_MAX = 512,
    PYTHON_LINES_MAX = 8 << 10,
    PYTHON_OBJECT_MAX = 256,
    PYTHON_PAGE_BYTES = 4096, /* or a multiple of that */
    PYTHON_STEPS_MAX = 2048,  /* frames and marks in one copy, or threads to search */
    PYTHON_SENT_SLOTS = 2048,
    PYTHON_RESEND_SHIFT = 30, /* definitions are sent again every 2^30 ns */
};

enum python_status {
    PYTHON_TORN,  /* the frames made no sense, as when the interpreter was just linking one in */
    PYTHON_WHOLE, /* also if the thread has none */
    PYTHON_CUT,   /* there was no room for the outer ones */
};

/* Items follow it, innermost first. */
struct python_copy {
    uint32_t size; /* with this header; a multiple of 8 */
    uint16_t minor_version;
    uint16_t status;
};

/* A frame, or a "mark": an address within the C frame of one call of the interpreter's loop.
 * From Python 3.11 a mark follows the frames that its call runs. In 3.10 each call runs one frame,
 * and all marks follow all frames. 3.9 has no marks. */
struct python_item {
    uint64_t value;      /* a frame's code ID, or a mark's address */
    int32_t instruction; /* in bytes; negative before the first */
    uint16_t is_mark;
    uint16_t definition_size; /* of what follows, or 0 */
};

/* The name, the file and the table of lines follow it, each padded to a multiple of 8 bytes. */
struct python_definition {
    int32_t first_line;
    uint16_t name_size, file_size, lines_size;
    uint8_t name_width, file_width; /* bytes for each character */
    uint32_t lacks_lines;           /* the table is cut short */
};

static inline uint32_t python_padded(uint32_t size)
{
    return (size + 7) & ~7U;
}

/* Where one version of CPython keeps what we read, as offsets in bytes. They are the same on x86-64
 * and arm64. */
struct python_layout {
    uint16_t minor_version, is_free_threaded;
    /* _PyRuntimeState, PyInterpreterState and PyThreadState: the lists of threads. */
    uint16_t runtime_interpreters, interpreter_next, interpreter_threads, thread_next, thread_id;
    /* From 3.10 to 3.12 each call of the interpreter's loop has a "cframe" on the C stack. In 3.11
     * and 3.12 it is that, and not the thread, which points to the innermost frame. */
    uint16_t thread_frame, thread_cframe, cframe_frame, cframe_previous;
    uint16_t frame_previous, frame_code, frame_instruction, frame_owner;
    /* In free-threaded 3.14 a thread may run a copy of its own of the bytecode. */
    uint16_t frame_copy_index, code_copies;
    uint16_t object_type, object_length, type_basic_size;
    uint16_t code_basic_size, code_name, code_file, code_first_line, code_lines;
    uint16_t code_bytecode, code_first_traceable;
    uint16_t bytes_data, string_state, string_width_shift, ascii_data, unicode_data;
};

/* The interpreter in one process, or in one file. */
struct python_runtime {
    uint64_t address; /* of _PyRuntime */
    struct python_layout layout;
};

/* The state of a copy that is being made: see walk.h. */
struct python_walk {
    struct python_runtime runtime;
    uint64_t anchor; /* by which the thread is recognised */
    uint64_t epoch;  /* a definition that was sent in another is sent again */
    uint64_t next_interpreter, next_thread; /* in the search for the thread */
    uint64_t thread, frame, cframe;         /* the last two are 0 once there are no more */
    uint64_t outer_cframe, outer_frame;     /* with which the next call of the loop begins */
    uint64_t code_type, last_code, last_code_id;
    uint64_t name, file, lines, file_hash;  /* of that code */
    uint64_t object[PYTHON_OBJECT_MAX / 8]; /* the one that was read last */
    uint32_t size, status;
    bool has_failed;
};

/* Gives the address of an exported symbol, or 0, and copies the first `size` bytes there. */
typedef uint64_t python_symbol_fn(void *context, const char *name, void *contents, uint32_t size);

/* Tell the version of the file that `find` looks in. False unless it is one that we know. */
bool python_identify(struct python_runtime *runtime, python_symbol_fn *find, void *context);
