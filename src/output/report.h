/* A report's contents, worked out once for whichever form it takes. */
#pragma once

#include "analysis/call_tree.h"

struct process_row {
    uint32_t process, depth;
    uint64_t cpu_with_children;
};

struct label_row {
    struct profile_label label;
    struct amount amount;
};

struct report {
    const struct ownperf_profile *profile;
    struct ownperf_report_options options; /* with the defaults filled in */
    char *summary;
    struct call_tree tree;
    struct shares functions;
    VEC(struct label_row) labels;      /* by key, heaviest first */
    VEC(uint32_t) waits;               /* the tree's nodes for blocked time, heaviest first */
    struct focus focus;                /* if options.function */
    VEC(struct process_row) processes; /* depth first, children in order of starting */
    VEC(uint32_t) threads;             /* those with samples kept or traced, heaviest first */
};

void report_print_more(const struct report *report, size_t count, FILE *out);
int report_write_text(const struct report *report, FILE *out);
int report_write_json(const struct report *report, FILE *out);

static inline bool report_shows_call(const struct report *r, const struct call *call)
{
    return call->depth && profile_percent(r->profile, call->total) >= r->options.min_percent;
}

static inline size_t report_rows(const struct report *r, size_t count)
{
    return count < r->options.rows ? count : r->options.rows;
}

static inline uint64_t process_elapsed(const struct ownperf_profile *p,
                                       const struct profile_process *x)
{
    return (x->end ?: p->end) - x->start;
}
