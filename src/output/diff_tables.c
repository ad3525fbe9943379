/* A comparison's tables of totals, spans and functions. The JSON keys are a contract:
 * docs/json.md. */
#include <math.h>
#include <sys/param.h>

#include "analysis/short_name.h"
#include "base/scope.h"
#include "output/diff_report.h"
#include "output/table.h"

enum {
    DEFAULT_ROWS = 20,
    DEFAULT_PAIRED_ROWS = 10,
    JSON_DIGITS = 12,
    /* Of the columns: */
    AMOUNT_WIDTH = 10,
    CHANGE_WIDTH = 8,
    NOISE_WIDTH = 7,
    INTERVAL_WIDTH = 22,
    VERDICT_WIDTH = -9,
};

/* In text, a function needs more samples than this in one side's runs to be worth a row. */
#define FEW_SAMPLES 2.5

const char *diff_verdict_name(enum verdict verdict)
{
    static const char *const names[] = {"same", "unclear", "faster", "slower"};
    return names[verdict];
}

const struct total_name *diff_total_name(enum total_kind kind)
{
    static const struct total_name names[TOTAL_KINDS] = {
        [TOTAL_CPU] = {"CPU time", "cpu", "nanoseconds"},
        [TOTAL_ELAPSED] = {"elapsed time", "elapsed", "nanoseconds"},
        [TOTAL_WALL] = {"all threads' wall time", "wall", "nanoseconds"},
        [TOTAL_MEMORY] = {"peak memory", "peak_memory", "bytes"},
        [TOTAL_INSTRUCTIONS] = {"instructions", "instructions", "count"},
        [TOTAL_HEAP_PEAK] = {"peak of the heap", "heap_peak", "bytes"},
        [TOTAL_ALLOCATED] = {"allocated", "allocated", "bytes"},
        [TOTAL_ALLOCATIONS] = {"allocations", "allocations", "count"},
    };
    return &names[kind];
}

static void format_mean(double mean, enum unit_kind unit, char text[CELL_TEXT_MAX])
{
    if (unit == UNIT_IS_COUNT)
        snprintf(text, CELL_TEXT_MAX, "%.4g", mean);
    else
        format_amount(unit, round(mean), true, text);
}

/* For an amount that says nothing of speed. */
static const char *verdict_of_amount(enum verdict verdict)
{
    if (verdict < VERDICT_FASTER)
        return diff_verdict_name(verdict);
    return verdict == VERDICT_SLOWER ? "more" : "less";
}

static void put_text_cell(struct table *t, const char *text, const char *heading, int width)
{
    table_string(t, text, NULL, heading, width);
}

/* As a percentage of the old value. */
static void put_noise_cell(struct table *t, const struct change *c)
{
    char text[CELL_TEXT_MAX] = "";
    if (c->value[OLD] > 0 && c->noise >= 10 * c->value[OLD])
        strcpy(text, ">999%");
    else if (c->value[OLD] > 0)
        snprintf(text, sizeof text, "%.0f%%", 100 * c->noise / c->value[OLD]);
    put_text_cell(t, text, "noise", NOISE_WIDTH);
}

static void put_verdict_cell(struct table *t, const char *verdict, bool regressed)
{
    table_string(t, strcmp(verdict, "same") != 0 ? verdict : "", NULL, "verdict", VERDICT_WIDTH,
                 .order = 2, .mark = regressed ? '!' : 0);
}

/* The four columns of one figure that changed. */
struct change_columns {
    const char *key, *headings[SIDES];
    enum unit_kind unit;
};

static void put_values(struct table *t, const struct change_columns *columns,
                       const struct change *c, char texts[SIDES][CELL_TEXT_MAX])
{
    table_real(t, c->value[OLD], "old", columns->headings[OLD], AMOUNT_WIDTH, .text = texts[OLD]);
    table_real(t, c->value[NEW], "new", columns->headings[NEW], AMOUNT_WIDTH, .text = texts[NEW]);
    table_real(t, c->noise, "noise");
    table_string(t, diff_verdict_name(c->verdict), "verdict");
}

