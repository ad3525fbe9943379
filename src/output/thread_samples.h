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
    char *summary;
};

/* Write a JSON object, whose members put() gives. With `apart`, and more than one thread, each has
 * its own branch of the paths. */
int thread_samples_export(const struct ownperf_profile *profile, bool apart,
                          int (*put)(struct thread_samples *samples, struct json_writer *j),
                          FILE *out);

/* Add "NAME (thread TID)" to the open string. */
void json_add_thread_name(struct json_writer *j, const struct profile_thread *thread);
