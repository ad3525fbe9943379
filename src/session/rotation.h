/* Cutting a recording into pieces. The writer is then a subscriber, which leaves and joins at each
 * cut. */
#pragma once

#include "recording/writer.h"
#include "session/fanout.h"

struct ownperf_recording;

/* A zeroed one does nothing. */
struct rotation {
    struct trace_watcher watcher;
    struct ownperf_recording *recording;
    struct subscriber subscriber;
    uint64_t preamble; /* the bytes with which the current piece began */
};

/* Check the options, and open the recording's writer, in pieces if they ask for that. */
int rotation_open(struct ownperf_recording *recording, const char *directory);

/* Called once the output has begun. */
void rotation_start(struct rotation *rotation);

bool rotation_is_due(const struct rotation *rotation);

/* Between two passes: begin a new piece if one is due. Returns the nanoseconds until the next. */
uint64_t rotation_check(struct rotation *rotation);
