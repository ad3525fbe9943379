/* Judging the exact totals of the runs, such as their CPU time. Noise multiplies these figures, so
 * the statistics are those of their logarithms. */
#include <math.h>

#include "analysis/diff.h"
#include "base/error.h"
#include "base/scope.h"

/* How far the machine alone may move a whole run, as a multiple of the option `noise`. */
#define WHOLE_RUN_NOISE 2.5
/* Once a change adds this many standard deviations to the count of all samples, and still no
 * function stands out, it is spread too thin for more runs to be worth their time. */
#define LOCATING_DEVIATIONS 5

static bool is_known(const struct diff *d, enum total_kind kind)
{
    if (kind == TOTAL_ELAPSED && d->options.flags & OWNPERF_DIFF_TOGETHER)
        return false;
    diff_each_run (run, d)
        if (isnan(run->totals[kind]) || run->is_filtered)
            return false;
    return true;
}

/* NAN if the side has no such run. */
static double log_total(const struct diff *d, enum side side, size_t run, enum total_kind kind)
{
    return run < d->run_count[side] ? log(fmax(d->runs[side][run].totals[kind], 1)) : NAN;
}

static void judge_one_pair(const struct diff *d, struct diff_total *t)
{
    struct change *c = &t->change;
    bool rose = change_amount(c) > 0, is_time = t->kind <= TOTAL_WALL;
    double most = 1 + WHOLE_RUN_NOISE * d->options.noise / 100;
    diff_judge(c, rose ? most : 1 / most, d->scatter, is_time && d->options.noise ? DIFF_STALL : 0);

    if (t->kind == TOTAL_ELAPSED || t->kind == TOTAL_WALL)
        c->noise += diff_busy_delay(d, d->runs[rose], fmin(c->value[OLD], c->value[NEW]));
    if (fabs(change_amount(c)) <= c->noise)
        c->verdict = VERDICT_SAME;
    t->rise = (struct interval){-INFINITY, change_amount(c) / fmax(c->value[OLD], 1), INFINITY};
}

static void judge_by_interval(struct diff_total *t, struct interval logs)
{
    struct change *c = &t->change;
    t->rise = (struct interval){expm1(logs.low), expm1(logs.estimate), expm1(logs.high)};
    double error = logs.estimate > 0 ? logs.estimate - logs.low : logs.estimate - logs.high;
    c->noise = c->value[OLD] * fabs(expm1(error));
    if (logs.low > 0)
        c->verdict = VERDICT_SLOWER;
    else if (logs.high < 0)
        c->verdict = VERDICT_FASTER;
}

static void judge_by_spread(const struct diff *d, struct diff_total *t)
{
    struct spread logs = {0};
    for (size_t i = 0; i < d->run_count[OLD] || i < d->run_count[NEW]; i++)
        spread_add(&logs, log_total(d, OLD, i, t->kind), log_total(d, NEW, i, t->kind));
    double estimate = sums_mean(&logs.new) - sums_mean(&logs.old);
    /* Sums of equal logarithms are not quite equal. */
    double error = fmax(spread_error(&logs, false, d->risk, 0), 1e-9);
    judge_by_interval(t, (struct interval){estimate - error, estimate, estimate + error});
}

static int judge_pairs(struct diff *d, struct diff_total *t)
{
    size_t pairs = d->run_count[NEW];
    scoped_free double *differences = calloc(pairs ?: 1, sizeof *differences);
    if (!differences)
        return fail_memory();
    double mean = 0;
    for (size_t i = 0; i < pairs; i++) {
        differences[i] = log_total(d, NEW, i, t->kind) - log_total(d, OLD, i, t->kind);
        mean += differences[i] / (double)pairs;
    }
    judge_by_interval(t, signed_rank_interval(differences, pairs, d->risk));
    if (!t->is_judged)
        return 0;

    t->regressed =
        t->change.verdict == VERDICT_SLOWER && 100 * t->rise.estimate >= d->options.threshold;
    /* Ranks overlook a program that is far slower in a few of its runs. The mean does not. */
    t->is_doubtful = !t->regressed && fmax(t->rise.high, expm1(mean)) > d->margin;
    if (t->is_doubtful && !change_is_real(&t->change))
        t->change.verdict = VERDICT_UNCLEAR;
    d->doubts += t->is_doubtful;
    return 0;
}

static int judge_total(struct diff *d, struct diff_total *t)
{
    struct change *c = &t->change;
    for (int side = 0; side < SIDES; side++) {
        for (size_t i = 0; i < d->run_count[side]; i++)
            c->value[side] += d->runs[side][i].totals[t->kind];
        c->value[side] /= (double)d->run_count[side];
    }
    if (d->method == METHOD_PAIRED)
        return judge_pairs(d, t);
    if (d->method == METHOD_SPREAD)
        judge_by_spread(d, t);
    else
        judge_one_pair(d, t);

    /* Runs that may have done different work cannot show a regression, nor pass if they rose. */
    if (d->by_shares)
        c->verdict = VERDICT_SAME;
    int doubts = d->doubts;
    t->regressed = t->is_judged && diff_regresses(d, c, c->value[OLD], 0);
    t->is_doubtful = d->doubts > doubts;
    return 0;
}

int diff_judge_totals(struct diff *d)
{
    /* Whoever asks for shares has said that the totals do not compare. */
    if (d->options.flags & OWNPERF_DIFF_SHARES)
        return 0;
    /* A gate on another measure, such as bytes, must not fail for the time that the runs took. */
    bool judges_time = d->method == METHOD_PAIRED || d->runs[NEW]->measure.id < MEASURE_FIRST_FREE;
    for (enum total_kind kind = 0; kind < TOTAL_KINDS; kind++) {
        if (!is_known(d, kind))
            continue;
        struct diff_total *t = &d->totals[d->total_count++];
        *t = (struct diff_total){kind, .is_judged = judges_time && kind <= TOTAL_WALL};
        int err = judge_total(d, t);
        if (err)
            return err;
        d->regressions += t->regressed;
    }
    return 0;
}

/* Exact totals can show a change long before there are samples enough to say where it is. */
static bool is_located(const struct diff *d, const struct diff_total *t)
{
    double samples = 0, size = fabs(t->rise.estimate);
    diff_each_run (run, d)
        samples += (double)run->samples;
    if (t->kind != TOTAL_CPU || !change_is_real(&t->change) || size < d->margin || !d->sampled)
        return true;
    vec_each (f, &d->functions)
        if (f->self.verdict == t->change.verdict &&
            fabs(change_amount(&f->self)) >= fabs(change_amount(&t->change)) / 2)
            return true;
    return size * samples / 2 >= LOCATING_DEVIATIONS * sqrt(samples);
}

/* A regression ends the runs early only if all of its interval is past the threshold. An estimate
 * that is taken at the first moment at which it is significant tends to be too large. */
bool diff_totals_are_settled(const struct diff *d)
{
    bool any_past = false, all_clear = d->total_count > 0;
    for (const struct diff_total *t = d->totals; t < d->totals + d->total_count; t++) {
        if (!t->is_judged)
            continue;
        if (!is_located(d, t))
            return false;
        any_past |= t->rise.low > d->margin;
        if (d->has_threshold)
            all_clear &= !t->regressed && !t->is_doubtful;
        else
            all_clear &=
                change_is_real(&t->change) || (!t->is_doubtful && t->rise.low > -d->margin);
    }
    return any_past || all_clear;
}
