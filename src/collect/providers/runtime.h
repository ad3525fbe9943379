/* One process's runtime, as the files of this folder share it. */
#pragma once

#include "collect/collector.h"
#include "collect/providers/mirror_reader.h"

enum runtime_loss {
    LOST_CODE_EVENTS,
    LOST_LABELS,
    LOST_EARLY_LABELS,
    LOST_THREAD_LABELS,
    LOST_SAMPLES,
    LOST_FRAMES,
    RUNTIME_LOSSES
};

struct told_function {
    uint32_t function; /* the recording's, once it has one */
    const char *file;
    char name[];
};

struct handed_segment {
    uint64_t entry;
    uint32_t first, count;
    uint32_t earlier; /* of the same thread, counted from 1 */
};

/* The stacks that the callback handed over at one tick. */
struct handed {
    uint64_t time;
    VEC(struct handed_segment) segments;
    VEC(struct ownperf_frame) frames;
    struct map latest_by_tid;
};

struct runtime {
    LIST_ENTRY(runtime) link;
    struct collector *collector;
    struct process *process;
    struct code_files files;

    /* The rest is from the mirror, if there is one. Its thread IDs are the process's own. */
    struct mirror_reader *reader;
    struct generated code;
    struct map functions, slot_by_tid;
    VEC(uint64_t) claimed; /* by slot: when its present thread took it */
    struct map frame_by_line;
    uint32_t forgotten;
    bool gave_up;

    uint32_t samples; /* the number of the latest that was requested */
    bool was_sampled;
    struct handed handed, incoming;
    bool incoming_torn;
};

/* runtimes.c: finds or adds. NULL when out of memory. */
struct runtime *runtime_of(struct collector *collector, struct process *process);

static inline void runtime_lose(struct runtime *r, enum runtime_loss loss, uint64_t count)
{
    r->collector->runtimes.lost[loss] += count;
}

/* arrivals.c */
void arrivals_poll(struct collector *collector);
/* Give the mirrors made by `time` to their processes. Returns when to call again. */
uint64_t arrivals_deliver(struct collector *collector, uint64_t time);
/* Follow the signs among the process's mappings. */
void arrivals_search(struct collector *collector, struct process *process);
void arrivals_close(struct runtimes *runtimes);

/* told.c */
/* Takes over the reader, which may be NULL, in place of the runtime's present one. */
void told_replace(struct runtime *runtime, struct mirror_reader *reader);
void told_advance(struct runtime *runtime);
/* The thread's ID as its process knows it, or 0 if it ended before that was learnt. */
uint32_t told_tid(struct runtime *runtime, struct thread *thread);

/* requests.c */
/* The time of the oldest, or UINT64_MAX. */
uint64_t requests_due(struct runtime *runtime);
void requests_take(struct runtime *runtime);
/* Call our own process's callback at this rate, which may be 0. */
void requests_follow_callback(struct collector *collector, uint32_t rate);
void handed_free(struct handed *handed);
