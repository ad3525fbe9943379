/* The threads that the sampler thread watches, and finding out cheaply which of them have run.
 * Only that thread may use a roster. */
#pragma once

#include <sys/queue.h>
#include <time.h>

#include "base/map.h"
#include "collect/sampler.h"
#include "os/probe.h"

struct watch {
    TAILQ_ENTRY(watch) link; /* in its group's `lively` or `idle` */
    struct group *group;
    struct probe probe;
    struct run_counts counts;
    enum sighting sighting;
    struct sleep_point point;
    uint64_t moved_at, looked_at;
    bool is_idle, is_own; /* is_own: it is one of the library's */

    /* These are for notes.c. */
    bool wait_is_open, is_stale; /* the collector takes it to be asleep; wrongly */
    bool is_waiting;             /* for room in the ring */
    uint64_t unsent;             /* the start of a sleep that there was no room to tell of, or 0 */
    uint64_t preempted;          /* time not yet told of */
};

TAILQ_HEAD(watches, watch);

/* A process. */
struct group {
    LIST_ENTRY(group) link;
    uint32_t pid;
    clockid_t clock;
    struct watches lively, idle; /* idle: long asleep */
    size_t count, idle_count;
    uint64_t cpu;        /* the sum of its watches' */
    int64_t cpu_of_gone; /* what its clock has beyond that */
    unsigned doubts;     /* ticks in a row at which the two did not add up */
    bool has_stirred, needs_listing, awaits_exec;
};

struct roster {
    /* The thread has run since the last look, by `more`, and has a new `sighting`. */
    void (*moved)(struct roster *self, struct watch *watch, const struct run_counts *more);
    /* It has not. */
    void (*stayed)(struct roster *self, struct watch *watch);

    struct probing probing;
    uint32_t only_pid; /* 0: any process may be added */
    struct sampler_tick tick;
    LIST_HEAD(, group) groups;
    struct map by_pid, by_tid;
};

/* Those that add do nothing when out of memory, and may be called again. */

/* `awaits_exec`: leave it alone while it is a mere copy of its parent. */
struct group *roster_add_process(struct roster *roster, uint32_t pid, bool awaits_exec);

/* Find and look at every thread that may have run. */
void roster_poll(struct roster *roster);

/* For one who is told which threads run: look at those alone, and at new processes. */
void roster_look_at(struct roster *roster, uint32_t pid, uint32_t tid);
void roster_remove(struct roster *roster, uint32_t tid);
void roster_meet_new(struct roster *roster);

static inline struct watch *roster_find(const struct roster *roster, uint32_t tid)
{
    return (struct watch *)map_get(&roster->by_tid, tid);
}

void roster_free(struct roster *roster);
