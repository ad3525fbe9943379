/* What is to be decoded, divided into jobs that need nothing from each other. The division follows
 * from the recording alone, so any number of cores gives the same output. */
#pragma once

#include <ownperf/kernel_trace.h>

#include "analysis/profile.h"
#include "analysis/pt/image.h"
#include "analysis/pt/stream.h"

struct planned_call {
    struct profile_syscall call;
    bool wanted;
};

/* A track, or a thread that has none, with its calls in order. */
struct subject {
    const struct pt_track *track;
    uint32_t pid, tid;
    const char *name;
    struct pt_stream stream;
    VEC(struct planned_call) calls;
};

/* The calls from `first` up to `last`, and whatever else begins between the times. */
struct job {
    const struct subject *subject;
    size_t first, last;
    uint64_t from, to;
};

struct decode_plan {
    const struct ownperf_profile *profile;
    struct ownperf_decode_options options;
    bool calls_are_shown; /* by the timeline that this adds to */
    struct kernel_image kernel;
    VEC(struct subject) subjects;
    VEC(struct job) jobs;
};

/* For one with the first three fields set. Call decode_plan_free() whether or not this succeeds. */
int decode_plan_make(struct decode_plan *plan);
void decode_plan_free(struct decode_plan *plan);

/* How many of the subject's calls end before this time. */
size_t subject_calls_before(const struct subject *subject, uint64_t time);

static inline uint64_t call_end(const struct profile_syscall *call)
{
    return call->start + call->duration;
}
