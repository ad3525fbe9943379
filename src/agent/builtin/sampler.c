#include "agent/builtin/state.h"
#include "agent/privileges.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/fork.h"

enum {
    RING_MIN = 128 << 10
};

static void restart_in_child(void)
{
    handler_restart_in_child();
    loader_restart_in_child();
    privileges_restart_in_child();
}

__attribute__((constructor(FORK_ORDER_CORE))) static void follow_forks(void)
{
    fork_follow(loader_before_fork, loader_after_fork, restart_in_child);
}

static int take_rings(struct builtin_sampler *r, size_t bytes)
{
    struct builtin_memory *memory = r->memory;
    uint32_t count = memory->control.rings_max, size = memory->control.ring_bytes;
    if (memory->control.magic != CHANNEL_MAGIC || count <= BUILTIN_RING_SAMPLES ||
        count > CHANNEL_RINGS_MAX || size < RING_MIN || size & (size - 1) ||
        builtin_bytes(count, size) > bytes)
        return fail(EPROTO, "the recorder is another version of ownperf");

    r->libraries = builtin_ring(memory, BUILTIN_RING_LIBRARIES, size);
    r->news = builtin_ring(memory, BUILTIN_RING_THREADS, size);
    for (uint32_t i = BUILTIN_RING_SAMPLES; i < count; i++)
        r->samples.rings[r->samples.ring_count++] =
            (struct channel_ring){&memory->segments[i], builtin_ring(memory, i, size)};
    return 0;
}

static int take_settings(struct builtin_sampler *r)
{
    const struct channel_control *session = &r->memory->control;
    r->period = session->period;
    r->paced = session->paced;
    r->system_time_only = session->system_time_only;
    r->stack_bytes = session->stack_bytes;
    r->limits_cpus = session->limits_cpus;
    r->cpus = session->cpus;
    if (!*session->threads)
        return 0;
    scoped_free char *names = strndup(session->threads, sizeof session->threads - 1);
    return names ? patterns_parse(names, &r->names) : fail_memory();
}

static void release(struct builtin_sampler *r)
{
    timers_stop(r);
    handler_leave(r);
    patterns_free(r->names);
    free(r);
}

static int begin(struct builtin_sampler *r, size_t bytes)
{
    int err = take_rings(r, bytes) ?: take_settings(r) ?: handler_enter(r);
    if (err)
        return err;
    r->loader.checked = clock_now();
    r->memory->horizon = r->loader.checked;
    loader_tend(r, r->loader.checked);
    return timers_start(r);
}

int ownperf_private_builtin_start(struct builtin_memory *memory, size_t bytes,
                                  bool (*is_ours)(uint32_t tid), struct builtin_sampler **resident)
{
    static _Atomic uint32_t started;
    struct builtin_sampler *r = calloc(1, sizeof *r);
    if (!r)
        return fail_memory();
    r->memory = memory;
    r->is_ours = is_ours;
    r->number = ++started;
    r->pid = getpid();

    int err = begin(r, bytes);
    if (err)
        release(r);
    *resident = err ? NULL : r;
    return err;
}

static void move_horizon(struct builtin_sampler *r)
{
    uint64_t now = clock_now();
    int changed = loader_tend(r, now);
    r->memory->changes += changed != 0;
    if (changed >= 0)
        r->memory->horizon = now;
}

void ownperf_private_builtin_scan(struct builtin_sampler *r)
{
    handler_ensure();
    r->memory->changes += timers_tend(r);
    move_horizon(r);
}

void ownperf_private_builtin_stop(struct builtin_sampler *r)
{
    if (!r)
        return;
    timers_stop(r);
    handler_leave(r);
    move_horizon(r);
    release(r);
}

void ownperf_private_builtin_close_in_child(struct builtin_sampler *r)
{
    checked_fd_close(&r->timers.folder);
}
