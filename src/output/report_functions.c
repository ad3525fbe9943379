/* The sections on functions: the table of all, those by line, file and module, the function in
 * focus, and the call tree. */
#include "analysis/short_name.h"
#include "base/scope.h"
#include "output/report.h"

enum {
    INDENT_MAX = 60,
    ELSEWHERE_SHOWN = 3,
};

void report_print_indent(uint32_t depth, FILE *out)
{
    fprintf(out, "%*s", (int)(depth < INDENT_MAX ? depth : INDENT_MAX), "");
    if (depth > INDENT_MAX)
        fprintf(out, "[%u] ", depth);
}

static void put_weights(const struct ownperf_profile *p, struct table *t, const char *name,
                        uint64_t self, uint64_t total, bool total_comes_first)
{
    table_string(t, name, "name");
    table_number(t, self, "self");
    table_number(t, total, "total");
    table_real(t, profile_percent(p, self), "self_percent", "self", 7 + total_comes_first,
               CELL_PERCENT);
    table_real(t, profile_percent(p, total), "total_percent", "total", 8 - total_comes_first,
               CELL_PERCENT, .order = -total_comes_first);
}

static void put_off_cpu(const struct ownperf_profile *p, struct table *t, uint64_t off_cpu)
{
    if (!p->measure->has_waits)
        return;
    table_number(t, off_cpu, "off_cpu");
    table_real(t, profile_percent(p, off_cpu), "off_cpu_percent", "off-CPU", 8, CELL_PERCENT);
}

/* A name like "libc.so.6+0x1234" says its module already. */
void report_print_function(const struct ownperf_profile *p, uint32_t index, FILE *out)
{
    const struct profile_function *function = &p->code.functions.at[index];
    const char *module = profile_module_name(p, index);
    char room[SHORT_NAME_MAX];
    bool is_offset =
        !strncmp(function->name, module, strlen(module)) && strchr(function->name, '+');
    fputs(short_name(function->name, room), out);
    if (*module && !is_offset)
        fprintf(out, "  (%s%s)", function->only_inlined ? "inlined, " : "", module);
    fputc('\n', out);
}

static void put_share(const struct report *r, struct table *t, const struct shares *shares,
                      const struct share *row)
{
    const struct ownperf_profile *p = r->profile;
    const struct profile_function *function = &p->code.functions.at[row->function];
    const char *module = profile_module_name(p, row->function);
    table_begin_row(t, NULL);
    put_weights(p, t, function->name, row->self, row->total, false);
    if (row->line) {
        table_string(t, row->line->file, "file");
        table_number(t, row->line->number, "line");
        if (table_end_row(t))
            fprintf(t->out, "%s:%u\n", row->line->file, row->line->number);
        return;
    }
    table_string(t, module, "module");
    table_string(t, function->file, "file");
    table_flag(t, function->only_inlined, "inlined");
    if (shares == &r->functions)
        put_off_cpu(p, t, row->off_cpu);
    if (table_end_row(t))
        report_print_function(p, row->function, t->out);
}

static bool is_left_out_of_text(const struct report *r, const struct share *row)
{
    const struct ownperf_profile *p = r->profile;
    /* Without its inlined calls, a function's self time is not what a full report gives. */
    if (p->code.modules.at[p->code.functions.at[row->function].module].is_passed_over)
        return true;
    return report_is_short(r) && profile_percent(p, row->self) < 1;
}

static void put_shares(const struct report *r, struct table *t, const char *key,
                       const char *heading, const struct shares *shares)
{
    table_begin(t, key, heading);
    for (size_t i = 0; i < report_rows(r, shares->rows.count); i++)
        if (t->json || !is_left_out_of_text(r, &shares->rows.at[i]))
            put_share(r, t, shares, &shares->rows.at[i]);
    if (shares->rows.count && table_lacks_headings(t))
        put_share(r, t, shares, shares->rows.at);
    report_end_table(r, t, shares->rows.count);
}

int report_functions(const struct report *r, struct table *t)
{
    if (!t->json && report_is_short(r) && measure_is_heaps(r->profile->measure->id))
        return 0; /* the heap's own tables have said it */
    put_shares(r, t, "functions", "function", &r->functions);
    if (!t->json)
        report_print_missing_names(r, t->out);
    return 0;
}

