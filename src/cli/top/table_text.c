/* The lines of a table, and those above it. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "table.h"

enum {
    DETAIL_WIDTH = 16,
};

const char *const grouping_names[] = {"function", "program", "process", "thread", "unit"};
const char *const measure_names[] = {"cpu", "off_cpu", "wall"};

/* Add to a line. One that is too long is cut, between characters. */
__attribute__((format(printf, 2, 3))) static void append(char *line, const char *format, ...)
{
    size_t length = strlen(line), room = LINE_MAX_BYTES - length;
    va_list args;
    va_start(args, format);
    bool is_cut = (size_t)vsnprintf(line + length, room, format, args) >= room;
    va_end(args);
    if (!is_cut)
        return;
    size_t end = LINE_MAX_BYTES - 2;
    while (end > length && (line[end] & 0xc0) == 0x80)
        end--;
    line[end] = '\0';
}

static int name_length(const char *key)
{
    return (int)strcspn(key, "\t");
}

static const char *detail_of(const char *key)
{
    return key + name_length(key) + 1;
}

static void append_weight(char *line, const struct table *table, uint64_t weight)
{
    append(line, "%5.1f%% ", table->weight ? 100 * (double)weight / (double)table->weight : 0);
    if (table->is_count)
        append(line, "%10" PRIu64 "  ", weight);
    else
        append(line, "%7.3f s  ", (double)weight / 1e9);
}

/* In a column of so many characters. A library's name that does not fit loses its version. */
static void append_detail(char *line, const char *detail)
{
    const char *version = strlen(detail) > DETAIL_WIDTH ? strstr(detail, ".so.") : NULL;
    const char *end = version ? version + strlen(".so") : strchr(detail, '\0');
    int size = 0, characters = 0;
    for (; detail + size < end && characters < DETAIL_WIDTH; characters++)
        do
            size++;
        while ((detail[size] & 0xc0) == 0x80);
    append(line, "%.*s%*s ", size, detail, DETAIL_WIDTH - characters, "");
}

static void format_heading(const struct table *table, const struct query *query,
                           const struct row *row, char *line)
{
    static const char *const sections[] = {"function", "is called from", "calls"};
    const char *amount = table->is_count ? "     count" : "     time";
    if (query->by == BY_FUNCTION) {
        append(line, "  self %s   total %s  ", amount, amount);
        append_detail(line, "module");
        append(line, "%s", sections[row->section]);
    } else {
        append(line, " share %s  ", amount);
        if (query->by == BY_PROCESS || query->by == BY_THREAD)
            append(line, "%7s  ", query->by == BY_PROCESS ? "PID" : "TID");
        if (query->by == BY_UNIT)
            append_detail(line, "container");
        append(line, "%s", query->by == BY_UNIT ? "unit or cgroup" : grouping_names[query->by]);
    }
    if (row->left_out)
        append(line, " (%zu more)", row->left_out);
}

void format_row(const struct table *table, const struct query *query, const struct row *row,
                char line[LINE_MAX_BYTES])
{
    const struct entry *entry = row->entry;
    *line = '\0';
    if (!entry) {
        format_heading(table, query, row, line);
        return;
    }
    append_weight(line, table, entry->self);
    if (query->by == BY_FUNCTION)
        append_weight(line, table, entry->total);
    if (query->by == BY_FUNCTION || query->by == BY_UNIT)
        append_detail(line, detail_of(entry->key));
    if (query->by == BY_PROCESS || query->by == BY_THREAD)
        append(line, "%7s  ", detail_of(entry->key));
    if (entry->label)
        append(line, "%s", entry->label);
    else
        append(line, "%.*s", name_length(entry->key), entry->key);
}

void format_query(const struct query *query, char line[LINE_MAX_BYTES])
{
    *line = '\0';
    append(line, "%s", query->event ?: measure_names[query->measure]);
    if (query->function)
        append(line, " by caller and callee");
    else
        append(line, " by %s", grouping_names[query->by]);
    if (query->scope) {
        const char *detail = detail_of(query->scope);
        append(line, " in %s %s%s%.*s", grouping_names[query->scope_by], detail, *detail ? " " : "",
               name_length(query->scope), query->scope);
    }
    if (query->sorts_by_total && query->by == BY_FUNCTION && !query->function)
        append(line, ", sorted by total");
    if (*query->filter)
        append(line, ", matching \"%s\"", query->filter);
}

void format_figures(const struct window *window, char line[LINE_MAX_BYTES])
{
    struct period_figures sum = window_figures(window);
    struct tm end;
    *line = '\0';
    if (!window->newest || !localtime_r(&window->newest->end, &end)) {
        append(line, "Waiting for the first samples.");
        return;
    }
    append(line, "%02d:%02d:%02d  %.2f CPUs busy", end.tm_hour, end.tm_min, end.tm_sec,
           sum.elapsed ? (double)sum.cpu_time / (double)sum.elapsed : 0);
    if (sum.idle_time)
        append(line, ", %.0f%% idle",
               100 * (double)sum.idle_time / (double)(sum.idle_time + sum.cpu_time));
    append(line, "; %" PRIu64 " samples in %.1f s", sum.samples, (double)sum.elapsed / 1e9);
    if (sum.lost)
        append(line, ", %" PRIu64 " lost", sum.lost);
    if (sum.truncated)
        append(line, ", %" PRIu64 " truncated", sum.truncated);
}

void table_print(const struct table *table, const struct window *window, const struct query *query,
                 size_t rows, FILE *out)
{
    char line[LINE_MAX_BYTES];
    format_figures(window, line);
    fprintf(out, "%s\n", line);
    format_query(query, line);
    fprintf(out, "%s\n", line);
    for (size_t i = 0; i < table->count && i <= rows; i++) {
        format_row(table, query, &table->rows[i], line);
        fprintf(out, "%s\n", line);
    }
    fputc('\n', out);
}
