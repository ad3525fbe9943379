/* The one time base of every recording: CLOCK_MONOTONIC_RAW, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* 0 if the clock is gone, as a process's CPU clock may be. Signals: safe. */
static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec t;
    return clock_gettime(clock, &t) ? 0 : t.tv_sec * NS_PER_S + t.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC_RAW);
}

static inline struct timespec clock_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / NS_PER_S), .tv_nsec = (long)(ns % NS_PER_S)};
}

static inline uint64_t clock_from_timeval(struct timeval t)
{
    return t.tv_sec * NS_PER_S + t.tv_usec * 1000;
}

/* The CPU clock of a thread of this process, which glibc gives only for a pthread_t. */
static inline clockid_t clock_of_thread(uint32_t tid)
{
    return (clockid_t)(~tid << 3 | 6);
}