static void put_change(struct table *t, const struct change_columns *columns,
                       const struct change *c)
{
    char texts[SIDES][CELL_TEXT_MAX], change[CELL_TEXT_MAX] = "";
    for (int side = 0; side < SIDES; side++)
        format_mean(c->value[side], columns->unit, texts[side]);
    if (c->value[OLD] > 0)
        snprintf(change, sizeof change, "%+.0f%%", 100 * change_amount(c) / c->value[OLD]);
    else if (c->value[NEW] > 0)
        strcpy(change, "new");
    table_begin_group(t, columns->key);
    put_values(t, columns, c, texts);
    put_text_cell(t, change, "change", CHANGE_WIDTH);
    put_noise_cell(t, c);
    table_end_group(t);
}

/* For a figure that cannot be compared: null in JSON, and these two values in text. */
static void put_no_change(struct table *t, const struct change_columns *columns, const char *old,
                          const char *new)
{
    table_string(t, NULL, columns->key);
    put_text_cell(t, old, columns->headings[OLD], AMOUNT_WIDTH);
    put_text_cell(t, new, columns->headings[NEW], AMOUNT_WIDTH);
    put_text_cell(t, "", "change", CHANGE_WIDTH);
    put_text_cell(t, "", "noise", NOISE_WIDTH);
}

static void put_rise(const struct diff *d, struct table *t, const struct diff_total *total)
{
    const struct interval *rise = &total->rise;
    char text[CELL_TEXT_MAX];
    snprintf(text, sizeof text, "%+.1f%%", 100 * rise->estimate);
    table_real(t, 100 * rise->estimate, "change_percent", "change", CHANGE_WIDTH, .text = text);
    table_real(t, 100 * rise->low, "low_percent", .is_unknown = !isfinite(rise->high));
    table_real(t, 100 * rise->high, "high_percent");

    snprintf(text, sizeof text, "%+.1f%% to %+.1f%%", 100 * rise->low, 100 * rise->high);
    if (d->method == METHOD_ONE_PAIR)
        put_noise_cell(t, &total->change);
    else
        put_text_cell(t, rise->high < 1000 ? text : "too few runs", "99% interval", INTERVAL_WIDTH);
}

static void put_total(const struct diff *d, struct table *t, const struct diff_total *total)
{
    const struct total_name *name = diff_total_name(total->kind);
    char texts[SIDES][CELL_TEXT_MAX];
    for (int side = 0; side < SIDES; side++) {
        double mebibytes = total->change.value[side] / (1 << 20);
        if (total->kind == TOTAL_MEMORY)
            snprintf(texts[side], CELL_TEXT_MAX, "%.*f MiB", mebibytes < 1000, mebibytes);
        else if (!strcmp(name->unit, UNIT_BYTES))
            format_mean(total->change.value[side], UNIT_IS_BYTES, texts[side]);
        else
            format_mean(total->change.value[side],
                        total->kind <= TOTAL_WALL ? UNIT_IS_TIME : UNIT_IS_COUNT, texts[side]);
    }
    enum verdict verdict = total->change.verdict;

    table_begin_row(t, name->key);
    put_values(t, &(struct change_columns){.headings = {"old", "new"}}, &total->change, texts);
    table_string(t, name->text, "name");
    table_string(t, name->unit, "unit");
    put_rise(d, t, total);
    table_flag(t, total->is_judged, "judged");
    table_flag(t, total->regressed, "regression");
    put_verdict_cell(t, total->is_judged ? diff_verdict_name(verdict) : verdict_of_amount(verdict),
                     total->regressed);
    table_end_labelled_row(t, name->text);
}

static void put_totals(const struct diff *d, struct table *t)
{
    table_begin_keyed(t, "totals", "total");
    for (size_t i = 0; i < d->total_count; i++)
        put_total(d, t, &d->totals[i]);
    table_end(t);
}

static size_t row_limit(const struct diff *d, const struct table *t)
{
    if (d->options.rows)
        return d->options.rows;
    if (t->json)
        return SIZE_MAX;
    return d->method == METHOD_PAIRED ? DEFAULT_PAIRED_ROWS : DEFAULT_ROWS;
}

