/* The fan-out: the consumer behind the collector, through which other consumers come and go.
 *
 * A "subscriber" is such a consumer, as a live profile or the writer of a recording in pieces. Each
 * gets a stream that is whole by itself, from EVENT_BEGIN to EVENT_END, though a sample is unwound
 * only once. For that the fan-out keeps the collector's definitions (definitions.h), and the
 * "standing" events: those that still hold later, such as a process's command line. */
#pragma once

#include <sys/queue.h>

#include "collect/collector.h"
#include "session/definitions.h"

/* Zero it, and set those before `out`. */
struct subscriber {
    struct consumer *consumer;
    uint32_t rate;     /* samples are thinned out to this; 0: the engine's */
    bool is_essential; /* its failure ends the recording */
    bool cpu_only;     /* leave out threads' waits */
    bool samples_only; /* leave out tracepoints and system calls */
    bool skips_heap;
    bool skips_sampler; /* leave out the samples of MEASURE_SAMPLED */

    struct output out; /* with its failure, if any */
    bool joined;
    LIST_ENTRY(subscriber) link;
    uint64_t begin;
    struct numbering numbering;
    struct map threads;     /* that it has had an EVENT_THREAD for */
    struct map time_before; /* by process */
    uint64_t system_before;
    uint64_t position, mark, random; /* for thinning */
};

/* A zeroed one has no consumers. */
struct fanout {
    struct consumer consumer;
    struct collector *collector;
    struct consumer *direct; /* there from the start, and given every event as it is */
    uint32_t only_pid;       /* the caller's, to leave out its children and our own threads */

    LIST_HEAD(, subscriber) subscribers;
    struct event begin; /* for the engine as it is now */
    struct event_log standing;
    size_t standing_reviewed; /* its size when it was last rid of what has ended */
    struct map cpu_time;      /* the latest, plus one, by process */
    uint64_t system_time;
    uint64_t measures; /* a bit for each that has been defined */
    bool keeps_definitions;
    uint32_t resets; /* how often it has dropped its definitions */
    bool is_relay;   /* of another process's events, whose own fan-out decides when to drop them */
    struct definitions definitions;
};

/* `direct` may be NULL. If it `is_alone`, as far as can be foreseen, definitions are kept only from
 * the first joining on. Returns the consumer to give to the collector. */
struct consumer *fanout_begin(struct fanout *fanout, struct collector *collector,
                              struct consumer *direct, bool is_alone);
void fanout_free(struct fanout *fanout);

/* The rest are for between two passes. */

/* The subscriber hears of all that happens from `time` on, which is not before the collector's. */
void fanout_join(struct fanout *fanout, struct subscriber *subscriber, uint64_t time);

/* End the subscriber's stream, unless the recording's end has done so. It may then join again. */
void fanout_leave(struct fanout *fanout, struct subscriber *subscriber);

/* For a relay, when the other process has dropped its own. */
void fanout_forget_definitions(struct fanout *fanout);

/* Keep memory within bounds. */
void fanout_trim(struct fanout *fanout);
