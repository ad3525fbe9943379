/* A thread's CPU time and context switches without a system call.
 *
 * The kernel rewrites a software event's page whenever the thread is switched in. While the page's
 * lock word stands still, the thread has not left its CPU: it has had no switch, and its CPU time
 * has advanced as the cycle counter has. When the word moves, the kernel is asked once. The word
 * also moves when other events come and go, so it is never itself taken as a count. */
#pragma once

#include <ownperf/counters.h>

#include "agent/counters/event_fd.h"

/* Nanoseconds per tick, times 2^32, and the number of ticks that it was measured over, which is
 * also as far as it is trusted. A rate of 0 means that the ticks are of no use. */
struct tick_rate {
    uint64_t rate, span;
};

struct on_cpu {
    struct event_fd fd;                      /* a task-clock event */
    const struct perf_event_mmap_page *page; /* NULL if it could not be mapped */
    /* If the program closes `fd`, another event takes its place. The page stays the first one's. */
    uint64_t carried; /* the clock when the present event began */
    int flags;        /* OWNPERF_GAP if `carried` may be short */
    struct tick_rate ticks;
    /* The "anchor": the clock as of `tick`, which was at `raw_ns`, valid while the lock word is
     * `lock`. */
    uint64_t clock, tick, raw_ns;
    uint32_t lock;
    bool anchored;
};

/* Whether the lock word moves at a switch, which no document promises. Sleeps to find out. */
bool on_cpu_works(void);

/* Spins for a tenth of a millisecond. */
struct tick_rate on_cpu_measure_ticks(void);

/* Returns a negative errno value and sets no message. */
int on_cpu_open(struct on_cpu *watch, struct tick_rate ticks);
void on_cpu_close(struct on_cpu *watch, bool mapped);

/* Read the clock and set the slot up for the next reads. Returns flags or a negative errno value,
 * and sets no message.
 * Signals: safe, if a call that interrupts another is `nested`. Threads: the owner only. */
int on_cpu_clock(struct on_cpu *watch, struct ownperf_inline_slot *slot, bool nested,
                 uint64_t *value);

/* Let the slot answer `value` for as long as the lock word is `lock`. */
void on_cpu_hold(const struct on_cpu *watch, struct ownperf_inline_slot *slot, uint32_t lock,
                 uint64_t value);

static inline uint32_t on_cpu_lock(const struct on_cpu *watch)
{
    return watch->page ? *(const volatile uint32_t *)&watch->page->lock : 0;
}

/* An event's first page, or NULL, as at the limit on locked memory. */
const struct perf_event_mmap_page *event_page_map(int fd);
void event_page_unmap(const struct perf_event_mmap_page *page);
