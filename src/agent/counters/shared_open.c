/* Attaching a handle: checking its events, and that the leader counts them if one is running. */
#include "agent/counters/shared.h"

static int check_leader(const struct shared_counters *shared)
{
    struct shared_link link = SHARED_NO_LINK;
    int err = shared_link_call(&link, &shared->address, ASK_EVENTS, SHARED_WAIT_MS, NULL);
    err = err ? shared_link_explain(&shared->address, err)
              : shared_events_check(link.header, shared->events, shared->base.head.count);
    shared_link_close(&link, true);
    return err == -ENOTCONN ? 0 : err;
}

static int set_up(struct shared_counters *shared, const char *path, const char *events)
{
    int err = shared_address(path, &shared->address);
    if (!err)
        err = event_parse_list(events, counters_vendor, &shared->events, &shared->base.head.count);
    for (size_t i = 0; !err && i < shared->base.head.count; i++) {
        shared->base.names[i] = shared->events[i].name;
        err = event_check_modes(&shared->events[i]);
    }
    if (!err)
        err = check_leader(shared);
    return err ?: counters_register(&shared->base);
}

int ownperf_counters_attach(const char *socket_path, const char *events,
                            const struct ownperf_counters_options *given,
                            struct ownperf_counters **counters)
{
    *counters = NULL;
    struct ownperf_counters_options options;
    int err = counters_take_options(&options, given);
    if (err)
        return err;
    if (options.flags)
        return fail(EINVAL,
                    "the flags about system calls are for private counters: leave them out");

    DEFER_CANCELLATION;
    struct shared_counters *shared = calloc(1, sizeof *shared);
    if (!shared)
        return fail_memory();
    shared->base.source = &shared_source;
    shared->base.thread_size = shared_thread_size;
    if ((err = set_up(shared, socket_path, events)))
        shared_source.free(&shared->base);
    else
        *counters = &shared->base;
    return err;
}
