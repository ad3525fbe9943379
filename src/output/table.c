#include "output/table.h"

#include <inttypes.h>
#include <unistr.h>

void table_begin(struct table *t, const char *key, const char *label_heading)
{
    t->label_heading = label_heading;
    t->has_headings = false;
    if (t->json)
        json_open_array(t->json, key);
}

void table_begin_keyed(struct table *t, const char *key, const char *label_heading)
{
    if (t->json)
        json_open_object(t->json, key);
    else
        table_begin(t, key, label_heading);
}

void table_begin_group(struct table *t, const char *key)
{
    if (t->json)
        json_open_object(t->json, key);
}

void table_end_group(struct table *t)
{
    if (t->json)
        json_close(t->json);
}

void table_end(struct table *t)
{
    table_end_group(t);
}

bool table_lacks_headings(struct table *t)
{
    t->wants_only_headings = !t->json && !t->has_headings;
    return t->wants_only_headings;
}

void table_begin_row(struct table *t, const char *key)
{
    t->cell_count = 0;
    table_begin_group(t, key);
}

const char *format_amount(enum unit_kind unit, double value, bool lines_up,
                          char text[CELL_TEXT_MAX])
{
    static const struct {
        double step;
        const char *names[6];
    } scales[] = {
        [UNIT_IS_COUNT] = {1, {""}},
        [UNIT_IS_TIME] = {1000, {" ns", " µs", " ms", " s"}},
        [UNIT_IS_BYTES] = {1024, {" B", " KiB", " MiB", " GiB", " TiB"}},
    };
    const char *const *names = scales[unit].names, *const *name = names;
    for (; value >= 999.5 && name[1]; name++)
        value /= scales[unit].step;

    /* Three significant digits, and no fraction of the smallest unit. */
    int decimals = 0;
    if (name > names && value < 99.95)
        decimals = value < 9.995 ? 2 : 1;
    snprintf(text, CELL_TEXT_MAX, "%.*f%-*s", decimals, value, lines_up && **name ? 3 : 0, *name);
    return text;
}

/* Deal with all that does not depend on the value. Returns whether that was all. Otherwise the
 * value is to be written as JSON, or as text into *text. */
static bool begin_cell(struct table *t, const struct column *column, char **text)
{
    if (t->json) {
        if (column->key && column->is_unknown)
            json_put_null(t->json, column->key);
        return !column->key || column->is_unknown;
    }
    if (!column->heading || t->cell_count == TABLE_COLUMNS_MAX)
        return true;

    struct cell *cell = &t->cells[t->cell_count++];
    for (; cell > t->cells && cell[-1].column.order > column->order; cell--)
        cell[0] = cell[-1];
    cell->column = *column;
    *text = cell->text;
    snprintf(cell->text, CELL_TEXT_MAX, "%s", column->text ?: "");
    return column->text || column->is_unknown;
}

void table_put_number(struct table *t, uint64_t value, const struct column *column)
{
    char *text = NULL;
    if (column->unit == CELL_SECONDS || column->unit == CELL_SECONDS_S)
        table_put_real(t, in_seconds(value), column);
    else if (begin_cell(t, column, &text))
        return;
    else if (!text)
        json_put_unsigned(t->json, column->key, value);
    else if (column->unit == CELL_DURATION)
        format_amount(UNIT_IS_TIME, (double)value, true, text);
    else
        snprintf(text, CELL_TEXT_MAX, "%" PRIu64, value);
}

void table_put_real(struct table *t, double value, const struct column *column)
{
    char *text = NULL;
    if (begin_cell(t, column, &text))
        return;
    if (!text)
        json_put_real(t->json, column->key, value);
    else if (column->unit == CELL_PERCENT)
        snprintf(text, CELL_TEXT_MAX, "%.1f%%", value);
    else
        snprintf(text, CELL_TEXT_MAX, "%.3f%s", value, column->unit == CELL_SECONDS_S ? "s" : "");
}

