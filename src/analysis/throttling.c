#include "analysis/throttling.h"

#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "base/text.h"

int throttled_add(struct throttled_cgroups *all, const struct event *e)
{
    if (!e->throttling.period)
        return -EBADMSG;
    scoped_free char *name = text_printable(e->throttling.cgroup);
    if (!name || vec_reserve(&all->cgroups, all->cgroups.count + 1))
        return fail_memory();
    size_t i = 0;
    while (i < all->cgroups.count && strcmp(all->cgroups.at[i].name, name) != 0)
        i++;
    if (i == all->cgroups.count)
        all->cgroups.at[all->cgroups.count++] = (struct throttled_cgroup){.name = take_ptr(name)};

    struct throttled_cgroup *cgroup = &all->cgroups.at[i];
    cgroup->quota = e->throttling.quota;
    cgroup->period = e->throttling.period;
    cgroup->periods += e->throttling.periods;
    cgroup->throttled += e->throttling.throttled;
    cgroup->time += e->throttling.time;
    return 0;
}

void throttled_free(struct throttled_cgroups *all)
{
    vec_each (cgroup, &all->cgroups)
        free(cgroup->name);
    vec_free(&all->cgroups);
}

void pressure_accept(struct pressure *p, const struct event *e)
{
    if (!p->first_time)
        *p = (struct pressure){e->time, e->cpu_pressure.waited};
    p->last_time = e->time;
    p->last = e->cpu_pressure.waited;
}

double pressure_share(const struct pressure *p)
{
    if (p->last_time <= p->first_time || p->last < p->first)
        return -1;
    double share = (double)(p->last - p->first) / (double)(p->last_time - p->first_time);
    return share < 1 ? share : 1;
}
