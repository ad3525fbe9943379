/* What a recording's events say of its Intel PT trace, which itself stays in its files.
 *
 * track   one thread from some time on, with a trace buffer or with a reason for having none
 * chunk   bytes that were copied from a buffer to its file at once
 * shift   a buffer has 2^shift pages */
#pragma once

#include "base/intern.h"
#include "events/event.h"
#include "os/calibration.h"

struct pt_chunk {
    uint32_t size, checksum;
};

struct pt_loss {
    uint64_t offset; /* in the trace's file */
    uint64_t from, to;
    const char *cause;
    uint8_t shift_needed;
};

struct pt_track {
    uint32_t pid, tid;
    uint32_t previous; /* the last earlier track with this thread ID, counting from 1; or 0 */
    uint64_t begin;
    const char *untraced; /* why, or NULL */

    uint32_t id, shift;
    uint64_t since, bytes;
    VEC(struct pt_chunk) chunks;
    VEC(struct pt_loss) losses;
};

/* A part of the kernel's code or symbols that the recording has a copy of. */
struct pt_code {
    uint8_t kind;
    uint64_t address, offset, size;
    uint32_t checksum;
};

/* A zeroed one is that of a recording without Intel PT. */
struct pt_index {
    bool recorded;
    struct event facts; /* the EVENT_PT */
    VEC(struct calibration_point) clocks;
    VEC(struct pt_code) code;
    VEC(struct pt_track) tracks;
    struct map place_by_tid, place_by_id;
    struct intern strings;
};

/* Takes the events of Intel PT and ignores the rest. -EBADMSG, with no message, for nonsense. */
int pt_index_accept(struct pt_index *index, const struct event *event);
void pt_index_free(struct pt_index *index);

/* The thread's track at this time, or NULL. */
const struct pt_track *pt_index_track(const struct pt_index *index, uint32_t tid, uint64_t time);

/* The recording's time for a timing packet's. */
uint64_t pt_index_time(const struct pt_index *index, uint64_t tsc);

/* Why a call that began then has no trace, or NULL if its thread had a buffer. */
const char *pt_track_untraced(const struct pt_track *track, uint64_t time);

/* A loss that touches this stretch of time, or NULL. */
const struct pt_loss *pt_track_loss(const struct pt_track *track, uint64_t from, uint64_t to);
