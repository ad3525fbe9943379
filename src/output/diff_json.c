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
            json_pack("{ss ss so so so so sb}", "name", s->name, "verdict",
                      !s->durations[OLD]   ? "added"
                      : !s->durations[NEW] ? "removed"
                                           : diff_verdict_name(change_graver(&s->median, &s->cpu)),
                      "old", durations_json(s->durations[OLD]), "new",
                      durations_json(s->durations[NEW]), "median_ns",
                      in_both ? change_json(&s->median) : json_null(), "cpu_ns",
                      s->has_cpu ? change_json(&s->cpu) : json_null(), "regression", s->regressed));
    }
    return rows;
}