static void put_group(const struct ownperf_profile *p, struct table *t, enum grouping grouping,
                      const struct share *row)
{
    const struct profile_line *line = row->line;
    const char *name = p->code.functions.at[row->function].name;
    const char *module = profile_module_name(p, row->function);
    bool has_source = grouping == BY_LINE ? line->number != 0 : grouping == BY_FILE && *line->file;
    if (grouping == BY_FILE && has_source)
        name = line->file;
    else if (grouping != BY_LINE && *module)
        name = module;

    table_begin_row(t, NULL);
    put_weights(p, t, name, row->self, row->total, false);
    if (grouping != BY_MODULE)
        table_string(t, line->file, "file", .is_unknown = !has_source);
    if (grouping == BY_LINE)
        table_number(t, line->number, "line", .is_unknown = !has_source);
    if (!table_end_row(t))
        return;
    if (grouping == BY_LINE && has_source)
        fprintf(t->out, "%s:%u  ", basename(line->file), line->number);
    if (grouping == BY_LINE)
        report_print_function(p, row->function, t->out);
    else
        fprintf(t->out, "%s%s\n", name,
                grouping == BY_FILE && !has_source && *module ? "  (no source file known)" : "");
}

static int put_groups(const struct report *r, struct table *t, enum grouping grouping,
                      const char *key, const char *heading)
{
    scoped(shares_free) struct shares shares = {0};
    int err = shares_by(r->profile, grouping, &shares);
    if (err)
        return err;
    table_begin(t, key, heading);
    for (size_t i = 0; i < report_rows(r, shares.rows.count); i++)
        put_group(r->profile, t, grouping, &shares.rows.at[i]);
    report_end_table(r, t, shares.rows.count);
    if (!t->json && grouping != BY_MODULE && shares.rows.count && !*shares.rows.at->line->file)
        report_print_why_no_lines(r->profile, shares.rows.at->function, t->out);
    return 0;
}

int report_lines(const struct report *r, struct table *t)
{
    return put_groups(r, t, BY_LINE, "lines", "line and function");
}

int report_files(const struct report *r, struct table *t)
{
    return put_groups(r, t, BY_FILE, "files", "file");
}

int report_modules(const struct report *r, struct table *t)
{
    return put_groups(r, t, BY_MODULE, "modules", "module");
}

void report_print_focus(const struct ownperf_profile *p, const struct focus *focus, FILE *out)
{
    fputs(focus->name, out);
    if (focus->elsewhere.rows.count)
        fprintf(out, " (%s)", focus_module_label(p, focus, focus->module));
    fprintf(out, ": %.1f%% self, %.1f%% total\n", profile_percent(p, focus->self),
            profile_percent(p, focus->total));
}

void report_print_elsewhere(const struct ownperf_profile *p, const struct focus *focus, FILE *out)
{
    const struct share *rows = focus->elsewhere.rows.at;
    size_t count = focus->elsewhere.rows.count;
    if (!count)
        return;
    char room[SHORT_NAME_MAX];
    const char *name = short_name(focus->name, room);
    fputs("For another function of this name, give", out);
    for (size_t i = 0; i < count && i < ELSEWHERE_SHOWN; i++)
        fprintf(out, "%s \"%s (%s)\", with %.1f%%", i ? "; or" : "", name,
                focus_module_label(p, focus, p->code.functions.at[rows[i].function].module),
                profile_percent(p, rows[i].total));
    if (count > ELSEWHERE_SHOWN)
        fprintf(out, "; or one of %zu more", count - ELSEWHERE_SHOWN);
    fputs(".\n", out);
}

static void put_focus_modules(const struct ownperf_profile *p, const struct focus *focus,
                              struct table *t)
{
    table_string(t, p->code.modules.at[focus->module].name, "module");
    table_begin(t, "other_modules", NULL);
    vec_each (row, &focus->elsewhere.rows) {
        uint32_t module = p->code.functions.at[row->function].module;
        table_begin_row(t, NULL);
        table_string(t, focus_module_label(p, focus, module), "module");
        table_number(t, row->total, "total");
        table_end_row(t);
    }
    table_end(t);
}

