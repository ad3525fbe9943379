/* A profile's threads. A thread that changes its name has an entry for each name, so that samples
 * keep the name of their time. An entry with thread ID 0 holds time whose thread is unknown, and a
 * process with ID 0 does the same for a process. */
#pragma once

#include "base/map.h"
#include "base/vec.h"
#include "events/event.h"

struct ownperf_profile;

struct renaming {
    uint32_t first;  /* the thread's first entry */
    uint32_t thread; /* its entry from `time` on */
    uint64_t time;
    size_t order;
};

/* A zeroed one is empty. */
struct thread_names {
    VEC(uint32_t) announced; /* the entry that each EVENT_THREAD led to */
    VEC(struct renaming) renamings;
    struct map later_by_name, unknown_by_name, unknown_process_by_name;
};

/* Take an EVENT_THREAD. */
int threads_accept(struct ownperf_profile *profile, const struct event *event);

/* After the last event. */
void threads_settle(struct ownperf_profile *profile);

/* The entry that a thread, given by any of its entries, had at a time. */
uint32_t threads_named_at(const struct ownperf_profile *profile, uint32_t thread, uint64_t time);

void threads_free(struct thread_names *names);

/* For one who plays the events again. A zeroed one is ready; free its map afterwards. */
struct thread_replay {
    struct map by_tid; /* entries, as of the event in hand */
    size_t seen;
};

/* Take each EVENT_THREAD in turn. */
int threads_replay(const struct ownperf_profile *profile, struct thread_replay *replay,
                   const struct event *event);
