/* The consumer through which others join and leave a running collector. Each tap gets a stream
 * that is whole by itself, from EVENT_BEGIN to EVENT_END. */
#pragma once

#include <sys/queue.h>

#include "collect/collector.h"
#include "session/definitions.h"

/* Zero it, and set the first four. */
struct tap {
    struct consumer *consumer;
    uint32_t rate; /* samples are thinned out to this; 0: the engine's */
    bool vital;    /* its failure ends the recording */
    bool cpu_only; /* leave out threads' waits */
    bool samples_only;

    struct output out; /* with its failure, if any */
    bool joined;
    LIST_ENTRY(tap) link;
    uint64_t begin;
    struct numbering numbering;
    struct map threads;     /* that it has been told of */
    struct map time_before; /* by process */
    uint64_t system_before;
    uint64_t position, mark, random; /* for thinning */
};

/* A zeroed one has no consumers. */
struct hub {
    struct consumer consumer;
    struct collector *collector;
    struct consumer *direct; /* there from the start, and given every event as it is */
    uint32_t only_pid;       /* the caller's, to leave out its children and our own threads */

    LIST_HEAD(, tap) taps;
    struct event begin; /* for the engine as it is now */
    struct event_log standing;
    size_t standing_reviewed; /* its size when it was last rid of what has ended */
    struct map cpu_time;      /* the latest, plus one, by process */
    uint64_t system_time;
    bool keeps_definitions;
    uint32_t forgettings; /* how often it has dropped its definitions */
    bool is_relay;        /* of another process's events, whose hub decides when to */
    struct definitions definitions;
};

/* `direct` may be NULL. If it is all that is `likely` to listen, definitions are kept only from
 * the first joining on. Returns the consumer to give to the collector. */
struct consumer *hub_begin(struct hub *hub, struct collector *collector, struct consumer *direct,
                           bool likely);
void hub_free(struct hub *hub);

/* The rest are for between two drains. */

/* The tap hears of all that happens from `time` on, which is not before the collector's. */
void hub_join(struct hub *hub, struct tap *tap, uint64_t time);

/* End the tap's stream, unless the recording's end has done so. It may then join again. */
void hub_leave(struct hub *hub, struct tap *tap);

/* For a relay. */
void hub_forget_definitions(struct hub *hub);

/* Keep memory within bounds. */
void hub_trim(struct hub *hub);
