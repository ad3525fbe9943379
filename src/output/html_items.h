/* All that the page's timeline shows, gathered from a profile and thinned to what a browser holds.
 */
#pragma once

#include "analysis/paths.h"
#include "analysis/timeline.h"

enum {
    HTML_ITEMS_MAX = 2000000, /* of each kind */
    HTML_LOSSES_MAX = 10000,
};

enum item_kind {
    ITEM_SAMPLE, /* `what` is a node of the paths, and `duration` the weight */
    ITEM_WAIT,   /* likewise, of a sample off the CPU, which lasts for `length` */
    ITEM_STATE,
    ITEM_SPAN, /* `what` is one of the shapes */
    ITEM_POINT,
    ITEM_CALL, /* `what` is one of the calls' names */
    ITEM_KINDS
};

struct item {
    uint64_t start, duration;
    union {
        uint64_t text; /* its offset in `text` */
        uint64_t length;
    };
    uint32_t thread, what;
    uint32_t more;  /* a sample's labels, or where in `values` a span's counters are */
    uint32_t level; /* a depth, a state, or 0 for a sample without a place in time. No two of one
                       thread and level overlap. */
};

/* Priority sampling: an item whose duration is below `threshold` is kept with a chance in
 * proportion to it. */
struct items {
    VEC(struct item) kept;
    uint64_t seen, threshold;
};

struct item_shape {
    const struct shape *shape;
    uint8_t counter_flags;
    bool unfinished;
};

struct html_items {
    struct timeline_consumer consumer;
    struct paths paths;
    bool by_process; /* the nodes at depth 1 have a process for their function */
    struct items items[ITEM_KINDS];
    VEC(struct item_shape) shapes;
    VEC(const char *) call_names;
    VEC(uint64_t) values;
    VEC(struct timed_loss) losses; /* their causes belong to `strings` */
    uint64_t losses_seen;
    char *text; /* strings, each with its NUL */

    struct intern strings;
    struct map shape_by_key, call_by_name;
    FILE *text_out;
    size_t text_size;
};

/* Leaves each kind in order of thread, level and start. */
int html_items_gather(const struct ownperf_profile *profile, struct html_items *items);
void html_items_free(struct html_items *items);

static inline size_t item_shape_counters(const struct item_shape *s)
{
    return s->unfinished || s->counter_flags & OWNPERF_UNREAD ? 0 : s->shape->counter_count;
}
