/* Opening and closing the perf engine: a ring for each CPU, and inherited events that feed it. */
#include "sources/perf/engine.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/scope.h"
#include "base/shortage.h"
#include "os/cpus.h"
#include "os/perf_access.h"
#include "os/sys.h"
#include "sources/perf/self.h"
#include "sources/pt/observer.h"
#include "sources/wall/switches.h"

enum {
    RING_MIN = 16 << 10,
    RING_MAX = 8 << 20,
    ALL_RINGS_MAX = 64 << 20,
    STACK_MAX = 64 << 10,                      /* a whole record must be smaller */
    FORMAT_LOST = 1 << 4,                      /* PERF_FORMAT_LOST, since Linux 6.0 */
    SAMPLE_OVERHEAD = 80 + 8 * REGISTER_COUNT, /* without the call chain, whose length varies */
    SPARE_DESCRIPTORS = 16,
};

static void close_rings(struct perf_engine *perf)
{
    vec_each (cpu, &perf->cpus) {
        perf_ring_close(&cpu->ring);
        perf_ring_close(&cpu->doorbell);
    }
    perf->cpus.count = 0;
}

static int try_rings(struct perf_engine *perf, const cpu_set_t *online, uint64_t size)
{
    /* Waking costs the collector more than a few dozen samples do, so where half a ring still
     * lasts some 30 ms, it is left until then. */
    uint64_t watermark =
        size / 2 >= (uint64_t)perf->request.options.rate * STACK_MAX / 32 ? size / 2 : size / 4;
    /* Always on, it is left until the last 60 ms. */
    if (size / 4 >= (uint64_t)perf->request.options.rate * STACK_MAX / 16 &&
        perf->request.options.flags & OWNPERF_RECORDING_METRICS && !perf->request.options.syscalls)
        watermark = size / 4 * 3;
    int err = vec_reserve(&perf->cpus, (size_t)CPU_COUNT(online));
    for (int i = 0; !err && i < CPU_SETSIZE; i++) {
        if (!CPU_ISSET(i, online))
            continue;
        struct perf_cpu *cpu = &perf->cpus.at[perf->cpus.count++];
        *cpu = (struct perf_cpu){0};
        err = perf_ring_open(&cpu->ring, i, size, watermark, true);
        if (!err && !perf->request.running)
            err = perf_ring_open(&cpu->doorbell, i, getpagesize(), 1, false);
    }
    if (err)
        close_rings(perf);
    return err;
}

/* Where locked memory is limited, half of it is left for the rings of system calls. */
static uint64_t largest_ring(const struct perf_engine *perf, int cpus)
{
    struct rlimit limit;
    long free_kib = 0;
    if (!perf->request.options.syscalls || !geteuid() || getrlimit(RLIMIT_MEMLOCK, &limit) ||
        limit.rlim_cur / cpus > 2 * (uint64_t)RING_MAX)
        return RING_MAX;
    sys_read_long("/proc/sys/kernel/perf_event_mlock_kb", &free_kib);
    return (limit.rlim_cur / cpus + 1024 * free_kib) / 2;
}

/* The limit is shared with this user's other profilers, so only trying tells what fits. */
static int open_rings(struct perf_engine *perf)
{
    cpu_set_t online;
    cpus_online(&online);
    uint64_t size = 256 << 10, wanted = (uint64_t)perf->request.options.rate * STACK_MAX / 16;
    if (perf->request.options.flags & OWNPERF_RECORDING_METRICS && wanted < RING_MAX / 4)
        wanted = MIN(wanted * 16 * ALWAYS_ON_INTERVAL / NS_PER_S, RING_MAX / 4);
    uint64_t most = largest_ring(perf, CPU_COUNT(&online));
    while (size < wanted && 2 * size <= most && 2 * size * CPU_COUNT(&online) <= ALL_RINGS_MAX)
        size *= 2;

    int err;
    while (((err = try_rings(perf, &online, size)) == -EPERM || err == -ENOMEM) &&
           size > RING_MIN && size > (uint64_t)getpagesize())
        size /= 2;
    if (err == -EPERM)
        return fail(EACCES, "no locked memory is left for perf's rings; see ulimit -l");
    return err ? fail(-err, "cannot map perf's rings: %s", strerror(-err)) : 0;
}

