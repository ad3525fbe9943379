/* The list in kinds.h as tables, for code that treats all kinds of event alike. A kind's class says
 * how it is stored. Its role says what it defines and refers to, which is what one must know to
 * give a consumer that joins late a whole stream, or to join two streams into one. */
#pragma once

#include <stddef.h>

#include "events/event.h"

/* The values are stored, in an EVENT_LAYOUT. A new one needs a new format version. */
enum field_type {
    FIELD_U8 = 'b',
    FIELD_U32 = 'u',
    FIELD_U64 = 'q',
    FIELD_ADDRESS = 'x',
    FIELD_S64 = 'l',
    FIELD_STRING = 's',
    FIELD_IDS = 'I',
    FIELD_WORDS = 'W',
    /* These two are not stored, and so end a list of fields. */
    FIELD_FLAG = 0,
    FIELD_RULES = 0,
};
#define FIELD_TYPES "buqxlsIW"

struct field {
    enum field_type type; /* 0 ends a list */
    uint32_t offset;      /* in struct event */
    const char *name;
};

struct event_class {
    const char *name;   /* NULL: there is no such kind */
    struct event blank; /* what a decoder starts from */
    struct field fields[13];
};

extern const struct event_class event_classes[EVENT_KINDS];

/* The kind under which an event is stored: for a sample, the shortest form that holds it. */
static inline enum event_kind event_stored_kind(const struct event *event)
{
    const struct event_sample *s = &event->sample;
    if (event->kind != EVENT_SAMPLE)
        return event->kind;
    if (s->measure == MEASURE_SAMPLED && !s->state && !s->duration) {
        if (s->uncovered)
            return EVENT_UNCOVERED;
        return s->labels && *s->labels ? EVENT_LABELLED_SAMPLE : EVENT_PLAIN_SAMPLE;
    }
    if (s->measure == MEASURE_OFF_CPU && s->state == RUN_BLOCKED)
        return EVENT_WAIT;
    if (s->measure == MEASURE_OFF_CPU && s->state == RUN_PREEMPTED)
        return EVENT_PREEMPTION;
    return EVENT_SAMPLE;
}

/* The things that are numbered. */
enum numbered {
    NUMBERED_NOTHING,
    NUMBERED_MODULE,
    NUMBERED_FUNCTION,
    NUMBERED_FRAME,
    NUMBERED_STACK,
    NUMBERED_SYSCALL,
    NUMBERED_KINDS
};

/* A uint32_t in an event that names such a thing, or none if it is 0. */
struct reference {
    enum numbered what;
    size_t offset;
};

/* The feature that an event belongs to. */
enum event_topic {
    TOPIC_GENERAL,
    TOPIC_WAITS,
    TOPIC_TRACING,
    TOPIC_SYSCALLS,
    TOPIC_PT,
    TOPIC_HEAP,
    TOPIC_FILE, /* no source emits these */
};

struct event_role {
    enum {
        ROLE_PASSES,  /* it matters only to the consumers that are there at its time */
        ROLE_STANDS,  /* it holds until its process, or else the recording, ends */
        ROLE_DEFINES, /* its subject */
        ROLE_AMENDS,  /* the definition of its subject */
    } role;
    struct reference subject, uses[2];
    size_t pid, tid;        /* offsets of the IDs of the process or thread that it is about, or 0 */
    enum event_topic topic; /* read it through event_topic() */
};

extern const struct event_role event_roles[EVENT_KINDS];

enum event_topic loss_topic(enum loss_kind what);

static inline enum event_topic event_topic(const struct event *event)
{
    switch (event->kind) {
    case EVENT_SAMPLE:
        return event->sample.measure == MEASURE_OFF_CPU ? TOPIC_WAITS : TOPIC_GENERAL;
    case EVENT_MEASURE:
        return event->measure.id < MEASURE_FIRST_FREE ? TOPIC_WAITS : TOPIC_GENERAL;
    case EVENT_LOST:
        return loss_topic(event->lost.what);
    default:
        return event_roles[event->kind].topic;
    }
}

static inline uint32_t *event_number(const struct event *event, size_t offset)
{
    return (uint32_t *)((const char *)event + offset);
}

static inline uint32_t event_pid(const struct event *event)
{
    size_t offset = event_roles[event->kind].pid;
    return offset ? *event_number(event, offset) : 0;
}

static inline uint32_t event_tid(const struct event *event)
{
    size_t offset = event_roles[event->kind].tid;
    return offset ? *event_number(event, offset) : 0;
}
