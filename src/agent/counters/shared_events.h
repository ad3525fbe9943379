/* Matching a reader's events to a leader's. They match by what they count, not by spelling. */
#pragma once

#include "agent/counters/event.h"

enum {
    EXCLUDES_USER = 1,
    EXCLUDES_KERNEL = 2,
    EXCLUDES_HYPERVISOR = 4,
    EXCLUDES_SOME_CORES = 8
};

struct shared_key {
    uint64_t config, config1, config2;
    uint32_t type, excluded;
};

/* As a leader publishes it. */
struct shared_event {
    struct shared_key key;
    uint32_t value; /* its place among the totals */
    uint32_t some_cores;
    double scale;
    char unit[32];
    char name[EVENT_NAME_MAX];
};

struct shared_header;

/* The event's VALUE_*. Every perf event gives VALUE_COUNTERS. Signals: safe. */
unsigned shared_event_kind(const struct named_event *event);

/* Signals: safe. */
struct shared_key shared_event_key(const struct named_event *event);

/* NULL if the leader lacks it. Signals: safe. */
const struct shared_event *shared_event_find(const struct shared_header *header,
                                             const struct named_event *event);

/* Fails, naming what the leader does count, unless it has all of `events`. */
int shared_events_check(const struct shared_header *header, const struct named_event *events,
                        size_t count);
