/* System calls and their stacks in words. */
#pragma once

#include "analysis/profile.h"

enum {
    SYSCALL_TEXT_MAX = 512
};

/* Such as "write(fd=1, buf=0x5610, count=4) = 4". Returns `text`. */
const char *syscall_format(const struct ownperf_profile *p, const struct profile_syscall *call,
                           char text[SYSCALL_TEXT_MAX]);

/* An argument, cut and signed as its type says. */
int64_t syscall_argument(const struct ownperf_profile *p, const struct profile_syscall *call,
                         size_t index);

/* Such as "ENOENT". NULL unless it failed with an error that has a name. */
const char *syscall_error(const struct profile_syscall *call);

/* "whole", "no_start", "no_return", "unfinished" or "end_lost". */
const char *syscall_state(uint8_t flags);

/* NULL after the outermost. */
const char *next_function_name(struct line_walk *walk);

/* A walk that starts at what a kernel stack was doing: for one that waits, above the scheduler. */
struct line_walk kernel_walk(const struct ownperf_profile *p, uint32_t stack, bool waiting);
const char *kernel_function(const struct ownperf_profile *p, uint32_t stack, bool waiting);
