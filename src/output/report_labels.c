/* The section on labels: for each key, the share of each of its values. */
#include "base/scope.h"
#include "output/report.h"

struct label_row {
    struct profile_label label;
    struct amount amount;
};

struct label_totals {
    VEC(struct label_row) rows;
    struct map row_by_label; /* counting from 1 */
};

static void label_totals_free(struct label_totals *totals)
{
    vec_free(&totals->rows);
    map_free(&totals->row_by_label);
}

static int add_to_row(struct label_totals *totals, struct profile_label label, struct amount amount)
{
    uint64_t key = map_pair(intern_number(label.key), intern_number(label.value));
    uint64_t number = map_get(&totals->row_by_label, key);
    if (number) {
        amount_add(&totals->rows.at[number - 1].amount, amount);
        return 0;
    }
    int err = vec_push(&totals->rows, (struct label_row){label, amount});
    return err ?: map_put(&totals->row_by_label, key, totals->rows.count);
}

static int by_key_then_heaviest(const void *left, const void *right)
{
    const struct label_row *a = left, *b = right;
    int order = strcmp(a->label.key, b->label.key);
    order = order ?: COMPARE(b->amount.weight, a->amount.weight);
    return order ?: strcmp(a->label.value, b->label.value);
}

static int add_up(const struct ownperf_profile *p, struct label_totals *totals)
{
    int err = 0;
    vec_each (tally, &p->tallies) {
        const struct label_set *set = &p->labels.sets.at[tally->labels];
        for (uint32_t i = 0; !err && i < set->count; i++)
            err = add_to_row(totals, p->labels.all.at[set->first + i], tally->amount);
    }
    vec_sort(&totals->rows, by_key_then_heaviest);
    return err;
}

static void put_label(const struct ownperf_profile *p, struct table *t, const struct label_row *row)
{
    table_begin_row(t, NULL);
    table_string(t, row->label.key, "key");
    table_string(t, row->label.value, "value");
    table_number(t, row->amount.samples, "samples", "samples", 9);
    table_real(t, profile_percent(p, row->amount.weight), "percent", "share", 7, CELL_PERCENT,
               .order = -1);
    if (table_end_row(t))
        fprintf(t->out, "%s=%s\n", row->label.key, row->label.value);
}

int report_labels(const struct report *r, struct table *t)
{
    scoped(label_totals_free) struct label_totals totals = {0};
    int err = add_up(r->profile, &totals);
    if (err)
        return err;
    if (!t->json && !totals.rows.count)
        fputs("\nNo sample has a label.\n", t->out);

    /* The limit on rows holds for each key. */
    size_t of_key = 0;
    table_begin(t, "labels", "label");
    vec_each (row, &totals.rows) {
        if (++of_key <= r->options.rows)
            put_label(r->profile, t, row);
        if (row < vec_last(&totals.rows) && row[1].label.key == row->label.key)
            continue;
        if (!report_is_short(r))
            table_print_more(t, of_key - report_rows(r, of_key));
        of_key = 0;
    }
    table_end(t);
    return 0;
}
