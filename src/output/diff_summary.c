/* The sentences that go before a comparison's tables, and after them. */
#include <inttypes.h>
#include <math.h>

#include "output/diff_report.h"
#include "output/summary.h"

struct side_sums diff_side_sums(const struct diff *d, enum side side)
{
    const struct diff_run *runs = d->runs[side];
    struct side_sums sums = {d->is_shareable ? runs->shareable_title : runs->title};
    for (const struct diff_run *run = runs; run < runs + d->run_count[side]; run++) {
        sums.missing = sums.missing ?: run->missing;
        sums.samples += run->samples;
        sums.lost += run->lost;
        sums.uncovered += run->uncovered;
        sums.cpu_time += run->totals[TOTAL_CPU];
        sums.elapsed += run->totals[TOTAL_ELAPSED];
        if (run->pressure < 0 || sums.pressure < 0)
            sums.pressure = -1;
        else
            sums.pressure += run->pressure / (double)d->run_count[side];
    }
    return sums;
}

static void print_side(const struct diff *d, enum side side, FILE *out)
{
    const char *which = side == OLD ? "Old" : "New";
    struct side_sums sums = diff_side_sums(d, side);
    fprintf(out, "%s: ", which);
    if (d->run_count[side] > 1)
        fprintf(out, "%zu runs, ", d->run_count[side]);
    else if (d->runs[side]->piece)
        fprintf(out, "piece %u alone, ", d->runs[side]->piece);
    fprintf(out, "%" PRIu64 " samples over %.2f s of CPU time in %.2f s (%s engine)", sums.samples,
            sums.cpu_time / 1e9, sums.elapsed / 1e9, d->runs[side]->engine);
    if (sums.lost)
        fprintf(out, ", %" PRIu64 " lost", sums.lost);
    if ((double)sums.uncovered > sums.cpu_time / 20)
        fprintf(out, ", %.0f %% of it not covered", 100 * (double)sums.uncovered / sums.cpu_time);
    if (sums.pressure >= 0)
        fprintf(out, "; tasks waited for a CPU %.0f %% of the time", 100 * sums.pressure);
    fputs(".\n", out);
    if (sums.missing)
        fprintf(out, "%s is incomplete: %s.\n", which, sums.missing);
}

static void print_commands(const struct diff *d, FILE *out)
{
    const char *old = diff_side_sums(d, OLD).title, *new = diff_side_sums(d, NEW).title;
    if (old != new && d->method != METHOD_PAIRED && !d->runs[OLD]->is_titled)
        fprintf(out, "The command lines differ: \"%s\", then \"%s\".\n", old, new);
    if (d->odd_run)
        fprintf(out, "The commands ended differently: with status %d, then %d.\n",
                d->usual_run->status, d->odd_run->status);
}

static void print_method(const struct diff *d, FILE *out)
{
    if (d->options.flags & OWNPERF_DIFF_TOGETHER)
        fputs("Each pair ran at once on one CPU, so elapsed time is not compared.\n", out);
    if (d->method == METHOD_SPREAD)
        fputs("Figures are means, and the noise is measured from the spread of the runs.\n", out);
    if (!d->total_count && !(d->options.flags & OWNPERF_DIFF_SHARES))
        fputs("CPU time and elapsed time are not compared, since filters do not apply to them.\n",
              out);
    if (!d->sampled) {
        fputs("Functions are not compared, since that takes samples in both.\n", out);
        return;
    }

    const struct measure *measure = &d->runs[NEW]->measure;
    if (measure->id != MEASURE_SAMPLED)
        fprintf(out, "The functions' figures are of the measure %s.\n", measure->name);
    if (d->by_shares)
        fputs("Functions are compared by their shares: the old figures are scaled to the new "
              "total.\n",
              out);
    else if (d->method != METHOD_PAIRED)
        fputs("Functions are compared by their totals, which assumes that both runs did the same "
              "work. If they did not, use --shares.\n",
              out);
    if (d->folds_inlined)
        fputs(
            "Inlined functions count for their callers where one side has no debug information.\n",
            out);
    if (d->scatter >= 0.1)
        fprintf(out,
                "Many functions changed unevenly, as on a noisy machine, so %.0f %% more is "
                "allowed as noise.\n",
                100 * d->scatter);
    if (measure_includes(measure, MEASURE_SAMPLED) &&
        d->runs[OLD]->samples_system_time != d->runs[NEW]->samples_system_time)
        fputs("Only one of them sampled system time, so functions that call the kernel will "
              "differ. Record both in the same way.\n",
              out);
    bool has_wall =
        !isnan(d->runs[OLD]->totals[TOTAL_WALL]) || !isnan(d->runs[NEW]->totals[TOTAL_WALL]);
    if (has_wall && measure->id == MEASURE_SAMPLED)
        fputs("Functions' times are those on a CPU. Waiting shows in the totals and the spans.\n",
              out);
}

