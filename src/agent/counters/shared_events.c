#include "agent/counters/shared_events.h"

#include <stdio.h>
#include <string.h>

#include "agent/counters/shared_link.h"

unsigned shared_event_kind(const struct named_event *event)
{
    if (event_is_clock(event))
        return VALUE_CLOCK;
    if (event_is_switches(event))
        return VALUE_SWITCHES;
    return event_is_delay(event) ? VALUE_DELAY : VALUE_COUNTERS;
}

struct shared_key shared_event_key(const struct named_event *event)
{
    const struct perf_event_attr *attr = &event->on[0].attr;
    unsigned kind = shared_event_kind(event);
    if (kind != VALUE_COUNTERS)
        return (struct shared_key){.type = UINT32_MAX, .config = kind};
    return (struct shared_key){
        attr->config, attr->config1, attr->config2, attr->type,
        attr->exclude_user * EXCLUDES_USER | attr->exclude_kernel * EXCLUDES_KERNEL |
            attr->exclude_hv * EXCLUDES_HYPERVISOR | event->some_cores * EXCLUDES_SOME_CORES};
}

const struct shared_event *shared_event_find(const struct shared_header *header,
                                             const struct named_event *event)
{
    struct shared_key key = shared_event_key(event);
    for (size_t i = 0; i < header->event_count; i++)
        if (!memcmp(&header->events[i].key, &key, sizeof key))
            return &header->events[i];
    return NULL;
}

int shared_events_check(const struct shared_header *header, const struct named_event *events,
                        size_t count)
{
    char names[ERROR_TEXT_MAX / 2] = "";
    for (size_t i = 0, used = 0; i < header->event_count && used < sizeof names; i++)
        used += snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                         header->events[i].name);
    for (size_t i = 0; i < count; i++)
        if (!shared_event_find(header, &events[i]))
            return fail_event(&events[i], ENOENT,
                              "the leader counts only %s. Add it to `ownperf share -e`.", names);
    return 0;
}
