/* What a report and a summary say of system calls. */
#include <inttypes.h>

#include "output/report.h"
#include "output/summary.h"
#include "output/syscall_text.h"

enum {
    USER_FRAMES_SHOWN = 12,
    KERNEL_FRAMES_SHOWN = 5,
    KERNEL_STACKS_SHOWN = 3,
};

void summarize_syscalls(const struct ownperf_profile *p, FILE *out)
{
    const struct syscalls *s = &p->syscalls;
    if (!s->patterns)
        return;
    fprintf(out, "%" PRIu64 " system calls", s->count);
    if (strcmp(s->patterns, "*") != 0)
        fprintf(out, " matching \"%s\"", s->patterns);
    if (s->min_duration)
        fprintf(out, " of at least %g µs", (double)s->min_duration / 1e3);
    fprintf(out, ", %" PRIu64 " records of them lost.\n", s->lost);
    if (s->lost)
        fprintf(out,
                SUMMARY_WARNING "Records of system calls were lost because %s. The counts and "
                                "totals are thus too low.\n",
                s->loss_cause);
    if (s->ends_lost)
        fprintf(out,
                SUMMARY_WARNING "%" PRIu64
                                " calls could not be followed to their ends, and are not timed.\n",
                s->ends_lost);
    if (p->labels.filtered)
        fputs("System calls have no labels, so the label filter does not apply to them.\n", out);
    if (p->filter.is_beyond_labels)
        fprintf(out, "The filters keep %" PRIu64 " of the system calls.\n", s->kept);
}

static void print_stack(struct line_walk walk, int most, FILE *out)
{
    const char *name;
    for (int i = 0; i <= most && (name = next_function_name(&walk)); i++)
        fprintf(out, "%s%s", i ? " < " : "", i < most ? name : "...");
    fputc('\n', out);
}

static void put_stack(const struct ownperf_profile *p, struct json_writer *j, uint32_t stack)
{
    if (!stack) {
        json_put_null(j, "stack");
        return;
    }
    const char *name;
    json_open_array(j, "stack");
    for (struct line_walk walk = {&p->code, stack}; (name = next_function_name(&walk));)
        json_put_string(j, NULL, name);
    json_close(j);
}

/* Stacks that differ only beyond the frames shown still get a line each, as they do in JSON. */
static void print_kernel(const struct ownperf_profile *p, const struct kernel_sample *samples,
                         size_t count, int indent, FILE *out)
{
    uint64_t rest = 0;
    for (size_t i = 0; i < count; i++) {
        if (i >= KERNEL_STACKS_SHOWN) {
            rest += samples[i].weight;
            continue;
        }
        print_duration(samples[i].weight, indent + 10, out);
        fputs(samples[i].waiting ? "  waiting in " : "  running in ", out);
        print_stack(kernel_walk(p, samples[i].stack, samples[i].waiting), KERNEL_FRAMES_SHOWN, out);
    }
    if (!rest)
        return;
    print_duration(rest, indent + 10, out);
    fprintf(out, "  in %zu more stacks\n", count - KERNEL_STACKS_SHOWN);
}

static void put_kernel(const struct report *r, struct table *t, const struct kernel_sample *samples,
                       size_t count)
{
    table_begin(t, "kernel", NULL);
    for (size_t i = 0; i < report_rows(r, count); i++) {
        table_begin_row(t, NULL);
        table_number(t, samples[i].weight, "ns");
        table_flag(t, samples[i].waiting, "waiting");
        put_stack(r->profile, t->json, samples[i].stack);
        table_end_row(t);
    }
    table_end(t);
}

static void print_kernel_by_name(const struct report *r, FILE *out)
{
    const struct syscalls *s = &r->profile->syscalls;
    fprintf(out, "\nInside the kernel, by call (running time is sampled every %.0f µs):\n",
            (double)s->kernel_period / 1e3);
    for (size_t i = 0; i < report_rows(r, s->rows.count); i++) {
        const struct syscall_row *row = &s->rows.at[i];
        if (row->kernel.count)
            fprintf(out, "  %s\n", row->name);
        print_kernel(r->profile, row->kernel.at, row->kernel.count, 2, out);
    }
}

