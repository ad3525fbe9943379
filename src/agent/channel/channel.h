/* A process's end of its channel: the rings through which it writes to a collector. protocol.h
 * describes them. Nothing here allocates from the heap or keeps a descriptor. */
#pragma once

#include "agent/channel/protocol.h"

struct channel_ring {
    struct segment *segment;
    struct ring ring;
    size_t unreserved;   /* bytes at the ring's end that the file system has yet to give it */
    bool is_refused;     /* it had no room for them */
    uint32_t generation; /* of the segment, when it became ours */
};

/* A zeroed one is closed. */
struct channel {
    struct channel_control *control;
    char folder[CHANNEL_PATH_MAX];
    uint32_t owner; /* of the folder */
    uint32_t number;
    uint64_t file_size;
    _Atomic uint32_t ring_count;
    struct channel_ring rings[CHANNEL_RINGS_MAX];
};

/* Map the folder's control block, once: a forked child keeps it. It makes only system calls that
 * the loader makes too. */
bool channel_join(struct channel *channel, const char *folder);

enum collector_state {
    COLLECTOR_LISTENING,
    COLLECTOR_ENDED,
    COLLECTOR_UNREACHABLE,
};

/* As a program that started now would find it. Signals: safe. */
enum collector_state channel_collector_state(const struct channel *channel);

/* Take or make this process's file, with one ring; in a forked child, in place of the parent's. A
 * failure is reported to the collector. */
bool channel_open(struct channel *channel);

/* Add a ring, whose size is a power of two. Signals: safe. Threads: one at a time. */
bool channel_grow(struct channel *channel, size_t ring_bytes);

/* Take a ring that no one is writing to and that has room for `bytes`, or return NULL. Never
 * waits. Signals: safe. Ordering: acquire; pairs with the release in channel_release(). */
struct channel_ring *channel_claim(struct channel *channel, unsigned hint, size_t bytes);
void channel_release(struct channel_ring *ring);

/* The same, but only if that takes no system call. */
struct channel_ring *channel_claim_quietly(struct channel *channel, unsigned hint, size_t bytes);

/* Count a record that could not be written. Signals: safe. */
void channel_drop(struct channel *channel);
void channel_drop_message(struct channel *channel, const struct message *message);

/* Write a task record, followed by task->command_size bytes of `command`. Signals: safe. */
void channel_send(struct channel *channel, enum record_type type, const struct task_record *task,
                  const char *command);

/* Tell the collector of a process that has no channel. It makes no system call. */
void channel_report_failure(struct channel_control *control, uint32_t pid, uint32_t parent,
                            const char name[NAME_SIZE], int error);

bool channel_collector_is_alive(const char *folder);

/* Whether `ulimit -f` allows a file of this size. A larger one would raise SIGXFSZ.
 * Signals: safe. */
bool channel_file_may_reach(uint64_t size);

/* Map part of a file that is mapped already, without its descriptor or its name. `offset` counts
 * from the page at `mapped`. NULL and errno on failure. Signals: safe. */
void *map_file_again(void *mapped, size_t offset, size_t size);
