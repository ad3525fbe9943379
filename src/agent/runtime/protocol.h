/* The runtime file: a sparse memfd in which a process publishes the JIT code, functions, labels and
 * stacks that it has registered through <ownperf/runtime.h>.
 *
 * The process never waits for a reader. Any number of collectors may read the file, from any time
 * on and even after a crash. Each copies what it wants, and then checks that this was not
 * overwritten meanwhile. The file has four parts:
 *
 *   the header
 *   requests   A ring of the samples that the program asked for, and of the stacks that its
 *              callback handed over. The newest overwrite the oldest.
 *   slots      One for each thread with labels: the present ones, and those it had most recently.
 *   journals   Two, used in turn. Each holds a "generation": a snapshot of all code, functions and
 *              slots, followed by the changes since. When most of that is outdated, the next
 *              generation begins in the other journal. */
#pragma once

#include <ownperf/runtime.h>
#include <sys/queue.h>

#include "agent/channel/protocol.h"
#include "agent/ring/ring.h"
#include "agent/runtime/ranges.h"

#define RUNTIME_FILE_NAME "ownperf-runtime"
#define RUNTIME_FILE_PATH "/memfd:" RUNTIME_FILE_NAME /* as /proc and perf show it */
#define RUNTIME_FILE_MAGIC UINT64_C(0x323074726e776f) /* changes with any layout here */

/* The name of an abstract socket, to which a process sends the descriptor of each new runtime file.
 */
#define RUNTIME_SOCKET_VARIABLE "OWNPERF_RUNTIME"

/* A recorder that attaches cannot set that. It listens under this name for a process and its
 * children. Signals: safe. */
static inline void runtime_socket_name(char name[32], uint32_t pid)
{
    channel_format_number(stpcpy(name, "ownperf-attach-"), pid);
}

/* Perf tells a recorder outside the PID namespace only a thread's outer ID, and /proc forgets a
 * thread as it ends. So a thread leaves a "marker": it maps the runtime file for a moment, far past
 * its end, at an offset that encodes its inner ID. Perf announces that mapping in order with the
 * thread's samples. */
#define THREAD_MARKER_OFFSET (UINT64_C(1) << 40)
#define THREAD_MARKER_STEP (UINT64_C(64) << 10)

enum {
    RUNTIME_FILE_HEADER_BYTES = 64 << 10, /* every offset suits the largest page size */
    REQUESTS_OFFSET = RUNTIME_FILE_HEADER_BYTES,
    REQUESTS_BYTES = 4 << 20,
    SLOTS_OFFSET = REQUESTS_OFFSET + REQUESTS_BYTES,
    SLOT_BYTES = 256 << 10,
    PAST_LABELS = 4096,
    PAST_LABEL_BYTES = 128 << 10,
    /* A flag in `readers`: a collector has yet to find the runtime file. */
    READER_EXPECTED = 1 << 30,
};

struct runtime_file {
    struct ring_control requests; /* the writer moves the tail too */

    uint64_t magic, created;
    uint64_t journals_offset, journal_bytes;
    uint64_t slack; /* a generation has at least this many bytes of changes */
    uint32_t pid;   /* in its own namespace */
    /* Requests and past labels are written only while there are any. */
    _Atomic uint32_t readers;
    _Atomic uint32_t wants_thread_markers; /* a reader is outside the PID namespace */

    _Alignas(128) _Atomic uint64_t published; /* the generation << 32 | its length */
    _Atomic uint32_t begun; /* the latest generation that anything was written of */
    _Atomic uint32_t forks; /* children that have yet to copy the present one */
    struct journal_info {
        _Atomic uint32_t snapshot_bytes;
        _Atomic uint32_t length;  /* once the next has been published */
        _Atomic uint64_t changes; /* before the snapshot */
    } journals[2];
    _Atomic uint32_t samples; /* ever requested */
};

/* In a snapshot a record keeps the time since which it has held. */
enum journal_record {
    JOURNAL_CODE = 1, /* struct code_record: it replaces what it overlaps */
    JOURNAL_MOVE,     /* struct move_record: so does this */
    JOURNAL_REMOVE,   /* struct remove_record */
    JOURNAL_FUNCTION, /* struct function_record */
    JOURNAL_SLOT,     /* struct slot_record */
};

enum request_record {
    /* 1 is RECORD_SAMPLE, whose `periods` here is its number, counted from 1. */
    REQUEST_FRAMES = 2, /* struct frames_record */
    REQUEST_TICK,       /* a bare header, after all of a tick's frames */
    REQUEST_REFUSED,    /* a bare header, in place of frames */
};

struct code_record {
    struct record header;
    struct range range;
    uint32_t line_count, step_count;
    /* Then the lines, the steps, the name and the file. Strings end with a NUL. */
};

struct move_record {
    struct record header;
    uint64_t start, new_start;
};

struct remove_record {
    struct record header;
    struct range range;
};

struct function_record {
    struct record header;
    uint32_t number;
    char text[]; /* the name and the file */
};

struct slot_record {
    struct record header;
    uint32_t tid;
    uint32_t slot; /* counted from 1; 0: the thread has ended */
};

struct frames_record {
    struct record header;
    uint64_t entry;
    uint32_t tid, count;
    struct ownperf_frame frames[];
};

/* Labels are "KEY=VALUE\n" each, in order of key. */
struct label_slot {
    _Atomic uint32_t sequence; /* odd while the present ones change */
    uint32_t length;
    _Atomic uint64_t past_count;
    _Atomic uint32_t past_bytes; /* ever written */
    char present[OWNPERF_LABEL_BYTES_MAX];
    struct past_labels {
        uint64_t until;
        uint32_t position, length;
    } past[PAST_LABELS];
    char past_text[PAST_LABEL_BYTES + OWNPERF_LABEL_BYTES_MAX]; /* so that none is split */
};
_Static_assert(sizeof(struct label_slot) <= SLOT_BYTES, "slots follow each other");

/* For collectors in the same process, which "subscribe" to hear when there is something to read. */

struct runtime_subscriber {
    LIST_ENTRY(runtime_subscriber) link;
    /* Called by the thread of the program's that has made a runtime file or set a callback. */
    void (*notify)(struct runtime_subscriber *self);
};

/* Between these two, a new runtime file starts with READER_EXPECTED. */
OWNPERF_API void ownperf_private_runtime_subscribe(struct runtime_subscriber *subscriber);
OWNPERF_API void ownperf_private_runtime_unsubscribe(struct runtime_subscriber *subscriber);

/* A new descriptor of the runtime file, in the calling thread's table. Without a message: -ENOENT,
 * quickly, if there is none yet. */
OWNPERF_API int ownperf_private_runtime_open(void);

/* For when the program has closed its descriptor: map a part of the runtime file. NULL and errno on
 * failure. */
OWNPERF_API void *ownperf_private_runtime_map(uint64_t offset, size_t size);

OWNPERF_API bool ownperf_private_runtime_has_callback(void);

/* Call the program's callback. The stacks that it hands over count from `time` on. */
OWNPERF_API void ownperf_private_runtime_tick(uint64_t time);
