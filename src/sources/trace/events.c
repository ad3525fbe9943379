/* Copying a ring's events into the recording, and accounting for every one that is missing.
 *
 * The cycle counter is converted to CLOCK_MONOTONIC_RAW between readings of both that are a second
 * apart, so no error builds up. */
#include "os/clock.h"
#include "os/procfs.h"
#include "sources/trace/source.h"

#define FULL "a thread's buffer was full, or an event larger than a 16th of it: raise its size"
#define OVERWRITTEN "the flight recorder keeps only the newest"
#define UNKNOWN "their tracepoints could not be defined, or the program changed their bytes"
#define CORRUPT "a program overwrote a trace buffer, and its later events are not counted"

struct draining {
    struct tracing *t;
    struct traced_ring *ring;
    struct lane *lane;
    const struct catalog *catalog;
    uint64_t unusable;
};

static bool select_stream(const struct draining *d, uint64_t time)
{
    return !output_failed(d->t->out, trace_writer_select(&d->t->writer, &d->lane->stream,
                                                         d->ring->pid, d->lane->owner.tid, time));
}

static void lose(const struct draining *d, const char *cause, uint64_t count, enum loss_kind what,
                 uint64_t time)
{
    uint32_t tid = d->lane->owner.tid;
    if (count && tid && select_stream(d, time))
        output_failed(d->t->out, trace_writer_discard(&d->t->writer, count, time));
    if (count)
        EMIT(d->t->out, EVENT_LOST, .lost = {cause, count, what, tid ? d->ring->pid : 0, tid});
}

/* How far a running total has passed what was accounted for. */
static uint64_t catch_up(uint64_t *accounted, uint64_t total)
{
    uint64_t more = total > *accounted ? total - *accounted : 0;
    *accounted += more;
    return more;
}

static void announce(const struct draining *d, uint32_t tid, const char name[16])
{
    struct traced_ring *ring = d->ring;
    if (tid == ring->announced && !ring->is_unknown &&
        !strncmp(ring->name, name, sizeof ring->name - 1))
        return;
    ring->is_unknown = false;
    ring->announced = tid;
    memmove(ring->name, name, sizeof ring->name - 1);
    EMIT(d->t->out, EVENT_TRACED_THREAD, .thread = {ring->pid, tid, ring->name});
}

static void on_marker(struct draining *d, const uint8_t *record)
{
    struct chunk_marker marker;
    struct lane *lane = d->lane;
    memcpy(&marker, record, sizeof marker);
    uint64_t time = calibration_time(&d->t->calibration, marker.header.time);
    struct ring_owner owner = marker.owner;
    if (owner.tid != d->ring->announced || d->ring->is_unknown)
        announce(d, owner.tid, owner.name);

    /* What is missing came before the marker, and so most likely from the owner before it. */
    if (!lane->owner.tid)
        lane->owner = owner;
    lose(d, OVERWRITTEN, catch_up(&lane->written, marker.written), LOSS_BY_OVERWRITING, time);
    lose(d, FULL, catch_up(&lane->dropped, marker.dropped), LOSS_OF_TRACED, time);
    lane->owner = owner;
    select_stream(d, time);
}

static inline const struct shape *shape_of(const struct draining *d, uint64_t key)
{
    return catalog_find(d->catalog, map_get(&d->t->shape_by_key, key) ?: shapes_define(d->t, key));
}

/* Most are a word or two, which a call would take longer over. */
static inline uint8_t *copy_fields(uint8_t *out, const uint8_t *in, size_t size)
{
    if (size - 8 > 8)
        return mempcpy(out, in, size);
    memcpy(out, in, 8);
    memcpy(out + size - 8, in + size - 8, 8);
    return out + size;
}

/* A span's two events share the low bits of its first tick. Returns the size written. */
static inline size_t convert(const struct draining *d, enum phase phase,
                             const struct traced_header *header, const uint8_t *in, uint8_t *out)
{
    size_t size = header->size - sizeof *header;
    uint64_t begun = header->time;
    if (phase != PHASE_END) {
        memcpy(copy_fields(out, in, size), &begun, sizeof(uint32_t));
        return size + (phase == PHASE_BEGIN ? sizeof(uint32_t) : 0);
    }
    if (size < sizeof begun)
        return 0;
    begun = traced_load(in);
    uint64_t duration = calibration_between(&d->t->calibration, begun, header->time);
    copy_fields(out + sizeof(uint32_t), in, size);
    memcpy(out, &begun, sizeof(uint32_t));
    memcpy(out + sizeof(uint32_t), &duration, sizeof duration);
    return size + sizeof(uint32_t);
}

