/* Judging the change of each function. Two runs of one program differ by the chance of sampling,
 * by the machine's speed, which moves all functions together, and by what else it was doing, which
 * moves each a little apart. One pair of runs has to assume how large the last two may be. With
 * more runs they are measured. */
#include <math.h>

#include "analysis/diff.h"

enum {
    /* Fewer samples, or fewer functions that have so many, say nothing of the machine's speed. */
    LEAST_SAMPLES = 20,
    LEAST_FUNCTIONS = 5,
};

/* What one sample weighs, on the average that matters to a variance. */
static double grain(struct moments m)
{
    return m.sum > 0 ? m.squares / m.sum : 0;
}

/* By how much the machine alone may have changed `part`, which moved the way that `rose` says:
 * as much as it changed the rest of the program, within reason. */
static double machine_drift(const struct diff *d, const struct moments part[SIDES], bool rose)
{
    const struct moments *all = d->functions.at[0].below;
    double most = 1 + 2 * d->options.noise / 100, rest[SIDES];
    if (d->by_shares)
        return 1;
    for (int side = 0; side < SIDES; side++) {
        rest[side] = all[side].sum - part[side].sum;
        if (rest[side] <= fmax(LEAST_SAMPLES * grain(all[side]), all[side].sum / 20))
            return rose ? most : 1 / most;
    }
    return fmin(fmax(rest[NEW] / rest[OLD], 1 / most), most);
}

/* The logarithm of the ratio of a function's own times, and the inverse of its variance by
 * sampling alone. The latter is 0 if it has too few samples. */
static double log_ratio(const struct diff_function *f, double *precision)
{
    double samples[SIDES];
    *precision = 0;
    for (int side = 0; side < SIDES; side++)
        if ((samples[side] = f->own[side].sum / (grain(f->own[side]) ?: 1)) < LEAST_SAMPLES)
            return 0;
    *precision = 1 / (1 / samples[OLD] + 1 / samples[NEW]);
    return log(f->own[NEW].sum / f->own[OLD].sum);
}

/* The variance of those logarithms, beyond what sampling explains, with one function left out.
 * Returns in *farthest the one that adds most to it. */
static double excess_variance(const struct diff *d, size_t but, size_t *farthest)
{
    double precision, total = 0, mean = 0, squares = 0, most = 0, count = 0;
    for (size_t i = 0; i < d->functions.count; i++)
        if (i != but) {
            double ratio = log_ratio(&d->functions.at[i], &precision);
            mean += precision * ratio;
            total += precision;
            count += precision > 0;
        }
    if (count < LEAST_FUNCTIONS)
        return 0;
    for (size_t i = 0; i < d->functions.count; i++) {
        double away = log_ratio(&d->functions.at[i], &precision) - mean / total;
        double square = i == but ? 0 : precision * away * away;
        *farthest = square > most ? i : *farthest;
        most = fmax(most, square);
        squares += square;
    }
    return fmax(0, squares - (count - 1)) / total;
}

/* A machine that is short of cache or memory slows some functions more than others. Where many
 * disagree, that is taken for noise. One that stands alone is not. */
static double measure_scatter(const struct diff *d)
{
    size_t none = SIZE_MAX, farthest = none, next = none;
    excess_variance(d, none, &farthest);
    return fmin(expm1(3 * sqrt(excess_variance(d, farthest, &next))), 2 * d->options.noise / 100);
}

static double sampling_variance(const struct diff *d, const struct moments part[SIDES])
{
    const struct moments *all = d->functions.at[0].below;
    /* If nothing changed, the samples of both are the best guess at either. */
    double mean = (part[OLD].sum + part[NEW].sum) / 2, variance = 0;
    for (int side = 0; side < SIDES; side++)
        variance += mean * fmax(grain(all[side]) ?: grain(all[!side]), grain(part[side]));
    return variance;
}

static double sampling_error(const struct diff *d, const struct moments part[SIDES])
{
    return diff_deviations(2 * d->functions.count) * sqrt(sampling_variance(d, part));
}

static struct change judge_one_pair(const struct diff *d, const struct moments part[SIDES])
{
    const struct moments *all = d->functions.at[0].below;
    struct change c = {{part[OLD].sum, part[NEW].sum}};
    bool rose = change_amount(&c) > 0;
    double drift = machine_drift(d, part, rose);
    /* What has no rest to be held against is allowed the machine's drift alone. */
    bool is_all = part[OLD].sum >= 0.95 * all[OLD].sum && part[NEW].sum >= 0.95 * all[NEW].sum;
    diff_judge(&c, drift, hypot(is_all ? 0 : d->options.noise / 100, d->scatter),
               sampling_error(d, part));

    /* A busy machine stretches waits, as it does spans: those for a CPU, and those for a thread
     * that has none. */
    if (d->runs[NEW]->measure.has_waits)
        c.noise += diff_busy_delay(d, d->runs[rose], fmin(c.value[OLD], c.value[NEW]));
    if (fabs(change_amount(&c)) <= c.noise)
        c.verdict = VERDICT_SAME;
    return c;
}

