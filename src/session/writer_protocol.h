/* Between a program that makes a recording and its writer process.
 *
 * The program may daemonize, change its user or root, crash, or call _exit(). So its recording is
 * written by a process that does none of that: ownperf-writer, which has the directory and drains
 * the tracepoints' rings. The program's own collector goes on sampling, and sends its events there.
 *
 * They talk over a stream socket, which only the process that started the recording has:
 *
 *   struct writer_request     answered with a struct writer_reply
 *   MESSAGE_EVENTS ...        the first of which is EVENT_BEGIN
 *   MESSAGE_COMMIT            answered likewise
 *   MESSAGE_EVENTS ...        up to EVENT_END
 *   MESSAGE_TOTALS            among those, answered with a struct writer_totals_reply
 *   MESSAGE_CUT               among those, once the piece that is due to end has all its events
 *   MESSAGE_PT                among any of the events, before the one that describes its bytes
 *
 * That process and all that it forks are the recording's members. Each has two mappings of
 * CONTROL_FILE. One is a struct writer_control. The other holds a shared flock, so that the writer
 * can take the lock once the last member has left, ended or called exec. */
#pragma once

#include <limits.h>
#include <ownperf/recording.h>
#include <pthread.h>

#include "agent/trace/protocol.h"
#include "sources/target.h"

#define WRITER_NAME "ownperf-writer"
#define CONTROL_FILE "control" /* in the trace session's folder */

struct writer_request {
    char version[32];
    pid_t pid;
    enum target_kind target;
    bool samples, has_pt;
    bool writes; /* or else there is no directory, and only metrics are kept */
    uint64_t flags, duration, buffer_bytes, memory_bytes, disk_bytes, piece_duration;
    char directory[PATH_MAX];
    char tracepoints[PATTERNS_TEXT_MAX]; /* empty: none */
};

struct writer_reply {
    int32_t error;             /* 0, or a negative errno value */
    char text[ERROR_TEXT_MAX]; /* its message, or else the trace session's folder */
    char pt_folder[PATH_MAX];  /* where the directory is until the commit, if `has_pt` */
};

struct writer_message {
    enum {
        MESSAGE_EVENTS = 1, /* an event log follows */
        MESSAGE_COMMIT,
        MESSAGE_FORGET, /* no earlier definition will be referred to again */
        MESSAGE_TOTALS,
        MESSAGE_CUT,
        MESSAGE_PT, /* a file's name in PT_FILE_NAME_MAX bytes, and then bytes to add to it */
    } kind;
    uint32_t size;
    uint64_t time; /* that the program's collector has reached */
};

/* The metrics of traced events. `size` bytes of Prometheus text follow. */
struct writer_totals_reply {
    uint64_t dropped, overwritten, size;
};

enum {
    MESSAGE_BYTES_MAX = 1 << 20
};

struct writer_control {
    pthread_mutex_t writer_lives; /* robust, and held until it ends */

    /* From members. The writer heeds them once the socket has no more to say. */
    _Atomic uint32_t stop;
    _Atomic uint32_t asked; /* counts requests to write what there is, and to end if none is left */

    /* From the writer. */
    _Atomic uint32_t starter_has_left;
    _Atomic uint32_t cuts_due; /* counts requests for a MESSAGE_CUT */
    _Atomic uint32_t answered; /* a futex */
    _Atomic uint32_t finished; /* the directory is whole and unlocked, and `outcome` is set */
    struct writer_reply outcome;
};

/* The whole of ownperf-writer, given its end of the socket. Returns its exit status. */
OWNPERF_API int ownperf_private_writer_main(int socket);
