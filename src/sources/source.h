/* The interface between a recording and its sources.
 *
 * A source observes the target in one way, and feeds what it finds to the collector. A recording
 * has a set of them, opened from the list in session/source_list.c. They are equals, and none knows
 * of another: what one reports to the set, the set passes on to those that have a hook for it.
 *
 * The "engine" is the source that samples CPU time and reports processes, threads and mappings.
 *
 * A "pass" takes in what has been written since the last one. It first reads the clock, which gives
 * its "horizon", and then takes the records up to that time from all sources' queues, oldest first.
 * Whatever a record depends on, such as the mapping of its code, was published before it. So that
 * is in some queue too, and nothing has to be waited for. */
#pragma once

#include <ownperf/recording.h>
#include <sched.h>

#include "base/patterns.h"
#include "collect/collector.h"
#include "collect/sampler.h"
#include "os/clock.h"
#include "os/perf_ring.h"
#include "recording/pt_files.h"
#include "sources/target.h"

enum {
    DEFAULT_RATE = 999,
    SOURCE_DECLINES = 1, /* from `open`: the recording goes on without this source */
};

/* As a time or an interval: there is none. */
#define NEVER UINT64_MAX

/* A recording with metrics runs all day at a low rate, where waking is most of the cost. So its
 * rings are made to last this long. */
#define ALWAYS_ON_INTERVAL (250 * NS_PER_MS)

#define TOO_FEW_DESCRIPTORS "too few descriptors to sample on every CPU. Raise `ulimit -n`."

enum engine {
    ENGINE_NONE,
    ENGINE_PERF,
    ENGINE_TIMER, /* which is also the paced engine */
};

/* What a recording asks of its sources. */
struct recording_request {
    struct ownperf_recording_options options; /* with `rate` 0 for no sampling */
    struct target target;
    enum engine engine;
    /* Perf events sample only user mode, as for a user who may not sample the kernel. */
    bool leaves_kernel_to_timer;
    cpu_set_t cpus;           /* to sample on */
    struct writer *writer;    /* NULL if there is none, or another process has it */
    bool writes;              /* a recording to disk, here or in that process */
    const char *trace_folder; /* of the trace session, which is wherever the writer is */
    struct pt_store pt_store;
    bool for_profiles; /* of the caller, which must be spared memory, time and descriptors */
};

/* The first member of each source's own struct. The set allocates and zeroes that, and fills in
 * this part. */
struct source {
    const struct source_type *type;
    struct source_set *set;
    struct recording_request *request;

    /* The perf events that `attach_thread` has opened. The set disables and closes them. */
    struct perf_events events;
    size_t events_before_thread; /* their number before the thread that is being attached */
};

/* Records in time order, such as a ring's. Embed one beside the ring. */
struct record_queue {
    /* Hand over the first record, to whose time the collector has been set. Returns the time of the
     * next, or NEVER. */
    uint64_t (*take)(struct record_queue *self, struct collector *c);
};

/* A kind of source. Only `size` and `is_wanted` must be set.
 *
 * Hooks run on one thread at a time, in the order of the list, unless said otherwise. Those that
 * return nothing end the recording with output_failed(). Those that return an interval say how many
 * nanoseconds may pass before the next call, if no descriptor ends the wait: see source_wake_on().
 */
struct source_type {
    size_t size;            /* of its own struct */
    bool edits_environment; /* of a command, so it is opened before that is forked */
    const struct extension_type *extension; /* if it has one in the program: see extensions.h */

    /* Before anything is opened, for every type, wanted or not. The first refuses options that make
     * no sense. The second refuses what this user cannot have on this machine. Both may fill in
     * options that follow from others. */
    int (*check_options)(struct ownperf_recording_options *options);
    int (*check_machine)(struct ownperf_recording_options *options);

    /* Setting up. No event may be emitted before `start`. */
    bool (*is_wanted)(const struct recording_request *request);
    int (*open)(struct source *self, struct collector *c);
    /* Once all are open: add to `events` those that follow this thread and what it starts. If any
     * source fails for a thread, all sources' events for it are closed. See perf_events.h. */
    int (*attach_thread)(struct source *self, pid_t tid);
    /* The output has begun, and the roots are among the collector's tasks. */
    void (*start)(struct source *self, struct collector *c);

    /* A pass. */
    void (*begin_pass)(struct source *self, struct collector *c); /* before the clock is read */
    void (*gather)(struct source *self, struct collector *c);     /* call source_offer() */
    uint64_t (*end_pass)(struct source *self, struct collector *c);

    /* Between passes. */
    /* Hand over what need not be in time order with the rest. Unless `all` is set, that may wait
     * until there is enough of it. */
    uint64_t (*poll)(struct source *self, struct collector *c, bool all);
    /* CPU times are being reported, so report other running totals too. */
    void (*report_totals)(struct source *self, struct collector *c);
    /* A consumer joins or leaves, so emit the intervals that are still open, up to the present. */
    void (*settle)(struct source *self, struct collector *c);
    /* The recording has begun a new piece, which must be whole by itself. */
    void (*begin_piece)(struct source *self, struct collector *c);

