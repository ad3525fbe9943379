/* Fork handlers are registered at load, never at first use. A fork() that has begun passes over
 * those that come after it, and its child would find the first user's lock taken for ever. */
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

/* For a lock that may never come free. Not by pthread_mutex_clocklock(), of which TSan knows
 * nothing: in a program built with it, each fork would be reported for the unlock that follows. */
static inline bool fork_lock_within(pthread_mutex_t *lock, int seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    return pthread_mutex_timedlock(lock, &deadline) == 0;
}
