/* Judging the change of each span: of its median duration, and of its mean time on a CPU. A busy
 * machine stretches the first without bound, and leaves the second alone. */
#include <math.h>

#include "analysis/diff.h"
#include "analysis/timeline.h"
#include "base/error.h"
#include "base/scope.h"
#include "base/search.h"

/* What a virtual machine's host may add to waking up, for each per cent of noise. */
#define WAKE_DELAY 20e3
/* A stall of the machine decides the median, or the mean, of fewer spans. */
#define FEW_SPANS 20
/* Less is within what the layout of memory decides. */
#define LEAST_CHANGE 200

/* One thread's samples, each with the sum of the weights up to it. */
struct running_sums {
    VEC(struct timed_sample) samples;
};

struct measuring {
    struct timeline_consumer consumer;
    const struct ownperf_profile *profile;
    struct running_sums *threads;
    struct span_cpu *cpu; /* by the number of the span's name */
};

static void measuring_free(struct measuring *m)
{
    for (size_t i = 0; m->threads && i < m->profile->tasks.threads.count; i++)
        vec_free(&m->threads[i].samples);
    free(m->threads);
    free(m->cpu);
}

static int on_sample(struct timeline_consumer *self, const struct timed_sample *sample)
{
    struct measuring *m = (struct measuring *)self;
    struct running_sums *sums = &m->threads[sample->thread];
    struct timed_sample sum = *sample;
    sum.weight += sums->samples.count ? vec_last(&sums->samples)->weight : 0;
    bool is_on_cpu = sample->state == RUN_ON_CPU && !sample->has_no_place;
    return is_on_cpu ? vec_push(&sums->samples, sum) : 0;
}

static uint64_t weight_before(const struct running_sums *sums, uint64_t time)
{
    size_t low = count_leading(i, sums->samples.count, sums->samples.at[i].time < time);
    return low ? sums->samples.at[low - 1].weight : 0;
}

static void add_value(struct moments *m, uint64_t value)
{
    m->sum += (double)value;
    m->squares += (double)value * (double)value;
}

static uint64_t weight_within(const struct measuring *m, uint32_t thread, uint64_t start,
                              uint64_t duration)
{
    const struct running_sums *sums = &m->threads[thread];
    return weight_before(sums, start + duration) - weight_before(sums, start);
}

static uint64_t weight_of_span(const struct measuring *m, const struct timed_span *span)
{
    if (!span->flow)
        return weight_within(m, span->thread, span->start, span->duration);
    uint64_t weight = 0;
    for (size_t i = 0; i < span->flow->leg_count; i++) {
        const struct flow_leg *leg = &span->flow->legs[i];
        if (leg->kind == LEG_ON_THREAD)
            weight += weight_within(m, leg->thread, leg->start, leg->duration);
    }
    return weight;
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    struct measuring *m = (struct measuring *)self;
    struct span_cpu *cpu = &m->cpu[intern_number(span->name)];
    if (!span->end)
        return 0;
    int counter = timeline_cpu_counter(span->end);
    cpu->spans++;
    cpu->counted_spans += counter >= 0;
    add_value(&cpu->counted, counter >= 0 ? traced_counter(span->end, counter) : 0);
    add_value(&cpu->sampled, weight_of_span(m, span));
    return 0;
}

static int measure(const struct ownperf_profile *p, struct measuring *m)
{
    *m = (struct measuring){{on_sample},
                            p,
                            calloc(p->tasks.threads.count, sizeof *m->threads),
                            calloc(p->strings.all.count, sizeof *m->cpu)};
    if (!m->threads || !m->cpu)
        return fail_memory();
    if (!p->traces.spans.count)
        return 0;
    /* The filters choose the spans, and each is measured whole. */
    struct ownperf_profile whole = profile_widened(p);
    int err = timeline_play(&whole, &m->consumer);
    m->consumer = (struct timeline_consumer){.span = on_span};
    return err ?: timeline_play(p, &m->consumer);
}

static void durations_merge(struct durations *sum, const struct durations *more)
{
    sum->least = sum->count && sum->least < more->least ? sum->least : more->least;
    sum->most = sum->most > more->most ? sum->most : more->most;
    sum->count += more->count;
    sum->total += more->total;
    for (size_t i = 0; i < DURATION_BUCKETS; i++)
        sum->buckets[i] += more->buckets[i];
}

