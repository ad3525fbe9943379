/* The keys are a contract: docs/syscalls.md. */
#include "output/report_syscalls.h"
#include "output/syscall_text.h"

static json_t *number_if(bool known, uint64_t value)
{
    return known ? json_integer((json_int_t)value) : json_null();
}

static json_t *stack_json(const struct ownperf_profile *p, uint32_t stack)
{
    json_t *names = stack ? json_array() : json_null();
    const char *name;
    for (struct stack_walk walk = {p, stack}; (name = stack_next(&walk));)
        names = json_appended(names, json_string(name));
    return names;
}

static json_t *kernel_json(const struct report *r, const struct kernel_sample *samples,
                           size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < report_rows(r, count); i++)
        list = json_appended(list, json_pack("{sI sb so}", "ns", (json_int_t)samples[i].weight,
                                             "waiting", samples[i].waiting, "stack",
                                             stack_json(r->profile, samples[i].stack)));
    return list;
}

static json_t *row_json(const struct report *r, const struct syscall_row *row)
{
    const struct durations *d = row->durations;
    return json_pack(
        "{ss sI sI sI sI sI so so so so}", "name", row->name, "count", (json_int_t)row->count,
        "errors", (json_int_t)row->errors, "untimed", (json_int_t)(row->count - d->count),
        "total_ns", (json_int_t)d->total, "off_cpu_ns", (json_int_t)row->off_cpu, "median_ns",
        number_if(d->count, durations_percentile(d, 50)), "p99_ns",
        number_if(d->count, durations_percentile(d, 99)), "max_ns", number_if(d->count, d->most),
        "kernel", kernel_json(r, row->kernel.at, row->kernel.count));
}

static json_t *arguments_json(const struct ownperf_profile *p, const struct profile_syscall *call)
{
    json_t *list = json_array();
    for (size_t i = 0; i < call->argument_count; i++)
        list = json_appended(list, json_pack("{ss sI}", "name",
                                             p->syscalls.names.at[call->name].parameters[i].name,
                                             "value", (json_int_t)syscall_argument(p, call, i)));
    return list;
}

static json_t *call_json(const struct report *r, const struct profile_syscall *call)
{
    const struct ownperf_profile *p = r->profile;
    const struct profile_thread *thread = &p->threads.at[call->thread];
    return json_pack("{ss si si ss sI sI sI so so ss? so so}", "name", syscall_name(p, call), "pid",
                     p->processes.at[thread->process].pid, "tid", thread->tid, "state",
                     syscall_state(call->flags), "start_ns",
                     (json_int_t)(call->start > p->begin ? call->start - p->begin : 0),
                     "duration_ns", (json_int_t)call->duration, "off_cpu_ns",
                     (json_int_t)call->off_cpu, "arguments", arguments_json(p, call), "result",
                     number_if(syscall_returned(call->flags), call->result), "error",
                     syscall_error(call), "stack", stack_json(p, call->stack), "kernel",
                     kernel_json(r, call->samples, call->sample_count));
}

json_t *report_syscalls_json(const struct report *r)
{
    const struct syscalls *s = &r->profile->syscalls;
    if (!s->patterns)
        return json_pack("{sn}", "syscalls");
    json_t *rows = json_array(), *slowest = json_array();
    for (size_t i = 0; i < report_rows(r, s->rows.count); i++)
        rows = json_appended(rows, row_json(r, &s->rows.at[i]));
    for (size_t i = 0; i < report_rows(r, s->slowest.count); i++)
        slowest = json_appended(slowest, call_json(r, &s->slowest.at[i]));
    return json_pack("{s{sI sI sI ss sI ss? so so}}", "syscalls", "count", (json_int_t)s->kept,
                     "records_lost", (json_int_t)s->lost, "ends_lost", (json_int_t)s->ends_lost,
                     "names", s->patterns, "min_duration_ns", (json_int_t)s->min_duration,
                     "kernel_trace", *s->kernel_trace ? s->kernel_trace : NULL, "calls", rows,
                     "slowest", slowest);
}