static void print_node(const char *name, const struct call *call, uint32_t depth, bool follows_gap,
                       FILE *out)
{
    char room[SHORT_NAME_MAX];
    report_print_indent(depth - 1, out);
    fprintf(out, "%s%s%s", follows_gap ? "... " : "", short_name(name, room),
            call->is_recursive ? "  (recursive)" : "");
}

static int put_caller_tree(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    scoped(call_tree_free) struct call_tree tree = {0};
    uint64_t least = report_least_weight(r, r->focus.total);
    int err = caller_tree_build(p, &r->focus, r->is_standard, least, &tree);
    if (err)
        return err;

    table_begin(t, "caller_tree", "callers, and below each its own");
    vec_each (call, &tree.calls) {
        const char *name = call->depth ? call_name(p, false, call) : r->focus.name;
        table_begin_row(t, NULL);
        put_weights(p, t, name, call->self, call->total, false);
        table_number(t, call->depth, "depth");
        table_flag(t, call->is_recursive, "recursive");
        if (table_end_row(t)) {
            print_node(name, call, call->depth + 1, false, t->out);
            fputc('\n', t->out);
        }
    }
    table_end(t);
    return 0;
}

int report_focus(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    const struct focus *focus = &r->focus;
    if (!r->options.function)
        return 0;
    table_begin_group(t, "function");
    if (t->json) {
        put_weights(p, t, focus->name, focus->self, focus->total, false);
        put_focus_modules(p, focus, t);
        put_shares(r, t, "callers", NULL, &focus->callers);
    } else {
        fputc('\n', t->out);
        report_print_focus(p, focus, t->out);
        report_print_elsewhere(p, focus, t->out);
    }
    int err = put_caller_tree(r, t);
    if (err)
        return err;
    put_shares(r, t, "callees", "callees", &focus->callees);
    put_shares(r, t, "lines", "hot lines", &focus->lines);
    if (!t->json && !focus->lines.rows.count)
        report_print_missing_lines(r, t->out);
    table_end_group(t);
    return 0;
}

void report_print_call(const struct ownperf_profile *p, struct table *t, const struct call *call,
                       uint32_t depth, bool follows_gap)
{
    bool by_process = p->programs.are_several;
    const char *name = call_name(p, by_process, call);
    table_begin_row(t, NULL);
    put_weights(p, t, name, call->self, call->total, true);
    put_off_cpu(p, t, call->off_cpu);
    if (!table_end_row(t))
        return;
    print_node(name, call, depth, follows_gap, t->out);
    fputs(by_process && call->depth == 1 ? "  (program)\n" : "\n", t->out);
}

static int print_tree(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    if (!p->kept.weight)
        return 0;
    scoped(call_tree_free) struct call_tree tree = {0};
    int err = call_tree_build_folded(p, NULL, report_least_weight(r, p->kept.weight), &tree);
    if (err)
        return err;

    char heading[64] = "call tree";
    if (r->options.min_percent > 0)
        snprintf(heading, sizeof heading, "call tree, down to %g%%", r->options.min_percent);
    table_begin(t, NULL, heading);
    vec_each (call, &tree.calls)
        if (call->depth && profile_percent(p, call->total) >= r->options.min_percent)
            report_print_call(p, t, call, call->depth, false);
    if (table_lacks_headings(t))
        report_print_call(p, t, &(struct call){0}, 0, false);
    table_end(t);
    return 0;
}

/* JSON has recursion in full. It has no rows for programs, and gives each function's instead. */
int report_tree(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    if (!t->json)
        return print_tree(r, t);
    table_begin(t, "tree", NULL);
    const char *program = NULL;
    vec_each (call, &r->tree.calls) {
        if (p->programs.are_several && call->depth == 1) {
            program = call_name(p, true, call);
            continue;
        }
        if (!call->depth || profile_percent(p, call->total) < r->options.min_percent)
            continue;
        table_begin_row(t, NULL);
        put_weights(p, t, call_name(p, false, call), call->self, call->total, true);
        table_number(t, call->depth - (program ? 2 : 1), "depth");
        if (program)
            table_string(t, program, "program");
        put_off_cpu(p, t, call->off_cpu);
        table_end_row(t);
    }
    table_end(t);
    return 0;
}
