/* The flags of `record` for system calls and for tracing the kernel. */
#pragma once

#include "cli.h"

/* Any other option is refused. `names` holds the list of --syscalls. */
bool take_syscall_option(struct ownperf_recording_options *options, char names[CLI_LIST_MAX],
                         int option, char **argv);

static inline bool asks_for_syscalls(const struct ownperf_recording_options *o)
{
    return o->syscalls || o->syscall_min_duration || o->flags & OWNPERF_RECORDING_SYSCALL_STACKS ||
           o->kernel_trace || o->kernel_trace_rate || o->kernel_trace_shift ||
           o->kernel_trace_memory;
}
