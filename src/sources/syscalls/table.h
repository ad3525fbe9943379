/* The names of this architecture's system calls, and choosing among them. */
#pragma once

#include "events/syscall.h"

/* A call's ID is its number, plus SYSCALL_NUMBERS in a 32-bit program. */
enum {
    SYSCALL_NUMBERS = 1024,
    SYSCALL_INVALID = 2 * SYSCALL_NUMBERS, /* the ID of every number out of range */
    SYSCALL_IDS,
    SYSCALL_FILTER_MAX = 4096, /* the kernel's limit */
};

static inline uint32_t syscall_id(int64_t number, bool compat)
{
    return (uint64_t)number >= SYSCALL_NUMBERS ? SYSCALL_INVALID
                                               : number + (compat ? SYSCALL_NUMBERS : 0);
}

/* A call that is not known is named for its number, in `buffer`. */
const char *syscall_table_name(uint32_t id, char buffer[SYSCALL_NAME_MAX]);

struct syscall_choice {
    bool chosen[SYSCALL_IDS];
    /* For the tracepoints, and "" for all. It lets through more than is chosen, since it cannot
     * tell a 32-bit program's numbers from the others, and a return from a signal handler has none.
     */
    char filter[SYSCALL_FILTER_MAX];
};

int syscall_table_choose(const char *patterns, struct syscall_choice *choice);
