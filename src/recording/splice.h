/* The consumer that joins the pieces of a long recording into one stream of events.
 *
 * Each piece is whole by itself: it has a beginning and an end, numbers its definitions from 1,
 * counts CPU time from its own start, and repeats what still holds, such as its processes. */
#pragma once

#include <stdbool.h>

#include "base/intern.h"
#include "events/schema.h"

/* Set the first two fields, with splice_accept() for the consumer, and leave the rest zero. */
struct splice {
    struct consumer consumer;
    struct consumer *to;
    bool is_last_piece; /* set this before each piece */

    bool has_begun;
    uint64_t piece_begin;
    struct map repeatable; /* the checksums of the events that a later piece may repeat */
    /* How many things of each kind were defined before this piece, and up to now. */
    uint32_t earlier[NUMBERED_KINDS], defined[NUMBERED_KINDS];
    /* A system call keeps one number through all pieces, so that it has one row in a report. */
    struct intern call_texts;
    struct map call_by_texts;
    VEC(uint32_t) calls; /* by their numbers in this piece, less one */
    /* Nanoseconds by process ID, before this piece and up to now. */
    struct map earlier_cpu, cpu;
    uint64_t earlier_system, system;
    VEC(uint8_t) scratch;
};

int splice_accept(struct consumer *self, const struct event *event);
void splice_free(struct splice *splice);
