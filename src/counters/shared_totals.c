/* Asking a leader for the totals of the host and its cgroups. */
#include <string.h>

#include "agent/counters/shared_link.h"
#include "base/scope.h"
#include "counters/vendor.h"

enum {
    WAIT_MS = 2000
};

struct query {
    struct shared_link link;
    struct named_event *named; /* NULL for all */
    size_t count;
    const struct shared_event *chosen[OWNPERF_EVENTS_MAX + 1];
    struct shared_totals totals;
};

static int choose(struct query *query)
{
    const struct shared_header *header = query->link.header;
    for (size_t i = 0; !query->named && i < header->event_count; i++)
        if (header->events[i].value != VALUE_DELAY)
            query->chosen[query->count++] = &header->events[i];
    for (size_t i = 0; query->named && i < query->count; i++) {
        if (event_is_delay(&query->named[i]))
            return fail_event(&query->named[i], EINVAL, "only threads have it. Leave it out.");
        query->chosen[i] = shared_event_find(header, &query->named[i]);
    }
    return query->named ? shared_events_check(header, query->named, query->count) : 0;
}

static int visit_scope(const struct query *query, size_t index,
                       int (*visit)(void *context, const struct ownperf_shared_total *),
                       void *context)
{
    const struct shared_scope *scope = &query->totals.scopes[index];
    char cgroup[SHARED_CGROUP_NAME_MAX] = "";
    memcpy(cgroup, query->link.header->cgroups[index], sizeof cgroup - 1);
    int result = 0;
    for (size_t i = 0; i < query->count && !result; i++) {
        const struct shared_event *event = query->chosen[i];
        bool perf = event->value >= VALUE_COUNTERS;
        struct ownperf_event_info info = {
            .size = sizeof info,
            .name = query->named ? query->named[i].name : event->name,
            .unit = event->unit,
            .scale = event->scale,
            .note = event->some_cores ? "counts on only some kinds of core" : "",
            .path = OWNPERF_PATH_SHARED,
            .user = !(event->key.excluded & EXCLUDES_USER),
            .kernel = !(event->key.excluded & EXCLUDES_KERNEL)};
        /* The host has all that the perf events count, whoever was running. */
        uint64_t gaps =
            (perf ? scope->counter_gaps : 0) + (!perf || index ? scope->missed_switches : 0);
        struct ownperf_shared_total total = {.size = sizeof total,
                                             .cgroup = index ? cgroup : NULL,
                                             .event = i,
                                             .info = &info,
                                             .total = scope->totals[event->value],
                                             .gaps = gaps,
                                             .leader = query->link.header->identity,
                                             .elapsed = query->totals.elapsed_ns,
                                             .flags = (gaps ? OWNPERF_GAP : 0) |
                                                      (perf && scope->stale ? OWNPERF_STALE : 0)};
        result = visit(context, &total);
    }
    return result;
}

int ownperf_shared_visit(const char *socket_path, const char *events,
                         int (*visit)(void *context, const struct ownperf_shared_total *),
                         void *context)
{
    struct sockaddr_un address;
    scoped_free struct query *query = calloc(1, sizeof *query);
    int err = query ? shared_address(socket_path, &address) : fail_memory();
    if (!err && events)
        err = event_parse_list(events, &vendor_names, &query->named, &query->count);
    if (err)
        return err;

    query->link = SHARED_NO_LINK;
    err = shared_link_call(&query->link, &address, ASK_TOTALS, WAIT_MS, &query->totals);
    err = err ? shared_link_explain(&address, err) : choose(query);
    for (size_t i = 0; !err && i < query->link.header->scope_count; i++)
        err = visit_scope(query, i, visit, context);
    shared_link_close(&query->link, true);
    free(query->named);
    return err;
}
