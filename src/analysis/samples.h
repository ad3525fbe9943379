/* A profile's samples. They stay in the recording, and are played again for whoever needs their
 * times. In memory there are only tallies: a tally is the sum of the samples that have the same
 * measure, thread, stack and labels. */
#pragma once

#include "analysis/measures.h"

struct ownperf_profile;

struct profile_tally {
    uint32_t thread, stack;
    struct amount amount;
    uint32_t labels; /* a set */
    uint8_t measure; /* its ID */
    uint8_t state;   /* enum run_state */
};

/* What is needed to add samples up, and to find their stacks again. A zeroed one is empty. */
struct sample_index {
    /* A context is one number for a thread with a set of labels, a measure and a state. */
    struct map contexts, tally_by_context_and_stack;
    /* A wait is shown with a marker on top of its stack. Such stacks come after the recording's
     * own, in the order in which they were first met. */
    struct map wait_stack_places; /* from 1, by the recorded stack and the state */
    uint32_t first_wait_stack;
};

/* As much of a sample as the filters keep. */
struct timed_sample {
    uint32_t thread, stack, labels;
    uint8_t measure;
    enum run_state state; /* RUN_ON_CPU, unless it is a wait */
    uint64_t time;        /* from the profile's beginning */
    uint64_t weight;
    /* Its interval, if it has one, lasted so long up to `time`. */
    uint64_t duration;
    /* Its weight was spent at some time before `time`, and so belongs to no particular span. */
    bool has_no_place;
    /* No stack is taken of a preempted thread. It borrows that of the thread's latest sample on a
     * CPU, which was taken at `stack_time`. Only timeline_play() sets that time. */
    bool borrows_stack;
    uint64_t stack_time;
};

/* Take an EVENT_SAMPLE. */
int samples_accept(struct ownperf_profile *profile, const struct event *event);

/* After the last event. */
int samples_finish(struct ownperf_profile *profile);

/* For one who plays the events again. `thread` is the sample's, as threads_replay() tells. False if
 * the filters keep nothing of it. */
bool samples_keep(const struct ownperf_profile *profile, uint32_t thread, const struct event *event,
                  struct timed_sample *kept);

void sample_index_free(struct sample_index *index);
