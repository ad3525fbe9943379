/* What a recording's traced events add up to. The events themselves stay in the recording, but
 * for the steps of flows. */
#pragma once

#include "analysis/durations.h"
#include "analysis/flows.h"
#include "analysis/losses.h"
#include "base/progress.h"
#include "events/tracepoint.h"

struct ownperf_profile;

struct trace_site {
    const char *name, *file;
    uint32_t line;
    bool is_span;
    uint64_t events; /* under its name */
};

struct trace_counter {
    const char *name;
    uint64_t total, spans; /* in which it was read */
};

/* All tracepoints, or all spans, of one name. */
struct trace_row {
    const char *name;
    uint64_t count;              /* of events, or of spans begun */
    struct durations *durations; /* of the spans that ended; NULL for a tracepoint */
    uint64_t inexact, unread;    /* spans whose counters had flags */
    VEC(struct trace_counter) counters;
};

struct traced_thread {
    uint32_t pid, tid;
    const char *name;
};

/* Under a label filter, each labelled sample votes for or against the span that it is in. */
struct label_vote {
    uint32_t thread;
    int64_t lead;  /* of the samples that pass over those that do not, up to this one */
    uint64_t time; /* from the profile's beginning */
};

struct traces {
    const char *patterns;     /* NULL: nothing was traced */
    const char *instrumented; /* the first file that was seen to have tracepoints, or NULL */
    bool flight_recorder;
    bool has_values; /* some shape is of PHASE_VALUE */
    /* These four are of the whole recording, whatever the filters. */
    uint64_t events, lost, overwritten, snapshots;
    uint64_t kept;

    VEC(struct trace_site) sites;        /* by name */
    VEC(struct trace_row) points, spans; /* by count and by total time, largest first */
    VEC(const char *) names;             /* of each shape, then of its counters */
    VEC(uint32_t) first_names;           /* by shape's ID less one */
    struct losses losses;                /* but for those overwritten */
    VEC(struct traced_thread) threads;   /* until the profile adopts them */
    VEC(struct label_vote) votes;        /* by thread, then by time */
    struct map thread_by_ids;            /* by process and thread ID */
    struct flows flows;
};

/* Take one of the events of TOPIC_TRACING. */
int traces_accept(struct ownperf_profile *profile, const struct event *event);

/* After the last event: make the traced threads the profile's. */
int traces_adopt_threads(struct ownperf_profile *profile);

/* After profile_select(): read the traced events, and add up those that the filters keep. */
int traces_add_up(struct ownperf_profile *profile, const struct ownperf_progress *progress);

/* As the profile's printable strings. */
const char *traces_name(const struct ownperf_profile *profile, const struct shape *shape);
const char *traces_counter_name(const struct ownperf_profile *profile, const struct shape *shape,
                                size_t index);

void traces_free(struct traces *traces);
