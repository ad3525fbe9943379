/* The section that explains the slowest spans. analysis/slow.h defines its terms. */
#include <inttypes.h>

#include "output/chain_text.h"
#include "output/report.h"

enum {
    /* In a text report that did not ask for this section: */
    BRIEF_NAMES = 3,
    BRIEF_CAUSES = 5,

    JSON_DEFAULT_SPANS = 20,
    EXAMINED_MAX = 10000,
    FRAMES_SHOWN = 7,
    PARTS_SHOWN = 4,
    STACKS_SHOWN = 3,
    LEGS_SHOWN = 9,
};

static const char *const state_keys[RUN_STATES] = {
    [RUN_ON_CPU] = "on_cpu", [RUN_BLOCKED] = "waiting", [RUN_PREEMPTED] = "preempted"};
static const char *const state_words[RUN_STATES] = {
    [RUN_ON_CPU] = "on CPU", [RUN_BLOCKED] = "waiting", [RUN_PREEMPTED] = "preempted"};

static bool is_brief(const struct report *r)
{
    return !(r->options.flags & (OWNPERF_REPORT_SLOW | OWNPERF_REPORT_JSON));
}

int report_find_slow(struct report *r)
{
    const struct ownperf_report_options *o = &r->options;
    if (is_brief(r) && (!(o->flags & OWNPERF_REPORT_TRACES) || report_is_short(r)))
        return 0;
    size_t count = o->rows > SLOW_EXAMINED && o->rows != UINT64_MAX ? o->rows : SLOW_EXAMINED;
    return slow_spans_find(r->profile, o->span, is_brief(r) ? BRIEF_NAMES : o->rows,
                           count < EXAMINED_MAX ? count : EXAMINED_MAX, &r->slow);
}

static bool same_cause(const struct slow_span *left, const struct slow_span *right)
{
    const struct span_cause *a = &left->cause, *b = &right->cause;
    return left->is_slow && a->state == b->state && a->is_queued == b->is_queued &&
           a->call == b->call && a->function == b->function && a->span == b->span;
}

/* How many slow spans share the cause of `first`. 0 unless that is the slowest of them. */
static size_t count_cause(const struct slow_group *g, const struct slow_span *first)
{
    size_t count = 0;
    vec_each (span, &g->slowest.best) {
        if (span < first && same_cause(span, first))
            return 0;
        count += same_cause(span, first);
    }
    return first->is_slow ? count : 0;
}

static void put_cause(struct table *t, const struct span_cause *cause)
{
    table_string(t, cause->is_queued ? "queued" : state_keys[cause->state], "state");
    table_string(t, cause->call, "syscall");
    table_string(t, cause->function, "function");
    table_string(t, cause->through, "through");
    table_string(t, cause->span, "span");
}

static void put_causes(struct table *t, const struct slow_group *g)
{
    table_begin(t, "causes", "why");
    vec_each (span, &g->slowest.best) {
        size_t count = count_cause(g, span);
        if (!count)
            continue;
        table_begin_row(t, NULL);
        put_cause(t, &span->cause);
        table_number(t, count, "count", "spans", 11);
        table_number(t, span->breakdown.duration, "max_ns", "worst", 10, CELL_DURATION);
        if (table_end_row(t)) {
            slow_cause_print(span, t->out);
            fputc('\n', t->out);
        }
    }
    table_end(t);
}

static void put_mean(struct table *t, const struct span_breakdown *b, uint64_t sum, const char *key,
                     const char *heading, bool is_known, bool is_estimated)
{
    table_number(t, sum / (b->spans ?: 1), key, heading, 11, CELL_DURATION, .is_unknown = !is_known,
                 .text = is_known ? NULL : "?", .mark = is_known && is_estimated ? '~' : 0);
}

static bool is_shown_stack(const struct span_breakdown *b, const struct span_part *part)
{
    return part->kind == PART_STACK && part < b->parts.at + STACKS_SHOWN;
}

static void put_parts(const struct report *r, struct table *t, const struct span_breakdown *b,
                      const char *key, enum part_kind kind)
{
    table_begin(t, key, NULL);
    vec_each (part, &b->parts) {
        if (part->kind != kind || (kind == PART_STACK && !is_shown_stack(b, part)))
            continue;
        table_begin_row(t, NULL);
        if (kind == PART_STACK) {
            table_string(t, state_keys[part->state], "state");
            table_number(t, part->amount / (b->spans ?: 1), "weight");
            report_put_path(r->profile, t->json, "frames", r->slow.paths.nodes.at, part->key);
        } else if (kind == PART_COUNTER) {
            table_string(t, part->name, "name");
            table_real(t, (double)part->amount / (double)part->count, "value");
        } else {
            table_string(t, part->name, "name");
            table_real(t, breakdown_mean(b, part->count), "count");
            table_number(t, part->amount / (b->spans ?: 1), "total_ns");
        }
        table_end_row(t);
    }
    table_end(t);
}

