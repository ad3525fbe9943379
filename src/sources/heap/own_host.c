#include "sources/heap/own_host.h"

#include <sys/mman.h>

#include "agent/channel/heap_messages.h"
#include "agent/own_thread.h"
#include "agent/sampler/sampler.h"
#include "agent/signal_safety.h"
#include "base/error.h"

#pragma weak ownperf_private_heap_start
#pragma weak ownperf_private_heap_host

enum {
    RING_BYTES = 2 << 20,
};

struct own_host {
    uint8_t rings[OWN_HOST_RINGS][RING_BYTES]; /* first, so that they are whole pages */
    struct extension_host host;
    struct sampler sampler;
    struct stack_bounds first_thread;
    struct channel_control control;
    struct segment segments[OWN_HOST_RINGS];
};

static struct own_host *own;
static _Atomic pid_t user; /* the process in which a recording has it, or 0 */

static bool send_message(const struct message *message, const struct call_site *site, bool may_wait)
{
    KEEP_ERRNO;
    uint32_t tid = gettid();
    bool is_ours = own_thread_is(tid);
    /* Our threads' allocations are no part of the program, but they may free what is. */
    if (own->sampler.pid != (uint32_t)getpid() || (is_ours && site))
        return false;
    struct stack_bounds bounds = {0};
    if (tid == own->sampler.pid)
        bounds = own->first_thread;
    return sampler_send(&own->sampler, message, site, tid, &bounds, may_wait && !is_ours);
}

static unsigned fullness(void)
{
    return sampler_fullness(&own->sampler);
}

static int make_host(void)
{
    struct own_host *made = mmap(NULL, sizeof *made, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (made == MAP_FAILED)
        return fail_memory();
    struct channel *channel = &made->sampler.channel;
    for (size_t i = 0; i < OWN_HOST_RINGS; i++)
        channel->rings[i] = (struct channel_ring){
            &made->segments[i], {&made->segments[i].control, made->rings[i], RING_BYTES}};
    channel->ring_count = OWN_HOST_RINGS;
    channel->control = &made->control;
    made->control.stopped = true;
    made->host = (struct extension_host){
        .stopped = &made->control.stopped, .send = send_message, .fullness = fullness};
    made->first_thread = sampler_first_thread_bounds();
    made->sampler.pid = getpid();
    own = made;
    return 0;
}

int own_host_open(const struct channel **channel)
{
    if (!ownperf_private_heap_start || !ownperf_private_heap_host)
        return fail(ENOTSUP, "a profile of the program's own heap needs libownperf-heap, which "
                             "intercepts malloc. Link with `pkg-config --libs ownperf-heap`.");
    const struct extension_host *present = ownperf_private_heap_host();
    if ((present && present->send != send_message) || atomic_exchange(&user, getpid()) == getpid())
        return fail(EBUSY, "another recording has the heap, or a profile with other options does");

    /* A forked child's copy of the rings may have been in the middle of a change. */
    int err = own && own->sampler.pid == (uint32_t)getpid() ? 0 : make_host();
    if (err)
        user = 0;
    else
        *channel = &own->sampler.channel;
    return err;
}

void own_host_start(uint64_t interval, uint32_t stack_bytes)
{
    for (size_t i = 0; i < OWN_HOST_RINGS; i++)
        own->segments[i].control.tail = own->segments[i].control.head;
    memset(own->segments[0].dropped_messages, 0, sizeof own->segments[0].dropped_messages);
    own->sampler.stack_bytes = stack_bytes ?: SAMPLE_STACK_SHORT;
    own->host.setting = interval;
    own->control.stopped = false;
    ownperf_private_heap_start(&own->host);
}

void own_host_stop(void)
{
    if (!atomic_exchange(&own->control.stopped, true))
        ownperf_private_heap_start(NULL);
}

void own_host_close(void)
{
    madvise(own->rings, sizeof own->rings, MADV_DONTNEED);
    user = 0;
}