/* A sample takes this much of the ring however little of it the stack uses. */
static uint32_t choose_stack_bytes(const struct perf_engine *perf)
{
    const struct ownperf_recording_options *options = &perf->request.options;
    uint64_t ring = perf->cpus.at[0].ring.size, bytes = options->stack_bytes;
    if (!bytes)
        bytes = ring >= (uint64_t)options->rate * STACK_MAX / 32 ? STACK_MAX : 32 << 10;
    if (bytes > ring / 4)
        bytes = ring / 4;

    /* Trimmed so that a ring full of samples still has most of one's room for news of mappings. */
    uint64_t samples = (ring + bytes - 1) / bytes;
    return (4 * ring / (4 * samples + 3) - SAMPLE_OVERHEAD) & ~7U;
}

static struct perf_event_attr follower_attr(const struct perf_engine *perf)
{
    struct perf_event_attr attr = perf_ring_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.comm = attr.task = 1;
    attr.inherit = !perf->request.only_tid;
    attr.enable_on_exec = !perf->request.running;
    return attr;
}

static void choose_attr(struct perf_engine *perf)
{
    struct perf_event_attr *attr = &perf->attr;
    uint32_t rate = perf->request.options.rate;
    *attr = follower_attr(perf);
    attr->mmap = attr->mmap2 = attr->comm_exec = attr->sample_id_all = attr->build_id = 1;
    attr->sample_type = PERF_SAMPLE_FIELDS;
    attr->read_format = PERF_FORMAT_TOTAL_TIME_RUNNING | FORMAT_LOST;
    attr->inherit_thread = perf->request.for_profiles;
    attr->context_switch =
        perf->observers.peek_at_switches || (perf->observers.want_switches && !perf->calls);
    /* Never enabled later, so that what threads inherit during attaching is live too. */
    attr->disabled = !perf->request.running;
    if (!rate)
        return;

    attr->sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->exclude_callchain_kernel = !perf->trigger.with_kernel;
    attr->sample_regs_user = PERF_REGISTER_MASK;
    attr->sample_stack_user = choose_stack_bytes(perf);
    /* Frequency mode would restart the tick on nohz_full cores. */
    attr->freq = !perf->trigger.is_clock;
    attr->sample_period = attr->freq ? rate : NS_PER_S / rate;
}

static bool samples_on(const struct perf_engine *perf, int cpu, struct perf_event_attr *attr)
{
    return attr->sample_period && CPU_ISSET(cpu, &perf->request.cpus) &&
           trigger_encode(&perf->trigger, cpu, attr);
}

bool perf_sampler_attr(const struct perf_engine *perf, int cpu, struct perf_event_attr *attr)
{
    *attr = perf->attr;
    attr->inherit = attr->disabled = attr->enable_on_exec = 0;
    attr->mmap = attr->mmap2 = attr->build_id = attr->comm = attr->comm_exec = attr->task = 0;
    attr->context_switch = attr->inherit_thread = 0;
    return samples_on(perf, cpu, attr);
}

int perf_open_for_thread(const struct perf_engine *perf, pid_t tid, const struct perf_ring *ring)
{
    struct perf_event_attr attr;
    return perf_sampler_attr(perf, ring->cpu, &attr) ? perf_ring_feed(ring, &attr, tid) : -ENODEV;
}

