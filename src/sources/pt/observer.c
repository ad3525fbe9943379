#include "sources/pt/observer.h"

#include <inttypes.h>

#include "sources/pt/budget.h"
#include "sources/pt/capture.h"
#include "sources/pt/pmu.h"

/* Nothing wakes the collector for a running process's new threads, which are untraced meanwhile. */
#define NEW_THREAD_INTERVAL (10 * NS_PER_MS)

struct pt_observer {
    struct perf_observer observer;
    const struct perf_engine *perf;
    struct pt_capture *capture;
};

int pt_options_check(const struct ownperf_recording_options *o)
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

static void tell(const struct ownperf_recording_options *o, const char *text)
{
    if (o->notice)
        o->notice(o->context, text);
}

static void tell_of_size(const struct ownperf_recording_options *o)
{
    char text[256];
    uint64_t cost = pt_buffer_cost(o->kernel_trace_shift);
    snprintf(text, sizeof text,
             "a buffer of shift %" PRIu64 " takes %" PRIu64 " KiB, which is more than "
             "--kernel-trace-memory, so no thread will be traced",
             o->kernel_trace_shift, cost >> 10);
    if (o->kernel_trace_shift && cost > pt_budget_new(o->kernel_trace_memory).limit)
        tell(o, text);
}

static int check_usable(const struct ownperf_recording_options *o, const char **remedy)
{
    int err = pt_check(remedy);
    if (err || (!o->disk_bytes && !o->piece_duration))
        return err;
    *remedy = "record without rotation";
    return fail(EINVAL, "a recording in pieces cannot hold Intel PT");
}

int pt_options_choose(struct ownperf_recording_options *o)
{
    const char *remedy;
    char text[ERROR_TEXT_MAX];
    if (o->kernel_trace != OWNPERF_KERNEL_TRACE_AUTO && o->kernel_trace != OWNPERF_KERNEL_TRACE_PT)
        return 0;
    if (check_usable(o, &remedy) == 0) {
        o->kernel_trace = OWNPERF_KERNEL_TRACE_PT;
        tell(o, "Intel PT traces the kernel. Its " PT_UNTRIED ".");
        tell_of_size(o);
        return 0;
    }
    if (o->kernel_trace == OWNPERF_KERNEL_TRACE_PT)
        return fail(ENOTSUP, "%s. Use --kernel-trace=samples, or %s.", ownperf_error(), remedy);
    o->kernel_trace = OWNPERF_KERNEL_TRACE_SAMPLES;
    snprintf(text, sizeof text,
             "%s, so the kernel's stacks are sampled instead (--kernel-trace=samples)",
             ownperf_error());
    tell(o, text);
    return 0;
}

static struct pt_capture *capture_of(struct perf_observer *self)
{
    return ((struct pt_observer *)self)->capture;
}

static void thread_started(struct perf_observer *self, struct collector *c, struct thread *thread)
{
    const struct perf_engine *perf = ((struct pt_observer *)self)->perf;
    uint32_t only = perf->request.only_tid;
    if (only ? thread->tid != only : perf_is_own_thread(perf, thread))
        return;
    pt_capture_add(capture_of(self), &c->out, thread->process->pid, thread->tid,
                   only ? 1 : c->tasks.by_tid.count);
}

static void thread_ended(struct perf_observer *self, struct collector *c, uint32_t tid)
{
    pt_capture_remove(capture_of(self), &c->out, tid);
}

static uint64_t drain(struct perf_observer *self, struct collector *c)
{
    const struct engine_request *request = &((struct pt_observer *)self)->perf->request;
    pt_capture_drain(capture_of(self), &c->out);
    return request->running && !request->only_tid ? NEW_THREAD_INTERVAL : UINT64_MAX;
}

static void stop(struct perf_observer *self, struct collector *c)
{
    pt_capture_stop(capture_of(self), &c->out);
}

static void close_observer(struct perf_observer *self)
{
    pt_capture_close(capture_of(self));
    free(self);
}

int pt_observe(struct perf_engine *perf)
{
    const struct engine_request *request = &perf->request;
    if (request->options.kernel_trace != OWNPERF_KERNEL_TRACE_PT)
        return 0;
    if (request->folder < 0)
        return fail(EINVAL,
                    "Intel PT needs one directory for the whole recording. Name one, or use "
                    "--kernel-trace=samples.");
    struct pt_observer *pt = calloc(1, sizeof *pt);
    if (!pt)
        return fail_memory();
    pt->observer = (struct perf_observer){.thread_started = thread_started,
                                          .thread_ended = thread_ended,
                                          .drain = drain,
                                          .stop = stop,
                                          .close = close_observer};
    pt->perf = perf;
    return perf_observe(perf, &pt->observer)
               ?: pt_capture_open(&request->options, request->folder, perf->is_of_self, &pt->capture)
               ?: vec_push(&perf->engine.fds, pt_capture_fd(pt->capture));
}