/* In text the parts follow the row: see print_parts(). */
static void put_breakdown(const struct report *r, struct table *t, const struct span_breakdown *b)
{
    static const char *const sources[] = {
        [SOURCE_SAMPLES] = "samples", [SOURCE_COUNTER] = "counter", [SOURCE_SWITCHES] = "switches"};
    const struct ownperf_profile *p = r->profile;
    bool is_sampled = b->source == SOURCE_SAMPLES;
    put_mean(t, b, b->duration, "duration_ns", "duration", true, false);
    table_string(t, sources[b->source], "source");
    put_mean(t, b, b->on_cpu, "cpu_ns", "on CPU", b->source, is_sampled);
    put_mean(t, b, b->duration - b->on_cpu, "waiting_ns", "waiting", b->source, is_sampled);
    put_mean(t, b, b->preempted, "preempted_ns", "preempted", breakdown_knows_preempted(p, b),
             b->source != SOURCE_SWITCHES);
    put_mean(t, b, b->in_calls, "syscall_ns", "syscalls", p->syscalls.patterns, false);
    if (!t->json)
        return;
    table_number(t, b->queued / (b->spans ?: 1), "queued_ns");
    put_parts(r, t, b, "counters", PART_COUNTER);
    table_flag(t, b->inexact_counters, "counters_inexact");
    put_parts(r, t, b, "syscalls", PART_CALL);
    put_parts(r, t, b, "inner_spans", PART_SPAN);
    put_parts(r, t, b, "stacks", PART_STACK);
}

static void print_stack(const struct slow_spans *slow, const struct span_breakdown *b,
                        const struct span_part *part, FILE *out)
{
    const struct call *nodes = slow->paths.nodes.at;
    if (slow->profile->sampler.is_clock || part->state != RUN_ON_CPU)
        print_duration(part->amount / b->spans, 22, out);
    else
        fprintf(out, "%22.4g", breakdown_mean(b, part->amount));
    fprintf(out, "~ %-10s", state_words[part->state]);
    uint32_t node = part->key, through;
    slow_own_node(&slow->paths, node, &through);
    for (int i = 0; node && i < FRAMES_SHOWN; i++) {
        fprintf(out, "%s%s", i ? " < " : "",
                slow->profile->code.functions.at[nodes[node].function].name);
        /* The insides of a library would crowd out the program's own functions. */
        bool skips = !i && through && nodes[node].depth > nodes[through].depth + 2;
        fputs(skips ? " < ..." : "", out);
        node = skips ? through : nodes[node].parent;
    }
    fputs(!part->key ? "(no stack could be taken)\n" : node ? " < ...\n" : "\n", out);
}

static void print_named_parts(const struct span_breakdown *b, enum part_kind kind,
                              const char *title, FILE *out)
{
    size_t count = 0;
    vec_each (part, &b->parts) {
        if (part->kind != kind || (kind != PART_COUNTER && count == PARTS_SHOWN))
            continue;
        fprintf(out, "%*s%s %s", count ? 0 : 14, "", count ? "," : title, part->name);
        count++;
        if (kind == PART_COUNTER) {
            double mean = (double)part->amount / (double)part->count;
            fprintf(out, " %.*f", b->spans > 1 && mean < 100, mean);
            continue;
        }
        fputc(' ', out);
        print_duration(part->amount / b->spans, 0, out);
        if (part->count != b->spans)
            fprintf(out, " (%.4g times)", breakdown_mean(b, part->count));
    }
    if (count)
        fputs(kind == PART_COUNTER && b->inexact_counters ? " (inexact)\n" : "\n", out);
}

static void print_parts(const struct slow_spans *slow, const struct span_breakdown *b, FILE *out)
{
    print_named_parts(b, PART_COUNTER, "counters:", out);
    print_named_parts(b, PART_CALL, "system calls:", out);
    print_named_parts(b, PART_SPAN, "spans inside:", out);
    vec_each (part, &b->parts)
        if (is_shown_stack(b, part))
            print_stack(slow, b, part, out);
}

static void put_fields(struct json_writer *j, const struct traced *begin)
{
    if (!begin->shape) {
        json_put_null(j, "fields");
        return;
    }
    struct cursor in = cursor_over(begin->fields, begin->size);
    json_open_object(j, "fields");
    for (int i = 0; i < begin->shape->own_count; i++) {
        int type = begin->shape->types[i];
        struct field_value value = field_read(&in, type);
        /* Many readers of JSON have no integers beyond 63 bits. */
        if (type == OWNPERF_INLINE_U64 && value.bits > INT64_MAX) {
            json_open_string(j, begin->shape->names[i]);
            json_add_unsigned(j, value.bits);
            json_close_string(j);
        } else {
            json_put_field(j, begin->shape->names[i], type, value);
        }
    }
    json_close(j);
}

