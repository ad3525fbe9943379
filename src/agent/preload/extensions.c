/* Hosting the extensions: see agent/channel/extension.h. */
#include <sys/mman.h>

#include "agent/preload/preload.h"

#pragma weak ownperf_private_heap_start
#pragma weak ownperf_private_locks_start

/* A copy of the process in which no fork handler has run still has its parent's rings, and must not
 * write to them. This lies in a page that the kernel zeroes in every copy. */
static bool fallback, *has_own_rings = &fallback;

static void note_own_rings(void)
{
    if (has_own_rings == &fallback) {
        void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page != MAP_FAILED && madvise(page, 1, MADV_WIPEONFORK) == 0)
            has_own_rings = page;
    }
    *has_own_rings = true;
}

static bool send_message(const struct message *message, const struct call_site *site, bool may_wait)
{
    KEEP_ERRNO;
    if (!*has_own_rings)
        return false;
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

static unsigned fullness(void)
{
    return *has_own_rings ? sampler_fullness(&sampler) : 0;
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
        if (sampler.channel.ring_count)
            note_own_rings();
        hosts[i] = (struct extension_host){control->extension_settings[i], &control->stopped,
                                           send_message, fullness};
        start[i](sampler.channel.ring_count ? &hosts[i] : NULL);
    }
}
