#include "sources/perf/trigger.h"

#include <string.h>

#include "counters/vendor.h"
#include "os/cpus.h"

int trigger_parse(const char *name, struct trigger *trigger)
{
    struct named_event *event = &trigger->event;
    int err = event_resolve(name ?: "task-clock", event);
    /* Perf events as such are allowed, so this is no reason to change engine. */
    if (err)
        return err == -EACCES && name ? -EPERM : err;
    if (encoding_is_metric(&event->on[0]) || event->on[0].pmu.system_wide)
        return trigger_explain(trigger, -EOPNOTSUPP);

    trigger->is_clock = event_is_clock(event);
    trigger->with_kernel = !event->on[0].attr.exclude_kernel;
    return 0;
}

void trigger_leave_out_kernel(struct trigger *trigger)
{
    trigger->with_kernel = false;
    for (size_t i = 0; i < trigger->event.count; i++)
        trigger->event.on[i].attr.exclude_kernel = 1;
}

bool trigger_encode(const struct trigger *trigger, int cpu, struct perf_event_attr *attr)
{
    const struct named_event *event = &trigger->event;
    for (const struct encoding *e = event->on; e < event->on + event->count; e++) {
        cpu_set_t cpus;
        if (e->pmu.cpus[0] && cpus_parse(e->pmu.cpus, &cpus) && !CPU_ISSET(cpu, &cpus))
            continue;
        attr->type = e->attr.type;
        attr->config = e->attr.config;
        attr->config1 = e->attr.config1;
        attr->config2 = e->attr.config2;
        attr->exclude_user = e->attr.exclude_user;
        attr->exclude_kernel = e->attr.exclude_kernel;
        attr->exclude_hv = e->attr.exclude_hv;
        attr->exclude_guest = e->attr.exclude_guest;
        return true;
    }
    return false;
}

int trigger_explain(const struct trigger *trigger, int code)
{
    if (code == -EOPNOTSUPP || code == -EINVAL)
        return fail(-code,
                    "cannot sample on \"%s\": the kernel can only count it, or -F is above "
                    "kernel.perf_event_max_sample_rate. Try `ownperf stat`.",
                    trigger->event.name);
    return event_explain(&trigger->event, code);
}
