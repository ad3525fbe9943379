/* Starting, scanning and stopping the built-in sampler. */
#include "agent/builtin/state.h"
#include "agent/set_id_signal.h"
#include "base/error.h"
#include "os/clock.h"

enum {
    RING_MIN = 128 << 10
};

static int take_rings(struct builtin_sampler *builtin, size_t bytes)
{
    struct builtin_memory *memory = builtin->memory;
    uint32_t count = memory->control.rings_max, size = memory->control.ring_bytes;
    if (memory->control.magic != CHANNEL_MAGIC || count <= BUILTIN_RING_SAMPLES ||
        count > CHANNEL_RINGS_MAX || size < RING_MIN || size & (size - 1) ||
        builtin_bytes(count, size) > bytes)
        return fail(EPROTO, "the recorder is another version of ownperf");

    builtin->libraries.ring = builtin_ring(memory, BUILTIN_RING_LIBRARIES, size);
    builtin->threads.ring = builtin_ring(memory, BUILTIN_RING_THREADS, size);
    struct channel *channel = &builtin->sampler.channel;
    for (uint32_t i = BUILTIN_RING_SAMPLES; i < count; i++)
        channel->rings[channel->ring_count++] =
            (struct channel_ring){&memory->segments[i], builtin_ring(memory, i, size)};
    return 0;
}

static int start(struct builtin_sampler *builtin, size_t bytes)
{
    int err = take_rings(builtin, bytes);
    if (err)
        return err;
    err = sampler_configure(&builtin->sampler, &builtin->memory->control);
    if (err)
        return err;
    err = handler_register(builtin);
    if (err)
        return err;

    uint64_t now = clock_now();
    builtin->memory->horizon = builtin->libraries.time = now;
    if (libraries_poll(builtin, now, false) == -ENOMEM)
        return fail_memory();
    return threads_start(builtin);
}

static void stop_sampling(struct builtin_sampler *builtin)
{
    threads_stop(builtin);
    handler_unregister(builtin);
}

static void free_sampler(struct builtin_sampler *builtin)
{
    patterns_free(builtin->sampler.names);
    free(builtin);
}

int ownperf_private_builtin_start(struct builtin_memory *memory, size_t bytes,
                                  bool (*is_ours)(uint32_t tid), struct builtin_sampler **result)
{
    static _Atomic uint32_t started;
    *result = NULL;
    struct builtin_sampler *builtin = calloc(1, sizeof *builtin);
    if (!builtin)
        return fail_memory();
    builtin->memory = memory;
    builtin->is_ours = is_ours;
    builtin->serial = ++started;
    builtin->sampler.pid = getpid();
    builtin->sampler.room_after_deep_stack = (size_t)2 * SAMPLE_STACK_SHORT;

    int err = start(builtin, bytes);
    if (err) {
        stop_sampling(builtin);
        free_sampler(builtin);
        return err;
    }
    *result = builtin;
    return 0;
}

static void advance_horizon(struct builtin_sampler *builtin)
{
    uint64_t now = clock_now();
    int result = libraries_poll(builtin, now, true);
    builtin->memory->changes += result != 0;
    if (result >= 0)
        builtin->memory->horizon = now;
}

void ownperf_private_builtin_scan(struct builtin_sampler *builtin)
{
    set_id_signal_ensure();
    builtin->memory->changes += threads_poll(builtin);
    advance_horizon(builtin);
}

void ownperf_private_builtin_stop(struct builtin_sampler *builtin)
{
    if (!builtin)
        return;
    stop_sampling(builtin);
    advance_horizon(builtin);
    free_sampler(builtin);
}

void ownperf_private_builtin_close_in_child(struct builtin_sampler *builtin)
{
    checked_fd_close(&builtin->threads.folder);
}
