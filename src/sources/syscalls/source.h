/* Tracing system calls with perf events. The source has a ring of its own for each CPU, so that a
 * flood of calls costs no sample and no news of a mapping. */
#pragma once

#include "sources/perf_events.h"
#include "sources/stack_holes.h"
#include "sources/syscalls/calls.h"
#include "sources/syscalls/int80.h"

/* The events that each thread has on each CPU. */
enum call_event {
    CALL_ENTERS,
    CALL_RETURNS, /* with the records of switches and of threads' ends */
    KERNEL_RUNS,  /* these two take the kernel's stack */
    KERNEL_WAITS,
    CALL_EVENTS
};

/* The kernel reports a loss only in the next record that fits, which is too late for a reader that
 * merges rings by time. So the ring is watched for having been full. */
struct call_ring {
    struct record_queue queue;
    struct syscall_source *source;
    struct perf_ring *ring;
    uint64_t published;      /* the tail as the kernel knows it */
    uint64_t full_at;        /* records may have been dropped at this position */
    uint64_t gap_handled_at; /* the last position at which a loss was acted on */
};

struct syscall_source {
    struct source source;
    struct calls calls;
    struct int80 int80;
    struct perf_event_attr attrs[CALL_EVENTS];
    int event_count;        /* of those, that are in use */
    struct map event_by_id; /* plus 1 */
    struct duplicate_filter duplicates;
    struct stack_holes holes;

    struct perf_rings rings;
    VEC(struct call_ring) queues; /* one for each ring */
    uint32_t record_max;
    uint64_t end; /* later records are left out, since the events are not disabled all at once */
    uint64_t lost;
    bool throttled;
};

/* records.c */
/* Give back the room of what was taken, and see what has come. */
void call_ring_refresh(struct call_ring *ring);
uint64_t call_ring_take(struct record_queue *queue, struct collector *c);
void syscalls_report_lost(struct syscall_source *s, struct collector *c, uint64_t count);
