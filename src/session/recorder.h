/* A recording in progress, and the threads that run it.
 *
 * Its descriptors belong to its worker (worker.h), so all here runs on the worker or on threads
 * that the worker started, unless said otherwise. The worker also makes the passes over the
 * sources, if a timer is enough for that. If there are descriptors to wait for, a polling thread
 * makes them. */
#pragma once

#include <pthread.h>

#include "agent/channel/protocol.h"
#include "output/metrics/metrics.h"
#include "recording/writer.h"
#include "session/assistants.h"
#include "session/command.h"
#include "session/fanout.h"
#include "session/rotation.h"
#include "session/worker.h"
#include "session/writer_link.h"
#include "sources/source_set.h"

/* What a process runs. */
struct process_names {
    uint64_t read_at;
    char name[NAME_SIZE], arguments[COMMAND_MAX + 1];
    size_t size; /* of the arguments */
};

/* What takes too long to find out again for each of a program's profiles. A zeroed one is empty. */
struct recorder_cache {
    struct collector *collector; /* with its files' symbols */
    struct process_names names;
};

struct ownperf_recording {
    struct recording_request request;
    struct source_set sources;
    struct collector *collector;
    struct writer_link *link_to_writer; /* in place of `request.writer`, or NULL */
    struct metrics *metrics;            /* NULL: none */
    struct go_profiles *go_profiles;    /* NULL: none */
    pid_t recorder;                     /* the process that has the threads */
    bool traces_self;
    bool handles_signal; /* for snapshots of its own tracepoints */
    struct process_names names;
    struct recorder_cache *cache;                    /* to fill when it is stopped, or NULL */
    void (*notice)(void *context, const char *text); /* the caller's */
    void *notice_context;

    int process_fd; /* readable once the awaited root has ended; -1 where there are no pidfds */
    size_t awaited_root; /* the named roots before this one have ended */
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
    /* The writer process would drop a recording that ended before its commit, so no pass is made
     * until then. */
    _Atomic bool awaits_commit;
    _Atomic unsigned users; /* its owner, and the profiles that are taken from it */

    /* For the collector, the sources and all below. It is held for each pass. */
    pthread_mutex_t lock;
    _Atomic bool ended;
    bool lost_descriptors; /* see worker_lost_descriptors() */
    uint64_t end, next_flush, next_times;
    struct fanout fanout;
    struct assistants assistants;
    struct rotation rotation;
};

/* recorder.c */

/* `cache`, which is left empty, is NULL unless the recording is for profiles of the caller.
 * Threads: the program's. */
int recorder_new(struct recorder_cache *cache, struct ownperf_recording **recording);

/* Once the sources are open: emit the first events, and start the sources. */
int recorder_begin(struct ownperf_recording *recording);

/* Begin the passes. From then on the lock is needed. */
int recorder_run(struct ownperf_recording *recording);

/* End them, and emit the last events. */
void recorder_end(struct ownperf_recording *recording);

/* The failure that has ended it, if any. */
int recorder_outcome(const struct ownperf_recording *recording);

/* Run the function on the worker, with the lock held. Threads: the program's. */
int recorder_call(struct ownperf_recording *recording, worker_function *function, void *argument);

/* source_list.c and source_choice.c */

const struct source_type *const *source_list(void);

/* Choose the engine, and open the sources. `command` is NULL unless the target is one, and is then
 * left forked and waiting to exec. */
int recorder_open_sources(struct ownperf_recording *recording, struct command *command);

/* For profiles of the caller: open the sources again, at this rate. Needs the lock. */
int recorder_change_rate(struct ownperf_recording *recording, int32_t rate);

/* start.c */

/* A running recording for profiles of the caller, with no directory and no tracepoints, which the
 * subscriber has joined. Threads: the program's. */
int recorder_start_for_profiles(const struct ownperf_recording_options *options,
                                struct recorder_cache *cache, struct subscriber *subscriber,
                                struct ownperf_recording **recording);

/* stop.c */

/* Record the caller's own tracepoints, from now until the recording is stopped or it exits. */
int recorder_trace_self(struct ownperf_recording *recording);

/* Make the descriptor of ownperf_recording_fd() readable. */
void recorder_signal_end(const struct ownperf_recording *recording);

/* These run on the program's threads. */

/* Open that descriptor, before the worker starts. */
int recorder_open_end_signal(struct ownperf_recording *recording);

/* Have recorder_close_in_child() called in each forked child, until the recording is stopped. */
void recorder_list(struct ownperf_recording *recording);

/* In a forked child: close the descriptors that it has, and touch nothing else. */
void recorder_close_in_child(struct ownperf_recording *recording);

/* For a recording of the caller that nobody has a handle of, and so nobody stops. It takes no
 * descriptor of the program's, and its worker ends with the calling thread, since a process whose
 * threads all call pthread_exit() lasts as long as any thread does. */
void recorder_detach(struct ownperf_recording *recording);

/* Drop one of `users`. */
void recorder_release(struct ownperf_recording *recording);

/* metrics.c. Bring those of traced events up to date, if the writer process keeps them. A failure
 * ends the recording. Needs the lock. */
void recorder_fetch_totals(struct ownperf_recording *recording);

/* subscriptions.c. These need the lock. */

/* fanout_join(), and tell the subscriber which threads are running or waiting at that time. */
void recorder_admit(struct ownperf_recording *recording, struct subscriber *subscriber,
                    uint64_t time);

/* Fails if the recording has ended. */
int recorder_join(struct ownperf_recording *recording, struct subscriber *subscriber);

/* Emit all that is pending: samples, open intervals, CPU times and what no sample covers. */
void recorder_catch_up(struct ownperf_recording *recording);

/* Give the subscriber every pending sample, and end its stream. */
void recorder_leave(struct ownperf_recording *recording, struct subscriber *subscriber);

/* The same, then call `between`, and begin a new stream at the instant at which the old one
 * ended. `between` may change the subscriber's consumer. If it fails, the subscriber stays out. */
int recorder_renew(struct ownperf_recording *recording, struct subscriber *subscriber,
                   int (*between)(void *context), void *context);

/* Emit the CPU times, and the sources' running totals. */
void recorder_report_time(struct ownperf_recording *recording);