    /* Subscriptions to what other sources report, in time order. The first four need the perf
     * engine. */
    /* Also for the threads that were there at the start. An exec starts none. */
    void (*thread_started)(struct source *self, struct collector *c, struct thread *thread);
    /* `cpu` is -1 if the end itself was not seen. */
    void (*thread_ended)(struct source *self, struct collector *c, struct thread *thread, int cpu);
    /* Having this hook turns switch records on. A state may come twice in a row. It is RUN_ENDED
     * for a thread that has turned out to be ownperf's. */
    void (*switched)(struct source *self, struct collector *c, struct thread *thread, int cpu,
                     enum run_state state);
    /* Any of those three may be missing, around now. */
    void (*records_lost)(struct source *self, struct collector *c);
    /* The struct is about to be freed, at the thread's end or at an exec. */
    void (*forget_thread)(struct source *self, struct collector *c, struct thread *thread);
    /* Have this running thread take a sample now. Threads: the sampler thread. */
    void (*request_sample)(struct source *self, uint32_t pid, uint32_t tid);

    /* Ending. All but `stop` are called in the reverse order of the list. */
    void (*disable)(struct source *self);                   /* a last pass follows */
    void (*stop)(struct source *self, struct collector *c); /* after that pass */
    /* End its threads and timers if they still run, without using a descriptor. `close` follows,
     * unless the program has closed our descriptors. */
    void (*halt)(struct source *self);
    void (*close)(struct source *self); /* even if `open` failed */
    /* In a forked child: close its descriptors, and touch nothing else. */
    void (*close_in_child)(struct source *self);
};

/* Which records of context switches are needed, and who supplies them. */
struct switch_records {
    bool have_subscriber;
    bool come_anyway;    /* set by `open`: a source other than the engine gets and reports them */
    bool wanted_early;   /* set by `open`: a source will read them straight from `rings` */
    uint64_t valid_from; /* earlier ones do not add up to their threads' CPU times */

    /* Set by the engine's `start`, if its rings hold the switches of every thread. */
    const struct perf_rings *rings;
    uint64_t record_max; /* the size of the largest record in them */
};

/* The open sources of a recording, and what they share. source_set.h has the recording's side. */
struct source_set {
    struct recording_request *request;
    struct collector *collector;
    VEC(struct source *) all;
    const struct source_type *failed; /* the one that could not be opened or attached */

    struct event begin;            /* the first event, which the engine's `open` fills in */
    struct patterns *thread_names; /* of the threads to observe; NULL: all */
    struct sampler sampler;        /* for work at a steady rate */
    struct switch_records switches;
    VEC(int) wake_fds;
    uint8_t measure_count; /* that sources have defined */
    bool has_kernel_symbols;
    bool is_stopping; /* this pass is the last */

    /* From attaching. */
    VEC(uint32_t) unattached; /* the threads that there were no descriptors for */
    VEC(pid_t) unreached;     /* the roots that the engine may not sample */
    bool may_count_twice;     /* a thread born meanwhile may have inherited events, and its own */

    /* For the pass. `gather` may lower the horizon, if its records are not complete up to it. */
    uint64_t horizon;
    VEC(struct offered_queue) heap;
};

struct offered_queue {
    uint64_t time; /* of its first record */
    struct record_queue *queue;
};

/* Call a hook of each source that has it: SOURCES_NOTIFY(set, records_lost, c) */
#define SOURCES_NOTIFY(set, hook, ...)                     \
    do {                                                   \
        vec_each (each_, &(set)->all)                      \
            if ((*each_)->type->hook)                      \
                (*each_)->type->hook(*each_, __VA_ARGS__); \
    } while (0)

/* In `open`: have a pass made whenever this descriptor is readable. */
static inline int source_wake_on(struct source *self, int fd)
{
    return vec_push(&self->set->wake_fds, fd);
}

/* In `start`: define a measure. Returns the number for its samples. */
uint8_t source_define_measure(struct source *self, const char *name, const char *unit);

/* In `gather`: have the queue merged with the others. `time` is its first record's, or NEVER. */
static inline void source_offer(struct source *self, struct record_queue *queue, uint64_t time)
{
    struct source_set *set = self->set;
    if (time != NEVER)
        output_failed(&set->collector->out,
                      vec_push(&set->heap, (struct offered_queue){time, queue}));
}

/* Whether the options choose a thread of this name. */
static inline bool source_wants_thread(const struct source *self, const struct thread *thread)
{
    const struct patterns *names = self->set->thread_names;
    return !names || patterns_match_thread(names, thread->name);
}

/* Whether it is a thread that this very recording, or another of this process, runs. */
bool source_is_own_thread(const struct source *self, const struct thread *thread);

/* Tell whoever starts the recording something that its user should know. */
__attribute__((format(printf, 2, 3))) void
notify_user(const struct ownperf_recording_options *options, const char *format, ...);
