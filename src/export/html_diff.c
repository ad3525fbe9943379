/* A comparison as the data that viewer/data.js describes. */
#include <math.h>

#include "core/scope.h"
#include "export/diff_report.h"
#include "export/html_page.h"

static json_t *describe_functions(const struct diff *d)
{
    json_t *functions = json_array();
    vec_each (f, &d->functions)
        functions = json_appended(functions, json_pack("[ssb]", f->name, f->module, false));
    return functions;
}

static json_t *describe_verdicts(const struct diff *d)
{
    json_t *verdicts = json_array();
    vec_each (f, &d->functions)
        verdicts = json_appended(
            verdicts,
            json_string(diff_verdict_name(
                f == d->functions.at ? d->whole.verdict : change_graver(&f->self, &f->total))));
    return verdicts;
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
        json_pack("{ss++ so ss so sI s{so so}}", "title", diff_side_sums(d, OLD).title, " → ",
                  diff_side_sums(d, NEW).title, "summary", json_lines(summary), "unit",
                  new->is_time ? new->unit : new->trigger, "functions", describe_functions(d),
                  "nodes", (json_int_t)d->nodes.count, "comparison", "verdicts",
                  describe_verdicts(d), "spans", diff_spans_json(d, d->spans.count));
    return html_write_page(description, &numbers, &(struct html_bytes){0}, out);
}
