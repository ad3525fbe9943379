#include "output/metrics/counts.h"

#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/metrics/exposition.h"

static char *format_labels(const char *key, const char *value, const char *event, const char *unit)
{
    scoped_free char *scope = exposition_escape(key ? value : ""), *name = exposition_escape(event),
                     *in = exposition_escape(unit);
    char *labels;
    if (!scope || !name || !in ||
        asprintf(&labels, "%s%s%s%sevent=\"%s\"%s%s%s", key ?: "", key ? "=\"" : "", scope,
                 key ? "\"," : "", name, *in ? ",unit=\"" : "", in, *in ? "\"" : "") < 0)
        return NULL;
    return labels;
}

int counts_add(struct counts *counts, const char *key, const char *value,
               const struct ownperf_event_info *event, uint64_t total, int flags)
{
    bool is_time = !strcmp(event->unit, "ns") && event->scale == 1;
    scoped_free char *labels = format_labels(key, value, event->name, is_time ? "" : event->unit);
    if (!labels || vec_reserve(&counts->rows, counts->rows.count + 1))
        return fail_memory();
    vec_each (row, &counts->rows)
        if (!strcmp(row->labels, labels))
            return 0;
    counts->rows.at[counts->rows.count++] =
        (struct count_row){take_ptr(labels), is_time, event->scale, total, flags};
    return 0;
}

static void write_total(const struct count_row *row, const char *name, FILE *out)
{
    if (row->is_time)
        exposition_seconds(out, name, row->total, "%s", row->labels);
    else if (row->scale == 1)
        exposition_count(out, name, row->total, "%s", row->labels);
    else /* in billionths, so that there is no decimal point for a locale to change */
        fprintf(out, "ownperf_%s{%s} %.0fe-9\n", name, row->labels,
                (double)row->total * row->scale * 1e9);
}

static void write_totals(const struct counts *counts, bool is_time, const char *prefix,
                         const char *whose, FILE *out)
{
    char name[64], help[160];
    snprintf(name, sizeof name, "%s%s", prefix, is_time ? "event_seconds_total" : "events_total");
    snprintf(help, sizeof help, "%s counted %s.", is_time ? "Time" : "Events", whose);
    bool begun = false;
    vec_each (row, &counts->rows) {
        if (row->is_time != is_time)
            continue;
        if (!begun)
            exposition_family(out, name, "counter", help);
        begun = true;
        write_total(row, name, out);
    }
}

void counts_write(const struct counts *counts, const char *prefix, const char *whose, FILE *out)
{
    if (!counts->rows.count)
        return;
    write_totals(counts, true, prefix, whose, out);
    write_totals(counts, false, prefix, whose, out);
    char name[64];
    snprintf(name, sizeof name, "%sevent_inexact", prefix);
    exposition_family(out, name, "gauge",
                      "0 if the total is exact, or else the sum of 1 (scaled), 2 (has a gap) and "
                      "4 (stale).");
    vec_each (row, &counts->rows)
        exposition_count(out, name, row->flags, "%s", row->labels);
}

void counts_free(struct counts *counts)
{
    vec_each (row, &counts->rows)
        free(row->labels);
    vec_free(&counts->rows);
}
