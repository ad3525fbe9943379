/* The sampler thread's half of a wall-clock profile: what it notes in a ring for the collector.
 *
 * A tick stands for the time since the one before. A sleep is noted when a tick first finds it and
 * when one finds it over, so the ticks in between cost nothing. */
#pragma once

#include "agent/ring/ring.h"
#include "base/vec.h"
#include "sources/wall/roster.h"

enum note_type {
    NOTE_TICK = 1,  /* a bare record: the sleeps not noted as over lasted until its time */
    NOTE_ASLEEP,    /* the thread has been asleep for `weight`; this ends its previous sleep */
    NOTE_AWAKE,     /* its sleep lasted `weight` beyond the previous tick */
    NOTE_PREEMPTED, /* for `weight` in all */
    NOTE_GONE,
};

struct note {
    struct record header;
    uint32_t pid, tid;
    uint64_t weight;
    /* For NOTE_ASLEEP. */
    struct sleep_point point;
    uint64_t stack_bytes; /* 0: it woke during the copy */
    uint8_t stack[];
};

struct notes {
    struct ring_control control;
    struct ring ring;
    int doorbell; /* an eventfd */
    _Atomic bool has_rung;
    _Atomic uint64_t lost;

    /* The sampler thread's. */
    uint64_t period, stack_bytes;
    VEC(uint32_t) waiting; /* threads with a note that there was no room for */
    bool is_behind;        /* a sleep that is over has not been noted as such */
};

/* Call notes_close() whether or not this succeeds. */
int notes_open(struct notes *notes, uint32_t rate, uint64_t stack_bytes);
void notes_close(struct notes *notes);

/* In this order at each tick. */
void notes_moved(struct notes *notes, struct roster *roster, struct watch *watch,
                 const struct run_counts *more);
void notes_end_tick(struct notes *notes, struct roster *roster);
