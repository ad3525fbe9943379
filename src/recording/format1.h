/* Reading format 1. All that sets it apart from today's format is here: which fields its events
 * have, and a consumer that turns them into today's events, so that no other reader need know. */
#pragma once

#include "base/map.h"
#include "events/event.h"

/* How many of today's fields a kind had in format 1. Negative if it did not exist. */
int format1_field_count(unsigned kind);

/* Whether no later format has this kind. */
bool is_only_in_format1(unsigned kind);

/* Set the first two fields, with format1_accept() for the consumer, and leave the rest zero. */
struct format1_upgrade {
    struct consumer consumer;
    struct consumer *to;
    /* In format 1 a wait's stack ends in a marker. These hold the state that each marker stands
     * for, and for a stack also its parent, in the high half. */
    struct map marker_functions, marker_frames, marker_stacks;
};

int format1_accept(struct consumer *self, const struct event *event);
void format1_free(struct format1_upgrade *upgrade);
