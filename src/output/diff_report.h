/* Writing a comparison: diff_summary.c has its sentences, diff_tables.c its tables in text,
 * Markdown and JSON, and diff_report.c the public functions. */
#pragma once

#include "analysis/diff.h"
#include "output/json_writer.h"

const char *diff_verdict_name(enum verdict verdict);

struct total_name {
    const char *text, *key, *unit; /* the last two are for JSON */
};

const struct total_name *diff_total_name(enum total_kind kind);

/* Each gives sentences, one a line, as a malloc'ed string, or NULL when out of memory. The first
 * says what was compared and how. The second says what came of it, and holds no text of the
 * user's. */
char *diff_summary(const struct diff *diff);
char *diff_conclusion(const struct diff *diff);

/* The sums over all the runs of one side. */
struct side_sums {
    const char *title;
    const char *missing; /* why the first incomplete one is so, or NULL */
    uint64_t samples, lost, uncovered;
    double cpu_time, elapsed;
    double pressure; /* the mean, or negative if it is not known */
};

struct side_sums diff_side_sums(const struct diff *diff, enum side side);

/* Each leaves errors of writing in the stream. */
int diff_write_text(const struct diff *diff, FILE *out);
int diff_write_markdown(const struct diff *diff, FILE *out);
int diff_write_json(const struct diff *diff, FILE *out);
int diff_write_html(const struct diff *diff, FILE *out);

/* The members "totals" and "spans" of the JSON, the latter with the first `count`. */
void diff_put_totals(struct json_writer *j, const struct diff *diff);
void diff_put_spans(struct json_writer *j, const struct diff *diff, size_t count);
