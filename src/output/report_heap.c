/* What a report and a summary say of the heap. */
#include <inttypes.h>
#include <sys/param.h>

#include "analysis/short_name.h"
#include "base/scope.h"
#include "output/report.h"
#include "output/summary.h"

enum {
    /* The most rows in a table of text that is not of the measure that is shown. */
    SIDE_ROWS = 5,
    /* Resident memory that needs no explaining, since code, stacks and ownperf take about that. */
    RESIDENT_SLACK = 32 << 20,
};

static const struct heap_table {
    const char *key, *heading, *stack_heading;
    unsigned amount;
} tables[] = {
    {"peak", "peak", "in use at the peak, by stack", 0 /* as heap_amount() gives */},
    {"leaked", "live", "never freed, by stack", HEAP_LEAKED},
    {"allocated", "allocated", "allocated in all, by stack", MEASURE_ALLOCATED - MEASURE_PEAK},
    {"mapped", "mapped", "anonymous mappings at their peak, by stack",
     MEASURE_MAPPED - MEASURE_PEAK},
};

static void print_estimate(enum unit_kind unit, const struct estimate *estimate, FILE *out)
{
    char text[CELL_TEXT_MAX];
    fputs(format_amount(unit, (double)estimate->value, false, text), out);
    if (estimate_error(estimate))
        fprintf(out, " ± %s", format_amount(unit, (double)estimate_error(estimate), false, text));
}

static const struct estimate *total_of(const struct heap *heap, unsigned measure)
{
    return &heap->totals[heap_amount(measure)];
}

static const char *format_bytes(uint64_t bytes, char text[CELL_TEXT_MAX])
{
    return format_amount(UNIT_IS_BYTES, (double)bytes, false, text);
}

static void print_totals(const struct heap *heap, FILE *out)
{
    char text[CELL_TEXT_MAX];
    const struct estimate *live = total_of(heap, MEASURE_LIVE);
    uint64_t young = live->value - heap->totals[HEAP_LEAKED].value;
    fputs("The heap peaked at ", out);
    print_estimate(UNIT_IS_BYTES, total_of(heap, MEASURE_PEAK), out);
    fprintf(out, ", after %.2f s. ", in_seconds(heap->peak_time));
    if (live->value || heap->interval == 1) {
        print_estimate(UNIT_IS_BYTES, live, out);
        fputs(" was still live at the end.\n", out);
    } else {
        fputs("No sampled block was still live at the end.\n", out);
    }
    if (young) {
        fprintf(out, "%s of that is too young to call a leak: under ", format_bytes(young, text));
        print_duration(heap->young_age, 0, out);
        fputs(" old, in a process that had not exited by itself.\n", out);
    }

    print_estimate(UNIT_IS_BYTES, total_of(heap, MEASURE_ALLOCATED), out);
    fputs(" was allocated, in ", out);
    print_estimate(UNIT_IS_COUNT, total_of(heap, MEASURE_ALLOCATIONS), out);
    if (heap->interval == 1)
        fputs(" allocations. Every one was recorded.\n", out);
    else
        fprintf(out, " allocations, of which %" PRIu64 " were sampled.\n",
                total_of(heap, MEASURE_ALLOCATIONS)->samples);
}

static void print_beyond_heap(const struct heap *heap, FILE *out)
{
    char text[CELL_TEXT_MAX];
    const struct estimate *peak = total_of(heap, MEASURE_PEAK);
    uint64_t mapped = total_of(heap, MEASURE_MAPPED)->value;
    if (mapped)
        fprintf(out, "Anonymous mappings, counted apart, peaked at %s. ",
                format_bytes(mapped, text));
    if (heap->resident)
        fprintf(out, "Resident memory was seen at up to %s.", format_bytes(heap->resident, text));
    if (heap->resident / 2 > peak->value + estimate_error(peak) + mapped + RESIDENT_SLACK / 2)
        fputs(" Most of that is not in the heap that ownperf sees: it may be files, stacks, free "
              "blocks, or an allocator of the program's own.",
              out);
    fputs(mapped || heap->resident ? "\n" : "", out);
}

void summarize_heap(const struct ownperf_profile *p, FILE *out)
{
    char text[CELL_TEXT_MAX];
    const struct heap *heap = &p->heap;
    if (!heap->is_recorded)
        return;
    if (!heap->is_reached)
        fputs(SUMMARY_WARNING "The size of the heap is unknown: ownperf reached no allocator.\n",
              out);
    else if (!total_of(heap, MEASURE_ALLOCATIONS)->samples && heap->interval != 1)
        fputs("No allocation was sampled. If there were a few small ones, --heap-interval 1 shows "
              "them.\n",
              out);
    else
        print_totals(heap, out);
    print_beyond_heap(heap, out);
    if (heap->unknown)
        fprintf(out,
                SUMMARY_WARNING "Records were lost, so %s may or may not have been freed. It is "
                                "taken as freed, and the peak may have been higher.\n",
                format_bytes(heap->unknown, text));
    if (p->origin.first_piece > 1)
        fputs("The heap's figures lack what was allocated before these pieces.\n", out);
}

static void put_estimate(struct table *t, const char *key, const struct estimate *estimate)
{
    table_begin_group(t, key);
    table_number(t, estimate->value, "value");
    table_number(t, estimate_error(estimate), "error");
    table_number(t, estimate->samples, "samples");
    table_end_group(t);
}

