#include "output/report_traces.h"

#include <inttypes.h>

void report_say_traces(const struct ownperf_profile *p, FILE *out)
{
    const struct traces *t = &p->traces;
    if (!t->patterns)
        return;
    fprintf(out, "%" PRIu64 " traced events, %" PRIu64 " dropped.\n", t->events, t->lost);
    vec_each (loss, &t->losses)
        fprintf(out, "%" PRIu64 " dropped because %s.\n", loss->count, loss->cause);
    if (t->flight_recorder)
        fprintf(out,
                "The flight recorder overwrote %" PRIu64 " older events. Snapshots: %" PRIu64 ".\n",
                t->overwritten, t->snapshots);
    if (!t->events && !t->lost && t->sites.count)
        fprintf(out,
                "No tracepoint that \"%s\" matches was reached. `ownperf report --tracepoints` "
                "lists the program's %zu.\n",
                t->patterns, t->sites.count);
    else if (!t->events && !t->lost)
        fputs("No tracepoints were found. The program has none, or runs as another user, with a "
              "cleared environment or with another version of libownperf-core.\n",
              out);
    if (p->filtered)
        fprintf(out, "The filters keep %" PRIu64 " of the traced events.\n", t->kept);
    if (t->spans.count && (p->from || p->to))
        fputs("A span that reaches into the range of time counts whole.\n", out);
    if (t->spans.count && p->labels.filtered)
        fputs("Spans are chosen by the labels of their samples, so those with no sample are left "
              "out.\n",
              out);
    if (t->points.count && p->labels.filtered)
        fputs("Tracepoints have no labels, so the label filter does not apply to them.\n", out);
}

static void print_time_in(int width, uint64_t nanoseconds, FILE *out)
{
    static const char *const units[] = {"ns", "µs", "ms", "s "};
    double value = (double)nanoseconds;
    int unit = 0;
    for (; value >= 999.5 && unit < 3; unit++)
        value /= 1000;
    fprintf(out, " %*.*f %s", width,
            !unit || value >= 99.95 ? 0
            : value >= 9.995        ? 1
                                    : 2,
            value, !width && unit == 3 ? "s" : units[unit]);
}

void report_print_time(uint64_t nanoseconds, FILE *out)
{
    print_time_in(6, nanoseconds, out);
}

void report_say_time(uint64_t nanoseconds, FILE *out)
{
    print_time_in(0, nanoseconds, out);
}

/* Whose end was dropped, or had not come. */
static uint64_t unfinished(const struct trace_row *row)
{
    return row->count > row->durations->count ? row->count - row->durations->count : 0;
}

static void print_span(const struct trace_row *row, FILE *out)
{
    const struct durations *d = row->durations;
    fprintf(out, "%11" PRIu64, d->count);
    if (d->count) {
        report_print_time(d->total, out);
        report_print_time(durations_percentile(d, 50), out);
        report_print_time(durations_percentile(d, 99), out);
        report_print_time(d->most, out);
    }
    fprintf(out, "%*s%s", d->count ? 2 : 42, "", row->name);
    if (unfinished(row))
        fprintf(out, "  (and %" PRIu64 " with no end)", unfinished(row));
    fputc('\n', out);
    vec_each (c, &row->counters)
        fprintf(out, "%55s%s: %" PRIu64 " in all, %.1f a span\n", "", c->name, c->total,
                (double)c->total / (double)c->spans);
    if (row->inexact || row->unread)
        fprintf(out, "%55scounters were inexact in %" PRIu64 ", and unread in %" PRIu64 "\n", "",
                row->inexact, row->unread);
}

static bool has_events(const struct trace_row *row)
{
    return row->count || (row->durations && row->durations->count);
}

static void print_rows(const struct report *r, const char *heading, const struct trace_row *rows,
                       size_t count, FILE *out)
{
    while (count && !has_events(&rows[count - 1]))
        count--;
    if (count)
        fputs(heading, out);
    for (size_t i = 0; i < report_rows(r, count); i++)
        if (rows[i].durations)
            print_span(&rows[i], out);
        else
            fprintf(out, "%11" PRIu64 "  %s\n", rows[i].count, rows[i].name);
    report_print_more(r, count, out);
}

void report_print_traces(const struct report *r, FILE *out)
{
    const struct traces *t = &r->profile->traces;
    print_rows(r, "\n      count     total    median       p99       max  span\n", t->spans.at,
               t->spans.count, out);
    print_rows(r, "\n      count  tracepoint\n", t->points.at, t->points.count, out);
}

void report_print_sites(const struct report *r, FILE *out)
{
    const struct traces *t = &r->profile->traces;
    fputs(t->patterns ? "\n   recorded  kind   name, and where it is\n"
                      : "\nThis was recorded without --trace, so no tracepoints are known.\n",
          out);
    vec_each (site, &t->sites)
        fprintf(out, "%11" PRIu64 "  %-5s  %s  (%s:%u)\n", site->events,
                site->is_span ? "span" : "point", site->name, site->file, site->line);
}

static json_t *time_or_null(const struct durations *d, uint64_t nanoseconds)
{
    return d->count ? json_integer((json_int_t)nanoseconds) : json_null();
}

static json_t *span_json(const struct trace_row *row)
{
    const struct durations *d = row->durations;
    json_t *counters = json_array();
    vec_each (c, &row->counters)
        counters =
            json_appended(counters, json_pack("{ss sI sI}", "name", c->name, "total",
                                              (json_int_t)c->total, "spans", (json_int_t)c->spans));
    return json_pack("{ss sI sI sI so so so so sI sI}", "name", row->name, "count",
                     (json_int_t)d->count, "unfinished", (json_int_t)unfinished(row), "total_ns",
                     (json_int_t)d->total, "median_ns",
                     time_or_null(d, durations_percentile(d, 50)), "p99_ns",
                     time_or_null(d, durations_percentile(d, 99)), "max_ns",
                     time_or_null(d, d->most), "counters", counters, "counters_inexact",
                     (json_int_t)row->inexact, "counters_unread", (json_int_t)row->unread);
}

static json_t *rows_json(const struct report *r, const struct trace_row *rows, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < report_rows(r, count) && has_events(&rows[i]); i++)
        list =
            json_appended(list, rows[i].durations ? span_json(&rows[i])
                                                  : json_pack("{ss sI}", "name", rows[i].name,
                                                              "count", (json_int_t)rows[i].count));
    return list;
}

json_t *report_traces_json(const struct report *r)
{
    const struct traces *t = &r->profile->traces;
    json_t *sites = json_array();
    vec_each (site, &t->sites)
        sites =
            json_appended(sites, json_pack("{ss ss si sb}", "name", site->name, "file", site->file,
                                           "line", site->line, "span", site->is_span));
    return json_pack("{sI sI sI sI so so so}", "events", (json_int_t)t->kept, "events_dropped",
                     (json_int_t)t->lost, "events_overwritten", (json_int_t)t->overwritten,
                     "snapshots", (json_int_t)t->snapshots, "tracepoints",
                     rows_json(r, t->points.at, t->points.count), "spans",
                     rows_json(r, t->spans.at, t->spans.count), "sites", sites);
}
