/* One buffer's trace: the runs of it that are unbroken, and where in them decoding can start. */
#pragma once

#include <intel-pt.h>

#include "analysis/pt_index.h"
#include "recording/pt_files.h"

extern const char gap_damaged[];

struct pt_run {
    uint64_t begin, end;
    const char *gap_after; /* why it ends, or NULL for the last */
};

/* A PSB packet, at which decoding can start. */
struct pt_sync_point {
    uint64_t offset, tsc, time;
    size_t run;
};

/* A zeroed one is empty. */
struct pt_stream {
    const struct pt_index *index;
    struct pt_file file;
    VEC(struct pt_run) runs;
    VEC(struct pt_sync_point) points; /* with times that never go back */
};

/* Call pt_stream_close() whether or not this succeeds. */
int pt_stream_open(struct pt_stream *stream, const struct pt_index *index,
                   const struct pt_track *track, const char *directory);
void pt_stream_close(struct pt_stream *stream);

/* What libipt needs in order to read these bytes of it. */
struct pt_config pt_stream_config(const struct pt_stream *stream, uint64_t begin, uint64_t end);

/* How many points there are before this time. */
size_t pt_stream_points_before(const struct pt_stream *stream, uint64_t time);

enum {
    PT_PACKET_KINDS = ppt_ptw + 1 /* later kinds count as ppt_unknown, and errors as ppt_invalid */
};

/* Add up its packets by their enum pt_packet_type, which takes no code. */
int pt_stream_count_packets(const struct pt_stream *stream, uint64_t counts[PT_PACKET_KINDS]);
