/* A comparison as the data that viewer/data.js describes. */
#include <math.h>

#include "base/scope.h"
#include "output/diff_report.h"
#include "output/html_page.h"

static json_t *describe_functions(const struct diff *d)
{
    json_t *functions = json_array();
    vec_each (f, &d->functions)
        functions = json_appended(functions, json_pack("[ssb]", f->name, f->module, false));
    return functions;
}

/* The page works out the values from the nodes. */
static json_t *describe_judgement(const struct change *self, const struct change *total,
                                  bool regressed)
{
    return json_pack("[sosob]", diff_verdict_name(self->verdict),
                     diff_finite_json(round(self->noise)), diff_verdict_name(total->verdict),
                     diff_finite_json(round(total->noise)), regressed);
}

static json_t *describe_comparison(const struct diff *d)
{
    /* Function 0 stands for the whole. */
    json_t *judgements =
        json_appended(json_array(), describe_judgement(&d->whole, &d->whole, d->whole_regressed));
    for (size_t i = 1; i < d->functions.count; i++) {
        const struct diff_function *f = &d->functions.at[i];
        judgements =
            json_appended(judgements, describe_judgement(&f->self, &f->total, f->regressed));
    }
    scoped_free char *conclusion = diff_conclusion(d);
    return json_pack("{so so so so}", "conclusion", json_lines(conclusion), "totals",
                     diff_totals_json(d), "judgements", judgements, "spans",
                     diff_spans_json(d, d->spans.count));
}

int diff_write_html(const struct diff *d, FILE *out)
{
    const struct diff_run *new = d->runs[NEW];
    scoped_free char *summary = diff_summary(d);
    scoped(html_bytes_free) struct html_bytes numbers = {0};
    vec_each (node, &d->nodes) {
        html_put_number(&numbers, node->function);
        html_put_number(&numbers, node - d->nodes.at - node->parent);
    }
    for (int side = 0; side < SIDES; side++)
        vec_each (node, &d->nodes)
            html_put_number(&numbers, (uint64_t)llround(node->self[side].sum));

    json_auto_t *description =
        json_pack("{ss++ so ss so sI so}", "title", diff_side_sums(d, OLD).title, " → ",
                  diff_side_sums(d, NEW).title, "summary", json_lines(summary), "unit",
                  new->is_time ? new->unit : new->trigger, "functions", describe_functions(d),
                  "nodes", (json_int_t)d->nodes.count, "comparison", describe_comparison(d));
    return html_write_page(description, &numbers, &(struct html_bytes){0}, out);
}
