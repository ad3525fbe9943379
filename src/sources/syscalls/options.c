#include "sources/syscalls/options.h"

#include "base/error.h"
#include "sources/pt/observer.h"
#include "sources/syscalls/table.h"
#include "sources/syscalls/tracefs.h"

enum {
    DEFAULT_KERNEL_RATE = 4999
};

static int check(const struct ownperf_recording_options *o)
{
    if ((unsigned)o->kernel_trace > OWNPERF_KERNEL_TRACE_PT)
        return fail(EINVAL, "there is no kernel trace number %d", o->kernel_trace);
    if (o->kernel_trace_rate > OWNPERF_RATE_MAX)
        return fail(EINVAL, "the rate of kernel samples must be from 1 to %d Hz, not %u",
                    OWNPERF_RATE_MAX, o->kernel_trace_rate);
    if (o->kernel_trace_rate && o->kernel_trace == OWNPERF_KERNEL_TRACE_PT)
        return fail(EINVAL, "Intel PT has no rate. Use --kernel-trace=samples.");
    if (o->engine != OWNPERF_ENGINE_AUTO && o->engine != OWNPERF_ENGINE_PERF)
        return fail(EINVAL, "only the perf engine traces system calls. Leave out --engine.");
    struct syscall_choice choice;
    return pt_options_check(o) ?: syscall_table_choose(o->syscalls, &choice);
}

int syscall_options_settle(struct ownperf_recording_options *o)
{
    if (o->kernel_trace_rate && o->kernel_trace <= OWNPERF_KERNEL_TRACE_AUTO)
        o->kernel_trace = OWNPERF_KERNEL_TRACE_SAMPLES;
    if (o->kernel_trace_shift || o->kernel_trace_memory)
        o->kernel_trace = o->kernel_trace ?: OWNPERF_KERNEL_TRACE_AUTO;
    if (o->syscall_min_duration || o->flags & OWNPERF_RECORDING_SYSCALL_STACKS || o->kernel_trace)
        o->syscalls = o->syscalls ?: "*";
    if (!o->syscalls)
        return 0;

    int err = check(o) ?: tracefs_check() ?: pt_options_choose(o);
    o->engine = OWNPERF_ENGINE_PERF;
    if (o->kernel_trace == OWNPERF_KERNEL_TRACE_SAMPLES && !o->kernel_trace_rate)
        o->kernel_trace_rate = DEFAULT_KERNEL_RATE;
    return err;
}