static bool is_worth_a_row(const struct diff_function *f)
{
    return change_graver(&f->self, &f->total) != VERDICT_SAME ||
           fmax(moments_count(f->below[OLD]), moments_count(f->below[NEW])) > FEW_SAMPLES;
}

/* More of a time or of the sampler's event is slower. */
static const char *function_verdict(const struct measure *measure, enum verdict verdict)
{
    bool is_speed = measure->kind == UNIT_IS_TIME || measure->id == MEASURE_SAMPLED;
    return is_speed ? diff_verdict_name(verdict) : verdict_of_amount(verdict);
}

/* `f` is NULL for the row of all functions together. */
static void put_function(const struct diff *d, struct table *t, const struct diff_function *f)
{
    const struct measure *measure = &d->runs[NEW]->measure;
    const struct change_columns self = {"self", {"old self", "new self"}, measure->kind};
    const struct change_columns total = {"total", {"old total", "new total"}, measure->kind};
    table_begin_row(t, NULL);
    if (!f) {
        put_no_change(t, &self, "", "");
        put_change(t, &total, &d->whole);
        put_verdict_cell(t, function_verdict(measure, d->whole.verdict), d->whole_regressed);
        table_end_labelled_row(t, "(all)");
        return;
    }
    char room[SHORT_NAME_MAX];
    table_string(t, f->name, "name");
    table_string(t, f->module, "module");
    put_change(t, &self, &f->self);
    put_change(t, &total, &f->total);
    table_flag(t, f->regressed, "regression");
    put_verdict_cell(t, function_verdict(measure, change_graver(&f->self, &f->total)),
                     f->regressed);
    table_end_named_row(t, short_name(f->name, room));
}

static void put_functions(const struct diff *d, struct table *t)
{
    size_t count = 0, limit = row_limit(d, t);
    table_begin(t, "functions", "function");
    if (!t->json && !d->by_shares && d->method != METHOD_PAIRED)
        put_function(d, t, NULL);
    vec_each (index, &d->order) {
        const struct diff_function *f = &d->functions.at[*index];
        if ((t->json || is_worth_a_row(f)) && count++ < limit)
            put_function(d, t, f);
    }
    if (table_lacks_headings(t))
        put_function(d, t, NULL);
    table_end(t);
    table_print_more(t, count - MIN(count, limit));
}

static const char *span_verdict(const struct diff_span *s)
{
    if (!s->durations[OLD])
        return "added";
    return s->durations[NEW] ? diff_verdict_name(change_graver(&s->median, &s->cpu)) : "removed";
}

/* `d` is NULL if no span ended on that side. */
static void put_durations(struct table *t, const char *key, const char *p99_heading,
                          const struct durations *d, bool is_in_both)
{
    if (!d) {
        table_string(t, NULL, key, p99_heading, AMOUNT_WIDTH, .order = 1);
        return;
    }
    table_begin_group(t, key);
    table_number(t, d->count, "count");
    table_number(t, durations_percentile(d, 50), "median_ns");
    table_number(t, durations_percentile(d, 99), "p99_ns", p99_heading, AMOUNT_WIDTH, CELL_DURATION,
                 .order = 1, .text = is_in_both ? NULL : "");
    table_end_group(t);
}

static void put_span(struct table *t, const struct diff_span *s)
{
    static const struct change_columns median = {"median_ns", {"old p50", "new p50"}, UNIT_IS_TIME};
    static const struct change_columns cpu = {"cpu_ns", {"old CPU", "new CPU"}, UNIT_IS_TIME};
    bool is_in_both = s->durations[OLD] && s->durations[NEW];
    table_begin_row(t, NULL);
    table_string(t, s->name, "name");
    table_string(t, span_verdict(s), "verdict");
    put_durations(t, "old", "old p99", s->durations[OLD], is_in_both);
    put_durations(t, "new", "new p99", s->durations[NEW], is_in_both);
    if (is_in_both) {
        put_change(t, &median, &s->median);
    } else {
        enum side side = s->durations[OLD] ? OLD : NEW;
        char texts[SIDES][CELL_TEXT_MAX] = {"", ""};
        format_mean(s->median.value[side], median.unit, texts[side]);
        put_no_change(t, &median, texts[OLD], texts[NEW]);
    }
    if (s->has_cpu)
        put_change(t, &cpu, &s->cpu);
    else
        put_no_change(t, &cpu, is_in_both ? "?" : "", is_in_both ? "?" : "");
    table_flag(t, s->regressed, "regression");
    put_verdict_cell(t, span_verdict(s), s->regressed);
    table_end_named_row(t, s->name);
}

