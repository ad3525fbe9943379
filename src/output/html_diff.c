/* A comparison as the data that viewer/data.js and viewer/comparison.js describe. */
#include <math.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/diff_report.h"
#include "output/html_page.h"

/* The page adds the weights up from the nodes, so it needs only the verdicts and the noise. */
static void put_judgement(struct json_writer *j, const struct change *self,
                          const struct change *total, bool regressed)
{
    json_open_array(j, NULL);
    json_put_string(j, NULL, diff_verdict_name(self->verdict));
    json_put_real(j, NULL, round(self->noise));
    json_put_string(j, NULL, diff_verdict_name(total->verdict));
    json_put_real(j, NULL, round(total->noise));
    json_put_bool(j, NULL, regressed);
    json_close(j);
}

static void put_comparison(struct json_writer *j, const struct diff *d, const char *conclusion)
{
    const struct measure *measure = &d->runs[NEW]->measure;
    json_open_object(j, "comparison");
    json_put_bool(j, "isSpeed", measure->kind == UNIT_IS_TIME || measure->id == MEASURE_SAMPLED);
    json_put_lines(j, "conclusion", conclusion);
    diff_put_totals(j, d);
    diff_put_spans(j, d, d->spans.count);
    json_open_array(j, "judgements");
    /* Function 0 stands for the whole. */
    put_judgement(j, &d->whole, &d->whole, d->whole_regressed);
    for (size_t i = 1; i < d->functions.count; i++) {
        const struct diff_function *f = &d->functions.at[i];
        put_judgement(j, &f->self, &f->total, f->regressed);
    }
    json_close(j);
    json_close(j);
}

static void put_tree(struct html_page *page, const struct diff *d)
{
    json_open_array(&page->description, "functions");
    vec_each (f, &d->functions)
        html_put_function(page, f->name, f->module, false);
    json_close(&page->description);
    json_put_unsigned(&page->description, "nodes", d->nodes.count);
    vec_each (node, &d->nodes) {
        html_put_number(page, node->function);
        html_put_number(page, node - d->nodes.at - node->parent);
    }
    for (int side = 0; side < SIDES; side++)
        vec_each (node, &d->nodes)
            html_put_number(page, (uint64_t)llround(node->self[side].sum));
}

int diff_write_html(const struct diff *d, FILE *out)
{
    scoped_free char *summary = diff_summary(d);
    scoped_free char *conclusion = diff_conclusion(d);
    if (!summary || !conclusion)
        return fail_memory();
    scoped(html_page_free) struct html_page page = {0};
    int err = html_page_start(&page, out);
    if (err)
        return err;

    struct json_writer *j = &page.description;
    json_open_string(j, "title");
    json_add_text(j, diff_side_sums(d, OLD).title);
    json_add_text(j, " → ");
    json_add_text(j, diff_side_sums(d, NEW).title);
    json_close_string(j);
    json_put_lines(j, "summary", summary);
    json_open_array(j, "measures");
    html_put_measure(&page, &d->runs[NEW]->measure);
    json_close(j);
    json_put_unsigned(j, "measure", 0);
    put_tree(&page, d);
    put_comparison(j, d, conclusion);
    return html_page_finish(&page);
}
