/* What a sampled program and a collector in another process share: a private folder in memory.
 *
 * The "control block" is a file in it with the collector's settings, which every process maps. A
 * process takes a number from it and makes the file of that number, its "channel". A channel is a
 * chain of "segments", each a header page and then a ring of the records that are defined below.
 *
 * Making and deleting that file is much of what a short process costs. So the collector empties the
 * channels of processes that have ended, and offers them as "spares" to the next ones. */
#pragma once

#include <sched.h>
#include <signal.h>

#include "agent/channel/extension.h"
#include "agent/ring/ring.h"
#include "base/patterns.h"
#include "os/registers.h"

#define CHANNEL_VARIABLE "OWNPERF_SESSION"
#define CHANNEL_CONTROL_FILE "session"
#define CHANNEL_MAGIC UINT64_C(0x363073736e776f) /* changes with any layout below */

enum {
    CHANNEL_PATH_MAX = 256,
    CHANNEL_FAILURES = 128,
    CHANNEL_SPARES = 128,
    CHANNEL_PACED_COUNTS = 8192,
    CHANNEL_RINGS_MAX = 64,
    COMMAND_MAX = 4096,
    NAME_SIZE = 16, /* of a thread's name, with its NUL */
    RING_BYTES_MAX = 4 << 20,
    MESSAGE_RING_MIN = 256 << 10, /* in which a message with a stack is sure to fit */
};

/* What the paced engine sends to a preloaded sampler. The sender cannot rule out that the program
 * has just begun another, so it is a signal that is ignored by default. */
enum {
    PACED_SIGNAL = SIGURG,
    PACED_VALUE = 0x6f776e70,
};

