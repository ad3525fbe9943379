/* Opening, starting and closing the perf engine.
 *
 * Each CPU has a ring that lasts about 60 ms, of up to 8 MiB. With another event than a clock it
 * has room for 32 more samples, since the kernel starts such an event with a burst. Rings are
 * halved until all fit the memlock limit, and a 32nd of the machine's memory or 64 MiB, whichever
 * is more. A sample takes its full stack size of the ring, so the default size is 64 KiB where a
 * ring then holds 30 ms, and else 32 KiB or less. */
#include "sources/perf/source.h"

#include <sys/param.h>
#include <sys/resource.h>

#include "base/scope.h"
#include "os/cpus.h"
#include "os/machine.h"
#include "os/perf_access.h"

enum {
    RING_MIN = 16 << 10,
    RING_USUAL = 256 << 10,
    RING_MAX = 8 << 20,
    /* An event that is sampled at a frequency starts with a period of 1, and writes up to this many
     * samples at once before the kernel has found the right period. */
    STARTING_BURST = 32,
    STACK_MAX = PERF_RECORD_BYTES_MAX,         /* a whole record must be smaller */
    SAMPLE_OVERHEAD = 80 + 8 * REGISTER_COUNT, /* without the call chain, whose length varies */
    CALL_CHAIN_ROOM = 8 << 10,
};

/* How full a ring of this size gets before it wakes the collector. Waking costs more than a few
 * dozen samples do, so where half a ring still lasts some 30 ms, it is left until then. Always on,
 * it is left until the last 60 ms. */
static uint32_t choose_watermark(const struct ownperf_recording_options *o, uint64_t size)
{
    uint64_t bytes_a_second = (uint64_t)o->rate * STACK_MAX;
    if (o->flags & OWNPERF_RECORDING_METRICS && !o->syscalls && size / 4 >= bytes_a_second / 16)
        return size / 4 * 3;
    return size / 2 >= bytes_a_second / 32 ? size / 2 : size / 4;
}

/* Where locked memory is limited, half of it is left for the rings of system calls. */
static uint64_t largest_ring(const struct ownperf_recording_options *o, int cpus)
{
    struct rlimit limit;
    long free_kib = 0;
    if (!o->syscalls || !geteuid() || getrlimit(RLIMIT_MEMLOCK, &limit) ||
        limit.rlim_cur / cpus > 2 * (uint64_t)RING_MAX)
        return RING_MAX;
    machine_sysctl("perf_event_mlock_kb", &free_kib);
    return (limit.rlim_cur / cpus + 1024 * free_kib) / 2;
}

/* A ring lasts some 60 ms. */
uint64_t perf_choose_ring_size(const struct ownperf_recording_options *o, int cpus, uint64_t budget)
{
    uint64_t size = RING_USUAL, wanted = (uint64_t)o->rate * STACK_MAX / 16;
    if (o->flags & OWNPERF_RECORDING_METRICS && wanted < RING_MAX / 4)
        wanted = MIN(wanted * 16 * ALWAYS_ON_INTERVAL / NS_PER_S, RING_MAX / 4);
    if (o->event && o->rate)
        wanted += (uint64_t)STARTING_BURST * STACK_MAX;
    uint64_t most = largest_ring(o, cpus);
    while (size < wanted && 2 * size <= most && 2 * size * cpus <= budget)
        size *= 2;
    return size;
}

static int try_rings(struct perf_source *perf, const cpu_set_t *online, uint64_t size)
{
    const struct recording_request *request = perf->source.request;
    uint32_t watermark = choose_watermark(&request->options, size);
    int err = perf_rings_open(&perf->rings, online, size, watermark, true);
    if (!err && !target_was_running(&request->target))
        err = perf_rings_open(&perf->doorbells, online, getpagesize(), 1, false);
    if (err)
        perf_rings_close(&perf->rings);
    return err;
}

/* The limit is shared with this user's other profilers, so only trying tells what fits. */
static int open_rings(struct perf_source *perf)
{
    cpu_set_t online;
    cpus_online(&online);
    uint64_t size = perf_choose_ring_size(&perf->source.request->options, CPU_COUNT(&online),
                                          perf_rings_budget(0));
    int err;
    while (((err = try_rings(perf, &online, size)) == -EPERM || err == -ENOMEM) &&
           size > RING_MIN && size > (uint64_t)getpagesize())
        size /= 2;
    if (err == -EPERM)
        return fail(EACCES, "no locked memory is left for perf's rings; see ulimit -l");
    if (err)
        return fail(-err, "cannot map perf's rings: %s", strerror(-err));

    for (size_t i = 0; !err && i < perf->rings.count; i++)
        err =
            vec_push(&perf->cpus, (struct perf_cpu){{perf_take_record}, perf, &perf->rings.at[i]});
    err = err ?: perf_wake_on_rings(&perf->source, &perf->rings);
    return err ?: perf_wake_on_rings(&perf->source, &perf->doorbells);
}

