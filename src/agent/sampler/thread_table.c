#include "agent/sampler/thread_table.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/clock.h"

void thread_table_add(struct thread_table *table, struct sampled_thread *thread, uint32_t tid)
{
    thread->tid = tid;
    thread->timer = -1;
    LIST_INSERT_HEAD(&table->buckets[tid % THREAD_BUCKETS], thread, link);
    table->count++;
}

void thread_table_remove(struct thread_table *table, struct sampled_thread *thread)
{
    thread_delete_timer(thread);
    LIST_REMOVE(thread, link);
    table->count--;
}

struct sampled_thread *thread_table_find(const struct thread_table *table, uint32_t tid)
{
    struct sampled_thread *thread = LIST_FIRST(&table->buckets[tid % THREAD_BUCKETS]);
    while (thread && thread->tid != tid)
        thread = LIST_NEXT(thread, link);
    return thread;
}

struct sampled_thread *thread_table_next(const struct thread_table *table,
                                         const struct sampled_thread *previous)
{
    struct sampled_thread *next = previous ? LIST_NEXT(previous, link) : NULL;
    size_t bucket = previous ? previous->tid % THREAD_BUCKETS + 1 : 0;
    while (!next && bucket < THREAD_BUCKETS)
        next = LIST_FIRST(&table->buckets[bucket++]);
    return next;
}

clockid_t thread_clock(uint32_t tid, enum thread_clock which)
{
    return (clock_of_thread(tid) & ~3) | (clockid_t)which;
}

/* The timers are made by raw system calls, since glibc's timer_create() may allocate. */
bool thread_create_timer(struct sampled_thread *thread, const struct timer_setting *setting)
{
    int timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                             .sigev_signo = setting->signal,
                             .sigev_value.sival_ptr = setting->value,
                             ._sigev_un._tid = (pid_t)thread->tid};
    if (syscall(SYS_timer_create, thread_clock(thread->tid, setting->clock), &event, &timer))
        return false;
    thread->timer = timer;
    if (!setting->period)
        return true;

    /* A random phase gives a thread that is shorter than the period its fair chance. */
    uint64_t first = 1 + clock_now() * UINT64_C(0x9e3779b97f4a7c15) % setting->period;
    struct itimerspec times = {clock_timespec(setting->period), clock_timespec(first)};
    thread_set_timer(thread, 0, &times, NULL);
    return true;
}

void thread_delete_timer(struct sampled_thread *thread)
{
    if (thread->timer >= 0)
        syscall(SYS_timer_delete, thread->timer);
    thread->timer = -1;
}

void thread_set_timer(const struct sampled_thread *thread, int flags,
                      const struct itimerspec *times, struct itimerspec *old)
{
    if (thread->timer >= 0)
        syscall(SYS_timer_settime, thread->timer, flags, times, old);
}