static void put_totals(const struct heap *heap, struct table *t)
{
    static const char *const keys[HEAP_AMOUNTS] = {
        "peak", "live", "allocated", "allocations", "mapped", "mapped_live", "leaked"};
    table_flag(t, heap->is_reached, "reached");
    table_number(t, heap->interval, "interval", .is_unknown = !heap->interval);
    table_number(t, heap->resident, "resident", .is_unknown = !heap->resident);
    if (!heap->is_reached)
        return;
    table_real(t, in_seconds(heap->peak_time), "peak_seconds");
    table_real(t, in_seconds(heap->young_age), "young_seconds");
    table_number(t, heap->unknown, "unknown");
    for (size_t i = 0; i < HEAP_AMOUNTS; i++)
        put_estimate(t, keys[i], &heap->totals[i]);
}

static void put_bytes(struct table *t, uint64_t bytes, const char *key, const char *heading)
{
    char text[CELL_TEXT_MAX];
    table_number(t, bytes, key, heading, 12,
                 .text = format_amount(UNIT_IS_BYTES, (double)bytes, true, text));
}

static void print_stack(const struct ownperf_profile *p, const struct heap_row *row, FILE *out)
{
    for (size_t i = 0; i < HEAP_ROW_DEPTH && row->lines[i]; i++) {
        char room[SHORT_NAME_MAX];
        const struct profile_line *line = row->lines[i];
        fprintf(out, "%s%s", i ? " < " : "",
                short_name(p->code.functions.at[line->function].name, room));
        if (i == 0 && line->number)
            fprintf(out, " (%s:%u)", basename(line->file), line->number);
    }
    fputs(row->is_cut ? " < ...\n" : "\n", out);
}

static void put_row(const struct ownperf_profile *p, struct table *t,
                    const struct heap_table *table, const struct heap_rows *rows,
                    const struct heap_row *row)
{
    const struct profile_line *line = row->lines[0];
    table_begin_row(t, NULL);
    table_string(t, p->code.functions.at[line->function].name, "function");
    table_string(t, line->file, "file");
    table_number(t, line->number, "line");
    put_bytes(t, row->amount.value, "bytes", table->heading);
    put_bytes(t, estimate_error(&row->amount), "error", p->heap.interval == 1 ? NULL : "error");
    table_real(t, percent_of(row->amount.value, rows->sum.value), "percent", "share", 7,
               CELL_PERCENT);
    if (table->amount == heap_amount(MEASURE_ALLOCATED))
        table_number(t, row->allocations.value, "allocations", "allocations", 13);
    if (t->json) {
        json_open_array(t->json, "callers");
        for (size_t i = 1; i < HEAP_ROW_DEPTH && row->lines[i]; i++)
            json_put_string(t->json, NULL, p->code.functions.at[row->lines[i]->function].name);
        json_close(t->json);
    }
    if (table_end_row(t))
        print_stack(p, row, t->out);
}

static int put_stacks(const struct report *r, struct table *t, const struct heap_table *table)
{
    const struct ownperf_profile *p = r->profile;
    scoped(heap_rows_free) struct heap_rows rows = {0};
    int err = heap_rows_by_stack(p, table->amount, &rows);
    if (err)
        return err;

    unsigned shown = p->measure->id == MEASURE_LIVE ? HEAP_LEAKED : heap_amount(p->measure->id);
    size_t count = report_rows(r, rows.all.count);
    if (!t->json && table->amount != shown)
        count = MIN(count, SIDE_ROWS);
    while (report_is_short(r) && !t->json && count &&
           percent_of(rows.all.at[count - 1].amount.value, rows.sum.value) < 1)
        count--;

    table_begin(t, table->key, table->stack_heading);
    for (size_t i = 0; i < count; i++)
        put_row(p, t, table, &rows, &rows.all.at[i]);
    table_end(t);
    if (!report_is_short(r))
        table_print_more(t, rows.all.count - count);
    if (rows.rival_time && !t->json)
        fprintf(t->out,
                "%sThe true peak may instead have been after %.2f s, with other stacks. The errors "
                "allow for that, and a shorter --heap-interval tells which it was.\n",
                t->is_markdown ? "\n" : "", in_seconds(profile_elapsed(p, rows.rival_time)));
    return 0;
}

static int put_scopes(const struct report *r, struct table *t, const char *key, const char *heading,
                      int (*add_up)(const struct ownperf_profile *, struct heap_scopes *))
{
    scoped(heap_scopes_free) struct heap_scopes scopes = {0};
    int err = add_up(r->profile, &scopes);
    if (err)
        return err;
    table_begin(t, key, heading);
    for (size_t i = 0; i < report_rows(r, scopes.all.count); i++) {
        const struct heap_scope *scope = &scopes.all.at[i];
        table_begin_row(t, NULL);
        if (scope->key)
            table_string(t, scope->key, "key");
        table_string(t, scope->name, scope->key ? "value" : "name");
        put_bytes(t, scope->allocated, "allocated", "allocated");
        table_number(t, scope->allocations, "allocations", "allocations", 13);
        if (table_end_row(t))
            fprintf(t->out, "%s%s%s\n", scope->key ?: "", scope->key ? "=" : "", scope->name);
    }
    report_end_table(r, t, scopes.all.count);
    return 0;
}

int report_heap(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    if (!p->heap.is_recorded || (!t->json && !measure_is_heaps(p->measure->id)))
        return 0;
    bool is_brief = report_is_short(r) && !t->json;
    table_begin_group(t, "heap");
    if (t->json)
        put_totals(&p->heap, t);

    int err = 0;
    table_begin_group(t, "stacks");
    for (size_t i = 0; !err && i < (is_brief ? 2 : COUNT_OF(tables)); i++)
        err = put_stacks(r, t, &tables[i]);
    table_end_group(t);
    if (!is_brief) {
        err = err ?: put_scopes(r, t, "spans", "span", heap_scopes_by_span);
        err = err ?: put_scopes(r, t, "labels", "label", heap_scopes_by_label);
    }
    table_end_group(t);
    return err;
}
