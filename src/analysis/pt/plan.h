/* What is to be decoded, divided into jobs that need nothing from each other. The division follows
 * from the recording alone, so any number of cores gives the same output. */
#pragma once

#include <ownperf/kernel_trace.h>

#include "analysis/profile.h"
#include "analysis/pt/image.h"
#include "analysis/pt/stream.h"

struct planned_call {
    struct profile_syscall call;
    bool wanted; /* by the options */
};

/* A thread during one of its tracks, with its calls in order. `track` is NULL if it has none. */
struct planned_thread {
    const struct pt_track *track;
    uint32_t pid, tid;
    const char *name;
    struct pt_stream stream;
    VEC(struct planned_call) calls;
};

/* The calls from `first` to before `last`, and the segments outside calls that begin between the
 * two times. */
struct decode_job {
    const struct planned_thread *thread;
    size_t first, last;
    uint64_t from, to;
};

struct decode_plan {
    const struct ownperf_profile *profile;
    struct ownperf_decode_options options;
    struct kernel_image kernel;
    VEC(struct planned_thread) threads;
    VEC(struct decode_job) jobs;
};

/* For one with the first two fields set. Call decode_plan_free() whether or not this succeeds. */
int decode_plan_make(struct decode_plan *plan);
void decode_plan_free(struct decode_plan *plan);

/* How many of the thread's calls end before this time. */
size_t planned_calls_before(const struct planned_thread *thread, uint64_t time);

static inline uint64_t call_end(const struct profile_syscall *call)
{
    return call->start + call->duration;
}
