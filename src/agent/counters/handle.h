/* A handle (struct ownperf_counters), and each thread's part in it. The values come from one of two
 * sources: perf events that each thread opens for itself (own.h), or a leader's (shared.h). */
#pragma once

#include <ownperf/counters.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "agent/signal_safety.h"

/* A source embeds this at the start of its own state for a thread. */
struct counters_thread {
    struct ownperf_counters *counters;
    struct ownperf_inline_slot *slots; /* one per event, zeroed; a source may fill them */
    struct thread_regions *regions;
    struct counters_table *table;
    pid_t process, id;
    unsigned gaps; /* counts the gaps that only one read reports, so that regions see them too */
    LIST_ENTRY(counters_thread) link;
};

struct counters_source {
    /* On the thread itself, whose state is zeroed but for the fields above. */
    int (*start)(struct counters_thread *thread);
    /* On any thread. In a forked child `mapped` is false: it has no perf pages to unmap. */
    void (*stop)(struct counters_thread *thread, bool mapped);
    /* Read what the inline code could not. Signals: safe. Threads: the owner only. */
    int (*read)(struct counters_thread *thread, size_t first, size_t count, uint64_t *values);
    struct ownperf_event_info (*describe)(const struct counters_thread *thread, size_t event);
    void (*free)(struct ownperf_counters *counters);
    /* NULL, or 0 if the thread is being counted, and else why not, with a message. */
    int (*check)(struct counters_thread *thread);
};

/* A source embeds this at the start of its own handle. */
struct ownperf_counters {
    struct ownperf_inline_handle head;
    const struct counters_source *source;
    size_t thread_size; /* of the source's state for a thread */
    size_t index;
    const char *names[OWNPERF_EVENTS_MAX];
    struct regions *regions;
    LIST_HEAD(, counters_thread) threads;
};

struct counters_table {
    struct ownperf_inline_slot slots[OWNPERF_COUNTERS_MAX][OWNPERF_EVENTS_MAX];
    struct counters_thread *threads[OWNPERF_COUNTERS_MAX];
    unsigned exit_rounds;
};

/* Admit a handle with `head.count`, `source`, `thread_size` and `names` set. After that,
 * ownperf_counters_close() frees it. */
int counters_register(struct ownperf_counters *counters);

/* Copy and check a caller's options, which may be NULL. */
int counters_take_options(struct ownperf_counters_options *options,
                          const struct ownperf_counters_options *given);

/* Names that libownperf adds when it is loaded, or NULL. */
extern const struct vendor_names *counters_vendor;

/* NULL unless the calling thread is prepared. Signals: safe. */
static inline struct counters_thread *counters_this_thread(const struct ownperf_counters *counters)
{
    const struct counters_table *table = (struct counters_table *)ownperf_inline_table;
    return table ? table->threads[counters->index] : NULL;
}

/* Holds the one lock, which guards the lists of handles, threads and regions. No read takes it. */
#define COUNTERS_LOCKED \
    scoped(counters_unlock) __attribute__((unused)) int locked_ = counters_lock()
int counters_lock(void);
void counters_unlock(const int *state);

/* regions.c: each of these needs that lock. */

/* The thread has ended. Its rows stay. */
void regions_leave(struct counters_thread *thread);

/* Once every thread has left: drop the rows, or the regions too. */
void regions_clear(struct ownperf_counters *counters);
void regions_free(struct ownperf_counters *counters);