/* A sample takes this much of the ring however little of it the stack uses. */
static uint32_t choose_stack_bytes(const struct ownperf_recording_options *options, uint64_t ring)
{
    uint64_t bytes = options->stack_bytes;
    if (!bytes)
        bytes = ring >= (uint64_t)options->rate * STACK_MAX / 32 ? STACK_MAX : 32 << 10;
    if (bytes > ring / 4)
        bytes = ring / 4;

    /* Trimmed so that a ring full of samples still has most of one's room for news of mappings. */
    uint64_t samples = (ring + bytes - 1) / bytes;
    return (4 * ring / (4 * samples + 3) - SAMPLE_OVERHEAD) & ~7U;
}

/* An event that reports forks, execs, exits and new names. */
static struct perf_event_attr task_attr(const struct target *target)
{
    struct perf_event_attr attr = perf_attr_for(target, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.comm = attr.task = 1;
    return attr;
}

static void choose_attr(struct perf_source *perf)
{
    const struct recording_request *request = perf->source.request;
    struct perf_event_attr *attr = &perf->attr;
    uint32_t rate = request->options.rate;
    *attr = task_attr(&request->target);
    attr->mmap = attr->mmap2 = attr->comm_exec = attr->sample_id_all = attr->build_id = 1;
    attr->sample_type = PERF_SAMPLE_FIELDS;
    attr->read_format = PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_READ_LOST;
    attr->inherit_thread |= request->target.only_process != 0;
    if (!rate)
        return;

    attr->sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->exclude_callchain_kernel = !perf->trigger.with_kernel;
    attr->sample_regs_user = PERF_REGISTER_MASK;
    attr->sample_stack_user = choose_stack_bytes(&request->options, perf->rings.at[0].size);
    /* Frequency mode would restart the tick on nohz_full cores. */
    attr->freq = !perf->trigger.is_clock;
    attr->sample_period = attr->freq ? rate : NS_PER_S / rate;
}

/* A program that samples itself is better served by the timer engine, if it has not asked for this
 * one and is short of descriptors. */
static bool is_dispensable(const struct recording_request *request)
{
    return request->target.kind == TARGET_SELF && request->options.engine == OWNPERF_ENGINE_AUTO &&
           !request->options.event;
}

/* Whether one for each thread and ring on each CPU is more than a small part of the limit. */
static bool takes_many_descriptors(const struct recording_request *request)
{
    struct rlimit limit;
    int threads = proc_count_threads(PROC_SELF);
    if (threads < 0 || getrlimit(RLIMIT_NOFILE, &limit))
        return false;
    return (uint64_t)(threads + 2) * CPU_COUNT(&request->cpus) > limit.rlim_cur / 4;
}

static bool is_wanted(const struct recording_request *request)
{
    return request->engine == ENGINE_PERF;
}

static int open_source(struct source *self, struct collector *c)
{
    struct perf_source *perf = (struct perf_source *)self;
    const struct ownperf_recording_options *o = &self->request->options;
    if (is_dispensable(self->request) && takes_many_descriptors(self->request))
        return fail(EMFILE, TOO_FEW_DESCRIPTORS);
    int err = perf_probe(false);
    if (err)
        return fail(EACCES, "%s", perf_denial(err).cause);
    err = trigger_parse(o->event, &perf->trigger);
    err = err ?: open_rings(perf);
    if (err)
        return err;
    if (self->request->leaves_kernel_to_timer)
        trigger_leave_out_kernel(&perf->trigger);
    choose_attr(perf);
    python_sampling_open(perf);

    const struct trigger *trigger = &perf->trigger;
    struct event *begin = &self->set->begin;
    begin->begin.engine = "perf";
    begin->begin.trigger = trigger->event.name;
    begin->begin.unit = trigger->is_clock ? UNIT_NANOSECONDS : UNIT_COUNT;
    begin->begin.rate = o->rate;
    begin->begin.period = trigger->is_clock ? perf->attr.sample_period : 0;
    begin->begin.stack_bytes = perf->attr.sample_stack_user;
    begin->begin.samples_system_time |= trigger->with_kernel;
    if (trigger->with_kernel && o->rate)
        err = perf_read_kernel_symbols(self, c);
    if (err || !perf_follows_group(perf))
        return err;
    err = group_open(perf);
    vec_each (fd, &perf->group.samplers)
        python_sampling_attach(&perf->python, *fd);
    return err;
}

static bool samples_on(const struct perf_source *perf, int cpu, struct perf_event_attr *attr)
{
    return attr->sample_period && CPU_ISSET(cpu, &perf->source.request->cpus) &&
           trigger_encode(&perf->trigger, cpu, attr);
}

bool perf_sampler_attr(const struct perf_source *perf, int cpu, struct perf_event_attr *attr)
{
    *attr = perf->attr;
    attr->inherit = attr->disabled = attr->enable_on_exec = 0;
    attr->mmap = attr->mmap2 = attr->build_id = attr->comm = attr->comm_exec = attr->task = 0;
    attr->context_switch = attr->inherit_thread = 0;
    return samples_on(perf, cpu, attr);
}

static int feed_ring(struct perf_source *perf, const struct perf_ring *ring, pid_t tid)
{
    int err;
    do {
        struct perf_event_attr attr = perf->attr;
        /* Where it samples nothing, the event still follows mappings and threads. */
        if (perf->source.set->thread_names || short_tasks_may_use_cgroup(perf) ||
            !samples_on(perf, ring->cpu, &attr))
            attr.freq = attr.sample_period = 0;
        err = perf_ring_feed(ring, &attr, tid, &perf->source.events);
        if (!err && attr.sample_period)
            python_sampling_attach(&perf->python, *vec_last(&perf->source.events));
    } while (err == -EINVAL && perf_attr_downgrade(&perf->attr));
    return err;
}

static int attach_thread(struct source *self, pid_t tid)
{
    struct perf_source *perf = (struct perf_source *)self;
    const struct target *target = &self->request->target;
    struct perf_event_attr doorbell = task_attr(target);
    perf->attr.context_switch = perf_engine_writes_switches(self->set);

    int err = 0;
    for (size_t i = 0; !err && i < perf->rings.count; i++)
        err = feed_ring(perf, &perf->rings.at[i], tid);
    err = err ?: perf_rings_feed(&perf->doorbells, &doorbell, tid, &perf->doorbell_events);
    if (!err && short_tasks_may_use_cgroup(perf))
        err = short_tasks_open(perf, tid);
    if (!err)
        return 0;
    return perf_explain_refusal(target, tid, err) ?: trigger_explain(&perf->trigger, err);
}

/* The CPU time of all processes, by how long our events have run.
 *
 * /proc loses the time of a child whose parent ignores SIGCHLD, but an inherited event adds it to
 * the event that it came from. Reading one interrupts each CPU that it is running on, so that is
 * done only after a process has gone before its clock could be read. */
static uint64_t running_time(void *context)
{
    struct perf_source *perf = context;
    if (!perf->missed_cpu_time)
        return 0;
    perf->missed_cpu_time = false;
    uint64_t sum = 0, values[3];
    vec_each (fd, &perf->source.events)
        if (read(*fd, values, sizeof values) >= (ssize_t)(2 * sizeof *values))
            sum += values[1];
    /* Events count what a hypervisor steals, and CPU clocks do not. */
    uint64_t stolen = machine_stolen_time() - perf->stolen_before;
    return sum > stolen ? sum - stolen : 0;
}

struct listing {
    struct collector *collector;
    struct process *process;
};

static int add_running_thread(void *context, uint32_t tid)
{
    const struct listing *listing = context;
    struct collector *c = listing->collector;
    struct thread *thread = tasks_thread(&c->tasks, listing->process, tid);
    if (thread) {
        coverage_thread_was_running(&c->tasks.coverage, thread);
        proc_thread_name(listing->process->pid, tid, thread->name);
    }
    return c->out.error;
}

void perf_read_running_process(struct collector *c, struct process *process)
{
    proc_visit_threads(process->pid, add_running_thread, &(struct listing){c, process});
    tasks_read_maps(&c->tasks, process, c->out.time);
}

static void add_running_tasks(struct source_set *set, struct collector *c)
{
    struct process *process;
    LIST_FOREACH (process, &c->tasks.processes, link)
        perf_read_running_process(c, process);
    c->tasks.coverage.awaits_clocks = false;

    vec_each (tid, &set->unattached) {
        struct thread *thread = tasks_find_thread(&c->tasks, *tid);
        if (!thread)
            continue;
        tasks_announce(&c->tasks, thread);
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {thread->process->pid, *tid,
                           "out of descriptors: raise the hard `ulimit -n`"});
    }
}

