/* The source of waits for locks, whose messages come from libownperf-locks.so: see
 * agent/preload/locks/protocol.h.
 *
 * A holder sends its stack only after it has released the lock, and by then the waiter may have
 * reported its end. So source.c turns messages into "steps", and keeps them in a queue until each
 * release before them has its stack. steps.c then works out the blame and emits the events. */
#pragma once

#include "base/intern.h"
#include "events/lock.h"
#include "sources/extensions.h"
#include "sources/locks/blame.h"
#include "sources/locks/names.h"

struct lock {
    uint64_t key;     /* in `lock_by_key` */
    uint32_t pid;     /* 0 if processes share it */
    unsigned users;   /* the places of threads that refer to it */
    uint64_t made_at; /* from which it has its name */
    enum lock_kind kind;
    char name[LOCK_NAME_MAX]; /* "" until the first wait */
    bool is_ours;             /* and not the program's, so it is left out */
    struct blame blame;
};

struct lock_step {
    enum {
        STEP_WAIT_BEGINS,
        STEP_WAIT_ENDS,
        STEP_RELEASE,
        STEP_SUMS,
        STEP_LAST, /* the lock's program has ended */
    } kind;
    struct lock *lock;
    uint64_t time;
    struct party party;
    bool awaits_stack;
    union {
        uint32_t owner;
        enum wait_outcome outcome;
        bool is_signal;
        struct lock_sums {
            uint64_t count, total, worst;
        } sums;
    };
};

struct lock_source {
    struct source source;
    uint8_t wait_measure, blame_measure;

    VEC(struct lock *) locks;
    struct map lock_by_key;
    size_t locks_after_pruning;
    struct map threads;      /* struct lock_thread, by ID */
    struct map has_library;  /* by process */
    VEC(uint32_t) lost_ends; /* the processes that have just dropped the end of a wait */
    unsigned warnings;

    /* A party's labels are the text of this number, less one and less `labels_forgotten`. */
    struct intern labels;
    uint64_t labels_forgotten;

    VEC(struct lock_step) steps;
    size_t next_step;
    uint64_t steps_removed; /* from the front, so that a step can keep a number */
    uint32_t unknown_holder_stack;
};

/* Take the queue's steps, up to a release whose stack may still come. */
void lock_steps_run(struct lock_source *s);
