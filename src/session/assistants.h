/* Assistants: more threads that make passes, for a program that has hundreds of its own.
 *
 * Without privilege the collector gets the same share of the CPUs as any runnable thread, and one
 * in a thousand is too little, and comes too seldom. Each of these has a share of its own. All wait
 * for the same rings, and whichever the scheduler runs first does the work. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    ASSISTANTS_MAX = 16
};

/* A zeroed one has none. */
struct assistants {
    pthread_t threads[ASSISTANTS_MAX];
    size_t count;
    int stop_fd;
    bool refused, stopping;
};

struct ownperf_recording;

/* Both need the recording's lock. The second lets go of it meanwhile. */
void assistants_grow(struct ownperf_recording *recording);
void assistants_stop(struct ownperf_recording *recording);
