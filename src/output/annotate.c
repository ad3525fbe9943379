#include "output/annotate.h"

#include <sys/param.h>

#include "analysis/annotation.h"
#include "analysis/call_tree.h"
#include "base/scope.h"
#include "output/report.h"

enum {
    PAGE_FUNCTIONS = 20,
    PAGE_LEAST_PERCENT = 1,
};

static void print_share(uint64_t weight, uint64_t whole, FILE *out)
{
    if (weight)
        fprintf(out, "%6.1f%%", percent_of(weight, whole));
    else
        fprintf(out, "%7s", "");
}

/* The columns that a heading's rows need. */
struct widths {
    int label;
    int unused_lanes; /* at the left of all their arrows */
};

static struct widths measure_rows(const struct annotation_row *row,
                                  const struct annotation_row *end)
{
    struct widths widths = {4, ARROW_WIDTH};
    for (; row < end && row->kind != ROW_HEADING; row++) {
        widths.label = MAX(widths.label, (int)strlen(row->label));
        if (*row->arrows)
            widths.unused_lanes = MIN(widths.unused_lanes, (int)strspn(row->arrows, " "));
    }
    return widths;
}

static void print_row(const struct annotation_row *row, uint64_t whole, struct widths widths,
                      FILE *out)
{
    if (row->kind == ROW_PART || row->kind == ROW_FOLDED) {
        fprintf(out, "%s%s%.1f%% %s\n", row[-1].kind == ROW_HEADING ? "" : "\n",
                row->kind == ROW_PART ? "--- " : "... ", percent_of(row->total, whole), row->text);
        return;
    }
    print_share(row->self, whole, out);
    print_share(row->total, whole, out);
    fprintf(out, "  %*s", widths.label, row->label);
    if (*row->text)
        fprintf(out, " %s %s%s", row->arrows + widths.unused_lanes,
                row->kind == ROW_INSTRUCTION ? "    " : "", row->text);
    fputc('\n', out);
}

static void print_annotation(const struct annotation *a, const struct focus *focus, FILE *out)
{
    const struct ownperf_profile *p = a->profile;
    const struct annotation_row *title = a->rows.at, *end = title + a->rows.count;
    char amount[CELL_TEXT_MAX];
    report_print_focus(p, focus, out);
    fprintf(out, "The shares below are of that total: %s of %s.\n",
            format_amount(p->measure->kind, (double)title->total, false, amount), p->measure->name);
    report_print_elsewhere(p, focus, out);
    if (profile_incompleteness(p))
        fprintf(out, "The recording is not whole: %s.\n", profile_incompleteness(p));
    vec_each (note, &a->notes)
        fprintf(out, "%s\n", *note);

    struct widths widths = {0};
    for (const struct annotation_row *row = title + 1; row < end; row++) {
        if (row->kind != ROW_HEADING) {
            print_row(row, title->total, widths, out);
            continue;
        }
        widths = measure_rows(row + 1, end);
        fprintf(out, "\n%s\n%7s%7s\n", row->text, "self", "total");
    }
}

int ownperf_profile_annotate(const struct ownperf_profile *p, const char *function,
                             double min_percent, FILE *out)
{
    if (!function || !(min_percent >= 0 && min_percent <= 100))
        return fail(EINVAL, "an annotation needs a function, and a percentage from 0 to 100");
    scoped(focus_free) struct focus focus = {0};
    scoped(annotation_free) struct annotation a = {p, min_percent, .reads_source = true};
    int err = profile_check(p);
    if (!err)
        err = focus_build(p, function, &focus);
    if (!err)
        err = annotation_build(&a, focus.name, focus.module);
    if (err)
        return err;
    if (!a.sites.count)
        return fail(ENODATA, "%s has no samples of %s%s", focus.name, p->measure->name,
                    p->filter.is_active ? " that the filters keep" : "");
    if (a.rows.count == 1)
        return fail(ENODATA, "cannot annotate %s. %s", focus.name,
                    a.notes.count ? *vec_last(&a.notes) : "It has neither lines nor instructions.");
    print_annotation(&a, &focus, out);
    return fflush(out) || ferror(out) ? fail_errno("cannot write the annotation") : 0;
}

