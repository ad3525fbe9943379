/* The keys are a contract: docs/comparing.md. */
#include <math.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/diff_report.h"

json_t *diff_finite_json(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *change_json(const struct change *c)
{
    return json_pack("{sf sf so ss}", "old", c->value[OLD], "new", c->value[NEW], "noise",
                     diff_finite_json(c->noise), "verdict", diff_verdict_name(c->verdict));
}

static size_t rows_shown(const struct diff *d, size_t count)
{
    return d->options.rows && d->options.rows < count ? d->options.rows : count;
}

json_t *diff_totals_json(const struct diff *d)
{
    json_t *totals = json_object();
    for (const struct diff_total *t = d->totals; t < d->totals + d->total_count; t++) {
        const struct total_name *name = diff_total_name(t->kind);
        bool has_interval = isfinite(t->rise.high);
        json_t *more =
            json_pack("{ss ss so so so sb sb}", "name", name->text, "unit", name->unit,
                      "change_percent", diff_finite_json(100 * t->rise.estimate), "low_percent",
                      diff_finite_json(has_interval ? 100 * t->rise.low : NAN), "high_percent",
                      diff_finite_json(100 * t->rise.high), "judged", t->is_judged, "regression",
                      t->regressed);
        totals = json_merged(
            totals, json_pack("{so}", name->key, json_merged(change_json(&t->change), more)));
    }
    return totals;
}

static json_t *functions_json(const struct diff *d)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < rows_shown(d, d->order.count); i++) {
        const struct diff_function *f = &d->functions.at[d->order.at[i]];
        rows = json_appended(rows, json_pack("{ss ss so so sb}", "name", f->name, "module",
                                             f->module, "self", change_json(&f->self), "total",
                                             change_json(&f->total), "regression", f->regressed));
    }
    return rows;
}

static json_t *durations_json(const struct durations *d)
{
    return d ? json_pack("{sI sI sI}", "count", (json_int_t)d->count, "median_ns",
                         (json_int_t)durations_percentile(d, 50), "p99_ns",
                         (json_int_t)durations_percentile(d, 99))
             : json_null();
}

json_t *diff_spans_json(const struct diff *d, size_t count)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++) {
        const struct diff_span *s = &d->spans.at[i];
        bool in_both = s->durations[OLD] && s->durations[NEW];
        rows = json_appended(
            rows,
            json_pack("{ss ss so so so so sb}", "name", s->name, "verdict", diff_span_verdict(s),
                      "old", durations_json(s->durations[OLD]), "new",
                      durations_json(s->durations[NEW]), "median_ns",
                      in_both ? change_json(&s->median) : json_null(), "cpu_ns",
                      s->has_cpu ? change_json(&s->cpu) : json_null(), "regression", s->regressed));
    }
    return rows;
}

static json_t *side_json(const struct diff *d, enum side side)
{
    struct side_sums sums = diff_side_sums(d, side);
    return json_pack("{ss sI sI sf so sb}", "command", sums.title, "runs",
                     (json_int_t)d->run_count[side], "samples", (json_int_t)sums.samples,
                     "cpu_seconds", sums.cpu_time / 1e9, "cpu_pressure_percent",
                     sums.pressure < 0 ? json_null() : json_real(100 * sums.pressure), "complete",
                     !sums.missing);
}

int diff_write_json(const struct diff *d, FILE *out)
{
    static const char *const outcomes[] = {[OWNPERF_OUTCOME_PASS] = "pass",
                                           [OWNPERF_OUTCOME_REGRESSION] = "regression",
                                           [OWNPERF_OUTCOME_UNCLEAR] = "unclear"};
    scoped_free char *summary = diff_summary(d);
    json_auto_t *all = json_pack(
        "{ss so so so ss ss si so so so so}", "outcome", outcomes[diff_outcome(d)], "old",
        side_json(d, OLD), "new", side_json(d, NEW), "summary", json_lines(summary), "unit",
        d->runs[NEW]->unit, "by", d->by_shares ? "shares" : "totals", "regressions", d->regressions,
        "totals", diff_totals_json(d), "total", d->sampled ? change_json(&d->whole) : json_null(),
        "functions", functions_json(d), "spans", diff_spans_json(d, rows_shown(d, d->spans.count)));
    if (!all || json_dumpf(all, out, JSON_INDENT(1) | JSON_REAL_PRECISION(12)))
        return fail_memory();
    fputc('\n', out);
    return 0;
}
