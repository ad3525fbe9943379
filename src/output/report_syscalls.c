#include "output/report_syscalls.h"

#include <inttypes.h>

#include "output/report_traces.h"
#include "output/syscall_text.h"

enum {
    USER_FRAMES_SHOWN = 12,
    KERNEL_FRAMES_SHOWN = 5,
    KERNEL_STACKS_SHOWN = 3,
};

void report_say_syscalls(const struct ownperf_profile *p, FILE *out)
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
        fprintf(out, "They were lost because %s. The counts and totals are thus too low.\n",
                s->loss_cause);
    if (s->ends_lost)
        fprintf(out, "%" PRIu64 " calls could not be followed to their ends, and are not timed.\n",
                s->ends_lost);
    if (p->labels.filtered)
        fputs("System calls have no labels, so the label filter does not apply to them.\n", out);
    if (p->filtered_beyond_labels)
        fprintf(out, "The filters keep %" PRIu64 " of the system calls.\n", s->kept);
}

static void print_row(const struct syscall_row *row, FILE *out)
{
    const struct durations *d = row->durations;
    fprintf(out, "%11" PRIu64 " %8" PRIu64, row->count, row->errors);
    if (d->count) {
        report_print_time(d->total, out);
        report_print_time(row->off_cpu, out);
        report_print_time(durations_percentile(d, 50), out);
        report_print_time(durations_percentile(d, 99), out);
        report_print_time(d->most, out);
    }
    fprintf(out, "%*s%s", d->count ? 2 : 52, "", row->name);
    if (row->count > d->count)
        fprintf(out, "  (%" PRIu64 " not timed)", row->count - d->count);
    fputc('\n', out);
}

static void print_walk(struct stack_walk walk, int most, FILE *out)
{
    const char *name;
    for (int i = 0; i <= most && (name = stack_next(&walk)); i++)
        fprintf(out, "%s%s", i ? " < " : "", i < most ? name : "...");
    fputc('\n', out);
}

/* Stacks that differ only beyond what is shown are still told apart, as JSON has them. */
static void print_kernel(const struct ownperf_profile *p, const struct kernel_sample *samples,
                         size_t count, int indent, FILE *out)
{
    uint64_t rest = 0;
    for (size_t i = 0; i < count; i++) {
        if (i >= KERNEL_STACKS_SHOWN) {
            rest += samples[i].weight;
            continue;
        }
        fprintf(out, "%*s", indent, "");
        report_print_time(samples[i].weight, out);
        fputs(samples[i].waiting ? "  waiting in " : "  running in ", out);
        print_walk(kernel_walk(p, samples[i].stack, samples[i].waiting), KERNEL_FRAMES_SHOWN, out);
    }
    if (!rest)
        return;
    fprintf(out, "%*s", indent, "");
    report_print_time(rest, out);
    fprintf(out, "  in %zu more stacks\n", count - KERNEL_STACKS_SHOWN);
}

static void print_kernel_by_call(const struct report *r, FILE *out)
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

static void print_slow_call(const struct ownperf_profile *p, const struct profile_syscall *call,
                            FILE *out)
{
    char text[SYSCALL_TEXT_MAX];
    report_print_time(call->duration, out);
    report_print_time(call->off_cpu, out);
    fprintf(out, " %10.6f %8u  %s\n",
            call->start > p->begin ? (double)(call->start - p->begin) / 1e9 : 0,
            p->threads.at[call->thread].tid, syscall_format(p, call, text));
    if (call->stack) {
        fprintf(out, "%22sfrom ", "");
        print_walk((struct stack_walk){p, call->stack}, USER_FRAMES_SHOWN, out);
    }
    print_kernel(p, call->samples, call->sample_count, 10, out);
}

void report_print_syscalls(const struct report *r, FILE *out)
{
    const struct syscalls *s = &r->profile->syscalls;
    if (!s->patterns)
        fputs("\nThis was recorded without --syscalls, so no system calls are known.\n", out);
    if (!s->rows.count)
        return;
    fputs("\n      count   errors     total   off CPU    median       p99       max  system call\n",
          out);
    for (size_t i = 0; i < report_rows(r, s->rows.count); i++)
        print_row(&s->rows.at[i], out);
    report_print_more(r, s->rows.count, out);
    if (r->options.flags & OWNPERF_REPORT_SUMMARY)
        return;

    if (s->kernel_period)
        print_kernel_by_call(r, out);
    if (s->slowest.count)
        fputs("\n  duration   off CPU   start, s      TID  slowest calls\n", out);
    for (size_t i = 0; i < report_rows(r, s->slowest.count); i++)
        print_slow_call(r->profile, &s->slowest.at[i], out);
}
