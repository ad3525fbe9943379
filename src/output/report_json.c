/* The keys are a contract: docs/reports.md. */
#include "base/error.h"
#include "output/json.h"
#include "output/pt/report.h"
#include "output/report_labels.h"
#include "output/report_slow.h"
#include "output/report_syscalls.h"
#include "output/report_throttling.h"
#include "output/report_traces.h"
#include "output/report_waits.h"
#include "output/summary.h"

static double seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / 1e9;
}

static json_t *share(const struct ownperf_profile *p, const char *name, uint64_t self,
                     uint64_t total)
{
    return json_pack("{ss sI sI sf sf}", "name", name, "self", (json_int_t)self, "total",
                     (json_int_t)total, "self_percent", profile_percent(p, self), "total_percent",
                     profile_percent(p, total));
}

static json_t *with_off_cpu(const struct ownperf_profile *p, json_t *row, uint64_t off_cpu)
{
    if (!p->waits.rate)
        return row;
    return json_merged(row, json_pack("{sI sf}", "off_cpu", (json_int_t)off_cpu, "off_cpu_percent",
                                      profile_percent(p, off_cpu)));
}

static json_t *shares(const struct report *r, const struct shares *table)
{
    const struct ownperf_profile *p = r->profile;
    json_t *rows = json_array();
    for (size_t i = 0; i < report_rows(r, table->rows.count); i++) {
        const struct share *row = &table->rows.at[i];
        const struct profile_function *f = &p->functions.at[row->function];
        json_t *where =
            row->line ? json_pack("{ss si}", "file", row->line->file, "line", row->line->number)
                      : json_pack("{ss ss sb}", "module", profile_module_name(p, row->function),
                                  "file", f->file, "inlined", f->only_inlined);
        if (table == &r->functions)
            where = with_off_cpu(p, where, row->off_cpu);
        rows = json_appended(rows, json_merged(share(p, f->name, row->self, row->total), where));
    }
    return rows;
}

static json_t *tree(const struct report *r)
{
    const struct ownperf_profile *p = r->profile;
    json_t *rows = json_array();
    vec_each (call, &r->tree.calls)
        if (report_shows_call(r, call))
            rows = json_appended(
                rows,
                json_merged(
                    share(p, p->functions.at[call->function].name, call->self, call->total),
                    with_off_cpu(p, json_pack("{si}", "depth", call->depth - 1), call->off_cpu)));
    return rows;
}

static json_t *focus(const struct report *r)
{
    const struct focus *f = &r->focus;
    return json_merged(share(r->profile, f->name, f->self, f->total),
                       json_pack("{so so so}", "callers", shares(r, &f->callers), "callees",
                                 shares(r, &f->callees), "lines", shares(r, &f->lines)));
}

static json_t *processes(const struct report *r)
{
    const struct ownperf_profile *p = r->profile;
    json_t *rows = json_array();
    vec_each (row, &r->processes) {
        const struct profile_process *x = &p->processes.at[row->process];
        rows = json_appended(
            rows, json_pack("{si si si ss ss? sf sf sf sf sb sI sf}", "pid", x->pid, "parent",
                            x->parent ? p->processes.at[x->parent].pid : 0, "depth", row->depth,
                            "name", x->name, "command", *x->command ? x->command : NULL,
                            "start_seconds", seconds(x->start - p->begin), "elapsed_seconds",
                            seconds(process_elapsed(p, x)), "cpu_seconds", seconds(x->cpu_time),
                            "cpu_seconds_with_children", seconds(row->cpu_with_children), "ended",
                            x->end != 0, "samples", (json_int_t)x->kept.samples, "percent",
                            profile_percent(p, x->kept.weight)));
    }
    return rows;
}

static json_t *threads(const struct report *r)
{
    const struct ownperf_profile *p = r->profile;
    json_t *rows = json_array();
    for (size_t i = 0; i < report_rows(r, r->threads.count); i++) {
        const struct profile_thread *t = &p->threads.at[r->threads.at[i]];
        json_t *row = json_pack("{si si ss sI sf}", "pid", p->processes.at[t->process].pid, "tid",
                                t->tid, "name", t->name, "samples", (json_int_t)t->kept.samples,
                                "percent", profile_percent(p, t->kept.weight));
        rows = json_appended(rows, json_merged(row, report_thread_times_json(p, t)));
    }
    return rows;
}

