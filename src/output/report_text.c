#include <inttypes.h>
#include <string.h>
#include <unistr.h>

#include "analysis/short_name.h"
#include "output/report_labels.h"
#include "output/report_names.h"
#include "output/report_slow.h"
#include "output/report_syscalls.h"
#include "output/report_traces.h"
#include "output/report_waits.h"
#include "output/summary.h"

enum {
    INDENT_MAX = 60,
    COMMAND_SHOWN = 160,
};

static void print_cut(const char *text, FILE *out)
{
    size_t length = strnlen(text, COMMAND_SHOWN);
    const uint8_t *broken = u8_check((const uint8_t *)text, length);
    fprintf(out, "%.*s%s", (int)(broken ? (const char *)broken - text : (ptrdiff_t)length), text,
            text[length] ? "..." : "");
}

static void print_function(const struct ownperf_profile *p, uint32_t index, FILE *out)
{
    const struct profile_function *function = &p->functions.at[index];
    const char *module = profile_module_name(p, index);
    char room[SHORT_NAME_MAX];
    fputs(short_name(function->name, room), out);
    if (*module &&
        (strncmp(function->name, module, strlen(module)) != 0 || !strchr(function->name, '+')))
        fprintf(out, "  (%s%s)", function->only_inlined ? "inlined, " : "", module);
    fputc('\n', out);
}

void report_print_more(const struct report *r, size_t count, FILE *out)
{
    if (count > r->options.rows && !(r->options.flags & OWNPERF_REPORT_SUMMARY))
        fprintf(out, "  ... and %zu more (-n shows more rows)\n", count - (size_t)r->options.rows);
}

static void print_shares(const struct report *r, const char *heading, const struct shares *shares,
                         FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    if (!shares->rows.count)
        return;
    bool splits = p->waits.rate && shares == &r->functions;
    fprintf(out, "\n   self   total %s %s\n", splits ? "off-CPU " : "", heading);
    for (size_t i = 0; i < report_rows(r, shares->rows.count); i++) {
        const struct share *row = &shares->rows.at[i];
        /* Without its inlined calls, a function's self time is not what a full report gives. */
        if (p->modules.at[p->functions.at[row->function].module].is_passed_over)
            continue;
        if (r->options.flags & OWNPERF_REPORT_SUMMARY && profile_percent(p, row->self) < 1)
            break;
        fprintf(out, "%6.1f%% %6.1f%%  ", profile_percent(p, row->self),
                profile_percent(p, row->total));
        if (splits)
            fprintf(out, "%5.1f%%  ", profile_percent(p, row->off_cpu));
        if (row->line)
            fprintf(out, "%s:%u\n", row->line->file, row->line->number);
        else
            print_function(p, row->function, out);
    }
    report_print_more(r, shares->rows.count, out);
}

static void print_focus(const struct report *r, FILE *out)
{
    const struct focus *focus = &r->focus;
    fprintf(out, "\n%s: %.1f%% self, %.1f%% total\n", focus->name,
            profile_percent(r->profile, focus->self), profile_percent(r->profile, focus->total));
    print_shares(r, "callers", &focus->callers, out);
    print_shares(r, "callees", &focus->callees, out);
    print_shares(r, "hot lines", &focus->lines, out);
    if (!focus->lines.rows.count)
        report_print_missing_lines(r, out);
}

static void print_indent(uint32_t depth, FILE *out)
{
    fprintf(out, "%*s", (int)(depth < INDENT_MAX ? depth : INDENT_MAX), "");
    if (depth > INDENT_MAX)
        fprintf(out, "[%u] ", depth);
}

static void print_tree(const struct report *r, FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    fprintf(out, "\n  total    self %s call tree", p->waits.rate ? "off-CPU " : "");
    if (r->options.min_percent > 0)
        fprintf(out, ", down to %g%%", r->options.min_percent);
    fputc('\n', out);
    vec_each (call, &r->tree.calls) {
        if (!report_shows_call(r, call))
            continue;
        fprintf(out, "%6.1f%% %6.1f%%  ", profile_percent(p, call->total),
                profile_percent(p, call->self));
        if (p->waits.rate)
            fprintf(out, "%5.1f%%  ", profile_percent(p, call->off_cpu));
        print_indent(call->depth - 1, out);
        char room[SHORT_NAME_MAX];
        fprintf(out, "%s\n", short_name(p->functions.at[call->function].name, room));
    }
}

