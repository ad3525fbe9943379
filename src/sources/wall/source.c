/* The source that watches threads from the sampler thread, at a steady rate of wall-clock time.
 *
 * For a wall-clock profile it samples the threads that wait. For the paced engine it requests a
 * sample of each thread that runs. It does both if both are asked for.
 *
 * Tick n is due in the n-th period from the start, at a place that wanders at random so that it
 * cannot stay in step with periodic work. A late tick is taken at once, and those that were missed
 * are counted and not made up. The waits of our own threads in the program are left out. Without
 * switch records a new process is watched from up to 10 ms after its start. A kernel without
 * CONFIG_SCHED_INFO gives no time preempted, and every stack is then copied at every tick.
 *
 * Under the paced engine a sample weighs the CPU time that its thread has used since the one
 * before, so missed ticks lose no time. A preempted thread takes a sample each time that it
 * resumes, so on a busy machine the achieved rate can exceed the one requested. */
#include "sources/source.h"

#include <stddef.h>

#include "base/scope.h"
#include "collect/providers/cpython/cpython.h"
#include "sources/wall/switch_reader.h"
#include "sources/wall/waits.h"

/* Without switch records the sampler thread learns of a process from the collector. */
#define DISCOVERY_INTERVAL (10 * NS_PER_MS)
#define REPORT_INTERVAL (250 * NS_PER_MS)

enum {
    NEW_PROCESS_BYTES = 16 << 10
};

enum {
    NEW_PROCESS = 1,
    NEW_PYTHON,
};

struct new_process {
    struct record header;
    uint32_t pid;
    bool awaits_exec;
    struct python_runtime python; /* only in a second record, for a process that runs Python */
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, grouped by thread
struct wall_source {
    struct source source;
    bool samples_waits, is_paced;
    uint64_t last_report;
    struct waits waits;

    /* From the collector to the sampler thread. */
    struct ring new_processes;
    struct ring_control new_process_control;
    _Alignas(struct record) uint8_t new_process_bytes[NEW_PROCESS_BYTES];

    /* The sampler thread's. */
    struct sampler_job job;
    struct thread_monitor monitor;
    struct switch_reader switches;
};

#define SOURCE_OF(pointer, member) \
    ((struct wall_source *)((char *)(pointer)-offsetof(struct wall_source, member)))

/* On the sampler thread */

static void pace(struct thread_monitor *monitor, struct watched_thread *watch)
{
    struct wall_source *w = SOURCE_OF(monitor, monitor);
    if (w->is_paced && watch->state == PROBED_RUNNABLE)
        SOURCES_NOTIFY(w->source.set, request_sample, watch->probe.pid, watch->probe.tid);
}

static void on_move(struct thread_monitor *monitor, struct watched_thread *watch,
                    const struct run_counts *more)
{
    struct wall_source *w = SOURCE_OF(monitor, monitor);
    pace(monitor, watch);
    if (w->samples_waits)
        wait_ring_thread_ran(&w->waits.ring, monitor, watch, more);
}

static void renew_python_sleeps(struct wall_source *w)
{
    struct watched_process *process;
    LIST_FOREACH (process, &w->monitor.processes, link) {
        if (process->is_python_new)
            wait_ring_renew_sleeps(&w->waits.ring, &w->monitor, process);
        process->is_python_new = false;
    }
}

static void on_tick(struct sampler_job *job, const struct sampler_tick *tick)
{
    struct wall_source *w = SOURCE_OF(job, job);
    struct record header;
    bool has_new_python = false;
    w->monitor.tick = *tick;
    for (const void *record; ring_peek(&w->new_processes, &header, &record) == RING_RECORD;) {
        const struct new_process *process = record;
        struct watched_process *watched =
            monitor_add_process(&w->monitor, process->pid, process->awaits_exec);
        if (watched && header.type == NEW_PYTHON) {
            watched->python = process->python;
            watched->is_python_new = has_new_python = true;
        }
        ring_consume(&w->new_processes, &header);
    }

    if (switch_reader_poll(&w->switches, &w->monitor))
        monitor_list_new(&w->monitor);
    else
        monitor_poll(&w->monitor);
    if (has_new_python)
        renew_python_sleeps(w);
    if (w->samples_waits)
        wait_ring_end_tick(&w->waits.ring, &w->monitor);
}

/* On the collector's */

/* False if there is no room yet. */
static bool send_process(struct wall_source *w, struct collector *c, const struct process *process)
{
    const struct target *target = &w->source.request->target;
    struct new_process *record = ring_reserve(&w->new_processes, sizeof *record);
    if (!record)
        return false;
    record->pid = process->pid;
    record->awaits_exec = !target_was_running(target) && (pid_t)process->pid == target->roots.at[0];
    ring_commit(&w->new_processes, &record->header, NEW_PROCESS, 0,
                offsetof(struct new_process, python));
    if (process->pid >= ID_LIMIT)
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {process->pid, 0,
                           "the sampler thread cannot see into its PID namespace, as it could "
                           "with the perf engine"});
    return true;
}

static bool send_python(void *context, const struct process *process,
                        const struct python_runtime *runtime, uint64_t code)
{
    (void)code;
    struct wall_source *w = context;
    struct new_process *record = ring_reserve(&w->new_processes, sizeof *record);
    if (!record)
        return false;
    *record = (struct new_process){.pid = process->pid, .python = *runtime};
    ring_commit(&w->new_processes, &record->header, NEW_PYTHON, 0, sizeof *record);
    return true;
}

static void send_processes(struct wall_source *w, struct collector *c, bool all)
{
    struct process *process;
    LIST_FOREACH (process, &c->tasks.processes, link)
        if (all || !process->is_watched)
            process->is_watched = send_process(w, c, process);
    if (w->samples_waits)
        cpython_tell(c, CPYTHON_FOR_WAITS, send_python, w);
}

