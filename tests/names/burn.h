/* BURN(ms) uses that much of the process's CPU time in the function that it stands in. */
#pragma once

#include <time.h>

#define APART __attribute__((noinline))
#define INLINED inline __attribute__((always_inline))
/* After a call, so that it is no tail call. */
#define STAY __asm__ volatile("" ::: "memory")

#define BURN(ms)                                                                 \
    for (clock_t end = clock() + (ms) * (CLOCKS_PER_SEC / 1000); clock() < end;) \
        for (int step = 0; step < 1000000; step++)                               \
    STAY