static void print_process(const struct report *r, const struct process_row *row, FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    const struct profile_process *x = &p->processes.at[row->process];
    fprintf(out, "%8.3f %8.3f %8.3f %9.3f %8u  ", (double)(x->start - p->begin) / 1e9,
            (double)process_elapsed(p, x) / 1e9, (double)x->cpu_time / 1e9,
            (double)row->cpu_with_children / 1e9, x->pid);
    print_indent(2 * row->depth, out);
    fputs(x->continues_parent ? "exec " : x->has_exec ? "" : "(fork) ", out);
    print_cut(*x->command ? x->command : x->name, out);
    if (!x->pid)
        fputs(" (time of processes that had ended)", out);
    fprintf(out, "%s%s%s\n", *x->command ? "" : " (arguments missed)",
            x->unsampled ? " (not sampled: its CPU time may be more)" : "",
            x->end ? "" : " (still running)");
}

/* A small tree is shown whole. */
static void print_processes(const struct report *r, FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    double least = r->processes.count <= r->options.rows ? 0 : r->options.min_percent / 100;
    size_t hidden = 0;
    fputs("\n   start  elapsed      CPU +children      PID  process (times in seconds)\n", out);
    for (size_t i = 0, hidden_below = SIZE_MAX; i < r->processes.count; i++) {
        const struct process_row *row = &r->processes.at[i];
        bool minor = (double)row->cpu_with_children < least * (double)p->cpu_time &&
                     (double)process_elapsed(p, &p->processes.at[row->process]) <
                         least * (double)(p->end - p->begin);
        if (row->depth <= hidden_below)
            hidden_below = minor ? row->depth : SIZE_MAX;
        if (hidden_below == SIZE_MAX)
            print_process(r, row, out);
        hidden += hidden_below != SIZE_MAX;
    }
    if (hidden)
        fprintf(out, "  ... and %zu more below %g%% (--min-percent 0 shows all)\n", hidden,
                r->options.min_percent);
}

static void print_threads(const struct report *r, FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    fputs("\n  share  samples", out);
    report_print_thread_times(p, NULL, out);
    fputs("      PID      TID  thread\n", out);
    for (size_t i = 0; i < report_rows(r, r->threads.count); i++) {
        const struct profile_thread *t = &p->threads.at[r->threads.at[i]];
        fprintf(out, "%6.1f%% %8" PRIu64, profile_percent(p, t->kept.weight), t->kept.samples);
        report_print_thread_times(p, t, out);
        fprintf(out, " %8u %8u  %s\n", p->processes.at[t->process].pid, t->tid, t->name);
    }
    report_print_more(r, r->threads.count, out);
}

int report_write_text(const struct report *r, FILE *out)
{
    uint64_t flags = r->options.flags;
    if (!(flags & OWNPERF_REPORT_SUMMARY)) {
        print_cut(summary_title(r->profile), out);
        fputc('\n', out);
    }
    fputs(r->summary, out);
    if (flags & OWNPERF_REPORT_TRACES)
        report_print_traces(r, out);
    int err = report_print_slow(r, out);
    if (flags & OWNPERF_REPORT_SITES)
        report_print_sites(r, out);
    if (flags & OWNPERF_REPORT_SYSCALLS)
        report_print_syscalls(r, out);
    if (flags & OWNPERF_REPORT_FUNCTIONS) {
        report_print_waits(r, out);
        print_shares(r, "function", &r->functions, out);
        report_print_missing_names(r, out);
    }
    if (r->options.function)
        print_focus(r, out);
    if (flags & OWNPERF_REPORT_TREE && r->profile->kept.weight)
        print_tree(r, out);
    if (flags & OWNPERF_REPORT_LABELS)
        report_print_labels(r, out);
    if (flags & OWNPERF_REPORT_PROCESSES)
        print_processes(r, out);
    if (flags & OWNPERF_REPORT_THREADS)
        print_threads(r, out);
    return err;
}
