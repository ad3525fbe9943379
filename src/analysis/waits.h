/* How each thread's time divides into running, blocked and preempted. There are two sources for
 * that: the samples, and the kernel's switch records, which are exact but have no stacks. */
#pragma once

#include "events/event.h"

struct ownperf_profile;

/* One thread's nanoseconds in each state, within the time filter. */
struct thread_times {
    uint64_t sampled[RUN_STATES], exact[RUN_STATES];
    enum run_state state; /* by the latest switch record */
    uint64_t since;
};

struct waits {
    bool is_sampled; /* the recording has MEASURE_OFF_CPU */
    bool switches;   /* `exact` times are known */
    /* These five are of the whole recording, whatever the filters. */
    uint64_t samples, weight, inferred;
    uint64_t ticks, missed;
    uint64_t kept[RUN_STATES]; /* all threads' sampled times, whichever measure is shown */
};

/* Take an EVENT_SWITCH or an EVENT_TICKS. */
int waits_accept(struct ownperf_profile *profile, const struct event *event);

/* A thread has been renamed: its state passes from one of its entries to the other. */
void waits_hand_over(struct ownperf_profile *profile, uint32_t from, uint32_t to, uint64_t time);

/* Once the filters have dropped their tallies, and before the measure does. */
void waits_add_up(struct ownperf_profile *profile);

/* The state that a function stands for if it is the marker of a wait, and else RUN_ON_CPU. */
enum run_state waits_state_of_function(const struct ownperf_profile *profile, uint32_t function);
