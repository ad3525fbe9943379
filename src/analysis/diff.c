/* Judging a comparison: the choice of method, and the rules that totals, functions and spans share.
 *
 * What is judged. Functions are judged by their self and total time, and matched by name without
 * suffixes such as .isra.0 and .cold. Nameless code of a file that changed is [unnamed]. Where one
 * side has no debug information, inlined functions count for their callers on both. Spans are
 * judged by their median duration and their mean CPU time. The p99 is not judged, and a change of
 * under 200 ns is ignored.
 *
 * Pairs of runs. A total's change and interval come from the pairs' ratios, by Wilcoxon's signed
 * ranks, so the change can differ from that of the means. Ranks overlook a few very slow runs, so a
 * pass also needs the geometric mean below the threshold. Under 8 pairs a wide interval from
 * Student's t stands in, which assumes normal noise.
 *
 * A comparison may stop at 12, 16, 24, 32, 48... pairs. All those looks and the last one share one
 * risk of 0.5 % for each end of an interval. It stops early for a regression only when the whole
 * interval is past the threshold, and goes on while more samples may yet show where the change is.
 * Functions are tested by Student's t and share one such risk, as do the spans. In pairs they only
 * explain the totals, but between several recordings they decide too.
 *
 * One pair. A function's change is real if it exceeds four allowances together. Chance is the
 * sampling error, times enough that none of all the functions exceeds it in 999 comparisons of
 * 1,000. Drift is as much as the rest of the program moved the same way, up to twice the assumed
 * noise, and all of that if there is hardly any rest. The function's own luck is the assumed noise.
 * Scatter applies where six or more well-sampled functions disagree beyond chance, leaving out the
 * one that differs most: it is three times their deviation, up to twice the assumed noise. A rise
 * within chance alone is no doubt where a judged total includes it.
 *
 * A total is allowed 2.5 times the assumed noise, the scatter and 20 ms, since on a shared virtual
 * machine the CPU time of one program can differ by 75 %. A span is allowed its sampling error,
 * twice the assumed noise and the scatter, and 20 ms if there are fewer than 20 of its name. One
 * that is seen to wait is also allowed 20 µs for each per cent of assumed noise, since a virtual
 * machine wakes up unevenly.
 *
 * A busy machine stretches durations without any change in the program. If tasks waited for a CPU
 * for 30 % of the time or more, or that is not known, or the cgroup was throttled, a duration may
 * grow by a further 8 times plus 20 ms and be only a doubt. With less pressure that allowance is
 * smaller, and at 5 % or less there is none. Functions get it too, if the measure includes waits.
 */
#include "analysis/diff.h"

#include <math.h>

#include "base/error.h"
#include "base/scope.h"

#define DEFAULT_NOISE 30
/* The margins when there is no threshold. */
#define PAIRED_MARGIN 0.02
#define UNPAIRED_MARGIN 0.05
/* What a machine with no CPU to spare may do to a duration: */
#define BUSY_STRETCH 8
#define BUSY_DELAY 20e6

double diff_deviations(size_t figures)
{
    return sqrt(2 * log(1000.0 * (double)(figures ?: 1)));
}

void diff_judge(struct change *c, double drift, double tolerance, double error)
{
    bool rose = change_amount(c) > 0;
    double expected = c->value[OLD] * (rose ? fmax(drift, 1) : fmin(drift, 1));
    double slack = expected * (rose ? tolerance : tolerance / (1 + tolerance));
    c->noise = fabs(expected - c->value[OLD]) + hypot(slack, error);
    c->verdict = fabs(change_amount(c)) <= c->noise ? VERDICT_SAME
                 : rose                             ? VERDICT_SLOWER
                                                    : VERDICT_FASTER;
}

bool diff_regresses(struct diff *d, struct change *c, double base, double harmless)
{
    /* What an old recording lacks would look like a rise. */
    if (c->verdict == VERDICT_SLOWER && d->is_complete)
        return 100 * change_amount(c) >= d->options.threshold * base;
    if (change_amount(c) > fmax(d->margin * base, harmless)) {
        c->verdict = VERDICT_UNCLEAR;
        d->doubts++;
    }
    return false;
}

double diff_busy_delay(const struct diff *d, const struct diff_run *run, double duration)
{
    return d->options.noise ? run->busyness * (BUSY_STRETCH * duration + BUSY_DELAY) : 0;
}

