/* A report is a list of sections, each of which writes itself as text or as JSON through a struct
 * table. The JSON keys are a contract: docs/json.md. */
#pragma once

#include "analysis/call_tree.h"
#include "analysis/slow.h"
#include "output/table.h"

/* What several sections need, and what must not fail once the output has begun. */
struct report {
    const struct ownperf_profile *profile;
    struct ownperf_report_options options; /* with the defaults filled in */
    /* For JSON's tree and for waits, or else empty. It is by process if there are several programs.
     */
    struct call_tree tree;
    struct shares functions;
    bool *is_standard;      /* by function, as in own_code.h; NULL if nothing is to be left out */
    struct focus focus;     /* if options.function */
    struct slow_spans slow; /* empty unless they are shown */
};

/* In JSON a section writes members of the report's object. It can fail for want of memory. */
typedef int report_section(const struct report *r, struct table *t);

report_section report_overview, report_warnings, report_throttling; /* report_overview.c */
report_section report_functions, report_focus, report_tree;         /* report_functions.c */
report_section report_accounting;                                   /* report_overview.c */
report_section report_lines, report_files, report_modules;          /* report_functions.c */
report_section report_own_functions, report_own_tree;               /* report_brief.c */
report_section report_programs, report_processes, report_threads;   /* report_tasks.c */
report_section report_tracepoints, report_spans, report_sites;      /* report_traces.c */
report_section report_heap, report_labels, report_locks, report_waits, report_slow, report_syscalls,
    report_pt;

/* report_slow.c: fill in r->slow, if the options ask for it. */
int report_find_slow(struct report *r);

/* report_names.c: say why names are missing, if many are, or why the function in focus has no
 * lines, and what would bring them. */
void report_print_missing_names(const struct report *r, FILE *out);
void report_print_missing_lines(const struct report *r, FILE *out);
void report_print_why_no_lines(const struct ownperf_profile *p, uint32_t function, FILE *out);

/* report_functions.c: indent the label of a row in a tree. */
void report_print_indent(uint32_t depth, FILE *out);

/* report_functions.c: a function's name and module, and a newline. */
void report_print_function(const struct ownperf_profile *p, uint32_t function, FILE *out);

/* report_functions.c: a line on the function in focus, and one on its namesakes in other modules,
 * if it has any. */
void report_print_focus(const struct ownperf_profile *p, const struct focus *focus, FILE *out);
void report_print_elsewhere(const struct ownperf_profile *p, const struct focus *focus, FILE *out);

/* report_functions.c: the row of a folded call tree, as text. `follows_gap` says that its nearest
 * callers are left out. */
void report_print_call(const struct ownperf_profile *p, struct table *t, const struct call *call,
                       uint32_t depth, bool follows_gap);

/* The weight below which a branch is left out of a tree that weighs `whole`. */
uint64_t report_least_weight(const struct report *r, uint64_t whole);

/* report_waits.c: the cells for times by enum run_state. `times` may be NULL, for not known. */
void report_put_times(struct table *t, const char *key, const uint64_t *times, bool is_in_text);

/* report_waits.c: the names of the functions from a leaf of a tree up to its root. */
void report_put_path(const struct ownperf_profile *p, struct json_writer *j, const char *key,
                     const struct call *nodes, uint32_t leaf);

/* report_traces.c: the cells for the median, the 99th percentile and the longest. */
void report_put_quantiles(struct table *t, const struct durations *d);

/* End a table that had `count` rows, of which report_rows() were put. */
void report_end_table(const struct report *r, struct table *t, size_t count);

/* Print a command line, or the beginning of a long one. */
void report_print_command(const char *command, FILE *out);

static inline size_t report_rows(const struct report *r, size_t count)
{
    return count < r->options.rows ? count : r->options.rows;
}

/* Flags of our own, for the sections of the default text. */
#define REPORT_BRIEF (UINT64_C(1) << 32)
#define REPORT_OWN_FUNCTIONS (UINT64_C(1) << 33)
#define REPORT_OWN_TREE (UINT64_C(1) << 34)

/* Whether this is the short report that follows a recording. */
static inline bool report_is_short(const struct report *r)
{
    return r->options.flags & OWNPERF_REPORT_SUMMARY;
}