static void print_legs(const struct slow_spans *slow, const struct slow_span *span, FILE *out)
{
    fprintf(out, "%14sits way:", "");
    for (size_t i = 0; i < span->legs.count && i < LEGS_SHOWN; i++) {
        const struct flow_leg *leg = &span->legs.at[i];
        const struct profile_thread *thread = &slow->profile->tasks.threads.at[leg->thread];
        fputs(i ? ", " : " ", out);
        if (leg->kind == LEG_QUEUED)
            fputs("queued ", out);
        else if (leg->kind == LEG_UNKNOWN)
            fprintf(out, "left %s (%u) with no hand-over within ", thread->name, thread->tid);
        else
            fprintf(out, "%s (%u) ", thread->name, thread->tid);
        print_duration(leg->duration, 0, out);
    }
    fputs(span->legs.count > LEGS_SHOWN ? ", ...\n" : "\n", out);
}

static void put_legs(const struct ownperf_profile *p, struct table *t, const struct slow_span *span)
{
    static const char *const kinds[] = {
        [LEG_ON_THREAD] = "thread", [LEG_QUEUED] = "queue", [LEG_UNKNOWN] = "unknown"};
    table_begin(t, "legs", NULL);
    vec_each (leg, &span->legs) {
        table_begin_row(t, NULL);
        table_string(t, kinds[leg->kind], "place");
        table_number(t, p->tasks.threads.at[leg->thread].tid, "tid");
        table_number(t, leg->start, "start_ns");
        table_number(t, leg->duration, "duration_ns");
        table_end_row(t);
    }
    table_end(t);
}

static void put_waker(const struct ownperf_profile *p, struct table *t,
                      const struct span_link *link)
{
    const struct profile_thread *thread = &p->tasks.threads.at[link->wait.waker];
    if (!link->wait.waker) {
        table_string(t, NULL, "by");
        return;
    }
    table_begin_group(t, "by");
    table_number(t, p->tasks.processes.at[thread->process].pid, "pid");
    table_number(t, thread->tid, "tid");
    table_string(t, thread->name, "name");
    put_cause(t, &link->waker.cause);
    table_string(t, link->released_in, "released_in");
    table_end_group(t);
}

static void put_chain(const struct ownperf_profile *p, struct table *t,
                      const struct slow_span *span)
{
    table_begin(t, "chain", NULL);
    for (const struct span_link *link = span->link; link; link = link->waker.link) {
        const struct span_wait *wait = &link->wait;
        table_begin_row(t, NULL);
        table_string(t, wake_cause_keys[wait->cause], "for");
        table_number(t, p->tasks.threads.at[wait->thread].tid, "tid");
        table_number(t, wait->start, "start_ns");
        table_number(t, wait->duration, "duration_ns");
        table_number(t, wait->count, "count");
        table_number(t, wait->total, "total_ns");
        table_string(t, link->function, "function");
        table_string(t, wait->lock, "lock");
        put_waker(p, t, link);
        table_end_row(t);
    }
    table_end(t);
}

static void print_span(const struct slow_spans *slow, const struct slow_span *span, FILE *out)
{
    const struct profile_thread *thread = &slow->profile->tasks.threads.at[span->thread];
    fprintf(out, "at %.6f s in %s (%u)", in_seconds(span->start), thread->name, thread->tid);
    if (!span->end.shape)
        fputs(", unfinished", out);
    else if (traced_duration(&span->end) > span->breakdown.duration)
        fputs(", only its part in this recording", out);
    if (span->begin.shape && span->begin.shape->own_count) {
        fputs(": ", out);
        json_print_own_fields(out, &span->begin);
    }
    fputc('\n', out);
    if (span->is_slow) {
        fprintf(out, "%14swhy: ", "");
        slow_why_print(span, out);
        fputc('\n', out);
        chain_print(slow->profile, span, 19, out);
    }
    if (span->legs.count > 1 || span->breakdown.on_unknown_thread)
        print_legs(slow, span, out);
    print_parts(slow, &span->breakdown, out);
}