static void put_name_row(const struct report *r, struct table *t, const struct syscall_row *row)
{
    const struct durations *d = row->durations;
    const char *untimed_text = d->count ? NULL : "";
    table_begin_row(t, NULL);
    table_string(t, row->name, "name");
    table_number(t, row->count, "count", "count", 11);
    table_number(t, row->errors, "errors", "errors", 9);
    table_number(t, row->count - d->count, "untimed");
    table_number(t, d->total, "total_ns", "total", 10, CELL_DURATION, .text = untimed_text);
    table_number(t, row->off_cpu, "off_cpu_ns", "off CPU", 10, CELL_DURATION, .text = untimed_text);
    report_put_quantiles(t, d);
    if (t->json)
        put_kernel(r, t, row->kernel.at, row->kernel.count);
    if (!table_end_row(t))
        return;
    fputs(row->name, t->out);
    if (row->count > d->count)
        fprintf(t->out, "  (%" PRIu64 " not timed)", row->count - d->count);
    fputc('\n', t->out);
}

static void put_arguments_and_result(const struct ownperf_profile *p, struct json_writer *j,
                                     const struct profile_syscall *call)
{
    json_open_array(j, "arguments");
    for (size_t i = 0; i < call->argument_count; i++) {
        json_open_object(j, NULL);
        json_put_string(j, "name", p->syscalls.names.at[call->name].parameters[i].name);
        json_put_signed(j, "value", syscall_argument(p, call, i));
        json_close(j);
    }
    json_close(j);
    if (syscall_returned(call->flags))
        json_put_signed(j, "result", call->result);
    else
        json_put_null(j, "result");
    json_put_string(j, "error", syscall_error(call));
}

static void put_slow_call(const struct report *r, struct table *t,
                          const struct profile_syscall *call)
{
    const struct ownperf_profile *p = r->profile;
    const struct profile_thread *thread = &p->tasks.threads.at[call->thread];
    uint64_t start = call->start > p->begin ? call->start - p->begin : 0;
    char text[SYSCALL_TEXT_MAX];
    snprintf(text, sizeof text, "%.6f", in_seconds(start));
    table_begin_row(t, NULL);
    table_string(t, syscall_name(p, call), "name");
    table_number(t, p->tasks.processes.at[thread->process].pid, "pid");
    table_number(t, thread->tid, "tid", "TID", 9, .order = 2);
    table_string(t, syscall_state(call->flags), "state");
    table_number(t, start, "start_ns", "start, s", 11, .order = 1, .text = text);
    table_number(t, call->duration, "duration_ns", "duration", 10, CELL_DURATION);
    table_number(t, call->off_cpu, "off_cpu_ns", "off CPU", 10, CELL_DURATION);
    if (t->json) {
        put_arguments_and_result(p, t->json, call);
        put_stack(p, t->json, call->stack);
        put_kernel(r, t, call->samples, call->sample_count);
    }
    if (!table_end_row(t))
        return;
    fprintf(t->out, "%s\n", syscall_format(p, call, text));
    if (call->stack) {
        fprintf(t->out, "%22sfrom ", "");
        print_stack((struct line_walk){&p->code, call->stack}, USER_FRAMES_SHOWN, t->out);
    }
    print_kernel(p, call->samples, call->sample_count, 10, t->out);
}

int report_syscalls(const struct report *r, struct table *t)
{
    const struct syscalls *s = &r->profile->syscalls;
    if (!s->patterns) {
        if (t->json)
            json_put_null(t->json, "syscalls");
        else
            fputs("\nThis was recorded without --syscalls, so no system calls are known.\n",
                  t->out);
        return 0;
    }
    table_begin_group(t, "syscalls");
    table_number(t, s->kept, "count");
    table_number(t, s->lost, "records_lost");
    table_number(t, s->ends_lost, "ends_lost");
    table_string(t, s->patterns, "names");
    table_number(t, s->min_duration, "min_duration_ns");
    table_string(t, s->kernel_trace, "kernel_trace", .is_unknown = !*s->kernel_trace);

    table_begin(t, "calls", "system call");
    for (size_t i = 0; i < report_rows(r, s->rows.count); i++)
        put_name_row(r, t, &s->rows.at[i]);
    report_end_table(r, t, s->rows.count);
    if (!t->json && (report_is_short(r) || !s->rows.count))
        return 0;

    if (!t->json && s->kernel_period)
        print_kernel_by_name(r, t->out);
    table_begin(t, "slowest", "slowest calls");
    for (size_t i = 0; i < report_rows(r, s->slowest.count); i++)
        put_slow_call(r, t, &s->slowest.at[i]);
    table_end(t);
    table_end_group(t);
    return 0;
}
