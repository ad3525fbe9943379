/* What tracing threads and their collector share, in one process or across several: a private
 * folder in memory, as in channel/protocol.h, with four more kinds of file.
 *
 *   trace         The control block, which every process maps.
 *   sites         A description of each "site": one use of a tracing macro in the source.
 *   ring-NUMBER   One thread's ring. Its mapping holds a shared flock, so once that lock can be
 *                 taken, nothing can write to the ring any more.
 *   pool          Rings for processes that cannot create files.
 *
 * A process that has changed its user or its root can no longer open any of these. So it keeps a
 * mapping of "sites" and of "pool", which are large and sparse, and reaches more of each by
 * mremap(). Its threads' rings are then slots of the pool, and last until the process ends. */
#pragma once

#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/channel/protocol.h"
#include "agent/ring/chunks.h"
#include "base/error.h"
#include "base/patterns.h"

#define TRACE_VARIABLE "OWNPERF_TRACE_SESSION"
#define TRACE_FILE "trace"
#define SITES_FILE "sites"
#define POOL_FILE "pool"
#define TRACE_MAGIC UINT64_C(0x333072746e776f) /* changes with any layout here or in chunks.h */

enum {
    TRACE_RING_MIN = 4 << 10,
    TRACE_RING_MAX = 1 << 30,
    TRACE_RING_HEADER = 4 << 10,
    COUNTER_LISTS = 64,
    KNOWN_SITES = 8192,
    SITES_BYTES_MAX = 1 << 30,
    POOL_SLOTS_MAX = 4096,
    SITE_ALIGNMENT = 8,
    SITE_NAME_MAX = OWNPERF_TRACE_NAME_MAX + 1,
    SITE_FILE_MAX = 512,
    SITE_ARGUMENTS_MAX = 4096,
};

enum pool_slot_state {
    SLOT_FREE,
    SLOT_TAKEN, /* by a thread, which is making its ring */
    SLOT_READY,
    SLOT_SEEN, /* by the collector, which frees it in the end */
};

struct trace_control {
    uint64_t magic;
    uint32_t ring_bytes;
    uint32_t ring_share; /* a new ring takes at most this fraction of the memory that is left */
    bool overwrite;
    bool system_clock; /* times are from clock_now(), not ticks */
    char patterns[PATTERNS_TEXT_MAX];
    uint64_t pid_namespace; /* the collector's */
    uint64_t sites_room, slot_bytes;
    uint32_t slot_count;

    _Atomic uint32_t stopped;
    _Atomic uint32_t snapshots_asked, snapshots_taken;

    char apart[64]; /* threads read what is above at each chunk, and write what is below */
    _Atomic uint64_t memory_left;
    _Atomic uint64_t site_bytes; /* of "sites", taken so far */
    _Atomic uint32_t rings;      /* numbers taken */
    _Atomic int32_t ring_error;  /* why the latest thread got none; 0: the budget */
    _Atomic uint64_t ringless;   /* events of such threads */
    _Atomic uint32_t slots_made_ready;
    _Atomic uint8_t slots[POOL_SLOTS_MAX];

    /* Sites' numbers by the hash of their records, so that a program which is run or loaded again
     * adds nothing to "sites". Only a hint: the record there is compared before it is shared. */
    _Atomic uint32_t known_sites[KNOWN_SITES];

    /* An event's tag is one more than the index here. Each name ends with a newline. */
    struct counter_list {
        _Atomic enum {
            LIST_FREE,
            LIST_TAKEN,
            LIST_READY
        } state;
        char names[1020];
    } counter_lists[COUNTER_LISTS];
};

/* In "sites". A site's number is one more than its offset in units of SITE_ALIGNMENT. */
struct site_record {
    uint32_t size;
    uint32_t flags, line, number;
    uint64_t types;
    /* The name, the file and the arguments, each ending with a NUL. */
    char text[SITE_NAME_MAX + SITE_FILE_MAX + SITE_ARGUMENTS_MAX];
};

/* A thread's file holds two rings, or "lanes". A signal handler that interrupts an event writes to
 * the second. */
enum {
    LANES = 2
};

struct ring_file {
    struct chunk_ring lanes[LANES];
    _Atomic uint64_t magic; /* stored last */
    uint32_t ring_bytes, pid;
    uint32_t generation;     /* see struct tracer */
    uint32_t pid_is_foreign; /* to the collector's PID namespace */
};
_Static_assert(sizeof(struct ring_file) <= TRACE_RING_HEADER, "the chunks follow the header");

static inline uint32_t lane_bytes(uint32_t ring_bytes, int lane)
{
    uint32_t bytes = lane ? ring_bytes / 16 : ring_bytes;
    return bytes < TRACE_RING_MIN ? TRACE_RING_MIN : bytes;
}

static inline struct chunk_layout lane_layout(uint32_t ring_bytes, int lane)
{
    uint32_t start = TRACE_RING_HEADER + lane * (ring_bytes - sizeof(struct chunk_ring));
    return chunks_lay_out(start, lane_bytes(ring_bytes, lane));
}

static inline size_t ring_file_bytes(uint32_t ring_bytes)
{
    return TRACE_RING_HEADER + (size_t)ring_bytes + lane_bytes(ring_bytes, 1);
}

static inline void ring_file_name(char name[16], uint32_t number)
{
    channel_format_number(stpcpy(name, "ring-"), number);
}

/* Send every further event of the ring's thread through the library. */
static inline void ring_file_close(struct ring_file *file)
{
    for (int lane = 0; lane < LANES; lane++)
        __atomic_store_n(&file->lanes[lane].hot.limit, 0, __ATOMIC_SEQ_CST);
}

/* A program whose environment names a folder that it cannot join, as after a change of user, sends
 * this in a datagram to an abstract socket. */
struct join_failure {
    uint32_t pid;
    int32_t error; /* an errno value */
    char name[16];
};

/* Returns the address's length. */
static inline socklen_t join_failure_address(const char *folder, struct sockaddr_un *address)
{
    const char *slash = strrchr(folder, '/');
    *address = (struct sockaddr_un){AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "ownperf-untraced-%.64s", slash ? slash + 1 : folder);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

/* For a collector in the same process. Joining fails with -EBUSY while another records. */
OWNPERF_API int ownperf_private_trace_join(const char *folder);
OWNPERF_API void ownperf_private_trace_leave(void);

/* Call `start` once the process has a tracepoint, unless `ownperf record` is tracing it. */
OWNPERF_API void ownperf_private_trace_when_needed(void (*start)(void));
