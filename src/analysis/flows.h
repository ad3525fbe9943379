/* Flows: the spans that begin and end by explicit calls, and may pass from thread to thread.
 *
 * step  one of a flow's events: its beginning, a hand-over, a take-over or its end
 * leg   the time from one step to the next, which the flow spent on a thread or in a queue
 *
 * A recording gives its events thread by thread, so the steps are all kept in memory, and sorted by
 * their process, name and ID. */
#pragma once

#include "base/map.h"
#include "events/tracepoint.h"

struct ownperf_profile;

enum leg_kind {
    LEG_ON_THREAD,
    LEG_QUEUED,
    /* Another thread took the next step with no hand-over, so when this one let go is not known. */
    LEG_UNKNOWN,
};

struct flow_leg {
    enum leg_kind kind;
    uint32_t thread;          /* that took the step with which it begins */
    uint64_t start, duration; /* from the profile's beginning */
};

struct flow {
    struct traced begin;
    struct traced end; /* made to look like a PHASE_END. It has no shape if the flow has no end. */
    bool is_surely_open; /* it has no end, and cannot have ended unseen */
    const struct flow_leg *legs;
    size_t leg_count; /* at least 1 */
};

/* A zeroed one is empty. */
struct flows {
    VEC(struct flow_step) steps;
    VEC(uint8_t) fields;            /* of all the steps */
    VEC(struct shape *) end_shapes; /* by ID less one: what a PHASE_FLOW_END is made to look like */
    uint64_t unbegun;               /* ends whose beginnings are not in the recording */
};

/* Take each step, and then finish. */
int flows_add(struct ownperf_profile *profile, const struct traced *step);
int flows_finish(struct ownperf_profile *profile);

/* Visit each flow that the filters keep any leg of. It is valid during the call. */
int flows_play(const struct ownperf_profile *profile,
               int (*visit)(void *context, const struct flow *flow), void *context);

void flows_free(struct flows *flows);
