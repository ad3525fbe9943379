/* The time that threads spent off the CPU: as sampled, and as switch records tell it. */
#pragma once

#include <stdbool.h>

#include "events/event.h"

struct ownperf_profile;

/* One thread's nanoseconds in each state, within the time filter. */
struct thread_times {
    uint64_t sampled[RUN_STATES], exact[RUN_STATES];
    enum run_state state; /* by the latest switch record */
    uint64_t since;
};

struct waits {
    uint32_t rate; /* 0: this is no wall-clock profile */
    bool switches; /* `exact` times are known */
    /* These five are of the whole recording, whatever the filters. */
    uint64_t samples, weight, inferred;
    uint64_t ticks, missed;
    uint64_t kept[RUN_STATES];
};

/* Take one of the events from EVENT_SWITCH to EVENT_TICKS. */
int waits_accept(struct ownperf_profile *profile, const struct event *event);

/* What a stack that ends in this frame says of its thread. */
enum run_state waits_state_of(const struct ownperf_profile *profile, uint32_t frame);
enum run_state waits_state_of_function(const struct ownperf_profile *profile, uint32_t function);

/* A thread has been renamed: its state passes from one of its entries to the other. */
void waits_hand_over(struct ownperf_profile *profile, uint32_t from, uint32_t to, uint64_t time);

/* What the time filter keeps of an EVENT_WAIT: its weight, and the interval on the events' clock.
 * False if that is nothing. */
struct kept_wait {
    uint64_t weight, start, end;
};

bool waits_keep(const struct ownperf_profile *profile, const struct event *event,
                struct kept_wait *kept);

/* After profile_select(). */
void waits_add_up(struct ownperf_profile *profile);

/* How much of an interval the time filter keeps. */
uint64_t profile_clip(const struct ownperf_profile *profile, uint64_t start, uint64_t end);
