/* What a report and a summary say of tracepoints and spans. */
#include <inttypes.h>

#include "output/report.h"
#include "output/summary.h"

void summarize_traces(const struct ownperf_profile *p, FILE *out)
{
    const struct traces *t = &p->traces;
    if (!t->patterns && t->instrumented)
        fprintf(out, "%s has tracepoints. `ownperf record --trace '*'` records them.\n",
                basename(t->instrumented));
    if (!t->patterns)
        return;
    fprintf(out, "%" PRIu64 " traced events, %" PRIu64 " dropped.\n", t->events, t->lost);
    vec_each (loss, &t->losses)
        fprintf(out, SUMMARY_WARNING "%" PRIu64 " dropped because %s.\n", loss->count, loss->cause);
    if (t->flight_recorder)
        fprintf(out,
                "The flight recorder overwrote %" PRIu64 " older events. Snapshots: %" PRIu64 ".\n",
                t->overwritten, t->snapshots);
    if (t->flows.unbegun)
        fprintf(out,
                "Spans left out because OWNPERF_SPAN_END had no beginning with its name and ID: "
                "%" PRIu64 ".\n",
                t->flows.unbegun);
    if (!t->events && !t->lost && t->sites.count)
        fprintf(out,
                SUMMARY_WARNING
                "No tracepoint that \"%s\" matches was reached. `ownperf report --tracepoints` "
                "lists the program's %zu.\n",
                t->patterns, t->sites.count);
    else if (!t->events && !t->lost)
        fputs(SUMMARY_WARNING
              "No tracepoints were found. The program has none, or runs as another user, with a "
              "cleared environment or with another version of libownperf-core.\n",
              out);
    if (p->filter.is_active)
        fprintf(out, "The filters keep %" PRIu64 " of the traced events.\n", t->kept);
    if (t->spans.count && (p->filter.from || p->filter.to))
        fputs("A span that reaches into the range of time counts whole.\n", out);
    if (t->spans.count && p->labels.filtered)
        fputs("Spans are chosen by the labels of their samples, so those with no sample are left "
              "out.\n",
              out);
    if (t->points.count && p->labels.filtered)
        fputs("Tracepoints have no labels, so the label filter does not apply to them.\n", out);
}

/* The rows that have no events come last, and are left out. */
static size_t count_rows_with_events(const struct trace_row *rows, size_t count)
{
    while (count && !rows[count - 1].count &&
           !(rows[count - 1].durations && rows[count - 1].durations->count))
        count--;
    return count;
}

int report_tracepoints(const struct report *r, struct table *t)
{
    const struct traces *traces = &r->profile->traces;
    table_number(t, traces->kept, "events");
    table_number(t, traces->lost, "events_dropped");
    table_number(t, traces->overwritten, "events_overwritten");
    table_number(t, traces->snapshots, "snapshots");

    size_t count = count_rows_with_events(traces->points.at, traces->points.count);
    table_begin(t, "tracepoints", "tracepoint");
    for (size_t i = 0; i < report_rows(r, count); i++) {
        const struct trace_row *row = &traces->points.at[i];
        table_begin_row(t, NULL);
        table_string(t, row->name, "name");
        table_number(t, row->count, "count", "count", 11);
        table_end_labelled_row(t, row->name);
    }
    report_end_table(r, t, count);
    return 0;
}

void report_put_quantiles(struct table *t, const struct durations *d)
{
    table_number(t, durations_percentile(d, 50), "median_ns", "median", 10, CELL_DURATION,
                 .is_unknown = !d->count);
    table_number(t, durations_percentile(d, 99), "p99_ns", "p99", 10, CELL_DURATION,
                 .is_unknown = !d->count);
    table_number(t, d->most, "max_ns", "max", 10, CELL_DURATION, .is_unknown = !d->count);
}

static void put_counters(struct table *t, const struct trace_row *row)
{
    table_begin(t, "counters", NULL);
    vec_each (counter, &row->counters) {
        table_begin_row(t, NULL);
        table_string(t, counter->name, "name");
        table_number(t, counter->total, "total");
        table_number(t, counter->spans, "spans");
        table_end_row(t);
    }
    table_end(t);
    table_number(t, row->inexact, "counters_inexact");
    table_number(t, row->unread, "counters_unread");
}

static void print_counters(const struct trace_row *row, FILE *out)
{
    vec_each (counter, &row->counters)
        fprintf(out, "%55s%s: %" PRIu64 " in all, %.1f a span\n", "", counter->name, counter->total,
                (double)counter->total / (double)counter->spans);
    if (row->inexact || row->unread)
        fprintf(out, "%55scounters were inexact in %" PRIu64 ", and unread in %" PRIu64 "\n", "",
                row->inexact, row->unread);
}

static void put_span(struct table *t, const struct trace_row *row)
{
    const struct durations *d = row->durations;
    /* Their ends were dropped, or had not come. */
    uint64_t unfinished = row->count > d->count ? row->count - d->count : 0;
    table_begin_row(t, NULL);
    table_string(t, row->name, "name");
    table_number(t, d->count, "count", "count", 11);
    table_number(t, unfinished, "unfinished");
    table_number(t, d->total, "total_ns", "total", 10, CELL_DURATION, .text = d->count ? NULL : "");
    report_put_quantiles(t, d);
    if (t->json)
        put_counters(t, row);
    if (!table_end_row(t))
        return;
    fputs(row->name, t->out);
    if (unfinished)
        fprintf(t->out, "  (and %" PRIu64 " with no end)", unfinished);
    fputc('\n', t->out);
    print_counters(row, t->out);
}

int report_spans(const struct report *r, struct table *t)
{
    const struct traces *traces = &r->profile->traces;
    size_t count = count_rows_with_events(traces->spans.at, traces->spans.count);
    table_begin(t, "spans", "span");
    for (size_t i = 0; i < report_rows(r, count); i++)
        put_span(t, &traces->spans.at[i]);
    report_end_table(r, t, count);
    return 0;
}

static void put_site(struct table *t, const struct trace_site *site)
{
    table_begin_row(t, NULL);
    table_string(t, site->name, "name");
    table_string(t, site->file, "file");
    table_number(t, site->line, "line");
    table_flag(t, site->is_span, "span");
    table_number(t, site->events, NULL, "recorded", 11);
    table_string(t, site->is_span ? "span" : "point", NULL, "kind", -7);
    if (table_end_row(t))
        fprintf(t->out, "%s  (%s:%u)\n", site->name, site->file, site->line);
}

int report_sites(const struct report *r, struct table *t)
{
    const struct traces *traces = &r->profile->traces;
    if (!t->json && !traces->patterns) {
        fputs("\nThis was recorded without --trace, so no tracepoints are known.\n", t->out);
        return 0;
    }
    table_begin(t, "sites", "name, and where it is");
    vec_each (site, &traces->sites)
        put_site(t, site);
    if (table_lacks_headings(t))
        put_site(t, &(struct trace_site){0});
    table_end(t);
    return 0;
}
