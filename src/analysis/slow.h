/* Why spans were slow: where the time of the slowest ones went, beside that of typical ones.
 *
 * group      all the spans of one name
 * examined   one of the spans that were chosen for a closer look
 * breakdown  an examined span's time by state, stack, system call and inner span
 * typical    the sum of the breakdowns of a group's spans nearest the median
 * excess     what a span has of something beyond the mean of the typical ones
 * cause      what took most of a slow span's excess time
 *
 * Reports and the HTML page only show what is worked out here. docs/slow-spans.md has the rules. */
#pragma once

#include <stdio.h>

#include "analysis/paths.h"
#include "analysis/timeline.h"

enum {
    SLOW_EXAMINED = 100, /* spans of each name, unless more are asked for */
    SLOW_FACTOR = 2,     /* a span is slow if it takes over this many times the median */
};

/* How the time on and off the CPU is known, from the worst way to the best. */
enum time_source {
    SOURCE_NONE,
    SOURCE_SAMPLES,
    SOURCE_COUNTER,
    SOURCE_SWITCHES,
};

enum part_kind {
    PART_STACK,
    PART_CALL,
    PART_SPAN,    /* a span inside the examined one */
    PART_COUNTER, /* its amount is not time */
    PART_KINDS
};

/* One row of a breakdown. */
struct span_part {
    enum part_kind kind;
    enum run_state state; /* of a stack */
    uint32_t key;         /* a stack's node in the paths, or else the number of the name */
    const char *name;     /* NULL for a stack */
    uint64_t count, amount;
    uint64_t off_cpu; /* of a system call's amount */
};

/* Sums over `spans` spans: one, or the typical ones. */
struct span_breakdown {
    uint32_t spans;
    enum time_source source;
    uint64_t duration, on_cpu;
    uint64_t preempted; /* a part of the time off the CPU, by switch records or else by samples */
    uint64_t in_calls;
    bool inexact_counters;
    VEC(struct span_part) parts; /* by kind, then largest first */
};

struct span_cause {
    enum run_state state;  /* RUN_UNKNOWN if nothing tells. RUN_BLOCKED may include preemption. */
    bool preempted_longer; /* the excess of preemption is greater still than that of `state` */
    /* Each may be NULL. `through` is the system library's function that `function` called. */
    const char *call, *function, *through, *span;
};

/* An examined span. */
struct slow_span {
    uint32_t thread;
    uint64_t start;
    uint64_t number;          /* how many spans timeline_play() gives before it */
    uint64_t score;           /* by which it was chosen */
    struct traced begin, end; /* with no shape if missing. They own their fields. */
    struct span_breakdown breakdown;
    struct span_cause cause; /* only if it is slow */
    bool is_slow;
};

/* The spans with the highest scores. */
struct span_choice {
    VEC(struct slow_span) best; /* highest first */
    size_t wanted;
    uint64_t least_score; /* a span must beat this to be a candidate */
};

struct slow_group {
    const struct trace_row *row;
    uint64_t median, slow_count;
    struct span_choice slowest, near_median;
    struct span_breakdown typical;
};

struct slow_spans {
    const struct ownperf_profile *profile;
    struct paths paths;
    VEC(struct slow_group) groups; /* by total time */
};

/* Examine the `count` slowest spans of each group whose name matches the glob `name`. If that is
 * NULL, take the first `names` groups. Free `slow` after a failure too. */
int slow_spans_find(const struct ownperf_profile *profile, const char *name, size_t names,
                    size_t count, struct slow_spans *slow);
void slow_spans_free(struct slow_spans *slow);

/* The two steps that follow the choice of spans. */
int slow_spans_break_down(struct slow_spans *slow);
int slow_spans_explain(struct slow_spans *slow);

/* The innermost node of a path that is not in the C library, the kernel or their like. *through
 * becomes the node that it called, or 0. */
uint32_t slow_own_node(const struct paths *paths, uint32_t leaf, uint32_t *through);

/* Whether one of a span's times makes up a good part of what made it slow. `usual` is the same
 * time in `typical`. */
bool slow_stands_out(const struct slow_span *span, uint64_t time,
                     const struct span_breakdown *typical, uint64_t usual);

/* A slow span's cause in words that hold for all the spans which share it, and the same with what
 * is particular to this span. Neither ends the line. */
void slow_cause_print(const struct slow_span *span, FILE *out);
void slow_why_print(const struct slow_span *span, FILE *out);

/* The part with this name, which is one of the profile's strings. An empty part if it has none. */
struct span_part breakdown_part(const struct span_breakdown *breakdown, enum part_kind kind,
                                const char *name);

static inline bool breakdown_knows_preempted(const struct ownperf_profile *p,
                                             const struct span_breakdown *breakdown)
{
    return breakdown->source == SOURCE_SWITCHES || (breakdown->source && p->waits.is_sampled);
}

static inline double breakdown_mean(const struct span_breakdown *breakdown, uint64_t sum)
{
    return breakdown->spans ? (double)sum / breakdown->spans : 0;
}