static int open_sampling(struct perf_engine *perf, pid_t tid, const struct perf_ring *ring)
{
    for (;;) {
        struct perf_event_attr attr = perf->attr;
        /* Where nothing is sampled, the dummy still follows mappings and threads. */
        if (perf->threads || short_tasks_may_use_cgroup(perf) ||
            !samples_on(perf, ring->cpu, &attr))
            attr.freq = attr.sample_period = 0;

        int fd = perf_ring_feed(ring, &attr, tid);
        if (fd == -EINVAL && perf->attr.read_format & FORMAT_LOST)
            perf->attr.read_format &= ~(uint64_t)FORMAT_LOST;
        else if (fd == -EINVAL && perf->attr.inherit_thread) /* since Linux 5.13 */
            perf->attr.inherit_thread = 0;
        else if (fd == -EINVAL && perf->attr.build_id) /* since Linux 5.12 */
            perf->attr.build_id = 0;
        else
            return fd;
    }
}

/* On every CPU or on none. */
static int follow_thread(struct perf_engine *perf, pid_t tid)
{
    size_t before = perf->events.count;
    int fd = vec_reserve(&perf->events, before + perf->cpus.count);
    for (size_t i = 0; fd >= 0 && i < perf->cpus.count; i++)
        if ((fd = open_sampling(perf, tid, &perf->cpus.at[i].ring)) >= 0)
            perf->events.at[perf->events.count++] = fd;
    if (fd >= 0 && perf->calls)
        fd = perf_calls_follow(perf, tid);
    while (fd < 0 && perf->events.count > before)
        close(perf->events.at[--perf->events.count]);
    return fd < 0 ? fd : 0;
}

static int follow_child(struct perf_engine *perf)
{
    struct perf_event_attr attr = follower_attr(perf);
    int fd = follow_thread(perf, perf->request.pid)
                 ?: vec_reserve(&perf->doorbell_events, perf->cpus.count);
    for (size_t i = 0; fd >= 0 && i < perf->cpus.count; i++)
        if ((fd = perf_ring_feed(&perf->cpus.at[i].doorbell, &attr, perf->request.pid)) >= 0)
            perf->doorbell_events.at[perf->doorbell_events.count++] = fd;
    if (fd >= 0 && short_tasks_may_use_cgroup(perf))
        fd = short_tasks_open(perf);
    return fd < 0 ? fd : 0;
}

struct attaching {
    struct perf_engine *perf;
    struct map seen;
};

static int attach_thread(void *context, uint32_t tid)
{
    struct attaching *a = context;
    uint32_t only = a->perf->request.only_tid;
    if (map_get(&a->seen, tid) || (only && tid != only))
        return 0;
    int err = map_put(&a->seen, tid, 1) ?: follow_thread(a->perf, (pid_t)tid);
    if (err == -EMFILE || err == -ENFILE)
        return vec_push(&a->perf->left_out, tid);
    return err == -ESRCH ? 0 : err;
}

static int follow_running(struct perf_engine *perf)
{
    /* Held meanwhile, so that the collector will still be able to open files. */
    int spare[SPARE_DESCRIPTORS];
    for (size_t i = 0; i < COUNT_OF(spare); i++)
        spare[i] = fcntl(perf->cpus.at[0].ring.fd, F_DUPFD_CLOEXEC, 0);

    /* A thread not yet followed may start another, so go round until none is new. */
    struct attaching a = {.perf = perf};
    int err = 0;
    shortage_take();
    for (size_t round = 0, before = SIZE_MAX; !err && a.seen.count != before && round < 8;
         round++) {
        before = a.seen.count;
        err = proc_visit_threads(perf->request.pid, attach_thread, &a);
        perf->may_count_twice |= round && a.seen.count != before;
    }
    map_free(&a.seen);

    for (size_t i = 0; i < COUNT_OF(spare); i++)
        scope_close(&spare[i]);
    /* Once threads are followed, it is they that have used up the descriptors. */
    int shortage = shortage_take();
    if (!err && (shortage == ENOMEM || !perf->events.count))
        err = -shortage;
    return err ?: perf->events.count ? 0 : perf->left_out.count ? -EMFILE : -ESRCH;
}