/* The fields are checked in our own copy, where the program cannot change them. */
static inline bool copy_event(const struct draining *d, const struct traced_header *header,
                              const uint8_t *in)
{
    struct tracing *t = d->t;
    const struct shape *shape = shape_of(d, shape_key(header, 0));
    uint64_t time = calibration_time(&t->calibration, header->time);
    int err = 0;
    uint8_t *out = shape ? trace_writer_reserve(&t->writer, time, &err) : NULL;
    if (!out)
        return output_failed(t->out, err);

    size_t size = convert(d, shape->phase, header, in, out);
    if (shape->varies) {
        struct cursor fields = cursor_over(out, size);
        uint32_t empty = shape_skip(shape, &fields);
        if (fields.overrun || cursor_left(&fields) ||
            (empty && !(shape = shape_of(d, shape_key(header, empty)))))
            return false;
    } else if (size != shape->size) {
        return false;
    }
    trace_writer_commit(&t->writer, shape->id, time, size);
    return true;
}

static bool copy_records(struct draining *d, const uint8_t *at, size_t left)
{
    struct traced_header header;
    if (d->lane->stream)
        select_stream(d, 0);
    for (; left >= sizeof header && !d->t->out->error; at += header.size, left -= header.size) {
        memcpy(&header, at, sizeof header);
        if (header.size < sizeof header || header.size > left)
            return false;
        if (header.number == MARKER_NUMBER && header.size == sizeof(struct chunk_marker)) {
            on_marker(d, at);
            continue;
        }
        if (!d->lane->stream)
            return false;
        if (d->ring->is_unknown)
            announce(d, d->ring->announced, d->ring->name);
        d->lane->written++;
        d->unusable += !copy_event(d, &header, at + sizeof header);
    }
    return !left || d->t->out->error;
}

static void drain_lane(struct draining *d)
{
    struct chunk_reader *reader = &d->lane->reader;
    if (reader->corrupt)
        return;
    uint64_t dropped = reader->ring->dropped, newest = reader->ring->sequence;
    const uint8_t *data;
    size_t size;
    for (int i = 0; i < CHUNKS_MAX && chunks_hold(reader, newest, &data, &size); i++) {
        reader->corrupt = !copy_records(d, data, size);
        if (!chunks_release(reader))
            break;
    }

    dropped = catch_up(&d->lane->dropped, dropped);
    /* At the time of the last event, since the ring may have later ones already. */
    lose(d, UNKNOWN, d->unusable, LOSS_OF_TRACED, 0);
    if (reader->corrupt)
        EMIT(d->t->out, EVENT_UNSAMPLED, .unsampled = {0, 0, CORRUPT});
    else
        lose(d, FULL, dropped, LOSS_OF_TRACED, 0);
}

/* Nothing announces a new name, so /proc is asked now and then. */
static void refresh_name(const struct draining *d)
{
    char name[16];
    struct traced_ring *ring = d->ring;
    if (ring->abandoned || !ring->announced || d->t->out->time - ring->name_checked < NS_PER_S / 2)
        return;
    ring->name_checked = d->t->out->time;
    if (proc_thread_name(ring->pid, ring->announced, name))
        announce(d, ring->announced, name);
}

void trace_events_drain(struct tracing *t, struct traced_ring *ring)
{
    struct draining d = {t, ring, .catalog = writer_catalog(t->writer.writer)};
    uint64_t before = ring->lanes[0].written;
    ring->is_draining = true;
    for (d.lane = ring->lanes; d.lane < ring->lanes + LANES; d.lane++, d.unusable = 0)
        drain_lane(&d);
    output_failed(t->out, trace_writer_flush(&t->writer));
    ring->is_draining = false;
    if (ring->lanes[0].written != before)
        refresh_name(&d);
}
