/* The sampler thread's half of a wall-clock profile: the records of waits that it writes into a
 * ring for the collector.
 *
 * A tick stands for the time since the one before. A sleep gets a record when a tick first finds it
 * and when one finds it over, so the ticks in between cost nothing. */
#pragma once

#include "agent/ring/ring.h"
#include "base/vec.h"
#include "sources/wall/monitor.h"

enum wait_record_type {
    WAIT_TICK = 1,  /* a bare record: the sleeps not recorded as over lasted until its time */
    WAIT_ASLEEP,    /* the thread has been asleep for `weight`; this ends its previous sleep */
    WAIT_AWAKE,     /* its sleep lasted `weight` beyond the previous tick */
    WAIT_PREEMPTED, /* for `weight` in all */
    WAIT_GONE,
};

struct wait_record {
    struct record header;
    uint32_t pid, tid;
    uint64_t weight;
    /* For WAIT_ASLEEP. */
    struct sleep_point point;
    uint64_t stack_bytes; /* 0: it woke during the copy */
    /* A copy of Python's frames may follow the stack, as in a channel's records. */
    uint8_t stack[];
};

struct wait_ring {
    struct ring_control control;
    struct ring ring;
    int doorbell; /* an eventfd */
    _Atomic bool has_rung;
    _Atomic uint64_t lost;

    /* The sampler thread's. */
    uint64_t period, stack_bytes;
    VEC(uint32_t) waiting; /* threads with a record that there was no room for */
    struct python_reader *python;
    bool is_behind; /* a sleep that is over has not been recorded as such */
};

/* Call wait_ring_close() whether or not this succeeds. */
int wait_ring_open(struct wait_ring *ring, uint32_t rate, uint64_t stack_bytes);
void wait_ring_close(struct wait_ring *ring);

/* In this order at each tick. */
void wait_ring_thread_ran(struct wait_ring *ring, struct thread_monitor *monitor,
                          struct watched_thread *watch, const struct run_counts *more);
/* Record the sleeps that are going on once more, now that their Python frames can be read. */
void wait_ring_renew_sleeps(struct wait_ring *ring, struct thread_monitor *monitor,
                            struct watched_process *process);
void wait_ring_end_tick(struct wait_ring *ring, struct thread_monitor *monitor);