static json_t *losses(const struct ownperf_profile *p)
{
    json_t *rows = json_array();
    vec_each (loss, &p->losses)
        rows = json_appended(
            rows, json_pack("{ss sI}", "cause", loss->cause, "count", (json_int_t)loss->count));
    if (p->syscalls.lost)
        rows = json_appended(rows, json_pack("{ss sI}", "cause", p->syscalls.loss_cause, "count",
                                             (json_int_t)p->syscalls.lost));
    vec_each (loss, &p->traces.losses)
        rows = json_appended(
            rows, json_pack("{ss sI}", "cause", loss->cause, "count", (json_int_t)loss->count));
    return rows;
}

static json_t *unsampled(const struct ownperf_profile *p)
{
    json_t *rows = json_array();
    vec_each (u, &p->unsampled) {
        const struct profile_process *x = &p->processes.at[u->process];
        rows = json_appended(rows, json_pack("{si si ss ss}", "pid", x->pid, "tid", u->tid, "name",
                                             x->name, "reason", u->reason));
    }
    return rows;
}

static json_t *warnings(const struct ownperf_profile *p)
{
    json_t *rows = json_array();
    vec_each (w, &p->warnings)
        rows = json_appended(rows, json_pack("{si si ss ss}", "pid", w->pid, "tid", w->tid, "topic",
                                             w->topic, "text", w->text));
    return rows;
}

static json_t *figures(const struct ownperf_profile *p)
{
    json_t *what =
        json_pack("{ss ss ss ss ss sb ss?}", "title", summary_title(p), "command",
                  summary_command(p), "engine", p->engine, "event", p->trigger, "unit", p->unit,
                  "complete", profile_is_complete(p), "missing", profile_incompleteness(p));
    json_t *counts =
        json_pack("{sI sI sI sI sI sI si sf}", "samples", (json_int_t)p->kept.samples, "weight",
                  (json_int_t)p->kept.weight, "samples_recorded", (json_int_t)p->all.samples,
                  "lost", (json_int_t)p->lost + (json_int_t)(p->traces.lost + p->syscalls.lost),
                  "truncated", (json_int_t)p->truncated, "inferred", (json_int_t)p->inferred,
                  "rate_requested", p->rate, "rate_achieved", summary_rate(p));
    json_t *times = json_pack("{sf sf sf so sb}", "elapsed_seconds", seconds(p->end - p->begin),
                              "cpu_seconds", seconds(p->cpu_time), "system_seconds",
                              seconds(p->system_time), "uncovered_seconds",
                              p->is_time ? json_real(seconds(summary_uncovered(p))) : json_null(),
                              "mostly_waited", summary_mostly_waited(p));
    return json_merged(json_merged(what, counts), times);
}

int report_write_json(const struct report *r, FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    json_auto_t *all =
        json_merged(figures(p), json_pack("{so so so so so so}", "summary", json_lines(r->summary),
                                          "losses", losses(p), "unsampled", unsampled(p),
                                          "functions", shares(r, &r->functions), "processes",
                                          processes(r), "threads", threads(r)));
    all = json_merged(all, json_pack("{so so}", "warnings", warnings(p), "status",
                                     p->status < 0 ? json_null() : json_integer(p->status)));
    all = json_merged(all, report_traces_json(r));
    all = json_merged(all, report_labels_json(r));
    all = json_merged(all, report_syscalls_json(r));
    all = json_merged(all, pt_report_json(p));
    all = json_merged(all, report_throttling_json(p));
    all = json_merged(all, report_waits_json(r));
    if (r->options.flags & OWNPERF_REPORT_TREE)
        all = json_merged(all, json_pack("{so}", "tree", tree(r)));
    if (r->options.function)
        all = json_merged(all, json_pack("{so}", "function", focus(r)));
    int err = all ? report_add_slow_json(r, all) : fail_memory();
    if (err || json_dumpf(all, out, JSON_INDENT(1) | JSON_REAL_PRECISION(9)))
        return err ?: fail_memory();
    fputc('\n', out);
    return 0;
}
