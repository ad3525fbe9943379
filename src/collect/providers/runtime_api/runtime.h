/* The frame provider for programs that use <ownperf/runtime.h>.
 *
 * Such a program writes what the API was told to its "runtime file", which is shared memory that
 * agent/runtime/protocol.h describes. The file has a "journal" of generated code and functions,
 * "slots" with the threads' labels, and "requests": samples that the program asked for, and stacks
 * that its callback handed over. Thread IDs in it are those of the program's own PID namespace.
 *
 *   discovery.c     gets hold of each process's file
 *   reader.c        copies from it safely
 *   journal.c       keeps the state that the journal describes, and looks up labels
 *   requests.c      takes the requests, and calls our own program's callback
 *   interpreter.c   finds an interpreter's frames for a sample
 *   provider.c      has the hooks that drive them */
#pragma once

#include "collect/collector.h"
#include "collect/generated_code.h"
#include "collect/providers/runtime_api/reader.h"
#include "collect/sampler.h"
#include "os/clock.h"

enum runtime_loss {
    LOST_CODE_EVENTS,
    LOST_LABELS,
    LOST_EARLY_LABELS,
    LOST_THREAD_LABELS,
    LOST_SAMPLES,
    LOST_FRAMES,
};

/* A runtime file whose process the sources have not reported yet. */
struct pending_file {
    uint32_t pid;
    uint64_t received_at;
    struct runtime_reader *reader;
};

struct runtime_api {
    struct provider provider; /* whose `fd` listens for runtime files */
    uint64_t polled;          /* every file that was sent by then has been received */
    uint64_t drained, drain_interval;

    VEC(int) connections; /* that have yet to send */
    VEC(struct pending_file) pending;
    bool cannot_listen; /* so a file that is not among a process's descriptors never comes */
    char variable[64];  /* in the command's environment, with the socket's name */
    uint32_t attached_pid;
    int attach_error; /* an errno value that is yet to be reported */

    /* For a collector that observes its own process. */
    bool observes_self, has_own_file;
    struct runtime_subscriber subscriber;
    void (*wake)(void *context);
    void *wake_context;

    /* The program's callback may use the program's descriptors. So it has a sampler thread to
     * itself, which one of the program's threads starts. */
    struct sampler callback_sampler;
    struct sampler_job callback_job;
    _Atomic bool callback_is_claimed, callback_is_started;
    int callback_error; /* from starting it */
    uint32_t callback_rate;

    char labels[OWNPERF_LABEL_BYTES_MAX]; /* of the latest sample */
};

/* A function of an interpreted language. */
struct script_function {
    uint32_t number; /* in the recording, once it has one */
    const char *file;
    char name[];
};

/* What the callback handed over for one entry into the interpreter. */
struct handed_segment {
    uint64_t entry;
    uint32_t first, count; /* of its frames */
    uint32_t previous;     /* the same thread's segment before it, counted from 1; or 0 */
};

/* The stacks that the callback handed over at one tick. */
struct handed_stacks {
    uint64_t time;
    VEC(struct handed_segment) segments;
    VEC(struct ownperf_frame) frames;
    struct map latest_by_tid; /* segments, counted from 1 */
};

/* One entry into the interpreter: a call of the C function that runs some of its frames. */
struct interpreter_entry {
    uint64_t address, end; /* of something in that function's frame */
    uint64_t caller;       /* that function's return address, or 0 if it was not given */
    const uint8_t *frames; /* of type struct ownperf_frame, outermost first */
    uint32_t count;
    bool has_more, is_corrupt;
};

/* One process that has a runtime file. */
struct runtime {
    struct follower follower;
    struct runtime_reader *reader;

    /* From the journal. */
    struct generated_table code;
    struct map functions; /* struct script_function, by the program's number */
    struct map slot_by_tid;
    VEC(uint64_t) slot_taken_at; /* by slot: when its present thread took it */
    bool has_reported_corruption;

    /* From requests. */
    uint32_t last_sample; /* the program numbers them, which shows how many were missed */
    bool was_sampled;     /* since the last drain */
    struct handed_stacks handed, incoming;
    bool incoming_has_gaps;

    /* For interpreter.c. */
    struct map frame_by_line;
    uint32_t forgotten; /* frames.forgotten, when that map was begun */
    /* Of the sample being handled: the entries that are yet to be added, and whether any failed. */
    VEC(struct interpreter_entry) entries;
    bool has_dropped_frames;
};

extern const struct provider_ops runtime_api_provider;

static inline struct runtime_api *runtime_api_of(const struct runtime *r)
{
    return (struct runtime_api *)r->follower.provider;
}

static inline struct collector *runtime_collector(const struct runtime *r)
{
    return r->follower.provider->collector;
}

static inline void runtime_lose(struct runtime *r, enum runtime_loss loss, uint64_t count)
{
    r->follower.provider->lost[loss] += count;
}

/* provider.c */

/* Read the process's runtime file through this reader, unless the process has a newer file. Takes
 * over the reader. `process` may be NULL. */
void runtime_adopt(struct provider *provider, struct process *process,
                   struct runtime_reader *reader);

/* discovery.c. Those without a comment are hooks. */

int discovery_prepare_command(struct provider *self, char ***envp);
void discovery_attach(struct provider *self, uint32_t pid);
bool discovery_see_mapping(struct provider *self, struct process *process, struct thread *thread,
                           const struct code *code);
void discovery_close(struct provider *self);
/* Open our own process's file. Returns 0 or a negative errno value: -ENOENT if it has none yet. */
int discovery_open_own(struct runtime_api *api);
/* Receive the files that have been sent. */
void discovery_poll(struct runtime_api *api);
/* Give the files that were made by `time` to their processes. Returns when to call again. */
uint64_t discovery_deliver(struct runtime_api *api, uint64_t time);

/* journal.c */

void journal_advance(struct follower *self);
const char *journal_labels(struct follower *self, struct thread *thread);
void journal_free(struct runtime *runtime);
/* The thread's ID as its process knows it, or 0 if it ended before we had learnt that. */
uint32_t runtime_inner_tid(struct runtime *runtime, struct thread *thread);

/* requests.c */

/* The time of the oldest request, or UINT64_MAX. The second takes that request. */
uint64_t requests_due(struct runtime *runtime);
void requests_take(struct runtime *runtime);
void requests_free(struct runtime *runtime);
/* On one of the program's threads: start the thread that calls its callback, if it has one. */
void callback_start(struct provider *self);
/* Have it called at this rate, which may be 0. */
void callback_set_rate(struct runtime_api *api, uint32_t rate);

/* interpreter.c */

enum provided_frames interpreter_find_frames(struct follower *self, const struct capture *capture);
size_t interpreter_add_frames(struct follower *self, struct native_frame *native, uint32_t *frames,
                              size_t room);
