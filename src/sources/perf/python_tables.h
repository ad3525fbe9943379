/* What python.bpf.c and python.c share. */
#pragma once

#include "agent/python/copy.h"

/* Tells programs apart by their layout in memory, which a fork keeps and an exec changes. So a
 * forked child needs no entry of its own. If the interpreter is in the program's own file, then
 * `stack` is 0 and one entry serves every run of that file. */
struct program_key {
    uint64_t code_size, data_end; /* the second from the start of the code */
    uint64_t stack;
};

/* The value for such a key is a struct python_runtime, whose address counts from the start of the
 * program's code. */
enum {
    PROGRAMS_MAX = 4096 /* at which the oldest is dropped */
};