static int choose_method(struct diff *d)
{
    size_t old = d->run_count[OLD], new = d->run_count[NEW];
    if (!old || !new)
        return fail(ENODATA, "there is nothing to compare: each side needs a run");
    if (!(d->options.flags & DIFF_PAIRING)) {
        d->method = old + new > 2 ? METHOD_SPREAD : METHOD_ONE_PAIR;
        d->risk = DIFF_RISK;
        return 0;
    }
    if (old != new)
        return fail(EINVAL, "cannot pair %zu old runs with %zu new ones", old, new);
    d->method = METHOD_PAIRED;
    d->risk = LAST_LOOK_RISK;
    return 0;
}

static void fill_in_defaults(struct diff *d)
{
    struct ownperf_diff_options *o = &d->options;
    d->has_threshold = o->threshold != 0;
    o->threshold = fmax(o->threshold, 0);
    d->margin = d->method == METHOD_PAIRED ? PAIRED_MARGIN : UNPAIRED_MARGIN;
    if (d->has_threshold)
        d->margin = o->threshold / 100;
    o->noise = fmax(o->noise ?: DEFAULT_NOISE, 0);

    bool did_the_same = true;
    d->is_complete = true;
    diff_each_run (run, d) {
        did_the_same &= run->is_whole_command;
        d->is_complete &= !run->missing;
        if (run->status >= 0 && !d->usual_run)
            d->usual_run = run;
        else if (run->status >= 0 && run->status != d->usual_run->status)
            d->odd_run = run;
    }
    did_the_same |= o->flags & OWNPERF_DIFF_TOTALS || d->method == METHOD_PAIRED;
    d->by_shares = o->flags & OWNPERF_DIFF_SHARES || !did_the_same;
}

static bool has_spans(const struct diff *d, enum side side)
{
    vec_each (span, &d->comparison->spans)
        if (span->durations[side])
            return true;
    return false;
}

/* A comparison of nothing must not pass for one that found no change. */
static int check_comparable(struct diff *d)
{
    const struct diff_run *first = d->runs[OLD];
    double weight = 0;
    d->sampled = true;
    diff_each_run (run, d) {
        /* A run may be too short for a sample, but then it has no shares. */
        bool may_be_empty = !d->by_shares && !run->has_unsampled;
        d->sampled &= run->is_sampling && (run->weight > 0 || may_be_empty);
        weight += run->weight;
    }
    d->sampled &= weight > 0;

    diff_each_run (run, d)
        if (d->sampled && first->measure.name != run->measure.name)
            return fail(EINVAL,
                        "cannot compare the measure %s with %s: choose one that both have with "
                        "--measure, or record both with the same -e, --heap and --locks",
                        first->measure.name, run->measure.name);
    if (!d->sampled && d->method != METHOD_PAIRED && !(has_spans(d, OLD) && has_spans(d, NEW))) {
        diff_each_run (run, d)
            if (run->missing)
                return fail(ENODATA,
                            "there is nothing to compare, and a recording is incomplete: %s",
                            run->missing);
        return fail(ENODATA, "there is nothing to compare: both need samples, or both spans");
    }
    return 0;
}

/* `stopping_risk` is that of an early look, or 0. */
static int build(const struct ownperf_comparison *c, double stopping_risk, struct diff *d)
{
    *d = (struct diff){c,
                       c->options,
                       {c->runs[OLD].at, c->runs[NEW].at},
                       {c->runs[OLD].count, c->runs[NEW].count}};
    int err = choose_method(d);
    if (err)
        return err;
    d->risk = stopping_risk ?: d->risk;
    fill_in_defaults(d);

    err = check_comparable(d);
    err = err ?: diff_merge(d);
    err = err ?: diff_judge_functions(d);
    err = err ?: diff_judge_totals(d);
    return err ?: diff_judge_spans(d);
}

int diff_build(const struct ownperf_comparison *c, struct diff *d)
{
    return build(c, c->stopping_risk, d);
}

void diff_free(struct diff *d)
{
    vec_free(&d->functions);
    vec_free(&d->order);
    vec_free(&d->nodes);
    vec_free(&d->spans);
}

int ownperf_comparison_can_stop(struct ownperf_comparison *c)
{
    if (!(c->options.flags & DIFF_PAIRING))
        return fail(EINVAL, "only a comparison of pairs can stop early");
    double risk = early_look_risk(c->runs[NEW].count);
    if (risk == 0)
        return 0;

    scoped(diff_free) struct diff d;
    int err = build(c, risk, &d);
    if (err || !diff_totals_are_settled(&d))
        return err;
    c->stopping_risk = risk;
    return 1;
}
