/* What /proc says of a process. A false or negative result mostly means that it has ended. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "collect/code_map.h"

/* Call `visit` for each executable mapping, until it fails. */
int proc_visit_code(uint32_t pid, int (*visit)(void *context, const struct code *code),
                    void *context);

/* The bounds of the mapping, of any kind, that holds an address. `tid` is a live thread. */
bool proc_mapping_at(uint32_t tid, uint64_t address, uint64_t *start, uint64_t *end);

/* Call `visit` for each thread, until it fails. */
int proc_visit_threads(uint32_t pid, int (*visit)(void *context, uint32_t tid), void *context);

bool proc_thread_name(uint32_t pid, uint32_t tid, char name[16]);

/* False from the moment that it begins to exit, though /proc lists it for longer. */
bool proc_thread_lives(uint32_t pid, uint32_t tid);

/* The arguments, each ending with a NUL. Empty while the process is inside exec. */
ssize_t proc_command(uint32_t pid, char *out, size_t size);

/* A number from the status file, such as "Tgid". */
bool proc_status(uint32_t pid, const char *key, long *value);

/* Whether it has been forked, and not yet begun a program of its own. */
bool proc_is_bare_fork(uint32_t pid);

struct cpu_times {
    uint64_t total, system; /* the second is a part of the first */
};

/* Its own total is exact, and the others are in whole clock ticks. */
struct proc_times {
    struct cpu_times own, children; /* of those waited for */
    uint32_t parent;
};

bool proc_own_time(uint32_t pid, uint64_t *nanoseconds);
/* That of a thread which is on a CPU lags by up to a kernel tick. */
bool proc_thread_time(uint32_t pid, uint32_t tid, uint64_t *nanoseconds);
bool proc_times(uint32_t pid, struct proc_times *times);
