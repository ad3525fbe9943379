/* What a program tells the profiler about itself: JIT code, interpreter frames and labels.
 *
 * All of it is in libownperf-core, and works with every engine, under `ownperf record` and in a
 * program that profiles itself. It may be called whether or not anyone profiles: a profile that
 * starts later knows what was said before, and so does a forked child. The first call opens one
 * close-on-exec descriptor. Any thread may call these functions, but no signal handler. */
#ifndef OWNPERF_RUNTIME_H
#define OWNPERF_RUNTIME_H

#include <ownperf/base.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    OWNPERF_CODE_NAME_MAX = 4095,   /* bytes of a function's or file's name; the rest is cut */
    OWNPERF_CODE_TABLE_MAX = 65536, /* entries in `lines`, and in `steps` */
    OWNPERF_CODE_FRAME_MAX = 65536, /* bytes */
    OWNPERF_FRAMES_MAX = 4096,      /* interpreter frames in one sample */
    OWNPERF_LABEL_BYTES_MAX = 512,  /* of a thread's keys and values, with 2 more for each label */
};

/* JIT code */

/* An entry of either table holds from its offset in the code up to the next entry's. */
struct ownperf_code_line {
    uint32_t offset, line;
};

/* The code has moved the stack pointer down by `frame_size` bytes since it was entered, and has not
 * changed the frame pointer's register. On arm64 the return address is then in the topmost 8 of
 * those bytes, or in x30 if there are none. Before the first entry the size is 0. */
struct ownperf_code_step {
    uint32_t offset, frame_size;
};

/* As a `frame_size`: here the frame pointer is set up. */
#define OWNPERF_CODE_FRAME_POINTER UINT32_MAX

struct ownperf_code_options {
    size_t size;
    /* Where the code came from. Offsets must rise. */
    const char *file;
    const struct ownperf_code_line *lines;
    size_t line_count;
    /* How to find its caller. Offsets must rise. Default: by the frame pointer throughout. */
    const struct ownperf_code_step *steps;
    size_t step_count;
};

/* Name code before it first runs. All that it overlaps is removed, even if the name or the options
 * are refused. Everything is copied, and the code itself is never read. */
OWNPERF_API int ownperf_code_add(const void *start, size_t size, const char *name,
                                 const struct ownperf_code_options *options);

/* These two fail with -ENOENT unless added code begins at `start`. */
OWNPERF_API int ownperf_code_move(const void *start, const void *new_start);
OWNPERF_API int ownperf_code_remove(const void *start);

/* Interpreter frames */

/* Get the number of an interpreted function, which is never 0. The same name and file always give
 * the same one, and it is kept for the life of the process. `file` may be NULL. */
OWNPERF_API int ownperf_function_add(const char *name, const char *file, uint32_t *function);

struct ownperf_frame {
    uint32_t function, line; /* line 0: unknown */
};

/* The frames that one entry into the interpreter runs. It lies on the C stack, with its array
 * directly after it, so every sample copies it. To leave several frames at once, store `depth`. */
struct ownperf_frames {
    volatile uint64_t mark;      /* its own address ^ OWNPERF_FRAMES_MARK while it is in use */
    const void *volatile caller; /* the return address of the C function that it lies in */
    volatile struct ownperf_frame *volatile at; /* outermost first */
    volatile uint32_t depth;                    /* those past the capacity show as [more frames] */
    volatile uint32_t capacity;
};

#define OWNPERF_FRAMES_MARK UINT64_C(0xf7a3e5c19b6d4e21)

/* Declares `struct ownperf_frames *name`, for the rest of the scope. In a sample its frames follow
 * the C function that declares it, and precede the C functions which that one calls. */
#define OWNPERF_FRAMES(name, capacity)                                               \
    struct {                                                                         \
        struct ownperf_frames frames;                                                \
        struct ownperf_frame at[(capacity) <= OWNPERF_FRAMES_MAX ? (capacity) : -1]; \
    } name##_storage_;                                                               \
    struct ownperf_frames *const name __attribute__((cleanup(ownperf_frames_end))) = \
        ownperf_frames_begin(&name##_storage_, capacity, __builtin_return_address(0))

/* What that macro calls. `storage` has room for the struct and its array. */
OWNPERF_API struct ownperf_frames *ownperf_frames_begin(void *storage, uint32_t capacity,
                                                        const void *caller);

static inline void ownperf_frames_end(struct ownperf_frames *const *frames)
{
    (*frames)->mark = 0;
}

static inline void ownperf_frames_push(struct ownperf_frames *frames, uint32_t function,
                                       uint32_t line)
{
    uint32_t depth = frames->depth;
    if (depth < frames->capacity) {
        frames->at[depth].function = function;
        frames->at[depth].line = line;
    }
    frames->depth = depth + 1;
}

static inline void ownperf_frames_pop(struct ownperf_frames *frames)
{
    frames->depth = frames->depth - 1;
}

/* Of the innermost frame. */
static inline void ownperf_frames_set_line(struct ownperf_frames *frames, uint32_t line)
{
    uint32_t index = frames->depth - 1;
    if (index < frames->capacity)
        frames->at[index].line = line;
}

/* For a runtime that keeps its frames elsewhere. While the program profiles itself, `callback` is
 * called on a thread of ours at each tick, and hands over the threads' stacks. It must not wait
 * for a thread that may be stopping a profile. NULL removes it. On return the previous callback is
 * not running, unless it is the caller. */
OWNPERF_API void ownperf_frames_set_callback(void (*callback)(void *context), void *context);

/* For that callback only: the frames, outermost first, that a thread is running now. Samples take
 * those of the nearest tick. `entry` is the address of any local variable of the C function that
 * runs them, which they then follow; call this once for each such function. If it is NULL, they
 * are shown without the thread's native frames. */
OWNPERF_API int ownperf_frames_hand_over(pid_t tid, const void *entry,
                                         const struct ownperf_frame *frames, size_t count);

/* Labels and samples */

/* Label the calling thread's samples from now on. A NULL or empty value removes the key, and so
 * does one that is refused as too long. A key has no spaces, commas, '=' or control characters.
 * Newlines in a value become spaces. A new thread has no labels. After a thread's first call this
 * takes no lock and makes no system call. */
OWNPERF_API int ownperf_label_set(const char *key, const char *value);

/* Remove all of the calling thread's labels. */
OWNPERF_API void ownperf_label_clear(void);

/* Add a sample of the caller's stack to every profile and recording of this process. It weighs as
 * much as one of their own samples. With none, it does nothing and succeeds. */
OWNPERF_API int ownperf_sample_now(void);

#endif
