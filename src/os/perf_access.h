/* Why the kernel refuses perf events, and what would change its mind. */
#pragma once

#include <stdbool.h>

struct denial {
    char cause[128];
    char remedy[256];
};

/* Open a software event on the calling thread. Returns 0 or a negative errno value. */
int perf_probe(bool with_kernel);

/* For the result of a failed perf_probe(false). */
struct denial perf_denial(int code);
