/* Detecting work that is in step with the kernel's tick.
 *
 * CPU-time timers fire only at the tick, so such work is sampled at the same point of its cycle
 * each time. Any signal sent between ticks could interrupt a sleep. But a thread's stack can be
 * read then without its noticing, and a return address must be there as often as it is at ticks.
 *
 * One thread is watched at a time. A "slot" is a place in its stack that held a return address when
 * the watch began, and a "look" is one reading of the slots while the thread runs. */
#pragma once

#include "collect/collector.h"

enum {
    LOCKSTEP_SLOTS = 32,
    LOCKSTEP_LAG = 3,
    LOCKSTEP_WARNINGS = 8,
    LOCKSTEP_CLEARED = 16,
};

/* From /proc's schedstat. */
struct scheduled {
    uint64_t time;        /* of the reading */
    uint64_t ran, waited; /* nanoseconds on a CPU, and waiting for one */
    uint64_t turns;       /* on a CPU */
};

struct lockstep_watch {
    uint32_t pid, tid; /* 0: none */
    char name[16];
    uint64_t began;
    /* Opening these for each look would cost more than collecting the samples does. */
    bool has_files;
    int memory_fd, schedstat_fd, own_schedstat_fd;
    struct scheduled at_start, latest;
    struct scheduled own; /* the collector's thread, at the latest look */

    uint32_t slot_count;
    struct lockstep_slot {
        uint64_t address, value;
        /* Each look is paired with a sample. These count the pairs by which of the two saw it. */
        uint32_t both, only_sample, only_look;
    } slots[LOCKSTEP_SLOTS];

    uint32_t recent[LOCKSTEP_LAG]; /* for the latest samples, a bit for each slot that they saw */
    uint32_t samples, samples_at_look;
    uint32_t looks, tries;
};

/* A zeroed one is ready. */
struct lockstep {
    struct lockstep_watch watch;
    uint64_t next_watch, next_look;
    uint32_t warned[LOCKSTEP_WARNINGS], warning_count; /* processes */
    /* Threads in which a watch has lately found nothing, each at its ID modulo their number. */
    struct lockstep_cleared {
        uint32_t tid;
        uint64_t until; /* when it may be watched again */
    } cleared[LOCKSTEP_CLEARED];
};

void lockstep_see_sample(struct lockstep *lockstep, const struct capture *capture, uint64_t time);

/* After a pass: look at the watched thread, and emit a warning once the bias is certain. Returns
 * the nanoseconds after which it wants to be called again, or UINT64_MAX. */
uint64_t lockstep_look(struct lockstep *lockstep, struct output *out);

/* End the watch, if there is one, and close its files. */
void lockstep_end_watch(struct lockstep *lockstep);
