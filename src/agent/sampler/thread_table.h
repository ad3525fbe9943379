/* The threads that a sampler knows of, by ID, each with its CPU-time timer.
 *
 * Nothing here allocates: the table's owner embeds each entry in its own record of the thread.
 * Threads: every function needs the table's lock, unless no other thread can reach the table. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum {
    THREAD_BUCKETS = 64
};

struct sampled_thread {
    LIST_ENTRY(sampled_thread) link;
    uint32_t tid;
    int timer; /* the kernel's ID for it, or -1 */
};

/* A zeroed one is empty and unlocked. */
struct thread_table {
    pthread_mutex_t lock;
    size_t count;
    LIST_HEAD(, sampled_thread) buckets[THREAD_BUCKETS];
};

/* The thread begins without a timer. */
void thread_table_add(struct thread_table *table, struct sampled_thread *thread, uint32_t tid);

/* Also deletes the thread's timer. */
void thread_table_remove(struct thread_table *table, struct sampled_thread *thread);

/* NULL if the table has no such thread. */
struct sampled_thread *thread_table_find(const struct thread_table *table, uint32_t tid);

/* The first thread if `previous` is NULL, and NULL after the last. */
struct sampled_thread *thread_table_next(const struct thread_table *table,
                                         const struct sampled_thread *previous);

/* The loop's body may remove the current thread. */
#define EACH_THREAD(thread, table)                                                  \
    for (struct sampled_thread * (thread) = thread_table_next(table, NULL), *next_; \
         (thread) && (next_ = thread_table_next(table, thread), true); (thread) = next_)

/* Beside the scheduler's exact CPU clock, a thread has two that advance by whole ticks. The values
 * are the kernel's CPUCLOCK_PROF, CPUCLOCK_VIRT and CPUCLOCK_SCHED. */
enum thread_clock {
    THREAD_CLOCK_ALL_TICKS = 0,
    THREAD_CLOCK_USER_TICKS = 1,
    THREAD_CLOCK_EXACT = 2,
};

clockid_t thread_clock(uint32_t tid, enum thread_clock which);

struct timer_setting {
    enum thread_clock clock;
    uint64_t period; /* in nanoseconds of that clock; 0 leaves the timer disarmed */
    int signal;
    void *value; /* that the signal carries */
};

/* Give a timer to a thread that has none. False and errno on failure. */
bool thread_create_timer(struct sampled_thread *thread, const struct timer_setting *setting);

/* Does nothing if the thread has no timer. Signals: safe. */
void thread_delete_timer(struct sampled_thread *thread);

/* timer_settime(), or nothing if the thread has no timer. Signals: safe. */
void thread_set_timer(const struct sampled_thread *thread, int flags,
                      const struct itimerspec *times, struct itimerspec *old);
