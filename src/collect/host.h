/* The collector's end of a session: the directory, and the channels that appear in it. */
#pragma once

#include <limits.h>

#include "agent/channel/protocol.h"
#include "base/vec.h"

/* A process may die between taking a number and making its file. */
#define CHANNEL_PATIENCE (10 * NS_PER_S)

/* One process's channel. */
struct guest {
    uint32_t number;
    uint64_t first_seen;
    uint64_t mapped; /* bytes of the file */
    uint32_t ring_count;
    struct segment *first, *last;
    struct ring rings[CHANNEL_RINGS_MAX];

    /* The engine's own. */
    uint32_t pid, pid_base;
    uint64_t dropped;
    bool done, has_tracer;
};

struct host {
    char path[CHANNEL_PATH_MAX];
    int folder, lock;
    struct channel_control *session;
    uint32_t numbers_seen;
    uint64_t bytes; /* of all guests' rings */
    VEC(struct guest *) guests;
};

/* The session is zeroed but for its magic. Call host_close() whether or not this succeeds. */
int host_open(struct host *host);
void host_close(struct host *host);

/* Give a new file its space, and map it. NULL and errno on failure. */
void *host_map_new(int fd, size_t size);

/* Map the channels and rings that have appeared. */
int host_admit(struct host *host);

/* Unmap and delete the channels that are `done`. */
void host_dismiss(struct host *host);

/* The preloaded library, under a name that LD_PRELOAD can hold. */
int host_find_preload(const struct host *host, char path[PATH_MAX]);
