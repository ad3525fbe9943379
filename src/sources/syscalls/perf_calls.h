/* The perf engine's tracing of system calls. It has a ring of its own for each CPU, so that a flood
 * of calls costs no sample and no news of a mapping. */
#pragma once

#include "os/perf_ring.h"
#include "sources/syscalls/calls.h"
#include "sources/syscalls/int80.h"

enum call_source {
    SOURCE_ENTER,
    SOURCE_RETURN, /* with the records of switches and of threads' ends */
    SOURCE_KERNEL_RUNNING,
    SOURCE_KERNEL_WAITING,
    CALL_SOURCES
};

/* The kernel tells of a loss only in the next record that fits, which is too late for a reader that
 * merges rings by time. So the ring is watched for having been full. */
struct call_ring {
    struct perf_ring ring;
    uint64_t published; /* the tail as the kernel knows it */
    uint64_t full_at;   /* records may have been dropped at this position */
    uint64_t blind_at;  /* the last position at which that was acted on */
};

struct perf_calls {
    struct calls calls;
    struct int80 int80;
    struct perf_event_attr attrs[CALL_SOURCES];
    int source_count;
    uint32_t record_max;
    VEC(struct call_ring) rings; /* as the engine's CPUs */
    VEC(int) events;
    struct map source_by_id; /* plus 1 */
    uint64_t end;            /* the events are not switched off all at once */
    uint64_t lost;
    bool throttled;
};

struct perf_engine;

/* perf_calls.c */
int perf_calls_open(struct perf_engine *perf, struct collector *c);
/* On every CPU or on none. Returns a negative errno value without a message. */
int perf_calls_follow(struct perf_engine *perf, pid_t tid);
void perf_calls_start(struct perf_engine *perf, struct collector *c);
void perf_calls_disable(struct perf_engine *perf);
/* After the last drain. */
void perf_calls_stop(struct perf_engine *perf, struct collector *c);
void perf_calls_close(struct perf_calls *calls);

/* records.c */
/* Give back the room of what was taken, and see what has come. */
void call_ring_refresh(const struct perf_calls *calls, struct call_ring *ring);
void call_ring_take(struct perf_engine *perf, struct collector *c, struct call_ring *ring);
void perf_calls_report_lost(struct perf_engine *perf, struct collector *c, uint64_t count);
