/* How a report begins and ends. Text begins with the title and what must be known first, and ends
 * with the accounting. JSON has the whole summary, and as figures all that it says in sentences. */
#include "base/scope.h"
#include "output/report.h"
#include "output/summary.h"

static void put_figures(const struct ownperf_profile *p, struct table *t)
{
    table_string(t, summary_title(p), "title");
    table_string(t, summary_command(p), "command");
    table_string(t, p->sampler.engine, "engine");
    table_string(t, p->sampler.trigger, "event");
    table_string(t, p->measure->name, "measure");
    table_string(t, p->measure->unit, "unit");
    table_flag(t, profile_is_complete(p), "complete");
    table_string(t, profile_incompleteness(p), "missing");
    table_number(t, p->kept.samples, "samples");
    table_number(t, p->kept.weight, "weight");
    table_number(t, p->totals.all.samples, "samples_recorded");
    table_number(t, p->totals.lost + p->traces.lost + p->syscalls.lost, "lost");
    table_number(t, p->totals.truncated, "truncated");
    table_number(t, p->totals.inferred, "inferred");
    table_number(t, p->sampler.rate, "rate_requested");
    table_real(t, summary_rate(p), "rate_achieved");
    table_real(t, in_seconds(p->end - p->begin), "elapsed_seconds");
    table_real(t, in_seconds(p->totals.cpu_time), "cpu_seconds");
    table_real(t, in_seconds(p->totals.system_time), "system_seconds");
    table_real(t, in_seconds(p->totals.idle_time), "idle_seconds",
               .is_unknown = !p->totals.has_idle_time);
    table_real(t, in_seconds(summary_uncovered(p)), "uncovered_seconds",
               .is_unknown = !p->sampler.is_clock);
    table_flag(t, summary_mostly_waited(p), "mostly_waited");
}

static void put_measures(const struct ownperf_profile *p, struct table *t)
{
    table_begin(t, "measures", NULL);
    vec_each (measure, &p->measures.all) {
        table_begin_row(t, NULL);
        table_string(t, measure->name, "name");
        table_string(t, measure->unit, "unit");
        table_number(t, measure->all.samples, "samples");
        table_number(t, measure->all.weight, "total");
        table_end_row(t);
    }
    table_end(t);
}

static void put_loss(struct table *t, const char *cause, uint64_t count)
{
    table_begin_row(t, NULL);
    table_string(t, cause, "cause");
    table_number(t, count, "count");
    table_end_row(t);
}

static void put_losses(const struct ownperf_profile *p, struct table *t)
{
    table_begin(t, "losses", NULL);
    vec_each (loss, &p->caveats.losses)
        put_loss(t, loss->cause, loss->count);
    if (p->syscalls.lost)
        put_loss(t, p->syscalls.loss_cause, p->syscalls.lost);
    vec_each (loss, &p->traces.losses)
        put_loss(t, loss->cause, loss->count);
    table_end(t);
}

static void put_unsampled(const struct ownperf_profile *p, struct table *t)
{
    table_begin(t, "unsampled", NULL);
    vec_each (unsampled, &p->caveats.unsampled) {
        const struct profile_process *process = &p->tasks.processes.at[unsampled->process];
        table_begin_row(t, NULL);
        table_number(t, process->pid, "pid");
        table_number(t, unsampled->tid, "tid");
        table_string(t, process->name, "name");
        table_string(t, unsampled->reason, "reason");
        table_end_row(t);
    }
    table_end(t);
}

static bool has_whole_summary(const struct report *r)
{
    return r->options.flags & (OWNPERF_REPORT_SUMMARY | OWNPERF_REPORT_ALL);
}

enum {
    WARNING_LINES = 1,
    OTHER_LINES = 2,
};

/* Print those kinds of lines of a part of the summary. */
static int print_lines(char *(*marked_part)(const struct ownperf_profile *),
                       const struct ownperf_profile *p, unsigned kinds, FILE *out)
{
    scoped_free char *text = marked_part(p);
    if (!text)
        return fail_memory();
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        bool is_warning = *line == SUMMARY_WARNING[0];
        if (*line && kinds & (is_warning ? WARNING_LINES : OTHER_LINES))
            fprintf(out, "%s%s\n", is_warning ? "Warning: " : "", line + is_warning);
    }
    return 0;
}

static int print_findings(const struct ownperf_profile *p, FILE *out)
{
    int err = print_lines(summary_marked_findings, p, WARNING_LINES | OTHER_LINES, out);
    return err ?: print_lines(summary_marked_accounting, p, WARNING_LINES, out);
}

int report_accounting(const struct report *r, struct table *t)
{
    if (has_whole_summary(r))
        return 0;
    fputc('\n', t->out);
    int err = print_lines(summary_marked_accounting, r->profile, OTHER_LINES, t->out);
    if (!err && r->options.flags & REPORT_BRIEF && r->profile->kept.samples)
        fputs("More: --all for everything, -f NAME for a function's callers, --by line.\n", t->out);
    return err;
}

int report_overview(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    scoped_free char *summary = summary_text(p);
    if (!summary)
        return fail_memory();
    if (t->json) {
        put_figures(p, t);
        json_put_lines(t->json, "summary", summary);
        put_measures(p, t);
        put_losses(p, t);
        put_unsampled(p, t);
        return 0;
    }
    if (!report_is_short(r)) {
        report_print_command(summary_title(p), t->out);
        fputc('\n', t->out);
    }
    if (!has_whole_summary(r))
        return print_findings(p, t->out);
    fputs(summary, t->out);
    return 0;
}

int report_warnings(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    table_begin(t, "warnings", NULL);
    vec_each (warning, &p->caveats.warnings) {
        table_begin_row(t, NULL);
        table_number(t, warning->pid, "pid");
        table_number(t, warning->tid, "tid");
        table_string(t, warning->topic, "topic");
        table_string(t, warning->text, "text");
        table_end_row(t);
    }
    table_end(t);
    table_number(t, p->origin.status, "status", .is_unknown = p->origin.status < 0);
    return 0;
}

int report_throttling(const struct report *r, struct table *t)
{
    table_begin(t, "throttling", NULL);
    vec_each (cgroup, &r->profile->throttling.cgroups) {
        table_begin_row(t, NULL);
        table_string(t, cgroup->name, "cgroup");
        table_real(t, (double)cgroup->quota / (double)cgroup->period, "limit_cpus");
        table_number(t, cgroup->periods, "periods");
        table_number(t, cgroup->throttled, "throttled_periods");
        table_real(t, in_seconds(cgroup->time), "throttled_seconds");
        table_end_row(t);
    }
    table_end(t);
    return 0;
}
