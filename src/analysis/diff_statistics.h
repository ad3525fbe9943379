/* Confidence intervals for a difference between runs.
 *
 * A `risk` is the chance that the truth lies beyond one given end of an interval, so an interval
 * with a risk of 0.005 has a confidence of 99 %. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The risk of the intervals for the totals, over all the looks that a comparison takes. */
#define DIFF_RISK 0.005

struct interval {
    double low, estimate, high;
};

/* The value that Student's t, with so many degrees of freedom, exceeds with this chance. */
double student_quantile(double risk, size_t degrees);

/* The typical difference within a pair, by Wilcoxon's signed ranks. It assumes only that the noise
 * is symmetric, which the random order of each pair makes it, and outliers hardly move it.
 * Sorts `differences`. With fewer than two, the ends are infinite. */
struct interval signed_rank_interval(double *differences, size_t count, double risk);

/* A comparison that looked after every pair, and stopped at the first clear answer, would get a
 * wrong one far more often than its intervals say. So it looks only at set counts of pairs, each
 * look spends a part of DIFF_RISK, and the parts add up to no more than that.
 *
 * Returns the risk for a look that may stop it early, or 0 if none is due at this count. */
double early_look_risk(size_t pairs);

/* The part that is kept for the last look, which is taken when time is up whatever the results. */
#define LAST_LOOK_RISK (0.8 * DIFF_RISK)

/* Sums over the runs of one figure. A zeroed one is empty. */
struct spread {
    struct sums {
        size_t count;
        double sum, squares;
    } old, new, difference; /* the last is over the pairs that have both values */
};

/* Either value may be NAN, for a run that lacks it. */
void spread_add(struct spread *spread, double old, double new);

static inline double sums_mean(const struct sums *sums)
{
    return sums->count ? sums->sum / (double)sums->count : 0;
}

/* How far the difference of the means may be off, by Student's t. Its variance is taken to be at
 * least `least_variance`. Infinite if there are too few runs to have a spread. */
double spread_error(const struct spread *spread, bool paired, double risk, double least_variance);
