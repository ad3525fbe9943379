/* Playing the traced events that the filters keep. A span is recorded as two events, its beginning
 * and its end, which are paired here. Flows are left to flows_play(), and values come as points. */
#pragma once

#include "analysis/profile.h"

/* Embed one in a consumer. What it is given is valid during the call. */
struct span_consumer {
    int (*point)(struct span_consumer *self, const struct traced *event);
    /* `begin` is NULL if it was lost or overwritten. */
    int (*span)(struct span_consumer *self, const struct traced *begin, const struct traced *end);
    /* If not `surely_open`, the span may have ended unseen. */
    int (*unfinished)(struct span_consumer *self, const struct traced *begin, bool surely_open);
};

int span_pairs_play(const struct ownperf_profile *profile, struct span_consumer *consumer);

/* Keep an event beyond the call that gave it. The caller frees the copy's `fields`. */
int span_event_copy(struct traced *copy, const struct traced *event);

/* span_filter.c: call it once, after profile_select() and before the others. */
int span_filter_prepare(struct ownperf_profile *profile);

/* span_filter.c: whether the filters keep a tracepoint, or the span of `event` that lasts from
 * `start` to `end` by the recording's clock. */
bool span_filter_keeps_point(const struct ownperf_profile *profile, const struct traced *event);
bool span_filter_keeps(const struct ownperf_profile *profile, const struct traced *event,
                       uint64_t start, uint64_t end);

/* For a span that never ended: when its process or the recording did. */
uint64_t span_latest_end(const struct ownperf_profile *profile, const struct traced *begin);
