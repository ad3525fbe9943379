/* The kept samples of each thread in turn, for the formats that list samples in order. */
#pragma once

#include "analysis/paths.h"
#include "analysis/timeline.h"
#include "output/json_writer.h"

struct listed_sample {
    uint32_t node;
    uint64_t weight;
};

struct sample_list {
    VEC(struct listed_sample) samples;
    uint64_t weight;
};

struct thread_samples {
    struct timeline_consumer consumer;
    struct paths paths;
    bool under_threads;          /* the nodes at depth 1 have a thread for their function */
    struct sample_list *threads; /* as in the profile */
};

/* With `apart`, and more than one thread, each has its own branch of the paths. */
int thread_samples_build(const struct ownperf_profile *profile, bool apart,
                         struct thread_samples *samples);
void thread_samples_free(struct thread_samples *samples);

/* Add "NAME (thread TID)" to the open string. */
void json_add_thread_name(struct json_writer *j, const struct profile_thread *thread);
