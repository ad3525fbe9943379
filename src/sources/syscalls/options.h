/* Settling a recording's options for system calls and for tracing the kernel. */
#pragma once

#include <ownperf/recording.h>

/* Afterwards `syscalls` is set if any of them is, and `kernel_trace` is not AUTO. Fails if this
 * user cannot have what they ask on this machine. */
int syscall_options_settle(struct ownperf_recording_options *options);
