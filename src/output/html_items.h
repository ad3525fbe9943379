/* All that the page's timeline shows, gathered from a profile and thinned to what a browser holds.
 *
 * item   a sample, a wait, a thread's state, a span, a tracepoint, a system call, or a
 *        wait that another thread ended
 * lane   items of one list, thread, state and level. No two in a lane overlap, so that the page
 *        can find those in a range of time by bisection.
 * shape  what spans or tracepoints of one sort have in common
 * track  the values that one name had in one process */
#pragma once

#include "analysis/paths.h"
#include "analysis/timeline.h"

enum {
    HTML_ITEMS_MAX = 2000000, /* in each list */
    HTML_LOSSES_MAX = 10000,
    HTML_VALUES_MAX = 100000,  /* in each track, beyond which only extremes are kept */
    LEG_VALUES = 4,            /* its kind, thread, start within the flow, and duration */
    BORROWED_STACK_VALUES = 2, /* when it was taken, and the node of the wait without it */
};

enum item_kind {
    ITEM_SAMPLE,
    ITEM_WAIT, /* a sample that has an interval */
    ITEM_STATE,
    ITEM_SPAN,
    ITEM_POINT,
    ITEM_CALL,
    ITEM_FLOW,   /* a span like any other, but for its legs */
    ITEM_WAKEUP, /* its `what` is the waker, and its `state` an enum wake_cause */
    ITEM_KINDS
};

struct item {
    uint64_t start, duration;
    union {
        uint64_t weight; /* of a sample or a wait */
        uint64_t text;   /* of the others: its offset in `text` */
    };
    uint32_t thread;
    uint32_t what;        /* a node of the paths, a shape, or one of the calls' names */
    uint32_t labels;      /* a set */
    uint32_t first_value; /* in `values`, if it has further numbers */
    uint32_t level;       /* items that overlap have different ones */
    uint8_t state;
    bool has_no_place, borrows_stack; /* as in struct timed_sample */
};

/* The items of one kind and, for samples and waits, one measure. When they become too many they are
 * thinned by priority sampling: one whose weight or duration is below `threshold` is kept with a
 * chance in proportion to that. */
struct item_list {
    enum item_kind kind;
    uint8_t measure;
    VEC(struct item) kept;
    uint64_t seen, threshold;
};

struct item_shape {
    const struct shape *shape;
    uint8_t counter_flags;
    bool unfinished;
    bool examined; /* the line of its breakdown follows its counters */
};

struct track_value {
    uint64_t time;
    double amount;
};

struct value_track {
    uint32_t pid;
    const char *name, *unit; /* they belong to `strings` */
    VEC(struct track_value) values;
};

struct html_items {
    struct timeline_consumer consumer;
    struct paths paths;
    bool by_process; /* the nodes at depth 1 have a process for their function */
    VEC(struct item_list) lists;
    VEC(struct item_shape) shapes;
    VEC(const char *) call_names;
    VEC(uint64_t) values;
    VEC(struct timed_loss) losses; /* their causes belong to `strings` */
    uint64_t losses_seen;
    VEC(struct value_track) tracks;
    char *text; /* strings, each with its NUL */

    /* Only for gathering: */
    const struct map *breakdown_lines;
    uint64_t spans_played;
    struct intern strings;
    struct map shape_by_key, call_by_name, track_by_name;
    FILE *text_out;
    size_t text_size;
};

/* Leaves each list in order of lane, then of start. `breakdown_lines` is as in html_spans.h. Free
 * `items` after a failure too. */
int html_items_gather(const struct ownperf_profile *profile, const struct map *breakdown_lines,
                      struct html_items *items);
void html_items_free(struct html_items *items);

/* 0 if two items of a list are in the same lane. */
int item_compare_lanes(const struct item *a, const struct item *b);

static inline bool item_is_sampled(enum item_kind kind)
{
    return kind == ITEM_SAMPLE || kind == ITEM_WAIT;
}

static inline bool item_is_traced(enum item_kind kind)
{
    return kind == ITEM_SPAN || kind == ITEM_POINT || kind == ITEM_FLOW;
}

static inline size_t item_shape_counters(const struct item_shape *s)
{
    return s->unfinished || s->counter_flags & OWNPERF_UNREAD ? 0 : s->shape->counter_count;
}