static int explain(const struct perf_engine *perf, int code)
{
    pid_t pid = perf->request.pid;
    if (code == -ESRCH)
        return fail(ESRCH, "there is no process %d", pid);
    if (code == -EMFILE)
        return fail(EMFILE, "too few descriptors to sample on every CPU. Raise `ulimit -n`.");
    if ((code == -EACCES || code == -EPERM) && perf->request.running)
        return fail(EPERM,
                    "cannot attach to process %d: it is another user's, or has made itself "
                    "non-dumpable. Run as that user or as root.",
                    pid);
    if (perf->calls && !perf->request.options.event)
        return fail(-code, "cannot trace system calls: perf_event_open: %s", strerror(-code));
    return trigger_explain(&perf->trigger, code);
}

static int name_thread(void *context, uint32_t tid)
{
    struct collector *c = context;
    struct process *process = LIST_FIRST(&c->tasks.processes);
    struct thread *thread = tasks_thread(&c->tasks, process, tid);
    if (thread) {
        coverage_thread_was_running(&c->tasks.coverage, thread);
        proc_thread_name(process->pid, tid, thread->name);
    }
    return c->out.error;
}

static void start(struct engine *self, struct collector *c)
{
    struct perf_engine *perf = (struct perf_engine *)self;
    struct process *process = tasks_process(&c->tasks, perf->request.pid);
    perf_offer_running_time(perf, &c->tasks);
    /* An engine that ran before this one, at another rate, may have left some. */
    coverage_forget_switches(&c->tasks);
    c->tasks.coverage.engine_knows_threads = true;
    c->tasks.coverage.skips_system_time = !perf->trigger.with_kernel;
    if (perf->system_timer) {
        perf->system_timer->begin.time = self->begin.time;
        perf->system_timer->start(perf->system_timer, c);
    }
    if (perf->calls)
        perf_calls_start(perf, c);
    if (process && !perf->request.running)
        perf_thread_of(perf, c, process->pid, process->pid);
    if (!perf->request.running || !process)
        return;

    perf->first_exec_seen = true;
    proc_visit_threads(process->pid, name_thread, c);
    c->tasks.coverage.awaits_clocks = false;
    struct thread *each;
    LIST_FOREACH (each, &process->threads, link)
        observers_meet(&perf->observers, c, each);
    tasks_read_maps(&c->tasks, process, c->out.time);
    vec_each (tid, &perf->left_out) {
        struct thread *thread = tasks_find_thread(&c->tasks, *tid);
        if (thread)
            tasks_announce(&c->tasks, thread);
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {process->pid, *tid, "out of descriptors: raise the hard `ulimit -n`"});
    }
}

uint64_t perf_count_lost(const struct perf_engine *perf, const int *events, size_t count)
{
    uint64_t lost = 0, values[3];
    for (size_t i = 0; perf->attr.read_format & FORMAT_LOST && i < count; i++)
        if (read(events[i], values, sizeof values) == sizeof values)
            lost += values[2];
    return lost;
}

static void stop(struct engine *self, struct collector *c)
{
    struct perf_engine *perf = (struct perf_engine *)self;
    if (perf->calls)
        perf_calls_disable(perf);
    vec_each (fd, &perf->events)
        ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
    short_tasks_stop(&perf->short_tasks);
    perf_threads_forget(perf);
    perf->is_stopping = true;
    perf_drain(self, c);
    commands_poll(&perf->commands, &c->tasks);

    /* The kernel writes of a loss only with the next record, which may never have come. */
    uint64_t lost = perf_count_lost(perf, perf->events.at, perf->events.count);
    lost += perf_count_lost(perf, perf->short_tasks.samplers.at, perf->short_tasks.samplers.count);
    if (lost > perf->lost)
        perf_report_lost(perf, c, lost - perf->lost);
    if (perf->calls)
        perf_calls_stop(perf, c);
    OBSERVE(&perf->observers, stop, c);
}

