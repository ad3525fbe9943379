/* Which sections a report has, and in what order. */
#include "output/report.h"

#include <math.h>
#include <unistr.h>

#include "analysis/locks.h"
#include "analysis/own_code.h"
#include "base/options.h"
#include "base/scope.h"

enum {
    SECTION_FLAGS = OWNPERF_REPORT_SUMMARY | OWNPERF_REPORT_FUNCTIONS | OWNPERF_REPORT_TREE |
                    OWNPERF_REPORT_PROCESSES | OWNPERF_REPORT_THREADS | OWNPERF_REPORT_TRACES |
                    OWNPERF_REPORT_SITES | OWNPERF_REPORT_LABELS | OWNPERF_REPORT_SLOW |
                    OWNPERF_REPORT_SYSCALLS | OWNPERF_REPORT_PROGRAMS | OWNPERF_REPORT_LINES |
                    OWNPERF_REPORT_FILES | OWNPERF_REPORT_MODULES,
    DEFAULT_ROWS = 20,
    BRIEF_ROWS = 8,
    COMMAND_SHOWN = 160,
    JSON_DIGITS = 9,
};

struct section {
    report_section *write;
    uint64_t flag; /* any of these asks for it; 0 if it is always written */
};

static const struct section text_sections[] = {
    {report_overview},
    {report_heap, OWNPERF_REPORT_FUNCTIONS | REPORT_BRIEF},
    {report_spans, OWNPERF_REPORT_TRACES},
    {report_tracepoints, OWNPERF_REPORT_TRACES},
    {report_slow},
    {report_sites, OWNPERF_REPORT_SITES},
    {report_syscalls, OWNPERF_REPORT_SYSCALLS},
    {report_programs, OWNPERF_REPORT_PROGRAMS},
    {report_locks, OWNPERF_REPORT_FUNCTIONS | REPORT_BRIEF},
    {report_own_functions, REPORT_OWN_FUNCTIONS},
    {report_own_tree, REPORT_OWN_TREE},
    {report_waits, OWNPERF_REPORT_FUNCTIONS},
    {report_functions, OWNPERF_REPORT_FUNCTIONS},
    {report_lines, OWNPERF_REPORT_LINES},
    {report_files, OWNPERF_REPORT_FILES},
    {report_modules, OWNPERF_REPORT_MODULES},
    {report_focus},
    {report_tree, OWNPERF_REPORT_TREE},
    {report_labels, OWNPERF_REPORT_LABELS},
    {report_processes, OWNPERF_REPORT_PROCESSES},
    {report_threads, OWNPERF_REPORT_THREADS},
    {report_accounting},
    {0},
};

/* The warnings, throttling and Intel PT are sentences of the overview in text. */
static const struct section json_sections[] = {
    {report_overview},
    {report_functions},
    {report_lines, OWNPERF_REPORT_LINES},
    {report_files, OWNPERF_REPORT_FILES},
    {report_modules, OWNPERF_REPORT_MODULES},
    {report_programs},
    {report_processes},
    {report_threads},
    {report_warnings},
    {report_tracepoints},
    {report_spans},
    {report_sites},
    {report_labels},
    {report_syscalls},
    {report_pt},
    {report_throttling},
    {report_waits},
    {report_heap},
    {report_locks},
    {report_tree, OWNPERF_REPORT_TREE},
    {report_focus},
    {report_slow},
    {0},
};

void report_end_table(const struct report *r, struct table *t, size_t count)
{
    table_end(t);
    if (!report_is_short(r))
        table_print_more(t, count - report_rows(r, count));
}

void report_print_command(const char *command, FILE *out)
{
    size_t length = strnlen(command, COMMAND_SHOWN);
    const char *cut_character = (const char *)u8_check((const uint8_t *)command, length);
    fwrite(command, 1, cut_character ? (size_t)(cut_character - command) : length, out);
    fputs(command[length] ? "..." : "", out);
}

static uint64_t default_sections(const struct ownperf_profile *p)
{
    uint64_t flags = OWNPERF_REPORT_FUNCTIONS | OWNPERF_REPORT_TREE | OWNPERF_REPORT_TRACES;
    if (p->syscalls.patterns)
        flags |= OWNPERF_REPORT_SYSCALLS;
    if (p->programs.are_several)
        flags |= OWNPERF_REPORT_PROGRAMS;
    if (profile_tasks_process_count(&p->tasks) > 1)
        flags |= OWNPERF_REPORT_PROCESSES;
    return flags;
}

static uint64_t all_sections(const struct ownperf_profile *p)
{
    uint64_t flags = default_sections(p) | OWNPERF_REPORT_THREADS;
    return p->labels.all.count ? flags | OWNPERF_REPORT_LABELS : flags;
}

