/* What a recording's allocations and releases add up to: see events/heap.h.
 *
 * Each allocation is a sample of `allocated` and of `allocations`. It is also a sample of `peak` if
 * its block was in use at the peak, and of `live` if it still was at the end. All four have the
 * time, thread, stack and labels of the allocation, so the filters choose among blocks by those.
 *
 * The peak is the moment at which the chosen processes together had the most in use. Anonymous
 * mappings are a "space" of their own, with a peak of their own. */
#pragma once

#include "analysis/samples.h"
#include "events/heap.h"

/* An estimated amount. Its variance is 0 if it is exact. */
struct estimate {
    uint64_t samples, value;
    double variance;
};

enum {
    /* Beside the measures: the part of `live` that is not too young to call a leak. */
    HEAP_LEAKED = HEAP_MEASURES,
    HEAP_AMOUNTS
};

static inline unsigned heap_amount(unsigned measure)
{
    return measure - MEASURE_PEAK;
}

/* The kept blocks that have the same thread, stack and labels. */
struct heap_site {
    uint32_t thread, stack, labels;
    uint32_t number; /* from 1, in order of first use */
    struct estimate amounts[HEAP_AMOUNTS];
};

struct heap {
    bool is_recorded;
    bool is_reached;   /* in some process */
    uint64_t interval; /* as in EVENT_HEAP */

    /* Of the chosen processes, whatever the other filters. Times count from the beginning. */
    struct estimate totals[HEAP_AMOUNTS];
    double unseen_variance; /* a part of that of the peak and of what is live: see heap.c */
    uint64_t peak_time;
    uint64_t young_age; /* a block is young if it was live for less, in a process that ran on */
    uint64_t unknown;   /* bytes that are left out of `live`, since their release may be lost */
    uint64_t resident;  /* the most that any one process had */

    VEC(struct heap_site) sites;
    struct map bytes_at_peak, bytes_live; /* by block */
    struct map folded_stacks;             /* by the recorded stack */
};

/* Take an event of TOPIC_HEAP. */
int heap_accept(struct ownperf_profile *profile, const struct event *event);

/* Once the filters have chosen, but before they drop tallies: find what was in use at the peak and
 * at the end, and add the tallies for that. */
int heap_add_up(struct ownperf_profile *profile);

/* The allocation or release of a block of the heap, in the chosen processes. */
struct heap_change {
    uint64_t time, block, bytes;
    double variance;
    uint32_t site; /* its number; 0 if the filters leave it out */
    bool is_release;
};

struct heap_observer {
    int (*change)(struct heap_observer *self, const struct heap_change *change);
};

/* After heap_add_up(): play the recording again, and show the observer each change. */
int heap_replay(const struct ownperf_profile *profile, struct heap_observer *observer);

/* heap_fold.c, after naming: take the allocator's frames off the top of each stack. */
int heap_fold(struct ownperf_profile *profile);

enum {
    HEAP_SAMPLES_MAX = 4
};

/* For one who plays the events again: the EVENT_SAMPLEs that an EVENT_ALLOCATION stands for.
 * Returns their number. */
size_t heap_samples(const struct heap *heap, const struct event *allocation,
                    struct event samples[HEAP_SAMPLES_MAX]);

void heap_release(struct heap *heap);

static inline void estimate_add(struct estimate *sum, struct estimate more)
{
    sum->samples += more.samples;
    sum->value += more.value;
    sum->variance += more.variance;
}

/* An error is so many standard deviations. */
enum {
    ERROR_DEVIATIONS = 3
};

uint64_t estimate_error(const struct estimate *estimate);

/* heap_tables.c: the rows of a report's tables. */

enum {
    HEAP_ROW_DEPTH = 4
};

/* The sites whose stacks end in the same line, called by the same functions. */
struct heap_row {
    const struct profile_line *lines[HEAP_ROW_DEPTH]; /* innermost first; NULL past the last */
    bool is_cut;                                      /* the stacks go on beyond those */
    bool has_rival; /* it was notably different at a rival of the peak: see heap_peaks.c */
    struct estimate amount, allocations;
};

struct heap_rows {
    VEC(struct heap_row) all; /* largest first */
    struct estimate sum;
    uint64_t rival_time; /* of the rival at which a row differs most, or 0 */
};

int heap_rows_by_stack(const struct ownperf_profile *profile, unsigned amount,
                       struct heap_rows *rows);
void heap_rows_free(struct heap_rows *rows);

/* heap_peaks.c: widen the errors of the peak's rows, for the other moments at which the true peak
 * may have been. The map gives a row's index plus 1 for the number of a site. */
int heap_allow_for_rivals(const struct ownperf_profile *profile, const struct map *row_by_site,
                          struct heap_rows *rows);

/* What was allocated under one label, or in the spans of one name. */
struct heap_scope {
    const char *key; /* of the label; NULL for spans */
    const char *name;
    uint64_t allocated, allocations;
};

struct heap_scopes {
    VEC(struct heap_scope) all; /* largest first */
    struct map place_by_name;
};

int heap_scopes_by_label(const struct ownperf_profile *profile, struct heap_scopes *scopes);
int heap_scopes_by_span(const struct ownperf_profile *profile, struct heap_scopes *scopes);
void heap_scopes_free(struct heap_scopes *scopes);