static void print_summary(const void *diff, FILE *out)
{
    const struct diff *d = diff;
    print_side(d, OLD, out);
    print_side(d, NEW, out);
    print_commands(d, out);
    print_method(d, out);
}

static bool has_real_change(const struct diff *d)
{
    bool any = change_is_real(&d->whole);
    for (size_t i = 0; i < d->total_count; i++)
        any |= change_is_real(&d->totals[i].change);
    vec_each (f, &d->functions)
        any |= change_is_real(&f->self) || change_is_real(&f->total);
    vec_each (span, &d->spans)
        any |= change_is_real(&span->median) || change_is_real(&span->cpu);
    return any;
}

static void print_regressions(const struct diff *d, FILE *out)
{
    if (d->regressions)
        fprintf(out, "%d regression%s (!)", d->regressions, d->regressions > 1 ? "s" : "");
    else
        fputs("No regression", out);
    if (d->options.threshold > 0)
        fprintf(out, " of %g %% or more", d->options.threshold);
    fputs(".\n", out);
}

static const struct diff_total *largest_doubtful_rise(const struct diff *d)
{
    const struct diff_total *largest = NULL;
    for (const struct diff_total *t = d->totals; t < d->totals + d->total_count; t++)
        if (t->is_doubtful && (!largest || t->rise.estimate > largest->rise.estimate))
            largest = t;
    return largest;
}

static void print_paired_doubt(const struct diff *d, const struct diff_total *total, FILE *out)
{
    fprintf(out, "Unclear: after %zu pair%s, %s may yet be more than %g %% higher.\n",
            d->run_count[NEW], d->run_count[NEW] > 1 ? "s" : "", diff_total_name(total->kind)->text,
            100 * d->margin);
    if (total->rise.high <= d->margin)
        fputs("Most runs were not slower, but a few were much slower.\n", out);
    if (d->options.flags & OWNPERF_DIFF_TOGETHER)
        fputs("Allow more time or more runs.\n", out);
    else
        fputs("Allow more time or more runs. Or, if the two can run at the same time, --together "
              "cancels most of the noise.\n",
              out);
}

static void print_doubt(const struct diff *d, FILE *out)
{
    const struct diff_total *total = largest_doubtful_rise(d);
    if (total && d->method == METHOD_PAIRED) {
        print_paired_doubt(d, total, out);
        return;
    }

    if (total)
        fprintf(out, "Unclear: %s rose by %.1f %%", diff_total_name(total->kind)->text,
                100 * total->rise.estimate);
    else
        fprintf(out, "Unclear: what is marked so rose by more than %g %%", 100 * d->margin);
    fprintf(out, ", and %s cannot tell that from the machine's noise.\n",
            d->method == METHOD_ONE_PAIR ? "one pair of runs" : "these runs");
    if (total && d->by_shares)
        fputs("Not every recording is of a whole command. If they did different work, use "
              "--shares.\n",
              out);
    fputs("`ownperf compare` runs both programs until it can tell.\n", out);
}

static void print_conclusion(const void *diff, FILE *out)
{
    const struct diff *d = diff;
    if (!d->is_complete && !d->regressions)
        fputs("Unclear: a recording is incomplete, so these figures cannot be trusted.\n", out);
    else if (d->odd_run && !d->regressions)
        fputs("Unclear: one of the commands may have failed early.\n", out);
    else if (d->doubts && !d->regressions)
        print_doubt(d, out);
    else if (has_real_change(d) || (d->method == METHOD_PAIRED && d->options.threshold > 0))
        print_regressions(d, out);
    else
        fputs("No change is beyond the noise.\n", out);
}

char *diff_summary(const struct diff *d)
{
    return print_to_string(print_summary, d);
}

char *diff_conclusion(const struct diff *d)
{
    return print_to_string(print_conclusion, d);
}
