/* The threads that the sampler thread watches, and finding out cheaply which of them have run.
 *
 * To "look" at a thread is to read its scheduler counts from /proc. It has "moved" if they have
 * changed. One that has long been asleep is "idle", and is looked at only when its process's clock
 * shows that some thread has run. The rest are "active". Only the sampler thread may use a monitor.
 */
#pragma once

#include <sys/queue.h>
#include <time.h>

#include "agent/python/copy.h"
#include "base/map.h"
#include "collect/sampler.h"
#include "os/probe.h"

struct watched_thread {
    TAILQ_ENTRY(watched_thread) link; /* in its process's `active` or `idle` */
    struct watched_process *process;
    struct probe probe;
    struct run_counts counts;
    enum probed_state state;
    struct sleep_point point;
    uint64_t moved_at, looked_at;
    bool is_idle, is_own; /* is_own: it is one of the library's */

    /* These are for wait_ring.c. */
    bool wait_is_open;      /* the collector takes it to be asleep */
    bool is_stale;          /* that sleep is over, but there was no room to record it */
    bool is_waiting;        /* for room in the ring */
    uint64_t unsent;        /* the start of a sleep that there was no room to record, or 0 */
    uint64_t preempted;     /* time not yet recorded */
    uint64_t python_thread; /* where its PyThreadState was last found, or 0 */
};

TAILQ_HEAD(watched_threads, watched_thread);

struct watched_process {
    LIST_ENTRY(watched_process) link;
    uint32_t pid;
    clockid_t clock;
    struct watched_threads active, idle; /* idle: long asleep */
    size_t count, idle_count;
    uint64_t cpu;        /* the sum of its threads' */
    int64_t cpu_of_gone; /* what its clock has beyond that */
    unsigned mismatches; /* ticks in a row at which the two did not add up */
    bool has_run, needs_listing, awaits_exec;
    struct python_runtime python; /* zeroed unless it runs Python */
    bool is_python_new;           /* so the sleeps on record lack its frames */
};

struct thread_monitor {
    /* The thread has run since the last look, by `more`, and has a new `state`. */
    void (*moved)(struct thread_monitor *self, struct watched_thread *watch,
                  const struct run_counts *more);
    /* It has not. */
    void (*stayed)(struct thread_monitor *self, struct watched_thread *watch);

    struct probe_set probes;
    uint32_t only_pid; /* 0: any process may be added */
    struct sampler_tick tick;
    LIST_HEAD(, watched_process) processes;
    struct map by_pid, by_tid;
};

/* Those that add do nothing when out of memory, and may be called again. */

/* `awaits_exec`: leave it alone while it is a mere copy of its parent. */
struct watched_process *monitor_add_process(struct thread_monitor *monitor, uint32_t pid,
                                            bool awaits_exec);

/* Find and look at every thread that may have run. */
void monitor_poll(struct thread_monitor *monitor);

/* Where switch records say which threads have run: look at those alone, and at new processes. */
void monitor_look_at(struct thread_monitor *monitor, uint32_t pid, uint32_t tid);
void monitor_remove(struct thread_monitor *monitor, uint32_t tid);
void monitor_list_new(struct thread_monitor *monitor);

static inline struct watched_thread *monitor_find(const struct thread_monitor *monitor,
                                                  uint32_t tid)
{
    return (struct watched_thread *)map_get(&monitor->by_tid, tid);
}

void monitor_free(struct thread_monitor *monitor);
