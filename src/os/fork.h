/* Keeping our locks usable across fork().
 *
 * Fork handlers are registered at load, never at first use. A fork() that has already begun skips
 * handlers that are registered meanwhile, and its child would find their locks held for ever. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

/* Constructors' priorities. The locks of a later one are taken first. */
#define FORK_ORDER_CORE 101
#define FORK_ORDER_LIBRARY 102

/* We allocate under our locks, so an allocator must have set up its own handlers before ours. */
static inline int fork_follow(void (*before)(void), void (*in_parent)(void), void (*in_child)(void))
{
    void *volatile first = malloc(1);
    free(first);
    return pthread_atfork(before, in_parent, in_child);
}

/* Take a lock that may never come free. This avoids pthread_mutex_clocklock(), which TSan does not
 * know: in a program built with TSan, the unlock after each fork would be reported. */
static inline bool fork_lock_within(pthread_mutex_t *lock, int seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    return pthread_mutex_timedlock(lock, &deadline) == 0;
}