static double both_sides(const struct moments part[SIDES])
{
    return part[OLD].sum + part[NEW].sum;
}

/* `all` is the weight of all the figures of this kind. Testing hundreds of functions would raise
 * false alarms, so they share one risk. They share it by weight: only the heavy ones can account
 * for much of a change. Self times have half of it, and total times the other half. */
static struct change judge(const struct diff *d, const struct moments part[SIDES],
                           const struct spread *spread, double all)
{
    if (d->method == METHOD_ONE_PAIR)
        return judge_one_pair(d, part);

    struct change c = {{part[OLD].sum, part[NEW].sum}};
    if (both_sides(part) <= 0)
        return c;
    /* The spread includes the chance of sampling. But counts are whole, and may agree by luck, so
     * each run is taken to vary by a sample, or as chance would if it has less than one. */
    double samples = fmax(moments_count(part[OLD]) / (double)d->run_count[OLD],
                          moments_count(part[NEW]) / (double)d->run_count[NEW]);
    double least_variance = sampling_variance(d, part) / fmax(samples, 1);
    double risk = d->risk / 2 * both_sides(part) / all;
    diff_judge(&c, 1, 0, spread_error(spread, d->method == METHOD_PAIRED, risk, least_variance));
    return c;
}

/* Pairs are judged by their totals, which the functions only explain: work that moved from one
 * function to another is no regression. Otherwise a rise within the chance of sampling is harmless
 * if `is_covered`, that is, if a larger figure that includes it is judged too. */
static bool regresses(struct diff *d, struct change *change, const struct moments part[SIDES],
                      bool is_covered)
{
    return d->method != METHOD_PAIRED &&
           diff_regresses(d, change, d->whole.value[OLD], is_covered ? sampling_error(d, part) : 0);
}

static void judge_whole(struct diff *d)
{
    const struct diff_function *root = &d->functions.at[0];
    bool cpu_time_covers_it =
        d->runs[NEW]->measure.kind == UNIT_IS_TIME && d->runs[NEW]->measure.id < MEASURE_FIRST_FREE;
    diff_each_run (run, d)
        cpu_time_covers_it &= !run->is_filtered;

    d->whole = judge(d, root->below, &root->below_spread, both_sides(root->below));
    if (!d->by_shares)
        d->whole_regressed = regresses(d, &d->whole, root->below, cpu_time_covers_it);
    d->regressions += d->whole_regressed;
}

/* All the callers of a slower function are slower too, and more surely so, since their totals vary
 * less. Where functions are there to explain a change, those must not crowd out the one that did.
 */
static void find_sources(struct diff *d)
{
    vec_each (f, &d->functions)
        f->is_source = change_is_real(&f->total);
    for (size_t i = 1; d->method == METHOD_PAIRED && i < d->nodes.count; i++) {
        const struct diff_node *node = &d->nodes.at[i];
        const struct diff_function *callee = &d->functions.at[node->function];
        struct diff_function *caller = &d->functions.at[d->nodes.at[node->parent].function];
        if (caller->is_source && caller != callee &&
            change_amount(&callee->total) / change_amount(&caller->total) > 0.5)
            caller->is_source = false;
    }
}

static int compare_functions(const void *left, const void *right, void *context)
{
    const struct diff_function *functions = context;
    const struct diff_function *a = &functions[*(const uint32_t *)left],
                               *b = &functions[*(const uint32_t *)right];
    return COMPARE(change_is_real(&b->self), change_is_real(&a->self))
               ?: COMPARE(b->is_source, a->is_source)
               ?: COMPARE(fabs(change_amount(&b->self)), fabs(change_amount(&a->self)))
               ?: COMPARE(fabs(change_amount(&b->total)), fabs(change_amount(&a->total)))
               ?: strcmp(a->name, b->name);
}

int diff_judge_functions(struct diff *d)
{
    int err = vec_reserve(&d->order, d->functions.count);
    if (err)
        return err;
    if (d->method == METHOD_ONE_PAIR)
        d->scatter = measure_scatter(d);
    judge_whole(d);

    double all_own = both_sides(d->functions.at[0].below), all_below = 0;
    for (uint32_t i = 1; i < d->functions.count; i++)
        all_below += both_sides(d->functions.at[i].below);
    for (uint32_t i = 1; i < d->functions.count; i++) {
        struct diff_function *f = &d->functions.at[i];
        if (both_sides(f->below) <= 0)
            continue;
        f->self = judge(d, f->own, &f->own_spread, all_own);
        f->total = judge(d, f->below, &f->below_spread, all_below);
        f->regressed = regresses(d, &f->self, f->own, !d->by_shares);
        f->regressed |= regresses(d, &f->total, f->below, !d->by_shares);
        d->regressions += f->regressed;
        d->order.at[d->order.count++] = i;
    }
    find_sources(d);
    qsort_r(d->order.at, d->order.count, sizeof *d->order.at, compare_functions, d->functions.at);
    return 0;
}
