/* A profile's figures and call tree, for a program to read. */
#include "analysis/call_tree.h"
#include "base/error.h"
#include "base/options.h"
#include "base/scope.h"
#include "output/summary.h"

int ownperf_profile_describe(const struct ownperf_profile *p, struct ownperf_profile_info *stats)
{
    int err = profile_check(p);
    if (err)
        return err;
    struct ownperf_profile_info ours = {
        .size = sizeof ours,
        .title = summary_title(p),
        .engine = p->sampler.engine,
        .unit = p->measure->unit,
        .start = p->begin,
        .end = p->end,
        .cpu_time = p->totals.cpu_time,
        .samples = p->totals.all.samples,
        .weight = p->totals.all.weight,
        .lost = p->totals.lost,
        .truncated = p->totals.truncated,
        .unsampled = p->caveats.unsampled.count,
        .rate_requested = p->sampler.rate,
        .rate_achieved = summary_rate(p),
        .off_cpu_samples = p->waits.samples,
        .off_cpu_weight = p->waits.kept[RUN_BLOCKED] + p->waits.kept[RUN_PREEMPTED],
        .missing = profile_incompleteness(p),
    };
    return options_fill(stats, &ours, sizeof ours);
}

int ownperf_profile_visit(const struct ownperf_profile *p,
                          int (*visit)(void *context, const struct ownperf_call *call),
                          void *context)
{
    scoped(call_tree_free) struct call_tree tree = {0};
    int result = profile_check(p) ?: call_tree_build(p, false, 0, &tree);
    for (size_t i = 1; !result && i < tree.calls.count; i++) {
        const struct call *node = &tree.calls.at[i];
        const struct profile_function *function = &p->code.functions.at[node->function];
        struct ownperf_call call = {
            sizeof call,    function->name,  profile_module_name(p, node->function),
            function->file, node->depth - 1, node->self,
            node->total};
        result = visit(context, &call);
    }
    return result;
}
