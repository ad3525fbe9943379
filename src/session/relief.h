/* More threads to drain the engine, for a program that has hundreds.
 *
 * Without privilege the collector gets the same share of the CPUs as any runnable thread, and one
 * in a thousand is too little, and comes too seldom. Each of these has a share of its own. All wait
 * for the same rings, and whichever the scheduler runs first does the work. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    RELIEF_THREADS_MAX = 16
};

/* A zeroed one has none. */
struct relief {
    pthread_t threads[RELIEF_THREADS_MAX];
    size_t count;
    int stop_fd;
    bool refused, stopping;
};

struct ownperf_recording;

/* Both need the recording's lock. The second lets go of it meanwhile. */
void relief_grow(struct ownperf_recording *recording);
void relief_stop(struct ownperf_recording *recording);
