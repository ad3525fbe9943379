/* A history: the events of a continuous profile's latest periods, kept so that they can be saved as
 * a recording. One thread may add to it while another saves it. */
#pragma once

#include <pthread.h>

#include "recording/log.h"

struct past_period {
    struct event_log log;
    uint64_t begin;
};

/* Set `length` and initialize `lock`. The rest starts as zero. */
struct history {
    uint64_t length; /* in nanoseconds */
    pthread_mutex_t lock;
    VEC(struct past_period) periods; /* oldest first */
    size_t bytes;
};

/* Keep a copy of a period's whole stream, and drop those that are no longer needed. */
int history_add(struct history *history, const struct event_log *log, uint64_t begin);

int history_save(struct history *history, const char *directory);
void history_free(struct history *history);
