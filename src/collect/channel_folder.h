/* The collector's end of the folder through which programs share memory with it. The folder has a
 * control file, and a "channel" for each process: a file of rings that grows by segments. See
 * agent/channel/protocol.h. Tracing keeps its own files in such a folder too. */
#pragma once

#include <limits.h>

#include "agent/channel/protocol.h"
#include "base/vec.h"

/* How long to wait for a channel, since a process may die between taking a number and making the
 * file. */
#define CHANNEL_WAIT_MAX (10 * NS_PER_S)

/* Our view of one process's channel. */
struct channel_reader {
    uint32_t number;
    uint64_t first_seen;
    uint64_t mapped; /* bytes of the file */
    uint32_t ring_count;
    int error; /* why the next segment could not be opened or mapped at the last try, or 0 */
    struct segment *first, *last;
    struct ring rings[CHANNEL_RINGS_MAX];

    /* The rest belongs to the source. */
    uint32_t pid, pid_base;
    uint64_t dropped;
    bool done, has_tracer;
};

struct channel_folder {
    char path[CHANNEL_PATH_MAX];
    int fd;
    int lock; /* on the control file, which shows that the collector is alive */
    struct channel_control *control;
    uint32_t numbers_seen; /* of channels */
    uint64_t bytes;        /* of all readers' rings */
    VEC(struct channel_reader *) readers;
};

/* Make a folder. Its control is zeroed but for the magic. Call channel_folder_close() whether or
 * not this succeeds. */
int channel_folder_open(struct channel_folder *folder);
void channel_folder_close(struct channel_folder *folder);

/* Give a new file its space, and map it. NULL and errno on failure. */
void *channel_folder_map_new(int fd, size_t size);

/* Map the channels and rings that have appeared. */
int channel_folder_scan(struct channel_folder *folder);

/* Unmap and delete the channels that are `done`. */
void channel_folder_remove_done(struct channel_folder *folder);

/* Give a path of the preloaded library that LD_PRELOAD can hold, if need be a link in the folder.
 * The extensions that the control block names are beside it. */
int channel_folder_find_preload(const struct channel_folder *folder, char path[PATH_MAX]);
