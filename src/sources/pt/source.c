/* Intel PT as a source: its options, and a buffer for each thread that the engine reports. */
#include <inttypes.h>

#include "sources/pt/budget.h"
#include "sources/pt/capture.h"
#include "sources/pt/pmu.h"
#include "sources/source.h"

/* Nothing wakes the collector for a running process's new threads, which are untraced meanwhile. */
#define NEW_THREAD_INTERVAL (10 * NS_PER_MS)

struct pt_source {
    struct source source;
    struct pt_capture *capture;
};

static int check_options(struct ownperf_recording_options *o)
{
    uint64_t least = pt_buffer_cost(OWNPERF_KERNEL_TRACE_SHIFT_MIN);
    if (o->kernel_trace_shift > OWNPERF_KERNEL_TRACE_SHIFT_MAX)
        return fail(
            EINVAL, "the shift of a kernel trace's buffer must be from %d to %d, not %" PRIu64,
            OWNPERF_KERNEL_TRACE_SHIFT_MIN, OWNPERF_KERNEL_TRACE_SHIFT_MAX, o->kernel_trace_shift);
    if (o->kernel_trace_memory && o->kernel_trace_memory < least)
        return fail(EINVAL, "the memory for kernel traces must be at least %" PRIu64 " KiB",
                    least >> 10);
    return 0;
}

static void warn_of_size(const struct ownperf_recording_options *o)
{
    uint64_t cost = pt_buffer_cost(o->kernel_trace_shift);
    if (o->kernel_trace_shift && cost > pt_budget_new(o->kernel_trace_memory).limit)
        notify_user(o,
                    "a buffer of shift %" PRIu64 " takes %" PRIu64 " KiB, which is more than "
                    "--kernel-trace-memory, so no thread will be traced",
                    o->kernel_trace_shift, cost >> 10);
}

static int check_usable(const struct ownperf_recording_options *o, const char **remedy)
{
    int err = pt_check(remedy);
    if (err || (!o->disk_bytes && !o->piece_duration))
        return err;
    *remedy = "record without rotation";
    return fail(EINVAL, "a recording in pieces cannot hold Intel PT");
}

/* Turn OWNPERF_KERNEL_TRACE_AUTO into what works here, and refuse Intel PT if it does not. */
static int check_machine(struct ownperf_recording_options *o)
{
    const char *remedy;
    if (o->kernel_trace != OWNPERF_KERNEL_TRACE_AUTO && o->kernel_trace != OWNPERF_KERNEL_TRACE_PT)
        return 0;
    if (check_usable(o, &remedy) == 0) {
        o->kernel_trace = OWNPERF_KERNEL_TRACE_PT;
        notify_user(o, "Intel PT traces the kernel. Its " PT_UNTRIED ".");
        warn_of_size(o);
        return 0;
    }
    if (o->kernel_trace == OWNPERF_KERNEL_TRACE_PT)
        return fail(ENOTSUP, "%s. Use --kernel-trace=samples, or %s.", ownperf_error(), remedy);
    o->kernel_trace = OWNPERF_KERNEL_TRACE_SAMPLES;
    notify_user(o, "%s, so the kernel's stacks are sampled instead (--kernel-trace=samples)",
                ownperf_error());
    return 0;
}

static bool is_wanted(const struct recording_request *request)
{
    return request->options.kernel_trace == OWNPERF_KERNEL_TRACE_PT;
}

static struct pt_capture *capture_of(struct source *self)
{
    return ((struct pt_source *)self)->capture;
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    const struct recording_request *request = self->request;
    if (request->pt_store.folder < 0)
        return fail(EINVAL,
                    "Intel PT needs one directory for the whole recording. Name one, or use "
                    "--kernel-trace=samples.");
    int err =
        pt_capture_open(&request->options, &request->pt_store, request->target.includes_caller,
                        &((struct pt_source *)self)->capture);
    return err ?: source_wake_on(self, pt_capture_fd(capture_of(self)));
}

static void thread_started(struct source *self, struct collector *c, struct thread *thread)
{
    uint32_t only = self->request->target.only_thread;
    if (only ? thread->tid != only : source_is_own_thread(self, thread))
        return;
    pt_capture_add(capture_of(self), &c->out, thread->process->pid, thread->tid,
                   only ? 1 : c->tasks.by_tid.count);
}

static void thread_ended(struct source *self, struct collector *c, struct thread *thread, int cpu)
{
    (void)cpu;
    pt_capture_remove(capture_of(self), &c->out, thread->tid);
}

static uint64_t end_pass(struct source *self, struct collector *c)
{
    const struct target *target = &self->request->target;
    pt_capture_drain(capture_of(self), &c->out);
    return target_was_running(target) && !target->only_thread ? NEW_THREAD_INTERVAL : NEVER;
}

static void stop(struct source *self, struct collector *c)
{
    pt_capture_stop(capture_of(self), &c->out);
}

static void close_source(struct source *self)
{
    pt_capture_close(capture_of(self));
}

const struct source_type pt_source = {
    .size = sizeof(struct pt_source),
    .check_options = check_options,
    .check_machine = check_machine,
    .is_wanted = is_wanted,
    .open = open_source,
    .end_pass = end_pass,
    .thread_started = thread_started,
    .thread_ended = thread_ended,
    .stop = stop,
    .close = close_source,
};