static void start(struct source *self, struct collector *c)
{
    struct perf_source *perf = (struct perf_source *)self;
    struct source_set *set = self->set;
    /* An engine that ran before this one, at another rate, may have left some. */
    coverage_forget_switches(&c->tasks);
    c->tasks.reported = REPORTS_THREADS | REPORTS_MAPPINGS;
    c->tasks.coverage.skips_system_time = !perf->trigger.with_kernel;
    if (!self->request->for_profiles && !set->may_count_twice && !perf_follows_group(perf)) {
        perf->stolen_before = machine_stolen_time();
        c->tasks.least_total = running_time;
        c->tasks.least_total_context = perf;
    }
    if (perf->attr.context_switch && !set->unattached.count) {
        set->switches.rings = &perf->rings;
        set->switches.record_max = perf->attr.sample_stack_user + CALL_CHAIN_ROOM;
        if (perf->python.has_stub)
            set->switches.record_max = MAX(set->switches.record_max, PYTHON_COPY_MAX);
    }

    perf->first_exec_seen = target_was_running(&self->request->target);
    struct process *command = LIST_FIRST(&c->tasks.processes);
    if (perf_follows_group(perf))
        group_start(perf, c);
    else if (perf->first_exec_seen)
        add_running_tasks(set, c);
    else if (command)
        tasks_thread(&c->tasks, command, command->pid);
    python_sampling_update(perf, c);
}