static void start(struct source *self, struct collector *c)
{
    struct wall_source *w = (struct wall_source *)self;
    const struct switch_records *switches = &self->set->switches;
    if (w->samples_waits)
        waits_start(&w->waits);
    if (switches->rings)
        vec_each (ring, switches->rings)
            output_failed(&c->out,
                          switch_reader_add_ring(&w->switches, ring, switches->record_max));
    send_processes(w, c, true);
    output_failed(&c->out, sampler_add(&self->set->sampler, &w->job, self->request->options.rate));
}

static void gather(struct source *self, struct collector *c)
{
    (void)c;
    struct wall_source *w = (struct wall_source *)self;
    if (w->samples_waits)
        waits_gather(&w->waits);
}

static void report_ticks(struct wall_source *w, struct collector *c)
{
    uint64_t failures = atomic_exchange(&w->monitor.probes.failures, 0);
    if (failures)
        EMIT(&c->out, EVENT_LOST,
             .lost = {"the sampler thread was out of descriptors: raise `ulimit -n`", failures});
    sampler_report(&w->source.set->sampler, &c->out);
    w->last_report = c->out.time;
}

static uint64_t end_pass(struct source *self, struct collector *c)
{
    struct wall_source *w = (struct wall_source *)self;
    if (self->set->is_stopping)
        return NEVER;
    if (w->samples_waits)
        waits_settle(&w->waits, false);
    send_processes(w, c, false);
    if (c->out.time - w->last_report >= REPORT_INTERVAL)
        report_ticks(w, c);
    bool must_ask =
        !target_was_running(&self->request->target) && !(c->tasks.reported & REPORTS_THREADS);
    return must_ask ? DISCOVERY_INTERVAL : NEVER;
}

static void settle(struct source *self, struct collector *c)
{
    struct wall_source *w = (struct wall_source *)self;
    if (w->samples_waits)
        waits_settle(&w->waits, true);
    report_ticks(w, c);
}

/* The next two need no test of `samples_waits`, since the paced engine reports no switches. */

static void switched(struct source *self, struct collector *c, struct thread *thread, int cpu,
                     enum run_state state)
{
    (void)c, (void)cpu;
    if (state != RUN_ENDED)
        waits_switched(&((struct wall_source *)self)->waits, thread, state);
}

static void records_lost(struct source *self, struct collector *c)
{
    (void)c;
    waits_records_lost(&((struct wall_source *)self)->waits);
}

static void forget_thread(struct source *self, struct collector *c, struct thread *thread)
{
    (void)c;
    if (thread->off_cpu)
        waits_forget_thread(&((struct wall_source *)self)->waits, thread);
}

/* The thread stays for the last pass, since only while it lives are its own samples known as ours.
 */
static void disable(struct source *self)
{
    sampler_withdraw(&self->set->sampler, &((struct wall_source *)self)->job);
}

static void halt(struct source *self)
{
    sampler_remove(&self->set->sampler, &((struct wall_source *)self)->job);
}

static void stop(struct source *self, struct collector *c)
{
    struct wall_source *w = (struct wall_source *)self;
    halt(self);
    if (w->samples_waits)
        waits_stop(&w->waits);
    report_ticks(w, c);
}

static void close_source(struct source *self)
{
    struct wall_source *w = (struct wall_source *)self;
    if (w->samples_waits)
        waits_close(&w->waits);
    monitor_free(&w->monitor);
    switch_reader_free(&w->switches);
}

static void close_in_child(struct source *self)
{
    struct wall_source *w = (struct wall_source *)self;
    probe_set_close_in_child(&w->monitor.probes);
    if (w->samples_waits)
        scope_close(&w->waits.ring.doorbell);
}

static int check_options(struct ownperf_recording_options *o)
{
    if (o->flags & OWNPERF_RECORDING_WALL && o->event)
        return fail(EINVAL,
                    "a wall-clock profile adds waiting to CPU time, so it cannot sample "
                    "on \"%.200s\". Leave out the event, or --wall.",
                    o->event);
    if (o->flags & OWNPERF_RECORDING_WALL && !o->rate)
        return fail(EINVAL, "a wall-clock profile needs sampling, which is off. Give a rate.");
    return 0;
}

static bool is_wanted(const struct recording_request *request)
{
    const struct ownperf_recording_options *o = &request->options;
    return o->rate && (o->flags & OWNPERF_RECORDING_WALL || o->engine == OWNPERF_ENGINE_PACED);
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct wall_source *w = (struct wall_source *)self;
    const struct recording_request *request = self->request;
    w->samples_waits = request->options.flags & OWNPERF_RECORDING_WALL;
    w->is_paced = request->options.engine == OWNPERF_ENGINE_PACED;
    w->new_processes =
        (struct ring){&w->new_process_control, w->new_process_bytes, NEW_PROCESS_BYTES};
    w->job.tick = on_tick;
    w->monitor = (struct thread_monitor){on_move, pace, .only_pid = request->target.only_process};
    probe_set_start(&w->monitor.probes, request->target.includes_caller);
    self->set->switches.wanted_early |= w->samples_waits;
    return w->samples_waits ? waits_open(&w->waits, self) : 0;
}

const struct source_type wall_source = {
    .size = sizeof(struct wall_source),
    .check_options = check_options,
    .is_wanted = is_wanted,
    .open = open_source,
    .start = start,
    .gather = gather,
    .end_pass = end_pass,
    .settle = settle,
    .switched = switched,
    .records_lost = records_lost,
    .forget_thread = forget_thread,
    .disable = disable,
    .stop = stop,
    .halt = halt,
    .close = close_source,
    .close_in_child = close_in_child,
};
