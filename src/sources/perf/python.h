/* Python's frames for the perf engine's samples, by a BPF program: see agent/python/copy.h.
 *
 * An event hands its BPF program on to a child only when the child is born, so one has to be there
 * from the start. That is a "stub" of four instructions, which jumps to the real program if there
 * is one. The real one takes far longer to load, which is done only once Python has been seen. */
#pragma once

#include <pthread.h>

#include "collect/providers/cpython/cpython.h"
#include "sources/perf/python_tables.h"

struct bpf_object;
struct perf_source;

enum python_program_state {
    PYTHON_NOT_LOADED,
    PYTHON_LOADING, /* `object` is the loader's */
    PYTHON_LOADED,  /* or that has failed; nothing jumps to it yet */
    PYTHON_RUNNING,
    PYTHON_FAILED,
};

/* A zeroed one does nothing. */
struct python_sampling {
    bool has_stub, has_loader;
    pthread_t loader;
    _Atomic enum python_program_state state;
    uint32_t cpu_count;
    int stub, jump_table;
    struct bpf_object *object; /* NULL until the program is loaded */
    int programs;
    struct perf_events outputs;
    VEC(struct program_key) keys; /* in `programs`, as a ring */
    size_t keys_added;
};

/* Without the privilege or the kernel's support, samples just have no copies. So none of these can
 * fail. */

void python_sampling_open(struct perf_source *perf);

/* For each event that samples, before it has children. */
void python_sampling_attach(const struct python_sampling *python, int event);

/* Tell the program of new Python processes. Returns how soon to call it again. */
uint64_t python_sampling_update(struct perf_source *perf, struct collector *c);

void python_sampling_close(struct python_sampling *python);

/* Whether this process could load the program. */
bool python_sampling_is_possible(void);
