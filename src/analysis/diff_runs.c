/* Gathering the runs of a comparison. There may be thousands, so none's profile is kept. */
#include <math.h>

#include "analysis/diff.h"
#include "base/error.h"
#include "base/options.h"

enum {
    DIFF_FLAGS = OWNPERF_DIFF_TOTALS | OWNPERF_DIFF_SHARES | OWNPERF_DIFF_PAIRED |
                 OWNPERF_DIFF_TOGETHER | OWNPERF_DIFF_JSON | OWNPERF_DIFF_MARKDOWN,
};

static int check_options(const struct ownperf_diff_options *o)
{
    if (options_check_flags(o->flags, DIFF_FLAGS))
        return -EINVAL;
    if (o->flags & OWNPERF_DIFF_TOTALS && o->flags & OWNPERF_DIFF_SHARES)
        return fail(EINVAL, "a comparison is by totals or by shares, not both");
    if (o->flags & DIFF_PAIRING && o->flags & OWNPERF_DIFF_SHARES)
        return fail(EINVAL, "pairs of runs are compared by their totals, not by shares");
    if (o->flags & OWNPERF_DIFF_JSON && o->flags & OWNPERF_DIFF_MARKDOWN)
        return fail(EINVAL, "a comparison is written as JSON or as Markdown, not both");
    if (!isfinite(o->threshold) || !isfinite(o->noise))
        return fail(EINVAL, "the threshold and the noise are percentages");
    return 0;
}

int ownperf_comparison_new(const struct ownperf_diff_options *options,
                           struct ownperf_comparison **comparison)
{
    struct ownperf_comparison *c = calloc(1, sizeof *c);
    *comparison = NULL;
    if (!c)
        return fail_memory();
    int err = options_copy(&c->options, sizeof c->options, options);
    err = err ?: check_options(&c->options);
    err = err ?: vec_push(&c->functions, (struct seen_function){"", "", ""});
    err = err ?: vec_push(&c->nodes, (struct diff_node){0});
    if (err)
        ownperf_comparison_free(c);
    else
        *comparison = c;
    return err;
}

/* When the first process ended, whatever programs it went on to run. 0 if it did not. */
static uint64_t command_end(const struct ownperf_profile *p)
{
    uint64_t end = 0;
    for (size_t i = 1; i < p->tasks.processes.count; i++)
        if (p->tasks.processes.at[i].pid == p->tasks.processes.at[1].pid &&
            (i == 1 || p->tasks.processes.at[i].continues_parent))
            end = p->tasks.processes.at[i].end;
    return end;
}

static double busyness(const struct ownperf_profile *p)
{
    vec_each (cgroup, &p->throttling.cgroups)
        if (cgroup->throttled)
            return 1;

    /* A wall-clock profile knows how long its own threads waited for a CPU. */
    double waiting = pressure_share(&p->pressure);
    double preempted = (double)p->waits.kept[RUN_PREEMPTED];
    if (waiting < 0 && p->waits.switches && p->waits.kept[RUN_ON_CPU])
        waiting = preempted / (preempted + (double)p->waits.kept[RUN_ON_CPU]);
    return waiting < 0 ? 1 : fmin(fmax((waiting - 0.05) / 0.25, 0), 1);
}

static double known(uint64_t value)
{
    return value ? (double)value : NAN;
}

static double heap_total(const struct ownperf_profile *p, unsigned measure)
{
    return p->heap.is_reached ? (double)p->heap.totals[heap_amount(measure)].value : NAN;
}

