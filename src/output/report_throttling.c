#include "output/report_throttling.h"

#include <inttypes.h>

#include "output/json.h"

static double limit_in_cpus(const struct throttled_cgroup *cgroup)
{
    return (double)cgroup->quota / (double)cgroup->period;
}

void report_say_throttling(const struct ownperf_profile *p, FILE *out)
{
    vec_each (cgroup, &p->throttling.cgroups)
        if (cgroup->throttled)
            fprintf(out,
                    "Throttled: cgroup %s used up its limit of %.3g CPUs in %" PRIu64 " of %" PRIu64
                    " periods, and was held back for %.2f s. That time is no CPU time, but it "
                    "delays the program.\n",
                    cgroup->name, limit_in_cpus(cgroup), cgroup->throttled, cgroup->periods,
                    (double)cgroup->time / 1e9);
}

json_t *report_throttling_json(const struct ownperf_profile *p)
{
    json_t *rows = json_array();
    vec_each (cgroup, &p->throttling.cgroups)
        rows = json_appended(rows, json_pack("{ss sf sI sI sf}", "cgroup", cgroup->name,
                                             "limit_cpus", limit_in_cpus(cgroup), "periods",
                                             (json_int_t)cgroup->periods, "throttled_periods",
                                             (json_int_t)cgroup->throttled, "throttled_seconds",
                                             (double)cgroup->time / 1e9));
    return json_pack("{so}", "throttling", rows);
}
