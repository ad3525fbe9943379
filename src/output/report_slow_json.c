/* The keys are a contract: docs/slow-spans.md. */
#include "analysis/slow.h"
#include "base/error.h"
#include "base/memory_stream.h"
#include "base/scope.h"
#include "output/json_stream.h"
#include "output/report_slow.h"

static json_t *mean(const struct span_account *a, uint64_t sum, bool known)
{
    return known ? json_integer((json_int_t)(sum / (a->spans ?: 1))) : json_null();
}

static const char *state_name(enum run_state state)
{
    return state == RUN_ON_CPU      ? "on_cpu"
           : state == RUN_BLOCKED   ? "waiting"
           : state == RUN_PREEMPTED ? "preempted"
                                    : NULL;
}

static json_t *stack_json(const struct slow_spans *slow, const struct span_account *a,
                          const struct span_part *part)
{
    const struct call *nodes = slow->paths.nodes.at;
    json_t *frames = json_array();
    for (uint32_t node = part->key; node; node = nodes[node].parent)
        frames = json_appended(frames,
                               json_string(slow->profile->functions.at[nodes[node].function].name));
    return json_pack("{ss so so}", "state", state_name(part->state), "weight",
                     mean(a, part->amount, true), "frames", frames);
}

static json_t *parts_json(const struct slow_spans *slow, const struct span_account *a,
                          enum part_kind kind)
{
    json_t *list = json_array();
    vec_each (part, &a->parts) {
        if (part->kind != kind || (kind == PART_STACK && part >= a->parts.at + SLOW_STACKS_SHOWN))
            continue;
        list = json_appended(list, kind == PART_STACK ? stack_json(slow, a, part)
                                   : kind == PART_COUNTER
                                       ? json_pack("{ss sf}", "name", part->name, "value",
                                                   (double)part->amount / (double)part->count)
                                       : json_pack("{ss sf so}", "name", part->name, "count",
                                                   account_mean(a, part->count), "total_ns",
                                                   mean(a, part->amount, true)));
    }
    return list;
}

static json_t *account_json(const struct slow_spans *slow, const struct span_account *a)
{
    static const char *const sources[] = {NULL, "samples", "counter", "switches"};
    return json_pack("{so ss? so so so so so sb so so so}", "duration_ns",
                     mean(a, a->duration, true), "source", sources[a->source], "cpu_ns",
                     mean(a, a->on_cpu, a->source), "waiting_ns",
                     mean(a, a->duration - a->on_cpu, a->source), "preempted_ns",
                     mean(a, a->preempted, account_knows_preempted(slow->profile, a)), "syscall_ns",
                     mean(a, a->in_calls, slow->profile->syscalls.patterns), "counters",
                     parts_json(slow, a, PART_COUNTER), "counters_inexact", a->inexact_counters,
                     "syscalls", parts_json(slow, a, PART_CALL), "inner_spans",
                     parts_json(slow, a, PART_SPAN), "stacks", parts_json(slow, a, PART_STACK));
}

static json_t *value_json(int type, struct field_value value)
{
    scoped_free char *text = NULL;
    size_t size;
    FILE *out = memory_stream_open(&text, &size);
    bool whole = out && put_value(out, type, value);
    if (!out || fclose(out) || !whole)
        return NULL;
    /* jansson has no integers beyond 63 bits. */
    json_error_t error;
    json_t *json = json_loads(text, JSON_DECODE_ANY, &error);
    return !json && json_error_code(&error) == json_error_numeric_overflow ? json_string(text)
                                                                           : json;
}

static json_t *fields_json(const struct traced *begin)
{
    json_t *fields = json_object();
    struct cursor in = cursor_over(begin->fields, begin->size);
    for (int i = 0; i < begin->shape->own_count; i++) {
        int type = begin->shape->types[i];
        fields = json_merged(fields, json_pack("{so}", begin->shape->names[i],
                                               value_json(type, field_read(&in, type))));
    }
    return fields;
}

static json_t *cause_json(const struct span_cause *c)
{
    return json_pack("{ss? ss? ss? ss? ss?}", "state", state_name(c->state), "syscall", c->call,
                     "function", c->function, "through", c->through, "span", c->span);
}

static json_t *span_json(const struct slow_spans *slow, const struct slow_span *span)
{
    const struct ownperf_profile *p = slow->profile;
    const struct profile_thread *thread = &p->threads.at[span->thread];
    return json_merged(json_pack("{si si sI sb so so}", "pid", p->processes.at[thread->process].pid,
                                 "tid", thread->tid, "start_ns", (json_int_t)span->start, "ended",
                                 span->end.shape != NULL, "fields",
                                 span->begin.shape ? fields_json(&span->begin) : json_null(),
                                 "cause", span->is_slow ? cause_json(&span->cause) : json_null()),
                       account_json(slow, &span->account));
}

static json_t *group_json(const struct report *r, const struct slow_spans *slow,
                          const struct slow_group *g)
{
    json_t *slowest = json_array(), *causes = json_array();
    size_t rows = r->options.rows == UINT64_MAX ? 20 : r->options.rows;
    vec_each (span, &g->slowest.best) {
        size_t count = report_count_cause(g, span);
        if (count)
            causes = json_appended(
                causes, json_merged(cause_json(&span->cause),
                                    json_pack("{sI sI}", "count", (json_int_t)count, "max_ns",
                                              (json_int_t)span->account.duration)));
        if (span < g->slowest.best.at + rows)
            slowest = json_appended(slowest, span_json(slow, span));
    }
    json_t *typical =
        json_merged(json_pack("{si}", "count", g->typical.spans), account_json(slow, &g->typical));
    return json_pack("{ss sI so so so}", "name", g->row->name, "slow", (json_int_t)g->slow_count,
                     "causes", causes, "typical", typical, "slowest", slowest);
}

int report_add_slow_json(const struct report *r, json_t *object)
{
    scoped(slow_spans_free) struct slow_spans slow;
    int err = report_find_slow(r, &slow);
    if (err)
        return err;
    json_t *groups = json_array();
    vec_each (g, &slow.groups)
        groups = json_appended(groups, group_json(r, &slow, g));
    return json_object_set_new(object, "slow_spans", groups) ? fail_memory() : 0;
}