void table_put_string(struct table *t, const char *value, const struct column *column)
{
    char *text = NULL;
    if (begin_cell(t, column, &text))
        return;
    if (text)
        snprintf(text, CELL_TEXT_MAX, "%s", value ?: "");
    else
        json_put_string(t->json, column->key, value);
}

void table_flag(struct table *t, bool value, const char *key)
{
    if (t->json)
        json_put_bool(t->json, key, value);
}

static void print_aligned(const char *text, int width, FILE *out)
{
    /* printf() counts bytes, and "µ" has two. */
    size_t size = strlen(text);
    int extra_bytes = (int)(size - u8_mbsnlen((const uint8_t *)text, size));
    if (width < 0)
        fprintf(out, " %-*s", -width - 1 + extra_bytes, text);
    else
        fprintf(out, "%*s", width + extra_bytes, text);
}

/* On a terminal, a cell's mark takes the place of the space after it. */
static void print_terminal_cells(const struct table *t, bool headings)
{
    for (const struct cell *cell = t->cells; cell < t->cells + t->cell_count; cell++) {
        const struct column *column = &cell->column;
        int width = column->width;
        if (cell > t->cells)
            width += width < 0 ? 1 : -1;
        print_aligned(headings ? column->heading : cell->text, width, t->out);
        if (!headings || t->label_heading || cell + 1 < t->cells + t->cell_count)
            fputc(!headings && column->mark ? column->mark : ' ', t->out);
    }
}

static void print_markdown_cells(const struct table *t, bool headings)
{
    fputc('|', t->out);
    for (const struct cell *cell = t->cells; cell < t->cells + t->cell_count; cell++) {
        const struct column *column = &cell->column;
        fputc(' ', t->out);
        if (column->width > 0)
            print_aligned(headings ? column->heading : cell->text, column->width - 1, t->out);
        else if (headings)
            fputs(column->heading, t->out);
        else
            fprintf(t->out, " %*s%c", column->width + 2, cell->text, column->mark ?: ' ');
        fputs(" |", t->out);
    }
}

static void print_headings(const struct table *t)
{
    fputc('\n', t->out);
    if (t->is_markdown) {
        print_markdown_cells(t, true);
        fprintf(t->out, " %s |\n|", t->label_heading);
        for (size_t i = 0; i < t->cell_count; i++)
            fputs(t->cells[i].column.width < 0 ? "---|" : "--:|", t->out);
        fputs("---|", t->out);
    } else {
        print_terminal_cells(t, true);
        if (t->label_heading)
            fprintf(t->out, " %s", t->label_heading);
    }
    fputc('\n', t->out);
}

bool table_end_row(struct table *t)
{
    if (t->json) {
        json_close(t->json);
        return false;
    }
    if (!t->has_headings)
        print_headings(t);
    t->has_headings = true;
    if (t->wants_only_headings) {
        t->wants_only_headings = false;
        return false;
    }
    if (t->is_markdown)
        print_markdown_cells(t, false);
    else
        print_terminal_cells(t, false);
    fputc(' ', t->out);
    return true;
}

void table_end_labelled_row(struct table *t, const char *label)
{
    if (table_end_row(t))
        fprintf(t->out, "%s%s\n", label, t->is_markdown ? " |" : "");
}

/* As a Markdown code span, in which nothing is markup or a mention. Its fence is longer than any
 * run of backticks inside. */
static void print_code_span(const char *text, FILE *out)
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

void table_end_named_row(struct table *t, const char *name)
{
    if (!t->is_markdown) {
        table_end_labelled_row(t, name);
    } else if (table_end_row(t)) {
        print_code_span(name, t->out);
        fputs(" |\n", t->out);
    }
}

void table_print_more(const struct table *t, size_t count)
{
    if (count && !t->json)
        fprintf(t->out, "%s... and %zu more (-n shows more rows)\n", t->is_markdown ? "\n" : "  ",
                count);
}

void print_duration(uint64_t nanoseconds, int width, FILE *out)
{
    char text[CELL_TEXT_MAX];
    print_aligned(format_amount(UNIT_IS_TIME, (double)nanoseconds, width != 0, text), width, out);
}
