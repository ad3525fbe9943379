/* Old and new runs side by side. diff.c explains how a change is judged.
 *
 * A `struct ownperf_comparison` keeps what is needed of each run's profile. A `struct diff` is the
 * judgement of all the runs so far, and is worked out afresh for each report.
 *
 * Noise is the largest difference that is no real change. Drift is the part of it that moves all
 * functions together, and scatter the part that moves each a little apart. A doubt is a rise that
 * may be past the threshold, but could be noise. A look is a test of whether to stop early. */
#pragma once

#include <ownperf/diff.h>

#include "analysis/diff_statistics.h"
#include "analysis/profile.h"

#define DIFF_PAIRING (OWNPERF_DIFF_PAIRED | OWNPERF_DIFF_TOGETHER)

enum side {
    OLD = OWNPERF_OLD,
    NEW = OWNPERF_NEW,
    SIDES
};

/* The figures of a whole run that are measured exactly, and not by sampling. */
enum total_kind {
    TOTAL_CPU,
    TOTAL_ELAPSED,
    TOTAL_WALL, /* of all threads, on a CPU and off it */
    TOTAL_MEMORY,
    TOTAL_INSTRUCTIONS,
    TOTAL_HEAP_PEAK, /* these three are estimates, unless every allocation was recorded */
    TOTAL_ALLOCATED,
    TOTAL_ALLOCATIONS,
    TOTAL_KINDS
};

/* The weights of samples, and their squares, which give their sum's variance. */
struct moments {
    double sum, squares;
};

/* A node of a call tree. Each comes after its parent, and node 0 is the root. */
struct diff_node {
    uint32_t function, parent;
    struct moments self[SIDES];
    bool is_inlined; /* in its parent. Only the comparison's tree keeps such calls apart. */
};

struct node_weight {
    uint32_t node;
    struct moments self;
};

struct diff_run {
    const char *title, *shareable_title; /* the latter has no arguments */
    const char *engine, *trigger;
    struct measure measure; /* that is compared */
    int status;             /* its command's, or -1 */
    const char *missing;    /* why the recording is incomplete, or NULL */
    uint32_t piece;         /* its number, if only one piece was read */
    uint64_t samples, lost, uncovered;
    double totals[TOTAL_KINDS]; /* NAN: not known */
    double weight;              /* of the samples that the filters keep */
    double grain;               /* the mean CPU time of a sample; 0 if there are none */
    double pressure;            /* as pressure_share() gives it */
    /* From 0 for a machine with CPUs to spare to 1 for one with none, or if that is not known. */
    double busyness;
    bool is_titled, is_sampling, has_unsampled, samples_system_time;
    bool is_filtered, is_whole_command;
    VEC(struct node_weight) weights; /* by node of the comparison's tree */
};

/* A function as one build has it. Only diff_merge() matches it with the other side's. */
struct seen_function {
    const char *plain_name, *identity, *module;
    const char *build_id; /* of its file if it has only an offset for a name, and else NULL */
    bool seen[SIDES];
    bool lacks_debug_info; /* in some run */
};

struct span_cpu {
    uint64_t spans, counted_spans;
    struct moments counted, sampled; /* over spans */
};

struct span_run {
    size_t run;
    double median;
    struct span_cpu cpu;
};

struct seen_span {
    const char *name;
    struct durations *durations[SIDES]; /* of all runs. NULL: none ended there. */
    VEC(struct span_run) runs[SIDES];   /* those in which one ended */
};

struct ownperf_comparison {
    struct ownperf_diff_options options;
    VEC(struct diff_run) runs[SIDES];
    double stopping_risk; /* of the look at which it stopped early, or 0 */

    struct intern strings;
    VEC(struct seen_function) functions; /* index 0 stands for none */
    VEC(struct diff_node) nodes;         /* whose weights are in the runs */
    VEC(struct seen_span) spans;
    struct map function_by_identity, child_by_function, span_by_name, sides_by_build_id;
};

enum verdict {
    VERDICT_SAME,    /* as far as noise lets one tell */
    VERDICT_UNCLEAR, /* a change that the machine alone could explain */
    VERDICT_FASTER,
    VERDICT_SLOWER,
};

/* Values are means over the runs. */
struct change {
    double value[SIDES];
    double noise; /* the largest difference, in the same direction, that would be no real change */
    enum verdict verdict;
};

struct diff_total {
    enum total_kind kind;
    struct change change;
    /* The rise as a part of the old value. The ends are infinite unless there is a spread. */
    struct interval rise;
    bool is_judged; /* and not only shown */
    bool regressed, is_doubtful;
};

struct diff_function {
    const char *name, *module;
    struct moments own[SIDES], below[SIDES]; /* of the mean run. `below` includes `own`. */
    struct spread own_spread, below_spread;
    struct change self, total;
    bool regressed;
    bool lacks_debug_info; /* in some run */
    bool is_source; /* of a real change in its total: no one callee accounts for most of that */
};

struct diff_span {
    const char *name;
    const struct durations *durations[SIDES]; /* NULL: none ended there */
    struct change median, cpu;                /* the latter is the mean of one span */
    bool has_cpu, regressed;
};

