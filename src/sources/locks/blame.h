/* Sharing the time that threads waited for one lock among those that held it meanwhile.
 *
 * Each moment of a wait goes to the holder that released the lock next. What remains after the last
 * release is the hand-off, in which the waiter wakes up, and goes to that last holder. So the blame
 * always adds up to the time waited.
 *
 * This is arithmetic alone. Calls must come in order of time. */
#pragma once

#include "agent/preload/locks/protocol.h"
#include "base/vec.h"

/* A thread at one moment. Its `tid` and `stack` are 0 where they are unknown. */
struct party {
    uint32_t tid, stack;
    uint64_t labels; /* the caller's number for them, or 0 */
};

struct lock_wait {
    struct party waiter;
    uint32_t owner; /* the thread that held the lock at the start, or 0 */
    uint64_t start, end;
    bool has_ended;
    uint64_t blamed_until;
    struct party holder; /* with the largest share so far */
    uint64_t holder_share;
    bool is_contention; /* and not a wait for a signal: see LOCK_SIGNAL */
};

/* Takes the results. */
struct blame_output {
    /* `weight` is the sum over all waiters, and so may be more than the interval is long. */
    void (*blame)(struct blame_output *self, const struct party *holder, uint64_t weight,
                  uint64_t from, uint64_t to);
    /* All of this wait's time has been blamed. */
    void (*wait)(struct blame_output *self, const struct lock_wait *wait);
};

struct blame_example {
    struct party holder;
    uint64_t duration;
};

/* A zeroed one is a mutex for which nobody waits. */
struct blame {
    bool is_semaphore;
    VEC(struct lock_wait) waits; /* open ones, and those that gave up since the last release */
    struct party last_holder;
    uint64_t last_release; /* its time, or 0 */
    bool last_was_signal;

    /* The latest short waits, which stand for those that are only counted. */
    VEC(struct blame_example) examples;
    uint64_t examples_added, draws;
};

/* These two return 0 or -ENOMEM. */
int blame_begin_wait(struct blame *blame, uint32_t tid, uint32_t owner, uint64_t start);
int blame_end_wait(struct blame *blame, const struct party *waiter, enum wait_outcome outcome,
                   uint64_t time, struct blame_output *out);

void blame_release(struct blame *blame, const struct party *holder, bool is_signal, uint64_t time,
                   struct blame_output *out);

/* The holder to blame for waits that were only counted. Over many calls, each comes up in
 * proportion to its blame for the examples. */
struct party blame_draw_holder(struct blame *blame);

/* No release will come for the waits that gave up. */
void blame_finish(struct blame *blame, struct blame_output *out);

void blame_free(struct blame *blame);
