/* What each kind of event means to a consumer that joins late. */
#pragma once

#include <stddef.h>

#include "events/event.h"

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

struct event_role {
    enum {
        ROLE_PASSES,  /* it matters only to those who are there at its time */
        ROLE_STANDS,  /* it holds until its process, or else the recording, ends */
        ROLE_DEFINES, /* its subject */
        ROLE_AMENDS,  /* the definition of its subject */
    } role;
    struct reference subject, uses[2];
    size_t pid, tid; /* offsets of the IDs of the process or thread that it tells of, or 0 */
};

extern const struct event_role event_roles[EVENT_KINDS];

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
