/* A layout says which fields a kind of event has in one recording.
 *
 * Releases add kinds of event, and fields at the end of an event. So a recording declares, in an
 * EVENT_LAYOUT before the first use, the types of the fields of each kind that is not as it was in
 * format 1. A reader passes over what it does not know, and takes what is absent for zero or "". */
#pragma once

#include "recording/format.h"

enum {
    LAYOUT_FIELDS_MAX = 31
};

struct layout {
    bool is_defined;
    uint8_t known;                       /* how many of the class's fields it has */
    char unknown[LAYOUT_FIELDS_MAX + 1]; /* the types of those that follow them */
};

struct layouts {
    struct layout of[UINT8_MAX + 1]; /* by kind */
    uint64_t unknown_events;         /* that were passed over */
};

/* Those of a stream that has declared none. */
void layouts_init(struct layouts *layouts);

/* Whether a recording must declare this kind before it uses it. If so, fills in the event that
 * does, which points to `types`. */
bool layout_declaration(enum event_kind kind, char types[LAYOUT_FIELDS_MAX + 1],
                        struct event *declaration);

/* Decode the next event that a consumer should see. On entry event->time is that of the previous
 * event, or of the packet's beginning. Returns 1, 0 at the end of `in`, or -EBADMSG. */
int layouts_next(struct layouts *layouts, struct cursor *in, struct event *event);