static struct diff_run describe_run(const struct ownperf_profile *p,
                                    const struct ownperf_run *given)
{
    uint64_t end = command_end(p), cpu_time = given->cpu_time ?: p->totals.cpu_time;
    const struct measure *measure = profile_plain_measure(p);
    struct amount on_cpu = p->sampler.is_clock ? p->totals.all : (struct amount){0};
    return (struct diff_run){
        .measure = *measure,
        .piece = p->origin.is_one_piece ? p->origin.first_piece : 0,
        .status = p->origin.status,
        .samples = measure->all.samples,
        .lost = p->totals.lost + p->traces.lost,
        .uncovered = p->sampler.rate && p->sampler.is_clock && cpu_time > p->totals.all.weight
                         ? cpu_time - p->totals.all.weight
                         : 0,
        .totals = {[TOTAL_CPU] = (double)cpu_time,
                   [TOTAL_ELAPSED] = (double)((end ?: p->end) - p->begin),
                   [TOTAL_WALL] =
                       p->waits.is_sampled ? (double)cpu_time + (double)p->waits.weight : NAN,
                   [TOTAL_MEMORY] = known(given->peak_memory),
                   [TOTAL_INSTRUCTIONS] = known(given->instructions),
                   [TOTAL_HEAP_PEAK] = heap_total(p, MEASURE_PEAK),
                   [TOTAL_ALLOCATED] = heap_total(p, MEASURE_ALLOCATED),
                   [TOTAL_ALLOCATIONS] = heap_total(p, MEASURE_ALLOCATIONS)},
        .grain = on_cpu.samples ? (double)on_cpu.weight / (double)on_cpu.samples : 0,
        .pressure = pressure_share(&p->pressure),
        .busyness = busyness(p),
        .is_titled = p->origin.title && !given->command,
        .is_sampling = p->sampler.rate || measure->id != MEASURE_SAMPLED,
        .has_unsampled = p->caveats.unsampled.count,
        .samples_system_time = p->sampler.samples_system_time,
        .is_filtered = p->filter.is_active,
        .is_whole_command = end && p->origin.ended && !p->filter.from && !p->filter.to,
    };
}

static int keep_texts(struct ownperf_comparison *c, enum side side, const struct ownperf_profile *p,
                      const char *command)
{
    const struct profile_process *first = &p->tasks.processes.at[p->tasks.processes.count > 1];
    const char *title = p->origin.title ?: (*first->command ? first->command : first->name);
    const char *shareable = p->origin.title ?: first->name;
    if (command) {
        title = command;
        shareable = side == OLD ? "old" : "new"; /* even its first word may set a password */
    }

    struct diff_run *run = vec_last(&c->runs[side]);
    const struct {
        const char **field, *text;
    } texts[] = {
        {&run->title, title},
        {&run->shareable_title, p->origin.exports_arguments ? title : shareable},
        {&run->engine, p->sampler.engine},
        {&run->trigger, p->sampler.trigger},
        {&run->measure.name, run->measure.name},
        {&run->measure.unit, run->measure.unit},
        {&run->missing, profile_incompleteness(p)},
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (texts[i].text && !(*texts[i].field = intern_printable(&c->strings, texts[i].text)))
            return fail_memory();
    return 0;
}

int ownperf_comparison_add(struct ownperf_comparison *c, enum ownperf_side which,
                           const struct ownperf_profile *profile, const struct ownperf_run *run)
{
    if (which != OWNPERF_OLD && which != OWNPERF_NEW)
        return fail(EINVAL, "a run belongs to OWNPERF_OLD or to OWNPERF_NEW");
    enum side side = (enum side)which;
    c->stopping_risk = 0;

    struct ownperf_run given;
    int err = options_copy(&given, sizeof given, run);
    err = err ?: profile_check(profile);
    err = err ?: vec_push(&c->runs[side], describe_run(profile, &given));
    err = err ?: keep_texts(c, side, profile, given.command);
    err = err ?: diff_add_samples(c, side, profile);
    return err ?: diff_add_spans(c, side, profile);
}

void ownperf_comparison_free(struct ownperf_comparison *c)
{
    if (!c)
        return;
    for (int side = 0; side < SIDES; side++) {
        vec_each (run, &c->runs[side])
            vec_free(&run->weights);
        vec_free(&c->runs[side]);
        vec_each (span, &c->spans) {
            free(span->durations[side]);
            vec_free(&span->runs[side]);
        }
    }
    vec_free(&c->functions);
    vec_free(&c->nodes);
    vec_free(&c->spans);
    map_free(&c->function_by_identity);
    map_free(&c->child_by_function);
    map_free(&c->span_by_name);
    map_free(&c->sides_by_build_id);
    intern_free(&c->strings);
    free(c);
}