static void put_spans(const struct diff *d, struct table *t, size_t limit)
{
    size_t count = MIN(d->spans.count, limit);
    table_begin(t, "spans", "span");
    for (size_t i = 0; i < count; i++)
        put_span(t, &d->spans.at[i]);
    table_end(t);
    table_print_more(t, d->spans.count - count);
}

void diff_put_totals(struct json_writer *j, const struct diff *d)
{
    put_totals(d, &(struct table){.json = j});
}

void diff_put_spans(struct json_writer *j, const struct diff *d, size_t count)
{
    put_spans(d, &(struct table){.json = j}, count);
}

static void print_tables(const struct diff *d, struct table *t)
{
    put_totals(d, t);
    put_spans(d, t, row_limit(d, t));
    if (d->sampled)
        put_functions(d, t);
    fputc('\n', t->out);
}

int diff_write_text(const struct diff *d, FILE *out)
{
    scoped_free char *summary = diff_summary(d), *conclusion = diff_conclusion(d);
    if (!summary || !conclusion)
        return fail_memory();
    fputs(summary, out);
    print_tables(d, &(struct table){out});
    fputs(conclusion, out);
    return 0;
}

int diff_write_markdown(const struct diff *d, FILE *out)
{
    scoped_free char *summary = diff_summary(d), *conclusion = diff_conclusion(d);
    if (!summary || !conclusion)
        return fail_memory();
    int first = (int)strcspn(conclusion, "\n");
    fprintf(out, "**%.*s**%s", first, conclusion, conclusion + first);
    print_tables(d, &(struct table){out, .is_markdown = true});
    /* As an indented block of code, since it holds names. */
    for (const char *line = summary, *end; (end = strchr(line, '\n')); line = end + 1)
        fprintf(out, "    %.*s\n", (int)(end - line), line);
    return 0;
}

static void put_side(const struct diff *d, struct table *t, enum side side)
{
    struct side_sums sums = diff_side_sums(d, side);
    table_begin_group(t, side == OLD ? "old" : "new");
    table_string(t, sums.title, "command");
    table_number(t, d->run_count[side], "runs");
    table_number(t, sums.samples, "samples");
    table_real(t, sums.cpu_time / 1e9, "cpu_seconds");
    table_real(t, 100 * sums.pressure, "cpu_pressure_percent", .is_unknown = sums.pressure < 0);
    table_flag(t, !sums.missing, "complete");
    table_end_group(t);
}

int diff_write_json(const struct diff *d, FILE *out)
{
    static const char *const outcomes[] = {[OWNPERF_OUTCOME_PASS] = "pass",
                                           [OWNPERF_OUTCOME_REGRESSION] = "regression",
                                           [OWNPERF_OUTCOME_UNCLEAR] = "unclear"};
    scoped_free char *summary = diff_summary(d);
    if (!summary)
        return fail_memory();
    const struct measure *measure = &d->runs[NEW]->measure;
    struct json_writer j;
    struct table t = {out, &j};
    json_start(&j, out, JSON_STYLE_INDENTED);
    j.digits = JSON_DIGITS;
    json_open_object(&j, NULL);
    json_put_string(&j, "outcome", outcomes[diff_outcome(d)]);
    put_side(d, &t, OLD);
    put_side(d, &t, NEW);
    json_put_lines(&j, "summary", summary);
    json_put_string(&j, "measure", measure->name);
    json_put_string(&j, "unit", measure->unit);
    json_put_string(&j, "by", d->by_shares ? "shares" : "totals");
    json_put_signed(&j, "regressions", d->regressions);
    put_totals(d, &t);
    if (d->sampled)
        put_change(&t, &(struct change_columns){"total"}, &d->whole);
    else
        json_put_null(&j, "total");
    put_functions(d, &t);
    put_spans(d, &t, row_limit(d, &t));
    json_finish(&j);
    return 0;
}
