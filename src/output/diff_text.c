/* A comparison's tables, for a terminal or as Markdown. */
#include <math.h>

#include "analysis/short_name.h"
#include "base/error.h"
#include "base/scope.h"
#include "output/diff_report.h"
#include "output/report_traces.h"

enum {
    DEFAULT_ROWS = 20,
    DEFAULT_PAIRED_ROWS = 10,
    /* Of the columns: */
    AMOUNT_WIDTH = 10,
    CHANGE_WIDTH = 8,
    NOISE_WIDTH = 7,
    INTERVAL_WIDTH = 22,
};

/* A function needs more in one side's runs to be worth a row. */
#define FEW_SAMPLES 2.5

struct tables {
    const struct diff *diff;
    FILE *out;
    bool markdown;
};

struct column {
    const char *title;
    int width;
};

static void end_cell(const struct tables *t)
{
    if (t->markdown)
        fputs(" |", t->out);
}

static void begin_row(const struct tables *t)
{
    if (t->markdown)
        fputc('|', t->out);
}

static void print_cell(const struct tables *t, int width, const char *text)
{
    fprintf(t->out, " %*s", width - 1, text);
    end_cell(t);
}

/* `columns` ends with a NULL title. The verdict and the name follow them. */
static void print_heading(const struct tables *t, const struct column *columns, const char *name)
{
    fputc('\n', t->out);
    begin_row(t);
    for (const struct column *c = columns; c->title; c++)
        print_cell(t, c->width, c->title);
    if (!t->markdown) {
        fprintf(t->out, "  verdict  %s\n", name);
        return;
    }
    fprintf(t->out, " verdict | %s |\n|", name);
    for (const struct column *c = columns; c->title; c++)
        fputs("--:|", t->out);
    fputs("---|---|\n", t->out);
}

/* As a code span, in which nothing is markup or a mention. Its fence is longer than any run of
 * backticks inside. */
static void print_code(const char *text, FILE *out)
{
    size_t longest = 0;
    for (const char *c = text; *c; c++)
        if (strspn(c, "`") > longest)
            longest = strspn(c, "`");
    for (size_t i = 0; i <= longest; i++)
        fputc('`', out);
    fputs(longest ? " " : "", out);
    for (const char *c = text; *c; c++)
        fprintf(out, "%s%c", *c == '|' ? "\\" : "", *c);
    fputs(longest ? " " : "", out);
    for (size_t i = 0; i <= longest; i++)
        fputc('`', out);
}

static void end_row(const struct tables *t, const char *verdict, bool regressed, const char *name,
                    bool name_is_code)
{
    fprintf(t->out, "  %-7s%c", strcmp(verdict, "same") != 0 ? verdict : "", regressed ? '!' : ' ');
    end_cell(t);
    fputc(' ', t->out);
    if (t->markdown && name_is_code)
        print_code(name, t->out);
    else
        fputs(name, t->out);
    end_cell(t);
    fputc('\n', t->out);
}

static void print_amount(const struct tables *t, double amount, bool is_time)
{
    if (is_time)
        report_print_time((uint64_t)fmin(amount + 0.5, 1e19), t->out);
    else
        fprintf(t->out, " %9.4g", amount);
    end_cell(t);
}

static void print_noise(const struct tables *t, const struct change *c)
{
    char text[32] = "";
    if (c->value[OLD] > 0 && c->noise >= 10 * c->value[OLD])
        strcpy(text, ">999%");
    else if (c->value[OLD] > 0)
        snprintf(text, sizeof text, "%.0f%%", 100 * c->noise / c->value[OLD]);
    print_cell(t, NOISE_WIDTH, text);
}

/* The old and the new value, then the change and the noise as percentages of the old. */
static void print_change(const struct tables *t, const struct change *c, bool is_time)
{
    char text[32] = "";
    if (c->value[OLD] > 0)
        snprintf(text, sizeof text, "%+.0f%%", 100 * change_amount(c) / c->value[OLD]);
    else if (c->value[NEW] > 0)
        strcpy(text, "new");
    print_amount(t, c->value[OLD], is_time);
    print_amount(t, c->value[NEW], is_time);
    print_cell(t, CHANGE_WIDTH, text);
    print_noise(t, c);
}

static void print_total(const struct tables *t, const struct diff_total *total)
{
    char text[64];
    begin_row(t);
    for (int side = 0; side < SIDES; side++)
        if (total->kind == TOTAL_MEMORY) {
            double mebibytes = total->change.value[side] / (1 << 20);
            snprintf(text, sizeof text, "%.*f MiB", mebibytes < 1000, mebibytes);
            print_cell(t, AMOUNT_WIDTH, text);
        } else {
            print_amount(t, total->change.value[side], total->kind <= TOTAL_WALL);
        }
    snprintf(text, sizeof text, "%+.1f%%", 100 * total->rise.estimate);
    print_cell(t, CHANGE_WIDTH, text);

    snprintf(text, sizeof text, "%+.1f%% to %+.1f%%", 100 * total->rise.low,
             100 * total->rise.high);
    if (t->diff->method == METHOD_ONE_PAIR)
        print_noise(t, &total->change);
    else
        print_cell(t, INTERVAL_WIDTH, total->rise.high < 1000 ? text : "too few runs");

    const char *verdict = diff_verdict_name(total->change.verdict);
    if (!total->is_judged && change_is_real(&total->change))
        verdict = total->change.verdict == VERDICT_SLOWER ? "more" : "less";
    end_row(t, verdict, total->regressed, diff_total_name(total->kind)->text, false);
}

