/* Reading a clock, for the subcommands that time things. */
#pragma once

#include <time.h>

static inline double clock_seconds(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline double now(void)
{
    return clock_seconds(CLOCK_MONOTONIC);
}