static void put_annotation(struct json_writer *j, const struct annotation *a, size_t function)
{
    static const char *const kinds[] = {
        [ROW_TITLE] = "title",  [ROW_HEADING] = "heading", [ROW_PART] = "part",
        [ROW_LINE] = "line",    [ROW_PLACE] = "place",     [ROW_INSTRUCTION] = "instruction",
        [ROW_FOLDED] = "folded"};
    json_open_object(j, NULL);
    json_put_unsigned(j, "id", function);
    json_open_array(j, "notes");
    vec_each (note, &a->notes)
        json_put_string(j, NULL, *note);
    json_close(j);
    json_open_array(j, "rows");
    vec_each (row, &a->rows) {
        json_open_array(j, NULL);
        json_put_string(j, NULL, kinds[row->kind]);
        json_put_unsigned(j, NULL, row->self);
        json_put_unsigned(j, NULL, row->total);
        json_put_string(j, NULL, row->label);
        json_put_string(j, NULL, row->arrows);
        json_put_string(j, NULL, row->text);
        json_close(j);
    }
    json_close(j);
    json_close(j);
}

/* Charge each stack to its innermost frame outside the kernel: to that frame's function, and to the
 * innermost one that is inlined there. The result has a part for each function, hottest first. */
static int rank_functions(const struct ownperf_profile *p, struct parts *ranks)
{
    const struct profile_code *code = &p->code;
    if (vec_reserve(&ranks->all, code->functions.count))
        return -ENOMEM;
    for (size_t i = 0; i < code->functions.count; i++)
        ranks->all.at[ranks->all.count++] = (struct part){i};
    vec_each (tally, &p->tallies)
        for (uint32_t stack = tally->stack; stack; stack = code->stacks.at[stack].parent) {
            const struct profile_frame *frame = &code->frames.at[code->stacks.at[stack].frame];
            uint32_t module = code->symbols.at[frame->symbol].module;
            if (!frame->line_count || !module || code->modules.at[module].kind == MODULE_KERNEL)
                continue;
            const struct profile_line *lines = &code->lines.at[frame->first_line];
            uint32_t outer = lines->function, inner = lines[frame->line_count - 1].function;
            ranks->all.at[outer].weight += tally->amount.weight;
            ranks->all.at[inner].weight += inner == outer ? 0 : tally->amount.weight;
            break;
        }
    parts_sort(ranks);
    return 0;
}

static int by_function(const void *left, const void *right)
{
    return COMPARE(((const struct part *)left)->first, ((const struct part *)right)->first);
}

int html_put_code(struct json_writer *j, const struct ownperf_profile *p)
{
    bool has_source = p->code.search.flags & OWNPERF_LOAD_EXPORT_SOURCE;
    scoped(annotation_free) struct annotation a = {p, ANNOTATION_DEFAULT_PERCENT, has_source,
                                                   .hides_folders = true};
    scoped(parts_free) struct parts ranks = {0};
    int err = rank_functions(p, &ranks);
    if (err)
        return err;
    ranks.all.count = MIN(ranks.all.count, PAGE_FUNCTIONS);
    /* Functions are numbered module by module, so in their order each module is opened once. */
    vec_sort(&ranks.all, by_function);

    json_open_object(j, "code");
    json_put_bool(j, "hasSource", has_source);
    json_open_array(j, "functions");
    vec_each (rank, &ranks.all) {
        if (profile_percent(p, rank->weight) < PAGE_LEAST_PERCENT)
            continue;
        const struct profile_function *function = &p->code.functions.at[rank->first];
        if ((err = annotation_build(&a, function->name, function->module)))
            return err;
        put_annotation(j, &a, rank->first);
    }
    json_close(j);
    json_close(j);
    return 0;
}
