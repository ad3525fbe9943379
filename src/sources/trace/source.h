/* The collector's end of a trace session: a shared folder in which each of the program's threads
 * has a ring of traced events (agent/trace/protocol.h). The rings are emptied straight into the
 * recording's streams, so their events pass through neither the merge by time nor the consumers.
 *
 * Any byte that a program can write may be wrong. */
#pragma once

#include "agent/trace/protocol.h"
#include "base/intern.h"
#include "collect/channel_folder.h"
#include "os/calibration.h"
#include "recording/trace_writer.h"
#include "sources/source.h"

#define TRACE_INTERVAL_MIN NS_PER_MS

/* One of the LANES parts of a thread's ring, each with a stream in the recording. */
struct lane {
    struct chunk_reader reader;
    uint32_t stream;
    struct ring_owner owner;
    /* Events accounted for, to compare with what the ring says of itself. */
    uint64_t written, dropped;
};

struct traced_ring {
    uint32_t number, pid;
    bool is_pooled; /* `number` is then its slot */
    bool pid_is_foreign;
    uint64_t first_seen, name_checked;
    struct ring_file *file; /* NULL until it has appeared */
    size_t bytes;
    struct lane lanes[LANES];
    char name[16]; /* as last announced */
    uint32_t announced;
    bool abandoned, is_draining;
    bool is_unknown; /* to this piece, since its thread had ended when that began */
};

struct tracing {
    struct source source;
    struct ownperf_recording_options options; /* with the defaults filled in */
    struct output *out;
    struct channel_folder folder;
    struct trace_control *session;
    bool is_flight_recorder;
    bool mappings_hold_locks; /* a file in the folder stays locked for as long as it is mapped */

    VEC(struct traced_ring) rings;
    uint32_t rings_seen, snapshots_taken;
    uint64_t ringless, interval, next_sweep;

    int pool_fd;
    uint64_t slot_bytes;
    uint32_t slot_count, slots_made_ready;

    int sites_fd;
    uint64_t sites_listed; /* bytes of the file */
    struct intern sites, definitions;
    struct map shape_by_key; /* to an ID */

    struct calibration calibration;
    struct trace_writer writer;
};

/* source.c */

extern const struct source_type trace_source;

/* The one among a set of sources, or NULL. */
struct tracing *tracing_of(const struct source_set *set);

/* rings.c */

uint64_t trace_poll(struct source *self, struct collector *c, bool all);
void trace_begin_piece(struct source *self, struct collector *c);
void trace_stop(struct source *self, struct collector *c);
void trace_release_ring(struct tracing *t, struct traced_ring *ring);

/* snapshot_signal.c. A NULL session is the one that the process has joined. */
int snapshot_signal_start(int number, struct trace_control *session);
void snapshot_signal_stop(void);

/* shapes.c */

/* Emit the sites that have been added. Only `finally` are gaps passed over. */
void shapes_list_sites(struct tracing *t, bool finally);

/* A key is an event's first word, with the mask of its empty strings in place of its size. */
static inline uint64_t shape_key(const struct traced_header *header, uint16_t empty)
{
    return header->number | (uint64_t)empty << 32 | (uint64_t)header->tag << 48;
}

/* Returns the ID, or SHAPES_MAX + 1 if there is none. */
uint32_t shapes_define(struct tracing *t, uint64_t key);

/* events.c: write what a ring holds. */
void trace_events_drain(struct tracing *t, struct traced_ring *ring);
