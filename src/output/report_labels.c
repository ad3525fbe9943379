#include "output/report_labels.h"

#include <inttypes.h>
#include <string.h>

static int compare_rows(const void *left, const void *right)
{
    const struct label_row *a = left, *b = right;
    return strcmp(a->label.key, b->label.key)
               ?: COMPARE(b->amount.weight, a->amount.weight) ?: strcmp(a->label.value, b->label.value);
}

static int add_to_row(struct report *r, struct map *row_by_label, struct profile_label label,
                      struct amount amount)
{
    uint64_t key = map_pair(intern_number(label.key), intern_number(label.value));
    uint64_t number = map_get(row_by_label, key);
    if (!number)
        return vec_push(&r->labels, (struct label_row){label, amount})
                   ?: map_put(row_by_label, key, r->labels.count);
    amount_add(&r->labels.at[number - 1].amount, amount);
    return 0;
}

int report_add_up_labels(struct report *r)
{
    const struct labels *labels = &r->profile->labels;
    struct map row_by_label = {0};
    int err = 0;
    vec_each (tally, &r->profile->tallies) {
        const struct label_set *set = &labels->sets.at[tally->labels];
        for (uint32_t i = 0; !err && i < set->count; i++)
            err = add_to_row(r, &row_by_label, labels->all.at[set->first + i], tally->amount);
    }
    map_free(&row_by_label);
    vec_sort(&r->labels, compare_rows);
    return err;
}

/* How many rows from this one on have its key. Each key is a table of its own. */
static size_t rows_of_key(const struct report *r, size_t first)
{
    size_t end = first;
    while (end < r->labels.count && r->labels.at[end].label.key == r->labels.at[first].label.key)
        end++;
    return end - first;
}

void report_print_labels(const struct report *r, FILE *out)
{
    fputs(r->labels.count ? "\n  share  samples  label\n" : "\nNo sample has a label.\n", out);
    for (size_t first = 0, count; (count = rows_of_key(r, first)); first += count) {
        for (size_t i = 0; i < report_rows(r, count); i++) {
            const struct label_row *row = &r->labels.at[first + i];
            fprintf(out, "%6.1f%% %8" PRIu64 "  %s=%s\n",
                    profile_percent(r->profile, row->amount.weight), row->amount.samples,
                    row->label.key, row->label.value);
        }
        report_print_more(r, count, out);
    }
}

json_t *report_labels_json(const struct report *r)
{
    json_t *rows = json_array();
    for (size_t first = 0, count; (count = rows_of_key(r, first)); first += count)
        for (size_t i = 0; i < report_rows(r, count); i++) {
            const struct label_row *row = &r->labels.at[first + i];
            rows = json_appended(rows, json_pack("{ss ss sI sf}", "key", row->label.key, "value",
                                                 row->label.value, "samples",
                                                 (json_int_t)row->amount.samples, "percent",
                                                 profile_percent(r->profile, row->amount.weight)));
        }
    return json_pack("{so}", "labels", rows);
}