static int add_span(struct ownperf_comparison *c, enum side side, const struct trace_row *row,
                    const struct span_cpu *cpu)
{
    const char *name = intern(&c->strings, row->name);
    if (!name)
        return fail_memory();
    if (!map_get(&c->span_by_name, intern_number(name))) {
        int err = vec_push(&c->spans, (struct seen_span){name});
        err = err ?: map_put(&c->span_by_name, intern_number(name), c->spans.count);
        if (err)
            return err;
    }

    struct seen_span *span = &c->spans.at[map_get(&c->span_by_name, intern_number(name)) - 1];
    if (!span->durations[side] && !(span->durations[side] = calloc(1, sizeof *row->durations)))
        return fail_memory();
    durations_merge(span->durations[side], row->durations);
    struct span_run run = {c->runs[side].count - 1,
                           (double)durations_percentile(row->durations, 50), *cpu};
    return vec_push(&span->runs[side], run);
}

int diff_add_spans(struct ownperf_comparison *c, enum side side, const struct ownperf_profile *p)
{
    scoped(measuring_free) struct measuring m;
    int err = measure(p, &m);
    vec_each (row, &p->traces.spans)
        if (!err && row->durations->count)
            err = add_span(c, side, row, &m.cpu[intern_number(row->name)]);
    return err;
}

static double stall(const struct diff_span *span)
{
    uint64_t old = span->durations[OLD]->count, new = span->durations[NEW]->count;
    return old < FEW_SPANS || new < FEW_SPANS ? DIFF_STALL : LEAST_CHANGE;
}

/* How far the true median may be from the one seen, upwards or downwards. */
static double median_error(const struct durations *d, double deviations, bool upwards)
{
    double ranks = fmin(ceil(100 * deviations / 2 / sqrt((double)d->count)), 49);
    uint64_t bound = durations_percentile(d, (unsigned)(upwards ? 50 + ranks : 50 - ranks));
    return fabs((double)bound - (double)durations_percentile(d, 50));
}

static void judge_by_machine(const struct diff *d, struct change *c, double error)
{
    double most = 1 + 2 * d->options.noise / 100;
    diff_judge(c, change_amount(c) > 0 ? most : 1 / most, d->scatter, error);
}

static void judge_median(const struct diff *d, struct diff_span *span, double deviations)
{
    struct change *c = &span->median;
    bool rose = change_amount(c) > 0;
    double error = hypot(median_error(span->durations[OLD], deviations, rose),
                         median_error(span->durations[NEW], deviations, !rose));
    judge_by_machine(d, c, fmax(error, stall(span)));

    enum side slower = rose ? NEW : OLD;
    bool waits = span->has_cpu && span->cpu.value[slower] + span->cpu.noise < c->value[slower];
    c->noise += diff_busy_delay(d, d->runs[slower], fmin(c->value[OLD], c->value[NEW]));
    c->noise += waits ? WAKE_DELAY * d->options.noise : 0;
    if (c->verdict != VERDICT_SAME && fabs(change_amount(c)) <= c->noise)
        c->verdict = VERDICT_UNCLEAR;
}

/* The spans' own counters give their CPU time best. Failing those, the samples inside them do. */
enum cpu_source {
    CPU_UNKNOWN,
    CPU_COUNTED,
    CPU_SAMPLED,
};

static enum cpu_source choose_cpu_source(const struct diff *d, const struct seen_span *seen)
{
    bool counted = true, sampled = d->sampled;
    for (int side = 0; side < SIDES; side++)
        vec_each (run, &seen->runs[side]) {
            if (!run->cpu.spans)
                return CPU_UNKNOWN;
            counted &= (double)run->cpu.counted_spans >= 0.9 * (double)run->cpu.spans;
            sampled &= d->runs[side][run->run].grain > 0;
        }
    if (counted)
        return CPU_COUNTED;
    return sampled ? CPU_SAMPLED : CPU_UNKNOWN;
}

static double mean_cpu(const struct span_cpu *cpu, enum cpu_source source)
{
    if (source == CPU_UNKNOWN)
        return NAN;
    return source == CPU_COUNTED ? cpu->counted.sum / (double)cpu->counted_spans
                                 : cpu->sampled.sum / (double)cpu->spans;
}

