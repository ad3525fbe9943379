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
    EMIT(out, EVENT_CPU_TIME, .cpu_time = {r->recorder, total});
    EMIT(out, EVENT_CPU_TIME, .cpu_time = {0, total, system});
    coverage_note_total(&r->collector->tasks, total);
}

void recorder_report_time(struct ownperf_recording *r)
{
    if (r->fanout.is_relay)
        return;
    if (r->request.for_profiles)
        report_own_time(r);
    else if (r->request.target.kind != TARGET_GROUP) /* whose time a source reports */
        tasks_report_time(&r->collector->tasks);
    SOURCES_NOTIFY(&r->sources, report_totals, r->collector);
}

static void settle(struct ownperf_recording *r)
{
    if (r->fanout.is_relay)
        return;
    SOURCES_NOTIFY(&r->sources, settle, r->collector);
    providers_settle(r->collector);
    recorder_report_time(r);
    coverage_settle(&r->collector->tasks, true);
}

/* A thread's next switch may be long in coming. */
static void send_run_state(struct subscriber *subscriber, const struct tasks *tasks,
                           const struct thread *thread)
{
    uint32_t tid = thread->tid;
    uint64_t known = map_get(&tasks->run_states, tid);
    if (!known || output_failed(&subscriber->out, map_put(&subscriber->threads, tid, 1)))
        return;
    EMIT(&subscriber->out, EVENT_THREAD, .thread = {thread->process->pid, tid, thread->name});
    EMIT(&subscriber->out, EVENT_SWITCH, .run_state = {tid, known >> 32, (uint8_t)known});
}

void recorder_admit(struct ownperf_recording *r, struct subscriber *subscriber, uint64_t time)
{
    const struct tasks *tasks = &r->collector->tasks;
    const struct process *process;
    const struct thread *thread;
    fanout_join(&r->fanout, subscriber, time);
    if (subscriber->cpu_only || !tasks->run_states.count)
        return;
    LIST_FOREACH (process, &tasks->processes, link)
        if (!r->fanout.only_pid || process->pid == r->fanout.only_pid)
            LIST_FOREACH (thread, &process->threads, link)
                send_run_state(subscriber, tasks, thread);
}

int recorder_join(struct ownperf_recording *r, struct subscriber *subscriber)
{
    if (r->ended)
        return fail(ESRCH, "the recording has ended");
    /* What the rings hold is of the time before. Left there, it would be taken for uncovered. */
    bool has_intervals = sources_hold_intervals(&r->sources);
    if (has_intervals || r->collector->tasks.coverage.collector)
        sources_pass(&r->sources);
    settle(r);
    /* A sleep goes on from where it was settled, which must not be before the subscriber's
     * beginning. */
    recorder_admit(r, subscriber, has_intervals ? r->collector->out.time : clock_now());
    return 0;
}

void recorder_catch_up(struct ownperf_recording *r)
{
    if (!r->fanout.is_relay)
        sources_pass(&r->sources);
    settle(r);
}

void recorder_leave(struct ownperf_recording *r, struct subscriber *subscriber)
{
    if (!subscriber->joined)
        return;
    recorder_catch_up(r);
    fanout_leave(&r->fanout, subscriber);
}

int recorder_renew(struct ownperf_recording *r, struct subscriber *subscriber,
                   int (*between)(void *context), void *context)
{
    recorder_leave(r, subscriber);
    int err = between(context) ?: r->ended ? fail(ESRCH, "the recording has ended") : 0;
    if (!err)
        recorder_admit(r, subscriber, subscriber->out.time);
    return err;
}
