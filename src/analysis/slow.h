/* Why spans were slow: where the time of the slowest ones went, beside that of typical ones.
 *
 * group      all the spans of one name
 * examined   one of the spans that were chosen for a closer look
 * breakdown  an examined span's time by state, stack, system call and inner span
 * typical    the sum of the breakdowns of a group's spans nearest the median
 * excess     what a span has of something beyond the mean of the typical ones
 * cause      what took most of a slow span's excess time
 * link       the wait that made a span slow, who ended it, and what that thread did meanwhile
 * chain      a span's link, then that of the thread which it waited for, and so on
 *
 * Reports and the HTML page only show what is worked out here. Each slow*.c opens with its rules.
 */
#pragma once

#include <stdio.h>

#include "analysis/paths.h"
#include "analysis/timeline.h"

enum {
    SLOW_EXAMINED = 100, /* spans of each name, unless more are asked for */
    SLOW_FACTOR = 2,     /* a span is slow if it takes over this many times the median */
};

/* Of a span's excess: what takes less is not named. */
#define SLOW_GOOD_PART 0.3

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
    uint64_t queued, on_unknown_thread; /* of flows: the time of such legs */
    uint64_t in_calls;
    bool inexact_counters;
    VEC(struct span_part) parts; /* by kind, then largest first */
};

struct span_cause {
    enum run_state state;  /* RUN_UNKNOWN if nothing tells. RUN_BLOCKED may include preemption. */
    bool preempted_longer; /* the excess of preemption is greater still than that of `state` */
    bool is_queued;        /* `state` is then RUN_BLOCKED */
    /* Each may be NULL. `through` is the system library's function that `function` called. */
    const char *call, *function, *through, *span;
};

/* The longest of a span's waits that have one cause, as far as it lies within the span. For a
 * queue, `waker` is the thread that took the span over. */
struct span_wait {
    enum wake_cause cause;
    uint32_t thread, waker, stack, waker_stack; /* as in struct timed_wakeup */
    const char *lock;                           /* printable, or NULL */
    uint64_t start, duration;
    uint64_t count, total; /* of all those waits */
};

/* An examined span, or an interval of a thread that is examined like one. */
struct slow_span {
    uint32_t thread;
    uint64_t start;
    uint64_t number;          /* how many spans timeline_play() gives before it */
    uint64_t score;           /* by which it was chosen */
    struct traced begin, end; /* with no shape if missing. They own their fields. */
    struct span_breakdown breakdown;
    struct span_cause cause; /* only if it is slow */
    bool is_slow;
    VEC(struct flow_leg) legs;   /* if it is a flow */
    VEC(struct span_wait) waits; /* one for each cause that it has */
    struct span_link *link;      /* or NULL */
};

struct span_link {
    struct span_wait wait;
    struct slow_span waiter, waker;     /* the two threads, for the time of the wait */
    const char *function, *released_in; /* where it waited, and where a lock was let go; or NULL */
};

struct span_list {
    struct slow_span **at;
    size_t count, room;
};

/* The spans with the highest scores. */
struct span_choice {
    VEC(struct slow_span) best; /* highest first */
    size_t wanted;
    uint64_t least_score; /* a span must beat this to be a candidate */
};

struct slow_group {
    const struct trace_row *row;
    uint64_t median;
    uint64_t chosen_count, slow_count; /* those with the wanted fields, and the slow among them */
    struct span_choice slowest, near_median;
    struct span_breakdown typical;
};

struct slow_spans {
    const struct ownperf_profile *profile;
    struct paths paths;
    VEC(struct slow_group) groups; /* by total time */
    bool chooses_fields;
    struct intern lock_names;
};

/* Examine the `count` slowest spans of each group whose name matches the glob `name`. If that is
 * NULL, take the first `names` groups. The glob may be followed by fields that the spans must
 * have, or give way to them: see field_choice.h. Free `slow` after a failure too. */
int slow_spans_find(const struct ownperf_profile *profile, const char *name, size_t names,
                    size_t count, struct slow_spans *slow);
void slow_spans_free(struct slow_spans *slow);

/* The three steps that follow the choice of spans. */
int slow_spans_break_down(struct slow_spans *slow);
int slow_spans_explain(struct slow_spans *slow);
int slow_spans_follow(struct slow_spans *slow);

/* The first two for intervals, which have no typical ones: their cause is what took most time. */
int slow_intervals_break_down(struct slow_spans *slow, const struct span_list *intervals);
int slow_intervals_explain(struct slow_spans *slow, const struct span_list *intervals);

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

/* The time that was spent on the threads whose samples and states it has. */
static inline uint64_t breakdown_on_threads(const struct span_breakdown *breakdown)
{
    return breakdown->duration - breakdown->queued - breakdown->on_unknown_thread;
}

static inline double breakdown_mean(const struct span_breakdown *breakdown, uint64_t sum)
{
    return breakdown->spans ? (double)sum / breakdown->spans : 0;
}