/* The variance of the difference in mean CPU time that the spans within each run account for. */
static double cpu_variance(const struct diff *d, const struct seen_span *seen,
                           enum cpu_source source, double deviations)
{
    bool counted = source == CPU_COUNTED;
    double variance = 0;
    for (int side = 0; side < SIDES; side++)
        vec_each (run, &seen->runs[side]) {
            struct moments m = counted ? run->cpu.counted : run->cpu.sampled;
            double count = (double)(counted ? run->cpu.counted_spans : run->cpu.spans);
            double all = count * (double)seen->runs[side].count;
            double grain = counted ? 0 : d->runs[side][run->run].grain;
            /* Spans that no sample met vary too, by more than they show. */
            variance +=
                fmax(m.squares - m.sum * m.sum / count, grain * (m.sum + deviations * grain)) /
                (all * all);
        }
    return variance;
}

/* A run in which no such span ended is left out. */
static void add_up_runs(const struct seen_span *seen, enum cpu_source source,
                        struct spread *medians, struct spread *cpus)
{
    size_t next[SIDES] = {0, 0};
    for (size_t index = 0; next[OLD] < seen->runs[OLD].count || next[NEW] < seen->runs[NEW].count;
         index++) {
        double median[SIDES] = {NAN, NAN}, cpu[SIDES] = {NAN, NAN};
        for (int side = 0; side < SIDES; side++) {
            if (next[side] == seen->runs[side].count ||
                seen->runs[side].at[next[side]].run != index)
                continue;
            const struct span_run *run = &seen->runs[side].at[next[side]++];
            median[side] = run->median;
            cpu[side] = mean_cpu(&run->cpu, source);
        }
        spread_add(medians, median[OLD], median[NEW]);
        spread_add(cpus, cpu[OLD], cpu[NEW]);
    }
}

static void judge_span(struct diff *d, const struct seen_span *seen, struct diff_span *span)
{
    bool in_both = seen->durations[OLD] && seen->durations[NEW];
    enum cpu_source source = in_both ? choose_cpu_source(d, seen) : CPU_UNKNOWN;
    struct spread medians = {0}, cpus = {0};
    add_up_runs(seen, source, &medians, &cpus);
    *span = (struct diff_span){seen->name,
                               {seen->durations[OLD], seen->durations[NEW]},
                               .median = {{sums_mean(&medians.old), sums_mean(&medians.new)}},
                               .cpu = {{sums_mean(&cpus.old), sums_mean(&cpus.new)}},
                               .has_cpu = source != CPU_UNKNOWN};
    if (!in_both)
        return;

    size_t figures = 2 * d->comparison->spans.count;
    bool paired = d->method == METHOD_PAIRED;
    double deviations = diff_deviations(figures), risk = d->risk / (double)figures;
    double variance = span->has_cpu ? cpu_variance(d, seen, source, deviations) : 0;
    double chance = deviations * sqrt(variance);
    if (d->method == METHOD_ONE_PAIR) {
        if (span->has_cpu)
            judge_by_machine(d, &span->cpu, fmax(chance, stall(span)));
        judge_median(d, span, deviations);
    } else {
        diff_judge(&span->cpu, 1, 0,
                   fmax(spread_error(&cpus, paired, risk, variance), LEAST_CHANGE));
        /* Of two programs that share a CPU, each stretches the other's spans. */
        bool together = d->options.flags & OWNPERF_DIFF_TOGETHER;
        diff_judge(&span->median, 1, 0,
                   together ? INFINITY
                            : fmax(spread_error(&medians, paired, risk, 0), LEAST_CHANGE));
    }

    /* Pairs go on until the totals are clear, which leaves small spans in doubt for good. */
    double harmless = paired ? INFINITY : LEAST_CHANGE, base = span->median.value[OLD];
    span->regressed = diff_regresses(d, &span->median, base, harmless);
    if (d->options.flags & OWNPERF_DIFF_TOGETHER)
        base = span->cpu.value[OLD];
    span->regressed |=
        diff_regresses(d, &span->cpu, base, fmax(harmless, source == CPU_SAMPLED ? chance : 0));
    d->regressions += span->regressed;
}

static int compare_spans(const void *left, const void *right)
{
    const struct diff_span *a = left, *b = right;
    return COMPARE(change_graver(&b->median, &b->cpu), change_graver(&a->median, &a->cpu))
               ?: COMPARE(fabs(change_amount(&b->median)), fabs(change_amount(&a->median)))
               ?: strcmp(a->name, b->name);
}

int diff_judge_spans(struct diff *d)
{
    int err = vec_reserve(&d->spans, d->comparison->spans.count + 1);
    if (err)
        return err;
    vec_each (seen, &d->comparison->spans)
        judge_span(d, seen, &d->spans.at[d->spans.count++]);
    vec_sort(&d->spans, compare_spans);
    return 0;
}
