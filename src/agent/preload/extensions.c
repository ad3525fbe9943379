/* Hosting the extensions: see agent/channel/extension.h. */
#include "agent/preload/preload.h"

#pragma weak ownperf_private_heap_start
#pragma weak ownperf_private_locks_start

static bool send_message(const struct message *message, const struct call_site *site, bool may_wait)
{
    KEEP_ERRNO;
    struct stack_bounds bounds;
    if (!site && !seccomp_confines() &&
        sampler_send_quietly(&sampler, message, threads_describe_self(&bounds)))
        return true;
    if (!process_may_work()) {
        channel_drop_message(&sampler.channel, message);
        return false;
    }
    uint32_t tid = threads_describe_self(&bounds);
    return sampler_send(&sampler, message, site, tid, &bounds, may_wait);
}

void extensions_start(void)
{
    static struct extension_host hosts[EXTENSIONS];
    void (*const start[EXTENSIONS])(const struct extension_host *) = {
        [EXTENSION_HEAP] = ownperf_private_heap_start,
        [EXTENSION_LOCKS] = ownperf_private_locks_start,
    };
    struct channel_control *control = sampler.channel.control;
    for (unsigned i = 0; i < EXTENSIONS; i++) {
        if (!(process.extensions & 1U << i) || !start[i])
            continue;
        hosts[i] = (struct extension_host){control->extension_settings[i], &control->stopped,
                                           send_message};
        start[i](sampler.channel.ring_count ? &hosts[i] : NULL);
    }
}
