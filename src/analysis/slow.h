/* Where the time of the slowest spans went, beside that of typical spans of the same name. */
#pragma once

#include "analysis/paths.h"
#include "analysis/timeline.h"

enum {
    SLOW_EXAMINED = 100, /* of each name, unless more are asked for */
    SLOW_FACTOR = 2,     /* a span is slow if it takes this many times the median */
};

/* How the time on and off the CPU is known, from the worst way to the best. */
enum time_source {
    SOURCE_NONE,
    SOURCE_SAMPLES,
    SOURCE_COUNTER,
    SOURCE_SWITCHES,
};

enum part_kind {
    PART_STACK,   /* `key` is a node of the paths */
    PART_CALL,    /* the rest have a name, and its number for a key */
    PART_SPAN,    /* one inside */
    PART_COUNTER, /* `amount` is not time */
};

struct span_part {
    enum part_kind kind;
    enum run_state state; /* of a stack */
    uint32_t key;
    const char *name;
    uint64_t count, amount;
    uint64_t off_cpu; /* of calls */
};

/* The sums over one span, or over the typical ones of a name. */
struct span_account {
    uint32_t spans;
    enum time_source source;
    uint64_t duration, on_cpu;
    uint64_t preempted; /* a part of the time off the CPU; by switches, or else samples */
    uint64_t in_calls;
    bool inexact_counters;
    VEC(struct span_part) parts; /* by kind, then largest first */
};

/* What took most of the time that a span has over a typical one. */
struct span_cause {
    enum run_state state;  /* RUN_UNKNOWN if nothing tells. RUN_BLOCKED: or perhaps preempted. */
    bool preempted_longer; /* than that took, and so perhaps because of it */
    /* Each may be NULL. `through` is the system library's function that `function` called. */
    const char *call, *function, *through, *span;
};

struct slow_span {
    uint32_t thread;
    uint64_t start;
    struct traced begin, end; /* with no shape if missing. They own their fields. */
    struct span_account account;
    struct span_cause cause;
    bool is_slow;

    /* For finding them: */
    uint64_t score, last_end, exact[RUN_STATES], sampled[RUN_STATES];
};

struct span_choice {
    VEC(struct slow_span) best; /* highest score first */
    size_t wanted;
    uint64_t least_score;
};

struct slow_group {
    const struct trace_row *row;
    uint64_t median, slow_count;
    struct span_choice slowest, near_median;
    struct span_account typical;
};

struct slow_spans {
    const struct ownperf_profile *profile;
    struct paths paths;
    VEC(struct slow_group) groups; /* by total time */
};

/* Examine the `count` slowest of the spans that match `name`, or of the first `names` if that is
 * NULL.
 */
int slow_spans_find(const struct ownperf_profile *profile, const char *name, size_t names,
                    size_t count, struct slow_spans *slow);
void slow_spans_free(struct slow_spans *slow);

/* slow_accounts.c: fill in the accounts of the chosen spans. */
int slow_spans_account(struct slow_spans *slow);

/* slow_causes.c */
int slow_spans_explain(struct slow_spans *slow);

/* slow_causes.c: the innermost node of a path that is not in the C library, the kernel or their
 * like, and in *through the one that it called, or 0. */
uint32_t slow_own_node(const struct paths *paths, uint32_t leaf, uint32_t *through);

static inline bool account_knows_preempted(const struct ownperf_profile *p,
                                           const struct span_account *account)
{
    return account->source == SOURCE_SWITCHES || (account->source && p->waits.rate);
}

static inline double account_mean(const struct span_account *account, uint64_t sum)
{
    return account->spans ? (double)sum / account->spans : 0;
}
