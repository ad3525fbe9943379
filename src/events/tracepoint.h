/* Traced events: those of tracepoints and spans, which have streams of their own.
 *
 * A shape is one kind of traced event: its name and the types of its fields, as an EVENT_TRACEPOINT
 * defines them. A catalog holds the shapes of one recording. */
#pragma once

#include <ownperf/trace.h>

#include "base/cursor.h"
#include "base/vec.h"
#include "events/event.h"

/* The values are stored in recordings. Each kind's fields are listed. */
enum phase {
    PHASE_POINT = 0, /* the program's; counters */
    PHASE_BEGIN = 1, /* the program's; u32 span */
    PHASE_END = 2,   /* u32 span, as at its beginning; u64 duration; counters */
    /* The steps of a flow: a span that has an ID, and may pass from thread to thread. */
    PHASE_FLOW_BEGIN = 3, /* the program's, of which the last is u64 id */
    PHASE_HAND_OVER = 4,  /* u64 id, as have the next two */
    PHASE_TAKE_OVER = 5,
    PHASE_FLOW_END = 6,
    PHASE_VALUE = 7, /* f64 value */
    PHASES
};

static inline bool phase_is_of_flow(enum phase phase)
{
    return phase >= PHASE_FLOW_BEGIN && phase <= PHASE_FLOW_END;
}

static inline bool phase_is_of_span(enum phase phase)
{
    return phase != PHASE_POINT && phase != PHASE_VALUE;
}

enum {
    /* Counters are a u8 of flags and then a u64 each. */
    SHAPE_FIELDS_MAX = OWNPERF_TRACE_FIELDS_MAX + 1 + OWNPERF_EVENTS_MAX,
    SHAPES_MAX = UINT16_MAX,
    FIELD_NAME_MAX = 72,
    TYPE_COUNT = OWNPERF_INLINE_BLOB + 1,
};

/* By OWNPERF_INLINE_S8 and so on. The size is 0 where it varies. */
extern const struct field_kind {
    const char *name;
    uint8_t size;
} field_kinds[TYPE_COUNT];

struct shape {
    uint32_t id;
    enum phase phase;
    uint32_t size; /* of all fields, unless `varies` */
    bool varies, counted;
    uint8_t field_count, own_count, counter_count; /* `own` are the program's */
    uint8_t types[SHAPE_FIELDS_MAX];
    const char *name, *names[SHAPE_FIELDS_MAX];
    const char *counters[OWNPERF_EVENTS_MAX]; /* as they were named when opened */
    char text[];
};

/* A zeroed one is empty. */
struct catalog {
    VEC(struct shape *) shapes; /* by ID less one */
};

/* Takes an EVENT_TRACEPOINT. Returns -EBADMSG, with no message, if it makes no sense. */
int catalog_add(struct catalog *catalog, const struct event *event);
void catalog_free(struct catalog *catalog);

static inline const struct shape *catalog_find(const struct catalog *catalog, uint32_t id)
{
    return id - 1 < catalog->shapes.count ? catalog->shapes.at[id - 1] : NULL;
}

struct field_value {
    uint64_t bits;    /* a number, not extended; a blob's full size */
    const void *data; /* a string, or the `kept` bytes of a blob */
    size_t kept;
};

struct field_value field_read(struct cursor *in, int type);

/* Pass over an event's fields. Returns a bit for each that is an empty string. */
uint32_t shape_skip(const struct shape *shape, struct cursor *in);

struct traced {
    const struct shape *shape;
    uint32_t pid, tid;
    uint64_t time;
    const uint8_t *fields; /* checked against the shape */
    size_t size;
};

struct trace_consumer {
    int (*accept)(struct trace_consumer *self, const struct traced *event);
};

static inline uint64_t traced_load(const uint8_t *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint32_t traced_span(const struct traced *e)
{
    uint32_t span;
    memcpy(&span, e->fields + (e->shape->phase == PHASE_END ? 0 : e->size - sizeof span),
           sizeof span);
    return span;
}

static inline uint64_t traced_duration(const struct traced *e)
{
    return traced_load(e->fields + sizeof(uint32_t));
}

static inline uint64_t traced_flow_id(const struct traced *e)
{
    return traced_load(e->fields + e->size - sizeof(uint64_t));
}

static inline double traced_value(const struct traced *e)
{
    double value;
    memcpy(&value, e->fields, sizeof value);
    return value;
}

static inline uint64_t traced_counter(const struct traced *e, size_t index)
{
    return traced_load(e->fields + e->size - 8 * (e->shape->counter_count - index));
}

static inline uint8_t traced_counter_flags(const struct traced *e)
{
    return e->fields[e->size - 8 * e->shape->counter_count - 1];
}
