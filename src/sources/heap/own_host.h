/* Hosting libownperf-heap in the recording's own process, where no preloaded library does. This is
 * the half that runs on the program's threads, and own_process.c reads what it writes.
 *
 * Messages go through rings like a channel's, in private memory. A thread of the program may still
 * be sending when a recording ends, so that memory is never unmapped. */
#pragma once

#include "agent/channel/channel.h"

enum {
    OWN_HOST_RINGS = 4
};

/* Claim the library for one recording, and give the channel that it will write to. */
int own_host_open(const struct channel **channel);
void own_host_start(uint64_t interval, uint32_t stack_bytes);
/* It may be called twice. */
void own_host_stop(void);
void own_host_close(void);
