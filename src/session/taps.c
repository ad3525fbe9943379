/* Joining and leaving a recording while it runs. */
#include <sys/resource.h>

#include "agent/own_thread.h"
#include "session/recorder.h"

/* Without the program's children, and without the threads that measure it. */
static void report_own_time(struct ownperf_recording *r)
{
    struct output *out = &r->collector->out;
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    uint64_t system = clock_from_timeval(usage.ru_stime), ours = own_threads_cpu_time();
    uint64_t all = clock_from_timeval(usage.ru_utime) + system;
    uint64_t total = all > ours ? all - ours : 0;
    EMIT(out, EVENT_CPU_TIME, .cpu_time = {r->request.pid, total});
    EMIT(out, EVENT_CPU_TIME, .cpu_time = {0, total, system});
    coverage_note_total(&r->collector->tasks, total);
}

void recorder_report_time(struct ownperf_recording *r)
{
    if (r->hub.is_relay)
        return;
    if (r->request.for_profiles)
        report_own_time(r);
    else
        tasks_report_time(&r->collector->tasks);
    throttling_report(&r->throttling, &r->collector->out, r->request.pid);
}

static void settle(struct ownperf_recording *r)
{
    if (r->hub.is_relay)
        return;
    if (r->engine->settle)
        r->engine->settle(r->engine, r->collector);
    runtimes_settle(r->collector);
    recorder_report_time(r);
    coverage_settle(&r->collector->tasks, true);
}

/* A thread's next switch may be long in coming. */
static void tell_run_state(struct tap *tap, const struct tasks *tasks, const struct thread *thread)
{
    uint32_t tid = thread->tid;
    uint64_t known = map_get(&tasks->run_states, tid);
    if (!known || output_failed(&tap->out, map_put(&tap->threads, tid, 1)))
        return;
    EMIT(&tap->out, EVENT_THREAD, .thread = {thread->process->pid, tid, thread->name});
    EMIT(&tap->out, EVENT_SWITCH, .run_state = {tid, known >> 32, (uint8_t)known});
}

void recorder_admit(struct ownperf_recording *r, struct tap *tap, uint64_t time)
{
    const struct tasks *tasks = &r->collector->tasks;
    const struct process *process;
    const struct thread *thread;
    hub_join(&r->hub, tap, time);
    if (tap->cpu_only || !tasks->run_states.count)
        return;
    LIST_FOREACH (process, &tasks->processes, link)
        if (!r->hub.only_pid || process->pid == r->hub.only_pid)
            LIST_FOREACH (thread, &process->threads, link)
                tell_run_state(tap, tasks, thread);
}

int recorder_join(struct ownperf_recording *r, struct tap *tap)
{
    if (r->ended)
        return fail(ESRCH, "the recording has ended");
    /* What an engine holds is of the time before. Left there, it would be taken for uncovered. */
    if (r->engine->settle || r->collector->tasks.coverage.collector)
        r->engine->drain(r->engine, r->collector);
    settle(r);
    /* A sleep goes on from where it was settled, which must not be before the tap's beginning. */
    recorder_admit(r, tap, r->engine->settle ? r->collector->out.time : clock_now());
    return 0;
}

void recorder_leave(struct ownperf_recording *r, struct tap *tap)
{
    if (!tap->joined)
        return;
    r->engine->drain(r->engine, r->collector);
    settle(r);
    hub_leave(&r->hub, tap);
}

int recorder_renew(struct ownperf_recording *r, struct tap *tap, int (*between)(void *context),
                   void *context)
{
    recorder_leave(r, tap);
    int err = between(context) ?: r->ended ? fail(ESRCH, "the recording has ended") : 0;
    if (!err)
        recorder_admit(r, tap, tap->out.time);
    return err;
}
