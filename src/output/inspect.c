/* A profile's figures, call tree and samples, for a program to read. */
#include "analysis/call_tree.h"
#include "analysis/timeline.h"
#include "base/options.h"
#include "output/summary.h"

int ownperf_profile_describe(const struct ownperf_profile *p, struct ownperf_profile_info *stats)
{
    int err = profile_check(p);
    if (err)
        return err;
    bool is_sampled = measure_includes(p->measure, MEASURE_SAMPLED);
    struct amount all = is_sampled ? p->totals.all : p->measure->all;
    struct ownperf_profile_info ours = {
        .size = sizeof ours,
        .title = summary_title(p),
        .engine = p->sampler.engine,
        .unit = p->measure->unit,
        .start = p->begin,
        .end = p->end,
        .cpu_time = p->totals.cpu_time,
        .samples = all.samples,
        .weight = all.weight,
        .lost = p->totals.lost,
        .truncated = p->totals.truncated,
        .unsampled = p->caveats.unsampled.count,
        .rate_requested = p->sampler.rate,
        .rate_achieved = summary_rate(p),
        .off_cpu_samples = p->waits.samples,
        .off_cpu_weight = p->waits.weight,
        .missing = profile_incompleteness(p),
        .measure = p->measure->name,
        .idle_time = p->totals.idle_time,
        .why_empty = p->why_empty,
    };
    return options_fill(stats, &ours, sizeof ours);
}

struct call_visitor {
    const struct ownperf_profile *profile;
    int (*visit)(void *context, const struct ownperf_call *call);
    void *context;
};

static int visit_call(void *context, const struct call *node)
{
    const struct call_visitor *v = context;
    const struct profile_function *function = &v->profile->code.functions.at[node->function];
    struct ownperf_call call = {
        .size = sizeof call,
        .function = function->name,
        .module = profile_module_name(v->profile, node->function),
        .file = function->file,
        .depth = node->depth - 1,
        .self = node->self,
        .total = node->total,
    };
    return node->depth ? v->visit(v->context, &call) : 0;
}

int ownperf_profile_visit(const struct ownperf_profile *p,
                          int (*visit)(void *context, const struct ownperf_call *call),
                          void *context)
{
    struct call_visitor visitor = {p, visit, context};
    return profile_check(p) ?: call_tree_visit(p, false, visit_call, &visitor);
}

struct sample_visitor {
    struct timeline_consumer consumer;
    const struct ownperf_profile *profile;
    int (*visit)(void *context, const struct ownperf_sample *sample);
    void *context;
    int result;              /* of the visitor, once it has ended the visit */
    VEC(const char *) texts; /* the sample's keys, then its values, then its stack */
    VEC(const char *) modules;
};

static int gather_texts(struct sample_visitor *v, const struct label_set *set, uint32_t stack)
{
    const struct ownperf_profile *p = v->profile;
    if (vec_reserve(&v->texts, 2 * (size_t)set->count))
        return -ENOMEM;
    v->texts.count = 2 * (size_t)set->count;
    for (uint32_t i = 0; i < set->count; i++) {
        v->texts.at[i] = p->labels.all.at[set->first + i].key;
        v->texts.at[set->count + i] = p->labels.all.at[set->first + i].value;
    }
    v->modules.count = 0;
    struct line_walk walk = {&p->code, .stack = stack};
    for (const struct profile_line *line; (line = line_walk_next(&walk));)
        if (vec_push(&v->texts, p->code.functions.at[line->function].name) ||
            vec_push(&v->modules, profile_module_name(p, line->function)))
            return -ENOMEM;
    return 0;
}

static int visit_sample(struct timeline_consumer *self, const struct timed_sample *timed)
{
    struct sample_visitor *v = (struct sample_visitor *)self;
    const struct ownperf_profile *p = v->profile;
    const struct profile_thread *thread = &p->tasks.threads.at[timed->thread];
    const struct profile_process *process = &p->tasks.processes.at[thread->process];
    const struct measure *measure = measures_find(&p->measures, timed->measure);
    const struct label_set *set = &p->labels.sets.at[timed->labels];
    if (gather_texts(v, set, timed->stack))
        return -ENOMEM;

    size_t labels = set->count;
    struct ownperf_sample sample = {
        .size = sizeof sample,
        .start = p->begin + timed->time - timed->duration,
        .end = p->begin + timed->time,
        .pid = (int32_t)process->pid,
        .tid = (int32_t)thread->tid,
        .process = process->name,
        .thread = thread->name,
        .measure = measure->name,
        .unit = measure->unit,
        .value = timed->weight,
        .stack = v->texts.at + 2 * labels,
        .depth = v->texts.count - 2 * labels,
        .label_keys = v->texts.at,
        .label_values = v->texts.at + labels,
        .label_count = labels,
        .modules = v->modules.at,
        .title = process->title ?: "",
    };
    /* The reader would take some results for its own errors, so it is given just one. */
    v->result = v->visit(v->context, &sample);
    return v->result ? -ECANCELED : 0;
}

int ownperf_profile_visit_samples(const struct ownperf_profile *p,
                                  int (*visit)(void *context, const struct ownperf_sample *sample),
                                  void *context)
{
    int err = profile_check(p);
    if (err)
        return err;
    struct ownperf_profile view = profile_view_of(p, p->filter.names_measure ? p->measure : NULL);
    struct sample_visitor visitor = {{.sample = visit_sample}, p, visit, context};
    err = timeline_play(&view, &visitor.consumer);
    vec_free(&visitor.texts);
    vec_free(&visitor.modules);
    return visitor.result ?: err;
}