static void put_span(const struct report *r, struct table *t, const struct slow_span *span)
{
    const struct ownperf_profile *p = r->profile;
    const struct profile_thread *thread = &p->tasks.threads.at[span->thread];
    table_begin_row(t, NULL);
    table_number(t, p->tasks.processes.at[thread->process].pid, "pid");
    table_number(t, thread->tid, "tid");
    table_number(t, span->start, "start_ns");
    table_flag(t, span->end.shape, "ended");
    if (t->json)
        put_fields(t->json, &span->begin);
    if (span->is_slow) {
        table_begin_group(t, "cause");
        put_cause(t, &span->cause);
        table_end_group(t);
    } else {
        table_string(t, NULL, "cause");
    }
    put_breakdown(r, t, &span->breakdown);
    if (t->json) {
        put_legs(p, t, span);
        put_chain(p, t, span);
    }
    if (table_end_row(t))
        print_span(&r->slow, span, t->out);
}

/* The typical spans and then the slowest, which in text are one table. */
static void put_spans(const struct report *r, struct table *t, const struct slow_group *g)
{
    if (!t->json)
        table_begin(t, NULL, NULL);
    table_begin_row(t, "typical");
    table_number(t, g->typical.spans, "count");
    put_breakdown(r, t, &g->typical);
    if (table_end_row(t)) {
        fprintf(t->out, "typical: the mean of the %u nearest the median\n", g->typical.spans);
        if (g->typical.queued) {
            fprintf(t->out, "%14squeued: ", "");
            print_duration(g->typical.queued / g->typical.spans, 0, t->out);
            fputc('\n', t->out);
        }
        print_parts(&r->slow, &g->typical, t->out);
    }

    size_t left = is_brief(r) ? BRIEF_CAUSES : r->options.rows;
    if (t->json) {
        left = left == UINT64_MAX ? JSON_DEFAULT_SPANS : left;
        table_begin(t, "slowest", NULL);
    }
    /* A brief report shows only the slowest span of each cause. */
    vec_each (span, &g->slowest.best)
        if (left && (!is_brief(r) || count_cause(g, span))) {
            put_span(r, t, span);
            left--;
        }
    table_end(t);
}

static void print_how_many_were_slow(const struct slow_spans *slow, const struct slow_group *g,
                                     FILE *out)
{
    uint64_t ended = slow->chooses_fields ? g->chosen_count : g->row->durations->count;
    if (g->slow_count)
        fprintf(out, "\n%s: %" PRIu64 " of %" PRIu64 " spans", g->row->name, g->slow_count, ended);
    else
        fprintf(out, "\n%s: none of %" PRIu64 " spans", g->row->name, ended);
    if (slow->chooses_fields)
        fputs(" with those fields", out);
    else if (g->row->count > ended)
        fprintf(out, " (and %" PRIu64 " with no end)", g->row->count - ended);
    fputs(" took over twice the median", out);
    if (g->slow_count > g->slowest.best.count)
        fprintf(out, ". Of the %zu slowest", g->slowest.best.count);
    fputs(g->slow_count ? ":" : ".\n", out);
}

static void print_legend(const struct report *r, FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    fputs(
        "\nWaiting is all time off the CPU, preemption too. ~ is estimated from samples, and ? was "
        "not measured.\n",
        out);
    if (!p->waits.switches)
        fputs("There are no switch records, which need the perf engine.\n", out);
    if (!p->waits.is_sampled)
        fputs("`record --wall` would add the stacks in which threads waited.\n", out);
    if (!p->syscalls.patterns)
        fputs("`record --syscalls`, as root, would add the system calls.\n", out);
    else if (strcmp(p->syscalls.patterns, "*") != 0 || p->syscalls.min_duration || p->syscalls.lost)
        fputs("Not every system call was recorded, so their times are lower bounds.\n", out);
    if (is_brief(r))
        fputs("`report --slow` shows more spans, of every name.\n", out);
}

static void print_groups(const struct report *r, struct table *t)
{
    bool any = false;
    vec_each (g, &r->slow.groups) {
        if (is_brief(r) && !g->slow_count)
            continue;
        print_how_many_were_slow(&r->slow, g, t->out);
        put_causes(t, g);
        if (!is_brief(r) || !any)
            put_spans(r, t, g);
        any = true;
    }
    if (any)
        print_legend(r, t->out);
    else if (!is_brief(r))
        fputs("\nNo span ended. `record --trace '*'` records a program's spans.\n", t->out);
}

int report_slow(const struct report *r, struct table *t)
{
    if (!t->json) {
        print_groups(r, t);
        return 0;
    }
    table_begin(t, "slow_spans", NULL);
    vec_each (g, &r->slow.groups) {
        table_begin_row(t, NULL);
        table_string(t, g->row->name, "name");
        table_number(t, g->slow_count, "slow");
        put_causes(t, g);
        put_spans(r, t, g);
        table_end_row(t);
    }
    table_end(t);
    return 0;
}