static uint64_t poll_python(struct source *self, struct collector *c, bool all)
{
    (void)all;
    return python_sampling_update((struct perf_source *)self, c);
}

static void forget_duplicates(struct source *self, struct collector *c, struct thread *thread,
                              int cpu)
{
    (void)c, (void)cpu;
    struct perf_source *perf = (struct perf_source *)self;
    perf_forget_duplicates(&perf->duplicates, thread->tid, &perf->rings, 1);
}

static void disable(struct source *self)
{
    struct perf_source *perf = (struct perf_source *)self;
    perf_events_disable(&perf->group.samplers);
    short_tasks_disable(&perf->short_tasks);
    chosen_threads_close(perf);
}

static void stop(struct source *self, struct collector *c)
{
    struct perf_source *perf = (struct perf_source *)self;
    commands_poll(&perf->commands, &c->tasks);

    /* The kernel writes of a loss only with the next record, which may never have come. */
    uint64_t lost = perf_events_count_lost(&self->events) +
                    perf_events_count_lost(&perf->short_tasks.samplers) +
                    perf_events_count_lost(&perf->group.samplers);
    if (lost > perf->lost)
        perf_report_lost(perf, c, lost - perf->lost);
}

static void close_source(struct source *self)
{
    struct perf_source *perf = (struct perf_source *)self;
    self->set->collector->tasks.least_total = NULL;
    perf_events_free(&perf->doorbell_events);
    group_close(&perf->group);
    short_tasks_close(&perf->short_tasks);
    chosen_threads_close(perf);
    perf_rings_close(&perf->rings);
    perf_rings_close(&perf->doorbells);
    python_sampling_close(&perf->python);
    vec_each (cpu, &perf->cpus)
        vec_free(&cpu->python_copy);
    vec_free(&perf->cpus);
    vec_free(&perf->gone);
    map_free(&perf->duplicates.first_event);
    commands_free(&perf->commands);
}

static void close_in_child(struct source *self)
{
    perf_rings_close_in_child(&((struct perf_source *)self)->rings);
}

const struct source_type perf_source = {
    .size = sizeof(struct perf_source),
    .is_wanted = is_wanted,
    .open = open_source,
    .attach_thread = attach_thread,
    .start = start,
    .begin_pass = perf_begin_pass,
    .gather = perf_gather,
    .end_pass = perf_end_pass,
    .poll = poll_python,
    .thread_ended = forget_duplicates,
    .disable = disable,
    .stop = stop,
    .close = close_source,
    .close_in_child = close_in_child,
};
