/* The CTF metadata file, which describes the streams to other readers. */
#pragma once

#include "events/tracepoint.h"
#include "recording/layouts.h"

struct metadata {
    long version;
    int64_t epoch_offset; /* Unix time less the recording's clock, in nanoseconds */
    const struct catalog *catalog;
    const struct layouts *layouts; /* NULL: every kind of event has all of its fields */
};

/* Replace the file in one step. */
int metadata_write(int folder, const struct metadata *metadata);

enum metadata_state {
    METADATA_WHOLE,
    METADATA_DAMAGED, /* missing, cut or unreadable */
    METADATA_FOREIGN,
};

/* Sets *version to the format version, or to 0 if the file does not tell. Returns an enum
 * metadata_state, or a shortage (base/error.h) as a negative errno value with no message. */
int metadata_inspect(int folder, long *version);
