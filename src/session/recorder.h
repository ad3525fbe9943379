/* A recording in progress, and the threads that run it.
 *
 * Its descriptors are the worker's, so all here runs on the worker or on threads that it started,
 * unless said otherwise. The worker also makes the passes over the rings, if timing them is enough.
 * If there are descriptors to wait for, a polling thread does. */
#pragma once

#include <pthread.h>

#include "collect/engine.h"
#include "output/metrics/metrics.h"
#include "recording/writer.h"
#include "session/hub.h"
#include "session/relief.h"
#include "session/rotation.h"
#include "session/worker.h"
#include "session/writer_link.h"
#include "sources/scheduler/throttling.h"
#include "sources/timer/attachment.h"
#include "sources/trace/tracing.h"

/* Of a running process. */
struct process_names {
    uint64_t read_at;
    char name[NAME_SIZE], arguments[COMMAND_MAX + 1];
    size_t size; /* of the arguments */
};

/* What takes too long to find out again for each of a program's profiles. A zeroed one is empty. */
struct recorder_spares {
    struct collector *collector; /* with its files' symbols */
    struct throttling throttling;
    struct process_names names;
};

struct ownperf_recording {
    struct engine_request request;
    struct collector *collector;
    struct engine *engine, idle;
    struct writer *writer;
    struct writer_link *link_to_writer; /* in place of `writer` and `tracing`, or NULL */
    bool handles_signal;                /* for snapshots, in place of `tracing` */
    struct tracing *tracing;            /* NULL: none */
    pid_t recorder;                     /* the process that has the thread */
    struct recorder_spares *heir;       /* takes over its spares, if not NULL */
    struct process_names names;
    void (*notice)(void *context, const char *text); /* the caller's */
    void *notice_context;
    bool traces_self;
    struct attachment traced; /* keeps a running process's tracepoints on */
    struct metrics *metrics;  /* NULL: none */

    int process_fd; /* readable once the process has ended; -1 where there are no pidfds */
    /* A pair of sockets for ownperf_recording_fd(). The first is in the program's table. */
    struct checked_fd ended_reader, ended_writer;
    LIST_ENTRY(ownperf_recording) link;
    bool is_listed;

    struct worker worker;
    bool running; /* passes have begun */
    bool has_poller;
    pthread_t poller;
    int wake_fd; /* wakes that */
    _Atomic bool stopping;
    _Atomic unsigned users; /* its owner, and the profiles that are taken from it */

    /* For the collector, the engine and all below. It is held for each pass. */
    pthread_mutex_t lock;
    _Atomic bool ended;
    bool lost_descriptors; /* see worker_lost_descriptors() */
    uint64_t end, next_flush, next_times;
    struct hub hub;
    struct relief relief;
    struct rotation rotation;
    struct throttling throttling;
};

/* `spares`, which is left empty, is NULL unless the recording is for profiles of the caller.
 * Threads: the program's. */
int recorder_new(struct recorder_spares *spares, struct ownperf_recording **recording);

/* Emit the first events, for a process that is or soon will be running this program. */
int recorder_begin(struct ownperf_recording *recording, const char *name, const char *arguments,
                   size_t size);

/* Begin the passes. From then on the lock is needed. */
int recorder_run(struct ownperf_recording *recording);

/* End them, and emit the last events. */
void recorder_end(struct ownperf_recording *recording);

/* The failure that has ended it, if any. */
int recorder_outcome(const struct ownperf_recording *recording);

/* Run the function on the worker, with the lock held. Threads: the program's. */
int recorder_call(struct ownperf_recording *recording, worker_function *function, void *argument);

/* stop.c */

/* Record the caller's own tracepoints, from now until the recording is stopped or it exits. */
int recorder_trace_self(struct ownperf_recording *recording);

/* Make the descriptor of ownperf_recording_fd() readable. */
void recorder_signal_end(const struct ownperf_recording *recording);

/* These run on the program's threads. */

/* Open that descriptor, before the worker starts. */
int recorder_open_end_signal(struct ownperf_recording *recording);

/* Have recorder_forsake() called in each forked child, until the recording is stopped. */
void recorder_list(struct ownperf_recording *recording);

/* In a forked child: close the descriptors that it has, and touch nothing else. */
void recorder_forsake(struct ownperf_recording *recording);

/* For a recording of the caller that nobody has a handle of, and so nobody stops. It takes no
 * descriptor of the program's, and its worker ends with the calling thread, since a process whose
 * threads all call pthread_exit() lasts as long as any thread does. */
void recorder_detach(struct ownperf_recording *recording);

/* Drop one of `users`. */
void recorder_release(struct ownperf_recording *recording);

/* metrics.c. Bring those of traced events up to date, if the writer process keeps them. A failure
 * ends the recording. Needs the lock. */
void recorder_fetch_totals(struct ownperf_recording *recording);

/* taps.c. These need the lock. */

/* hub_join(), and tell the tap which threads are running or waiting at that time. */
void recorder_admit(struct ownperf_recording *recording, struct tap *tap, uint64_t time);

/* Fails if the recording has ended. */
int recorder_join(struct ownperf_recording *recording, struct tap *tap);

/* Give the tap every pending sample, and end its stream. */
void recorder_leave(struct ownperf_recording *recording, struct tap *tap);

/* The same, then call `between`, and begin a new stream at the instant at which the old one
 * ended. `between` may change the tap's consumer. If it fails, the tap stays out. */
int recorder_renew(struct ownperf_recording *recording, struct tap *tap,
                   int (*between)(void *context), void *context);

void recorder_report_time(struct ownperf_recording *recording);

/* start.c and engines.c, for profiles of the caller. */

/* A running recording with no directory and no tracepoints, which the tap has joined.
 * Threads: the program's. */
int recorder_start_for_profiles(const struct ownperf_recording_options *options,
                                struct recorder_spares *spares, struct tap *tap,
                                struct ownperf_recording **recording);

/* Open its engine again, at this rate. Needs the lock. */
int recorder_retune(struct ownperf_recording *recording, int32_t rate);