static void print_totals(const struct tables *t)
{
    struct column columns[] = {{"old", AMOUNT_WIDTH},
                               {"new", AMOUNT_WIDTH},
                               {"change", CHANGE_WIDTH},
                               {"99% interval", INTERVAL_WIDTH},
                               {0}};
    if (t->diff->method == METHOD_ONE_PAIR)
        columns[3] = (struct column){"noise", NOISE_WIDTH};
    print_heading(t, columns, "total");
    for (size_t i = 0; i < t->diff->total_count; i++)
        print_total(t, &t->diff->totals[i]);
}

static size_t row_limit(const struct diff *d)
{
    return d->options.rows ?: d->method == METHOD_PAIRED ? DEFAULT_PAIRED_ROWS : DEFAULT_ROWS;
}

static void print_more(const struct tables *t, size_t count)
{
    if (count > row_limit(t->diff))
        fprintf(t->out, "%s... and %zu more (-n shows more rows)\n", t->markdown ? "\n" : "  ",
                count - row_limit(t->diff));
}

static void print_empty(const struct tables *t, const struct column *columns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        print_cell(t, columns[i].width, "");
}

static bool is_worth_a_row(const struct diff_function *f)
{
    return change_graver(&f->self, &f->total) != VERDICT_SAME ||
           fmax(moments_count(f->below[OLD]), moments_count(f->below[NEW])) > FEW_SAMPLES;
}

static void print_functions(const struct tables *t)
{
    static const struct column columns[] = {
        {"old self", AMOUNT_WIDTH}, {"new self", AMOUNT_WIDTH},  {"change", CHANGE_WIDTH},
        {"noise", NOISE_WIDTH},     {"old total", AMOUNT_WIDTH}, {"new total", AMOUNT_WIDTH},
        {"change", CHANGE_WIDTH},   {"noise", NOISE_WIDTH},      {0}};
    const struct diff *d = t->diff;
    bool is_time = d->runs[NEW]->is_time;
    print_heading(t, columns, "function");
    if (!d->by_shares && d->method != METHOD_PAIRED) {
        begin_row(t);
        print_empty(t, columns, 4);
        print_change(t, &d->whole, is_time);
        end_row(t, diff_verdict_name(d->whole.verdict), d->whole_regressed, "(all)", false);
    }

    size_t count = 0;
    vec_each (index, &d->order) {
        const struct diff_function *f = &d->functions.at[*index];
        if (!is_worth_a_row(f) || ++count > row_limit(d))
            continue;
        char room[SHORT_NAME_MAX];
        begin_row(t);
        print_change(t, &f->self, is_time);
        print_change(t, &f->total, is_time);
        end_row(t, diff_verdict_name(change_graver(&f->self, &f->total)), f->regressed,
                short_name(f->name, room), true);
    }
    print_more(t, count);
}

static const struct column span_columns[] = {{"old p50", AMOUNT_WIDTH},
                                             {"new p50", AMOUNT_WIDTH},
                                             {"change", CHANGE_WIDTH},
                                             {"noise", NOISE_WIDTH},
                                             {"old CPU", AMOUNT_WIDTH},
                                             {"new CPU", AMOUNT_WIDTH},
                                             {"change", CHANGE_WIDTH},
                                             {"noise", NOISE_WIDTH},
                                             {"old p99", AMOUNT_WIDTH},
                                             {"new p99", AMOUNT_WIDTH},
                                             {0}};

static void print_span(const struct tables *t, const struct diff_span *s)
{
    begin_row(t);
    if (s->durations[OLD] && s->durations[NEW]) {
        print_change(t, &s->median, true);
        if (s->has_cpu) {
            print_change(t, &s->cpu, true);
        } else {
            print_cell(t, AMOUNT_WIDTH, "?");
            print_cell(t, AMOUNT_WIDTH, "?");
            print_empty(t, span_columns + 6, 2);
        }
        for (int side = 0; side < SIDES; side++)
            print_amount(t, (double)durations_percentile(s->durations[side], 99), true);
    } else {
        size_t side = s->durations[OLD] ? OLD : NEW;
        print_empty(t, span_columns, side);
        print_amount(t, s->median.value[side], true);
        print_empty(t, span_columns + side + 1, COUNT_OF(span_columns) - side - 2);
    }
    end_row(t, diff_span_verdict(s), s->regressed, s->name, true);
}

static void print_spans(const struct tables *t)
{
    const struct diff *d = t->diff;
    print_heading(t, span_columns, "span");
    for (size_t i = 0; i < d->spans.count && i < row_limit(d); i++)
        print_span(t, &d->spans.at[i]);
    print_more(t, d->spans.count);
}

static void print_tables(const struct diff *d, bool markdown, FILE *out)
{
    const struct tables t = {d, out, markdown};
    if (d->total_count)
        print_totals(&t);
    if (d->spans.count)
        print_spans(&t);
    if (d->sampled)
        print_functions(&t);
    fputc('\n', out);
}

int diff_write_text(const struct diff *d, FILE *out)
{
    scoped_free char *summary = diff_summary(d), *conclusion = diff_conclusion(d);
    if (!summary || !conclusion)
        return fail_memory();
    fputs(summary, out);
    print_tables(d, false, out);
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
    print_tables(d, true, out);
    /* As an indented block of code, since it holds names. */
    for (const char *line = summary, *end; (end = strchr(line, '\n')); line = end + 1)
        fprintf(out, "    %.*s\n", (int)(end - line), line);
    return 0;
}
