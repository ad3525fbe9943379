/* The frame provider for CPython, as sources see it. They bring the copies of Python's frames that
 * agent/python/copy.h describes, and it gives those their names and places. */
#pragma once

#include "agent/python/copy.h"
#include "collect/collector.h"

extern const struct provider_ops cpython_provider;

/* Call this for every copy, in order of time, even if its sample is dropped: later copies rely on
 * its definitions. Any byte may be wrong. Returns what to put in the capture. `process` is the one
 * that made the copy itself, or NULL. */
struct python_frames cpython_accept(struct collector *c, struct process *process, const void *copy,
                                    size_t size);

/* The same for a record of a channel, in which a copy may follow the first `used` bytes. */
struct python_frames cpython_accept_after(struct collector *c, struct process *process,
                                          const void *record, size_t used, size_t size);

/* The sources that read Python's frames from outside, and so must be told where to look. */
enum cpython_listener {
    CPYTHON_FOR_SAMPLES = 1,
    CPYTHON_FOR_WAITS = 2,
};

/* Returns false to be told of this process again. `code` is an address in the interpreter's code.
 */
typedef bool cpython_tell_fn(void *context, const struct process *process,
                             const struct python_runtime *runtime, uint64_t code);

/* Call `tell` for each Python process that the listener has not heard of. False if some remain. */
bool cpython_tell(struct collector *c, enum cpython_listener listener, cpython_tell_fn *tell,
                  void *context);

/* If there is one, a sample of CPU time lacks a copy only until its process has been told of. */
void cpython_note_reader_in_kernel(struct collector *c, bool is_there);

/* Whether a file's name is that of Python's program or library. */
bool cpython_is_named(const char *path);

/* Whether a command is Python, or a script for it. */
bool cpython_is_command(const char *path);
