#include "output/report_slow.h"

#include <inttypes.h>

#include "analysis/slow.h"
#include "base/error.h"
#include "base/scope.h"
#include "output/json_stream.h"
#include "output/report_traces.h"

enum {
    /* In a report that did not ask for them: */
    BRIEF_NAMES = 3,
    BRIEF_CAUSES = 5,

    EXAMINED_MAX = 10000,
    FRAMES_SHOWN = 7,
    PARTS_SHOWN = 4,
};

int report_find_slow(const struct report *r, struct slow_spans *slow)
{
    const struct ownperf_report_options *o = &r->options;
    size_t count = o->rows > SLOW_EXAMINED && o->rows != UINT64_MAX ? o->rows : SLOW_EXAMINED;
    bool brief = !(o->flags & (OWNPERF_REPORT_SLOW | OWNPERF_REPORT_JSON));
    return slow_spans_find(r->profile, o->span, brief ? BRIEF_NAMES : o->rows,
                           count < EXAMINED_MAX ? count : EXAMINED_MAX, slow);
}

static bool same_cause(const struct slow_span *left, const struct slow_span *right)
{
    const struct span_cause *a = &left->cause, *b = &right->cause;
    return left->is_slow && a->state == b->state && a->call == b->call &&
           a->function == b->function && a->span == b->span;
}

size_t report_count_cause(const struct slow_group *g, const struct slow_span *first)
{
    size_t count = 0;
    vec_each (span, &g->slowest.best) {
        if (span < first && same_cause(span, first))
            return 0;
        count += same_cause(span, first);
    }
    return first->is_slow ? count : 0;
}

static void print_cause(const struct slow_span *span, FILE *out)
{
    const struct span_cause *c = &span->cause;
    bool surely_blocked = span->account.source == SOURCE_SWITCHES || c->function;
    fputs(c->state == RUN_ON_CPU      ? "on a CPU"
          : c->state == RUN_PREEMPTED ? "preempted: waiting for a CPU"
          : c->state == RUN_UNKNOWN   ? "not known"
          : surely_blocked            ? "waiting"
          : span->account.source == SOURCE_COUNTER
              ? "waiting or preempted"
              : "not sampled: waiting, preempted or in the kernel",
          out);
    if (c->call)
        fprintf(out, ", in the system call %s", c->call);
    if (c->function)
        fprintf(out, ", in %s", c->function);
    if (c->through)
        fprintf(out, " (through %s)", c->through);
    if (c->span)
        fprintf(out, ", in the span %s", c->span);
}

static void print_causes(const struct slow_group *g, FILE *out)
{
    fprintf(out, "\n%s: ", g->row->name);
    if (g->slow_count)
        fprintf(out, "%" PRIu64, g->slow_count);
    fprintf(out, "%s of %" PRIu64 " spans", g->slow_count ? "" : "none", g->row->durations->count);
    if (g->row->count > g->row->durations->count)
        fprintf(out, " (and %" PRIu64 " with no end)", g->row->count - g->row->durations->count);
    fputs(" took over twice the median", out);
    if (!g->slow_count) {
        fputs(".\n", out);
        return;
    }
    if (g->slow_count > g->slowest.best.count)
        fprintf(out, ". Of the %zu slowest", g->slowest.best.count);
    fputs(":\n      spans     worst  why\n", out);
    vec_each (span, &g->slowest.best) {
        size_t count = report_count_cause(g, span);
        if (!count)
            continue;
        fprintf(out, "%11zu", count);
        report_print_time(span->account.duration, out);
        fputs("  ", out);
        print_cause(span, out);
        fputc('\n', out);
    }
}

static void print_mean(const struct span_account *a, uint64_t sum, bool known, bool estimated,
                       FILE *out)
{
    if (known)
        report_print_time(sum / (a->spans ?: 1), out);
    fputs(!known ? "         ? " : estimated ? "~" : " ", out);
}

static void print_times(const struct ownperf_profile *p, const struct span_account *a, FILE *out)
{
    fputc(' ', out);
    print_mean(a, a->duration, true, false, out);
    print_mean(a, a->on_cpu, a->source, a->source == SOURCE_SAMPLES, out);
    print_mean(a, a->duration - a->on_cpu, a->source, a->source == SOURCE_SAMPLES, out);
    print_mean(a, a->preempted, account_knows_preempted(p, a), a->source != SOURCE_SWITCHES, out);
    print_mean(a, a->in_calls, p->syscalls.patterns, false, out);
}

static void print_stack(const struct slow_spans *slow, const struct span_account *a,
                        const struct span_part *part, FILE *out)
{
    const struct call *nodes = slow->paths.nodes.at;
    fprintf(out, "%12s", "");
    if (slow->profile->is_time || part->state != RUN_ON_CPU)
        report_print_time(part->amount / a->spans, out);
    else
        fprintf(out, "%10.4g", account_mean(a, part->amount));
    fprintf(out, "~ %-10s",
            part->state == RUN_ON_CPU    ? "on CPU"
            : part->state == RUN_BLOCKED ? "waiting"
                                         : "preempted");
    uint32_t node = part->key, through;
    slow_own_node(&slow->paths, node, &through);
    for (int i = 0; node && i < FRAMES_SHOWN; i++) {
        fprintf(out, "%s%s", i ? " < " : "",
                slow->profile->functions.at[nodes[node].function].name);
        /* The insides of a library would crowd out the program's own functions. */
        bool skips = !i && through && nodes[node].depth > nodes[through].depth + 2;
        fputs(skips ? " < ..." : "", out);
        node = skips ? through : nodes[node].parent;
    }
    fputs(!part->key ? "(no stack could be taken)\n" : node ? " < ...\n" : "\n", out);
}