/* Where the allowance for noise comes from. */
enum diff_method {
    METHOD_ONE_PAIR, /* the option `noise` */
    METHOD_SPREAD,   /* the spread of each side's runs */
    METHOD_PAIRED,   /* the spread of the differences within pairs */
};

struct diff {
    const struct ownperf_comparison *comparison;
    struct ownperf_diff_options options; /* with the defaults filled in */
    const struct diff_run *runs[SIDES];
    size_t run_count[SIDES];
    enum diff_method method;
    double risk; /* of each interval, and of all the functions or all the spans together */
    bool has_threshold;
    double margin; /* the rise, as a ratio, that must not go unremarked: the threshold, if any */
    bool by_shares;
    bool sampled;       /* both sides were, so functions are compared */
    bool folds_inlined; /* some inlined functions count for their callers */
    bool is_complete;   /* every recording is */
    /* A run whose command ended otherwise than an earlier one's, and that one. A command that fails
     * early looks fast. NULL: there is none. */
    const struct diff_run *odd_run, *usual_run;
    bool is_shareable; /* arguments are left out */
    double scatter;    /* as a ratio: how unevenly the machine is seen to have run */
    struct change whole;
    bool whole_regressed;
    int regressions;
    int doubts; /* rises that may be past the margin, and are no regressions */

    struct diff_total totals[TOTAL_KINDS];
    size_t total_count;
    VEC(struct diff_function) functions; /* index 0 stands for none */
    VEC(uint32_t) order;                 /* of functions: real changes first, then by size */
    VEC(struct diff_node) nodes;         /* with the weights of the mean run */
    VEC(struct diff_span) spans;         /* real changes first, then by size */
};

/* diff.c. Call diff_free() whether or not this succeeds. */
int diff_build(const struct ownperf_comparison *comparison, struct diff *diff);
void diff_free(struct diff *diff);

/* diff_tree.c and diff_spans.c: take these in, for the latest run of the side. */
int diff_add_samples(struct ownperf_comparison *comparison, enum side side,
                     const struct ownperf_profile *profile);
int diff_add_spans(struct ownperf_comparison *comparison, enum side side,
                   const struct ownperf_profile *profile);

/* diff_tree.c: fill in the nodes, and the functions' moments and spreads. */
int diff_merge(struct diff *diff);

/* diff_functions.c, diff_totals.c and diff_spans.c. The first measures the scatter. */
int diff_judge_functions(struct diff *diff);
int diff_judge_totals(struct diff *diff);
int diff_judge_spans(struct diff *diff);

/* diff_totals.c: whether more pairs would neither change the outcome nor be needed to explain it.
 */
bool diff_totals_are_settled(const struct diff *diff);

/* How many standard deviations none of so many figures strays by chance, in 999 runs of 1,000. */
double diff_deviations(size_t figures);

/* Set the noise and the verdict. With no real change, the new value would be the old one times
 * `drift`, give or take `tolerance` as a ratio and `error` as a difference. */
void diff_judge(struct change *change, double drift, double tolerance, double error);

/* Returns whether the change is real and adds the threshold's percentage of `base`. If it adds that
 * much and more than `harmless`, but could be noise, it is made unclear and counted as a doubt. */
bool diff_regresses(struct diff *diff, struct change *change, double base, double harmless);

/* The most by which a machine as busy as in this run may stretch a duration, in nanoseconds. */
double diff_busy_delay(const struct diff *diff, const struct diff_run *run, double duration);

/* What one stall of the machine may add to any time, in nanoseconds. */
#define DIFF_STALL 20e6

static inline void moments_add(struct moments *sum, struct moments more)
{
    sum->sum += more.sum;
    sum->squares += more.squares;
}

/* The number of samples that they stand for. */
static inline double moments_count(struct moments m)
{
    return m.squares > 0 ? m.sum * m.sum / m.squares : 0;
}

static inline double change_amount(const struct change *change)
{
    return change->value[NEW] - change->value[OLD];
}

static inline bool change_is_real(const struct change *change)
{
    return change->verdict >= VERDICT_FASTER;
}

static inline enum verdict change_graver(const struct change *a, const struct change *b)
{
    return a->verdict > b->verdict ? a->verdict : b->verdict;
}

static inline enum ownperf_outcome diff_outcome(const struct diff *d)
{
    if (d->regressions)
        return OWNPERF_OUTCOME_REGRESSION;
    return d->doubts || !d->is_complete || d->odd_run ? OWNPERF_OUTCOME_UNCLEAR
                                                      : OWNPERF_OUTCOME_PASS;
}

/* For each `run` of both sides. */
// NOLINTBEGIN(bugprone-macro-parentheses): `run` is declared here
#define diff_each_run(run, d)                               \
    for (int side_ = 0; side_ < SIDES; side_++)             \
        for (const struct diff_run *run = (d)->runs[side_]; \
             run < (d)->runs[side_] + (d)->run_count[side_]; run++)
// NOLINTEND(bugprone-macro-parentheses)
