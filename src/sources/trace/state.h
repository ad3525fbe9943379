/* What the parts of tracing.h share. Any byte that a program can write may be wrong. */
#pragma once

#include "agent/trace/protocol.h"
#include "base/intern.h"
#include "collect/host.h"
#include "os/calibration.h"
#include "recording/trace_writer.h"
#include "sources/trace/tracing.h"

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
    struct ownperf_recording_options options; /* with the defaults filled in */
    struct output *out;
    struct host host;
    struct trace_control *session;
    char variable[sizeof TRACE_VARIABLE + CHANNEL_PATH_MAX];
    bool handles_signal, mappings_hold_locks;

    VEC(struct traced_ring) rings;
    uint32_t rings_seen, snapshots_taken;
    uint64_t ringless, interval, next_sweep;

    int failures_fd; /* for struct join_failure, or -1 */
    uint32_t failures_reported;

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