static void close_engine(struct engine *self)
{
    struct perf_engine *perf = (struct perf_engine *)self;
    vec_each (fd, &perf->events)
        close(*fd);
    vec_each (fd, &perf->doorbell_events)
        close(*fd);
    short_tasks_close(&perf->short_tasks);
    if (perf->system_timer)
        perf->system_timer->close(perf->system_timer);
    perf_threads_forget(perf);
    observers_close(&perf->observers);
    perf_calls_close(perf->calls);
    close_rings(perf);
    vec_free(&perf->merge);
    patterns_free(perf->threads);
    vec_free(&perf->chosen);
    map_free(&perf->chosen_by_tid);
    vec_free(&perf->events);
    vec_free(&perf->doorbell_events);
    vec_free(&perf->cpus);
    vec_free(&perf->left_out);
    vec_free(&self->fds);
    map_free(&perf->event_by_thread_and_cpu);
    commands_free(&perf->commands);
    free(perf);
}

/* The sources that follow this engine's threads and calls. */
static int open_observers(struct perf_engine *perf, struct collector *collector)
{
    int err = perf->request.options.syscalls ? perf_calls_open(perf, collector) : 0;
    err = err ?: pt_observe(perf);
    err = err ?: switches_observe(perf);
    return err;
}

static bool names_kernel_code(const struct perf_engine *perf)
{
    return (perf->trigger.with_kernel && perf->attr.sample_period) ||
           perf->request.options.kernel_trace == OWNPERF_KERNEL_TRACE_SAMPLES;
}

static int set_up(struct perf_engine *perf, struct collector *collector)
{
    int err = trigger_parse(perf->request.options.event, &perf->trigger) ?: open_rings(perf);
    const char *threads = perf->request.options.threads;
    if (err || (threads && (err = patterns_parse(threads, &perf->threads))))
        return err;
    if (threads)
        perf->engine.drain = perf_threads_drain;
    if ((err = vec_reserve(&perf->merge, 2 * perf->cpus.count) ?: open_observers(perf, collector)))
        return err;
    choose_attr(perf);
    /* This takes longer than a ring lasts, so it cannot wait for the first sample. */
    if (names_kernel_code(perf) && !perf->request.for_profiles &&
        (err = kernel_symbols_read(&collector->frames.kernel)))
        return err;
    if ((err = perf->request.running ? follow_running(perf) : follow_child(perf)))
        return explain(perf, err);

    vec_each (cpu, &perf->cpus)
        if ((err = vec_push(&perf->engine.fds, cpu->ring.fd)) ||
            (cpu->doorbell.page && (err = vec_push(&perf->engine.fds, cpu->doorbell.fd))))
            return err;

    bool is_clock = perf->trigger.is_clock;
    perf->engine.begin = (struct event){
        EVENT_BEGIN,
        .begin = {"perf", perf->trigger.event.name, is_clock ? UNIT_NANOSECONDS : "count",
                  perf->request.options.rate, is_clock ? perf->attr.sample_period : 0,
                  perf->attr.sample_stack_user, perf->trigger.with_kernel}};
    return 0;
}

int perf_engine_open(const struct engine_request *request, struct collector *collector,
                     struct engine **engine)
{
    int err = perf_probe(false);
    if (err)
        return fail(EACCES, "%s", perf_denial(err).cause);

    struct perf_engine *perf = calloc(1, sizeof *perf);
    if (!perf)
        return fail_memory();
    perf->engine =
        (struct engine){.start = start, .drain = perf_drain, .stop = stop, .close = close_engine};
    perf->engine.forsake = perf_forsake;
    perf->request = *request;
    perf->is_of_self = request->pid == getpid();
    if ((err = set_up(perf, collector)))
        close_engine(&perf->engine);
    else
        *engine = &perf->engine;
    return err;
}
