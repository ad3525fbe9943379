/* Why a profile has no samples to show, and what to try. */
#include <string.h>

#include "analysis/profile.h"

/* NULL if nothing but the size of the program's work explains it. */
static const char *plain_reason(const struct ownperf_profile *p)
{
    if (p->measure->all.samples && p->filter.has_focus)
        return "--focus keeps none of them. Try a shorter part of a name, or fewer filters";
    if (p->measure->all.samples)
        return "the filters keep none of them. Try wider ones, or none";
    if (!profile_is_complete(p))
        return "the recording is incomplete. Let it end, or record again";
    if (!strcmp(p->sampler.engine, ENGINE_OF_IMPORTS))
        return "perf took none. Try a longer run, or a higher -F";
    if (p->caveats.unsampled.count)
        return "the program could not be sampled. Try `ownperf doctor`";
    if (!measure_includes(p->measure, MEASURE_SAMPLED))
        return "nothing that this measure counts was seen. Try a longer run, or another --measure";
    if (!p->sampler.rate)
        return "sampling was off. Record without -F 0";
    if (p->totals.lost)
        return "all were lost. Record with a lower -F";
    if (!p->sampler.is_clock)
        return "the event was too rare. Try a longer run, or count it with `ownperf stat`";
    return NULL;
}

int profile_explain_emptiness(struct ownperf_profile *p)
{
    bool has_other_subject = p->traces.patterns || p->syscalls.patterns || p->pt.recorded;
    bool is_off = !p->sampler.rate && p->measure->id == MEASURE_SAMPLED;
    if (p->kept.samples || (is_off && has_other_subject))
        return 0;
    if (plain_reason(p))
        return profile_keep_text(p, &p->why_empty, plain_reason(p));

    char text[256];
    snprintf(text, sizeof text,
             "it used %.1f ms of CPU time, with a sample due every %.3g ms. Give it more work, or "
             "record with a higher -F%s",
             (double)p->totals.cpu_time / 1e6, 1e3 / p->sampler.rate,
             p->waits.is_sampled ? "" : ", or with --wall to see where it waits");
    return profile_keep_text(p, &p->why_empty, text);
}