/* The call tree gives way to what else was recorded, and so does a long list of processes. */
static uint64_t brief_sections(const struct ownperf_profile *p, uint64_t rows)
{
    uint64_t flags = default_sections(p) & ~(OWNPERF_REPORT_FUNCTIONS | OWNPERF_REPORT_TREE);
    if (profile_tasks_process_count(&p->tasks) > rows)
        flags &= ~OWNPERF_REPORT_PROCESSES;
    if (!p->kept.weight || measure_is_heaps(p->measure->id))
        return flags | REPORT_BRIEF;
    flags |= REPORT_OWN_FUNCTIONS;
    if (!p->traces.spans.count && !p->syscalls.patterns && !locks_were_recorded(p))
        flags |= REPORT_OWN_TREE;
    return flags | REPORT_BRIEF;
}

uint64_t report_least_weight(const struct report *r, uint64_t whole)
{
    return (uint64_t)ceil(fmin(fmax(r->options.min_percent, 0), 100) * (double)whole / 100);
}

static int take_options(struct report *r, const struct ownperf_report_options *options)
{
    struct ownperf_report_options *o = &r->options;
    int err = options_copy(o, sizeof *o, options);
    err = err ?: profile_check(r->profile);
    err = err
              ?: options_check_flags(o->flags,
                                     SECTION_FLAGS | OWNPERF_REPORT_ALL | OWNPERF_REPORT_JSON);
    if (err)
        return err;
    if (!o->flags && !o->function && !o->span) {
        o->rows = o->rows ?: BRIEF_ROWS;
        o->flags = brief_sections(r->profile, o->rows);
    }
    if (!o->rows)
        o->rows = o->flags & OWNPERF_REPORT_JSON ? UINT64_MAX : DEFAULT_ROWS;
    if (o->span)
        o->flags |= OWNPERF_REPORT_SLOW;
    if (!(o->flags & SECTION_FLAGS) && !o->function)
        o->flags |=
            o->flags & OWNPERF_REPORT_ALL ? all_sections(r->profile) : default_sections(r->profile);
    if (report_is_short(r) && o->flags & OWNPERF_REPORT_FUNCTIONS &&
        r->profile->programs.are_several)
        o->flags |= OWNPERF_REPORT_PROGRAMS;
    o->min_percent = o->min_percent ?: 1;
    return 0;
}

static int analyse(struct report *r)
{
    const struct ownperf_profile *p = r->profile;
    bool is_text = !(r->options.flags & OWNPERF_REPORT_JSON);
    if (is_text && !(r->options.flags & OWNPERF_REPORT_ALL)) {
        r->is_standard = find_standard_code(p);
        if (!r->is_standard)
            return fail_memory();
    }
    int err = shares_by_function(p, is_text, &r->functions);
    if (!err && ((!is_text && r->options.flags & OWNPERF_REPORT_TREE) || p->measure->has_waits)) {
        /* A little less than the tree shows, so that rounding cannot hide a call. */
        double least = fmin(fmax(r->options.min_percent, 0), 100) / 101 * (double)p->kept.weight;
        err = call_tree_build(p, p->programs.are_several, (uint64_t)least, &r->tree);
    }
    if (!err && r->options.function)
        err = focus_build(p, r->options.function, &r->focus);
    return err ?: report_find_slow(r);
}

static int write_sections(const struct report *r, const struct section *sections, struct table *t)
{
    int err = 0;
    for (const struct section *s = sections; !err && s->write; s++)
        if (!s->flag || r->options.flags & s->flag)
            err = s->write(r, t);
    return err;
}

static int write_json(const struct report *r, FILE *out)
{
    struct json_writer j;
    json_start(&j, out, JSON_STYLE_INDENTED);
    j.digits = JSON_DIGITS;
    json_open_object(&j, NULL);
    int err = write_sections(r, json_sections, &(struct table){out, &j});
    if (err)
        return err;
    json_finish(&j);
    return 0;
}

static void report_free(struct report *r)
{
    call_tree_free(&r->tree);
    shares_free(&r->functions);
    free(r->is_standard);
    focus_free(&r->focus);
    slow_spans_free(&r->slow);
}

int ownperf_profile_report(const struct ownperf_profile *profile,
                           const struct ownperf_report_options *options, FILE *out)
{
    scoped(report_free) struct report r = {.profile = profile};
    int err = take_options(&r, options);
    err = err ?: analyse(&r);
    if (!err && r.options.flags & OWNPERF_REPORT_JSON)
        err = write_json(&r, out);
    else if (!err)
        err = write_sections(&r, text_sections, &(struct table){out});
    return fflush(out) || ferror(out) ? fail_errno("cannot write the report") : err;
}