/* Write eight hexadecimal digits and a NUL, as in the files' names. Signals: safe. */
static inline void channel_format_number(char *at, uint32_t number)
{
    for (int shift = 28; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[number >> shift & 15];
    *at = '\0';
}

/* The collector holds an exclusive flock on this file for as long as it lives. */
struct channel_control {
    uint64_t magic;
    uint64_t period; /* nanoseconds of CPU time between samples; 0: none */
    uint32_t stack_bytes;
    uint32_t rings_max;          /* for one process */
    _Atomic uint32_t ring_bytes; /* for new rings; smaller while there are many */
    _Atomic uint32_t stopped;
    _Atomic uint32_t channels;     /* numbers taken */
    _Atomic uint64_t copied_bytes; /* of libraries, into the folder */

    /* The number of a spare channel plus 1, or 0. Whoever changes it to 0 has the channel. */
    _Atomic uint32_t spares[CHANNEL_SPARES];

    /* Which threads to sample, and where. */
    char threads[PATTERNS_TEXT_MAX]; /* "": all */
    bool limits_cpus;
    cpu_set_t cpus;

    /* A process with more seccomp filters than this has one that none of ours has examined. */
    _Atomic uint32_t harmless_filters;
    /* Unless 0, one with at least so many may have a filter that was found harmful. */
    _Atomic uint32_t harmful_filters;

    /* Processes that could not make a channel. The latest overwrite the oldest. */
    _Atomic uint32_t failure_count;
    struct channel_failure {
        _Atomic uint32_t number; /* counted from 1; stored last */
        uint32_t pid, parent;
        int32_t error; /* 0: it did not try, for fear of its seccomp filter */
        char name[NAME_SIZE];
    } failures[CHANNEL_FAILURES];

    /* Perf events take the samples in user mode and follow the mappings. We add only the ticks that
     * fall in the kernel. */
    bool system_time_only;
    /* Unless 0, a thread may take its samples in user mode too, by a perf event of
     * its own, if its number of seccomp filters is one less than this. */
    uint8_t perf_event_filters;

    uint32_t extensions; /* to load, as a bit for each */
    uint64_t extension_settings[EXTENSIONS];

    bool paced; /* no timer runs: a thread takes a sample when the collector signals it */
    _Atomic uint16_t paced_counts[CHANNEL_PACED_COUNTS];
};

/* Counts the threads that are ready for PACED_SIGNAL. Several thread IDs share each count. */
static inline _Atomic uint16_t *channel_paced_count(struct channel_control *control, uint32_t tid)
{
    return &control->paced_counts[tid % CHANNEL_PACED_COUNTS];
}

struct segment {
    _Atomic uint64_t magic; /* stored last */
    uint64_t ring_bytes;
    uint64_t pid_namespace;
    _Atomic uint32_t has_next;
    _Atomic uint32_t claimed; /* by the thread that is writing to the ring */
    _Atomic uint64_t dropped; /* records; kept in the first segment */
    struct ring_control control;

    /* In the first segment. The collector looks whether the thread that was last signalled has a
     * tracer, and if so sets `traced`, to have the signals stop. */
    _Atomic uint32_t signalled_tid, traced;
    /* In the first segment. The collector sets it when perf events have truncated a stack of this
     * process for its depth. */
    _Atomic uint32_t outruns_copy;

    /* In the first segment, for its use as a spare. The collector raises `generation` while it has
     * the ring claimed, which shuts out whoever still maps it for the process before. */
    _Atomic uint32_t generation;
    _Atomic uint32_t may_grow; /* set before a process adds a ring; it is then never a spare */
    uint32_t is_vacated;       /* the collector's note that the process has ended */

    /* In the first segment. The collector takes these counts, and leaves 0. */
    _Atomic uint32_t dropped_messages[EXTENSIONS][MESSAGE_KINDS];
};

/* Why a process or thread is not sampled. */
enum unsampled {
    SAMPLED,
    UNSAMPLED_STATIC,
    UNSAMPLED_SETUID,
    UNSAMPLED_MACHINE,
    UNSAMPLED_LIBC,
    UNSAMPLED_GO,
    UNSAMPLED_SANITIZER,
    UNSAMPLED_UNREACHABLE,
    UNSAMPLED_SIGNAL,
    UNSAMPLED_NO_TIMER,
    UNSAMPLED_NO_MEMORY,
    UNSAMPLED_TRACED,
    UNSAMPLED_SECCOMP,
    UNSAMPLED_NOT_INSPECTED,
    UNSAMPLED_BLOCKED,
    UNSAMPLED_REASONS
};

enum record_type {
    RECORD_SAMPLE = 1,  /* struct sample_record */
    RECORD_MAP,         /* struct map_record */
    RECORD_UNMAP,       /* struct map_record */
    RECORD_FORKED,      /* struct task_record, as are the rest: a channel's first record */
    RECORD_STARTED,     /* the same, after exec */
    RECORD_EXEC,        /* a process is starting a program that will not make a channel */
    RECORD_UNSAMPLED,   /* from now on */
    RECORD_THREAD_EXIT, /* or the process is exiting */
    RECORD_EXIT,
    RECORD_MESSAGE,    /* struct message_record */
    RECORD_OWN_EVENT,  /* struct task_record: the thread now samples its user time itself */
    RECORD_OWN_SAMPLE, /* struct sample_record, of such time */
};

/* A record with a stack may go on, from the next multiple of its header's size, with a copy of
 * Python's frames: see agent/python/copy.h. */
struct sample_record {
    struct record header;
    uint32_t tid;
    uint32_t periods; /* if paced, the low bits of the thread's CPU clock instead */
    uint64_t stack_bytes;
    uint64_t registers[REGISTER_COUNT];
    uint64_t red_zone;    /* how many of the bytes lie below the stack pointer */
    char name[NAME_SIZE]; /* of the thread, or "" */
    uint64_t clock;       /* the thread's CPU clock, in a sample of system time only; else 0 */
    uint8_t stack[];
};

struct message_record {
    struct record header;
    uint32_t tid;
    struct message message;
    /* Then, if it has a stack, a struct sample_record whose header means nothing. */
};

struct code_range {
    uint64_t start, end, offset;
    uint64_t loaded_at, inode; /* the inode only where there is no build ID */
    uint8_t build_id_size, build_id[20];
    char path[467];
};

struct map_record {
    struct record header;
    struct code_range range; /* cut after the path's NUL */
};

struct task_record {
    struct record header;
    uint32_t pid, parent, tid;
    uint32_t unsampled;
    uint64_t cpu_time; /* of a process or thread that exits, or 0 */
    char name[NAME_SIZE];
    uint32_t command_size;
    uint64_t start_routine; /* of a thread that exits, or 0 */
    /* Then that many bytes of arguments, each ending with a NUL. */
};