static void print_named_parts(const struct span_account *a, enum part_kind kind, const char *title,
                              FILE *out)
{
    size_t count = 0;
    vec_each (part, &a->parts) {
        if (part->kind != kind || (kind != PART_COUNTER && count == PARTS_SHOWN))
            continue;
        fprintf(out, "%*s%s %s", count ? 0 : 14, "", count ? "," : title, part->name);
        count++;
        if (kind == PART_COUNTER) {
            double mean = (double)part->amount / (double)part->count;
            fprintf(out, " %.*f", a->spans > 1 && mean < 100, mean);
            continue;
        }
        report_say_time(part->amount / a->spans, out);
        if (part->count != a->spans)
            fprintf(out, " (%.4g times)", account_mean(a, part->count));
    }
    if (count)
        fputs(kind == PART_COUNTER && a->inexact_counters ? " (inexact)\n" : "\n", out);
}

static void print_parts(const struct slow_spans *slow, const struct span_account *a, FILE *out)
{
    print_named_parts(a, PART_COUNTER, "counters:", out);
    print_named_parts(a, PART_CALL, "system calls:", out);
    print_named_parts(a, PART_SPAN, "spans inside:", out);
    vec_each (part, &a->parts)
        if (part->kind == PART_STACK && part < a->parts.at + SLOW_STACKS_SHOWN)
            print_stack(slow, a, part, out);
}

static int print_span(const struct slow_spans *slow, const struct slow_span *span, FILE *out)
{
    const struct profile_thread *thread = &slow->profile->threads.at[span->thread];
    print_times(slow->profile, &span->account, out);
    fprintf(out, " at %.6f s in %s (%u)%s", (double)span->start / 1e9, thread->name, thread->tid,
            !span->end.shape ? ", unfinished"
            : traced_duration(&span->end) > span->account.duration
                ? ", only its part in this recording"
                : "");
    if (span->begin.shape && span->begin.shape->own_count)
        fputs(": ", out);
    bool whole = !span->begin.shape || put_own_fields(out, &span->begin);
    fputc('\n', out);
    if (span->is_slow) {
        fprintf(out, "%14swhy: ", "");
        print_cause(span, out);
        fputs(span->cause.preempted_longer ? "; preempted for longer still\n" : "\n", out);
    }
    print_parts(slow, &span->account, out);
    return whole ? 0 : fail_memory();
}

static int print_group(const struct report *r, const struct slow_spans *slow,
                       const struct slow_group *g, FILE *out)
{
    bool brief = !(r->options.flags & OWNPERF_REPORT_SLOW);
    fputs("\n   duration     on CPU    waiting  preempted   syscalls\n", out);
    print_times(r->profile, &g->typical, out);
    fprintf(out, " typical: the mean of the %u nearest the median\n", g->typical.spans);
    print_parts(slow, &g->typical, out);

    size_t shown = 0;
    int err = 0;
    vec_each (span, &g->slowest.best)
        if (!err && (!brief || report_count_cause(g, span)) &&
            shown++ < (brief ? BRIEF_CAUSES : r->options.rows))
            err = print_span(slow, span, out);
    return err;
}

static void print_sources(const struct report *r, FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    fputs(
        "\nWaiting is all time off the CPU, preemption too. ~ is estimated from samples, and ? was "
        "not measured.\n",
        out);
    if (!p->waits.switches)
        fputs("There are no switch records, which need the perf engine.\n", out);
    if (!p->waits.rate)
        fputs("`record --wall` would add the stacks in which threads waited.\n", out);
    if (!p->syscalls.patterns)
        fputs("`record --syscalls`, as root, would add the system calls.\n", out);
    else if (strcmp(p->syscalls.patterns, "*") != 0 || p->syscalls.min_duration || p->syscalls.lost)
        fputs("Not every system call was recorded, so their times are lower bounds.\n", out);
    if (!(r->options.flags & OWNPERF_REPORT_SLOW))
        fputs("`report --slow` shows more spans, of every name.\n", out);
}

int report_print_slow(const struct report *r, FILE *out)
{
    uint64_t flags = r->options.flags;
    bool asked = flags & OWNPERF_REPORT_SLOW, any = false;
    if (!asked && (!(flags & OWNPERF_REPORT_TRACES) || flags & OWNPERF_REPORT_SUMMARY))
        return 0;
    scoped(slow_spans_free) struct slow_spans slow;
    int err = report_find_slow(r, &slow);
    vec_each (g, &slow.groups)
        if (!err && (asked || g->slow_count)) {
            print_causes(g, out);
            err = asked || !any ? print_group(r, &slow, g, out) : 0;
            any = true;
        }
    if (any)
        print_sources(r, out);
    else if (asked && !err)
        fputs("\nNo span ended. `record --trace '*'` records a program's spans.\n", out);
    return err;
}
