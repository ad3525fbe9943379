/* The built-in sampler's state, and the calls between its files. */
#pragma once

#include "agent/builtin/sampler.h"
#include "agent/sampler/sampler.h"
#include "os/descriptors.h"

struct builtin_sampler {
    struct builtin_memory *memory;
    bool (*is_ours)(uint32_t tid);
    uint32_t serial; /* tells it from every earlier one in the process */

    struct thread_poll {
        struct ring ring;
        struct checked_fd folder; /* the process's "task" folder in /proc */
        uint32_t newest;          /* the last thread of the latest listing */
        uint64_t next_listing, next_review;
    } threads;

    struct library_poll {
        struct ring ring;
        uint64_t time; /* from just before the latest poll that succeeded */
        /* What the collector has been told of. Zero until the first such poll. */
        struct loader_counts counts;
        size_t entry_count;
    } libraries;

    struct sampler sampler;
};

/* handler.c */

/* Route the signals of this sampler's timers to it. */
int handler_register(struct builtin_sampler *builtin);

/* Undo that, if it was done, and wait for the handlers that are using the sampler. */
void handler_unregister(struct builtin_sampler *builtin);

/* threads.c */

int threads_start(struct builtin_sampler *builtin);

/* Returns whether any thread was new. */
bool threads_poll(struct builtin_sampler *builtin);

void threads_stop(struct builtin_sampler *builtin);

/* libraries.c */

/* Announce what has changed since the last poll. `now` is from before this call. `has_sampled` says
 * whether timers have been running meanwhile. Returns 1 if anything had changed, 0 if not, and a
 * negative errno value if the collector could not be told. */
int libraries_poll(struct builtin_sampler *builtin, uint64_t now, bool has_sampled);
