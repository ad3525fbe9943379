/* A definition is an event that gives a number to a module, function, frame, stack or system call.
 * They are kept here, so that each subscriber (fanout.h) can be sent just those that it needs, when
 * it first needs them, under numbers of its own. */
#pragma once

#include "base/map.h"
#include "collect/output.h"
#include "collect/stacks.h"
#include "events/schema.h"
#include "recording/log.h"

union definition {
    struct {
        uint32_t offset, amended; /* in the log; the second is 0 if there is none */
    };
    struct {
        uint32_t parent, frame; /* of a stack */
    };
};

/* A zeroed one is empty. */
struct definitions {
    struct event_log log;
    struct defined {
        uint32_t forgotten; /* numbers up to this one */
        VEC(union definition) all;
    } of[NUMBERED_KINDS];
    uint32_t path[STACK_FRAMES_MAX];
};

/* One consumer's numbers. A zeroed one is empty. */
struct numbering {
    VEC(uint32_t) own[NUMBERED_KINDS]; /* beside `all` of the definitions; 0: not yet sent */
    uint32_t counts[NUMBERED_KINDS];
};

/* When the definitions are forgotten, or the consumer leaves. Its counts go on. */
void numbering_forget(struct numbering *numbering);

/* Take an event that defines or amends. */
int definitions_add(struct definitions *definitions, const struct event *event);

/* Take one that will not be asked for, since the collector forgets it before anyone joins. */
int definitions_skip(struct definitions *definitions, const struct event *event);

/* Give the event the consumer's numbers, after emitting the definitions that it lacks. False if
 * one has been forgotten, or the event amends something that the consumer has not been sent. */
bool definitions_translate(struct definitions *definitions, struct numbering *numbering,
                           struct output *out, struct event *event);

size_t definitions_bytes(const struct definitions *definitions);

/* Drop what collector_forget() makes the collector define again. */
void definitions_forget(struct definitions *definitions);
void definitions_free(struct definitions *definitions);
