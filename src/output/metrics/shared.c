/* The totals of counters that are shared through BPF, as metrics. */
#include <ownperf/metrics.h>
#include <ownperf/shared.h>

#include "base/scope.h"
#include "output/metrics/counts.h"
#include "output/metrics/exposition.h"

/* They are separate families, so that a sum over the cgroups does not take in the host. */
struct totals {
    struct counts host, cgroups;
};

static void totals_free(struct totals *totals)
{
    counts_free(&totals->host);
    counts_free(&totals->cgroups);
}

static int add_total(void *context, const struct ownperf_shared_total *t)
{
    struct totals *totals = context;
    return t->cgroup
               ? counts_add(&totals->cgroups, "cgroup", t->cgroup, t->info, t->total, t->flags)
               : counts_add(&totals->host, NULL, NULL, t->info, t->total, t->flags);
}

int ownperf_shared_metrics(const char *socket_path, FILE *out)
{
    scoped(totals_free) struct totals totals = {0};
    int err = ownperf_shared_visit(socket_path, NULL, add_total, &totals);
    if (err)
        return err;
    counts_write(&totals.host, "host_", "on all CPUs", out);
    counts_write(&totals.cgroups, "cgroup_", "for a cgroup and its descendants", out);
    exposition_process_cost(out);
    return exposition_end(out);
}
