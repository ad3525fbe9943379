/* The options for system calls, and opening and closing the events that trace them.
 *
 * Each CPU's ring has 4 MiB, which holds some 20,000 calls. With stacks it has 32 MiB, which holds
 * 1,000, since each takes its full size. Rings are halved until they fit the memlock limit and
 * 256 MiB in all. Without root, the sampling rings leave half of that limit to them. A call is two
 * records, and so is each time that a thread leaves a CPU. Before Linux 6.0, those that are dropped
 * after a ring's last record count as one.
 *
 * Attaching takes two more descriptors for each thread on each CPU, and four with kernel samples.
 * In a program that records itself, the recorder's threads are left out, but not the few dozen
 * calls that starting and stopping make on the calling thread. */
#include "sources/syscalls/source.h"

#include <sys/ioctl.h>
#include <sys/param.h>

#include "os/cpus.h"

enum {
    DEFAULT_KERNEL_RATE = 4999,
    RING_MIN = 64 << 10,
    RING_PLAIN = 4 << 20,        /* some 20,000 calls */
    RING_WITH_STACKS = 32 << 20, /* some 1,000 */
    DEFAULT_STACK_BYTES = 32 << 10,
    STACK_BYTES_MAX = 63 << 10,
    /* A record but for its copy of the stack or its call chain, and one of loss before it. */
    RECORD_MAX = 256 + 8 * REGISTER_COUNT,
};

static int check_options(struct ownperf_recording_options *o)
{
    /* Each of these options turns on the ones that it needs. */
    if (o->kernel_trace_rate && o->kernel_trace <= OWNPERF_KERNEL_TRACE_AUTO)
        o->kernel_trace = OWNPERF_KERNEL_TRACE_SAMPLES;
    if (o->kernel_trace_shift || o->kernel_trace_memory)
        o->kernel_trace = o->kernel_trace ?: OWNPERF_KERNEL_TRACE_AUTO;
    if (o->syscall_min_duration || o->flags & OWNPERF_RECORDING_SYSCALL_STACKS || o->kernel_trace)
        o->syscalls = o->syscalls ?: "*";
    if (!o->syscalls)
        return 0;

    if ((unsigned)o->kernel_trace > OWNPERF_KERNEL_TRACE_PT)
        return fail(EINVAL, "there is no kernel trace number %d", o->kernel_trace);
    if (o->kernel_trace_rate > OWNPERF_RATE_MAX)
        return fail(EINVAL, "the rate of kernel samples must be from 1 to %d Hz, not %u",
                    OWNPERF_RATE_MAX, o->kernel_trace_rate);
    if (o->kernel_trace_rate && o->kernel_trace == OWNPERF_KERNEL_TRACE_PT)
        return fail(EINVAL, "Intel PT has no rate. Use --kernel-trace=samples.");
    if (o->engine != OWNPERF_ENGINE_AUTO && o->engine != OWNPERF_ENGINE_PERF)
        return fail(EINVAL, "only the perf engine traces system calls. Leave out --engine.");
    o->engine = OWNPERF_ENGINE_PERF;
    struct syscall_choice choice;
    return syscall_table_choose(o->syscalls, &choice);
}

static int check_machine(struct ownperf_recording_options *o)
{
    return o->syscalls ? tracefs_check() : 0;
}

static bool is_wanted(const struct recording_request *request)
{
    return request->options.syscalls;
}

static bool samples_kernel(const struct recording_request *request)
{
    return request->options.kernel_trace == OWNPERF_KERNEL_TRACE_SAMPLES;
}

/* Each field of a record costs the program time. IDs are needed only where a thread may have two
 * events for the same, and for records that do not say what they are. */
static bool needs_ids(const struct recording_request *request)
{
    return target_was_running(&request->target) || samples_kernel(request);
}

static int open_rings(struct syscall_source *s)
{
    const struct recording_request *request = s->source.request;
    cpu_set_t online;
    cpus_online(&online);
    uint64_t size =
        request->options.flags & OWNPERF_RECORDING_SYSCALL_STACKS ? RING_WITH_STACKS : RING_PLAIN;
    while (size * CPU_COUNT(&online) > perf_rings_budget(0))
        size /= 2;
    int err;
    while (((err = perf_rings_open(&s->rings, &online, size, size / 8, true)) == -EPERM ||
            err == -ENOMEM) &&
           size > RING_MIN)
        size /= 2;
    if (err == -EPERM)
        return fail(EPERM, "no locked memory is left for the rings of system calls. Raise "
                           "`ulimit -l`, or lower -F.");
    if (err)
        return fail(-err, "cannot map the rings of system calls: %s", strerror(-err));

    vec_each (ring, &s->rings) {
        struct call_ring queue = {
            {call_ring_take}, s, ring, .full_at = UINT64_MAX, .gap_handled_at = UINT64_MAX};
        ring->lacks_ids = !needs_ids(request);
        err = err ?: vec_push(&s->queues, queue);
    }
    return err ?: perf_wake_on_rings(&s->source, &s->rings);
}

static struct perf_event_attr event_attr(const struct recording_request *request, uint32_t type,
                                         uint64_t config, uint64_t fields)
{
    struct perf_event_attr attr = perf_attr_for(&request->target, type, config);
    attr.exclude_kernel = 0;
    attr.sample_id_all = attr.exclude_callchain_user = 1;
    attr.sample_period = 1;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_READ_LOST;
    attr.sample_type =
        PERF_SAMPLE_TID | PERF_SAMPLE_TIME | (needs_ids(request) ? PERF_SAMPLE_ID : 0) | fields;
    return attr;
}

static void add_user_stacks(struct syscall_source *s, uint64_t bytes)
{
    struct perf_event_attr *attr = &s->attrs[CALL_ENTERS];
    uint64_t most = MIN(s->rings.at[0].size / 16, STACK_BYTES_MAX);
    attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->sample_regs_user = PERF_REGISTER_MASK;
    attr->sample_stack_user = MIN(bytes, most) & ~7U;
    s->record_max += attr->sample_stack_user;
}

static void add_kernel_stacks(struct syscall_source *s)
{
    const struct recording_request *request = s->source.request;
    struct perf_event_attr *runs = &s->attrs[KERNEL_RUNS], *waits = &s->attrs[KERNEL_WAITS];
    *runs =
        event_attr(request, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, PERF_SAMPLE_CALLCHAIN);
    runs->exclude_user = 1;
    *waits = *runs;
    waits->config = PERF_COUNT_SW_CONTEXT_SWITCHES;
    runs->sample_period = NS_PER_S / (request->options.kernel_trace_rate ?: DEFAULT_KERNEL_RATE);
    s->event_count = CALL_EVENTS;
    s->record_max += 8 * (KERNEL_FRAMES_MAX + PERF_MAX_CONTEXTS_PER_STACK);
}

static void choose_attrs(struct syscall_source *s)
{
    const struct recording_request *request = s->source.request;
    struct perf_event_attr *enters = &s->attrs[CALL_ENTERS], *returns = &s->attrs[CALL_RETURNS];
    *enters = event_attr(request, PERF_TYPE_TRACEPOINT, s->calls.tracefs.enter_id, PERF_SAMPLE_RAW);
    *returns = event_attr(request, PERF_TYPE_TRACEPOINT, s->calls.tracefs.exit_id, PERF_SAMPLE_RAW);
    returns->context_switch = returns->task = 1;
    s->event_count = CALL_RETURNS + 1;
    s->record_max = RECORD_MAX;
    int80_choose_registers(&s->int80);
    if (s->int80.registers) {
        enters->sample_type |= PERF_SAMPLE_REGS_USER;
        enters->sample_regs_user = s->int80.registers;
    }
    if (request->options.flags & OWNPERF_RECORDING_SYSCALL_STACKS)
        add_user_stacks(s, request->options.stack_bytes ?: DEFAULT_STACK_BYTES);
    if (samples_kernel(request))
        add_kernel_stacks(s);
}

static int open_source(struct source *self, struct collector *c)
{
    struct syscall_source *s = (struct syscall_source *)self;
    const struct ownperf_recording_options *o = &self->request->options;
    s->end = NEVER;
    s->calls.collector = c;
    s->calls.min_duration = o->syscall_min_duration;
    self->set->switches.come_anyway = true;
    int err = tracefs_open(&s->calls.tracefs);
    err = err ?: syscall_table_choose(o->syscalls, &s->calls.choice);
    err = err ?: open_rings(s);
    if (err)
        return err;
    choose_attrs(s);
    return samples_kernel(self->request) ? perf_read_kernel_symbols(self, c) : 0;
}

static int open_event(struct syscall_source *s, enum call_event event, pid_t tid,
                      const struct perf_ring *ring)
{
    struct perf_event_attr *attr = &s->attrs[event];
    int err;
    do
        err = perf_ring_feed(ring, attr, tid, &s->source.events);
    while (err == -EINVAL && perf_attr_downgrade(attr));
    if (err)
        return err;

    int fd = *vec_last(&s->source.events);
    const char *filter = attr->type == PERF_TYPE_TRACEPOINT ? s->calls.choice.filter : "";
    uint64_t id;
    if (ioctl(fd, PERF_EVENT_IOC_ID, &id) ||
        (*filter && ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter)))
        return -errno;
    return map_put(&s->event_by_id, id, event + 1);
}

static int attach_thread(struct source *self, pid_t tid)
{
    struct syscall_source *s = (struct syscall_source *)self;
    int err = 0;
    vec_each (ring, &s->rings)
        for (int event = 0; !err && event < s->event_count; event++)
            err = open_event(s, event, tid, ring);
    if (!err)
        return 0;
    return perf_explain_refusal(&self->request->target, tid, err)
               ?: fail(-err, "cannot trace system calls: perf_event_open: %s", strerror(-err));
}

static void start(struct source *self, struct collector *c)
{
    static const char *const traces[] = {[OWNPERF_KERNEL_TRACE_OFF] = "",
                                         [OWNPERF_KERNEL_TRACE_SAMPLES] = "samples",
                                         [OWNPERF_KERNEL_TRACE_PT] = "pt"};
    const struct ownperf_recording_options *o = &self->request->options;
    EMIT(&c->out, EVENT_SYSCALLS,
         .syscalls = {o->syscalls, o->syscall_min_duration,
                      (o->flags & OWNPERF_RECORDING_SYSCALL_STACKS) != 0, traces[o->kernel_trace],
                      ((struct syscall_source *)self)->attrs[KERNEL_RUNS].sample_period});
}

static void gather(struct source *self, struct collector *c)
{
    (void)c;
    vec_each (r, &((struct syscall_source *)self)->queues) {
        call_ring_refresh(r);
        source_offer(self, &r->queue, perf_ring_next_time(r->ring));
    }
}

static uint64_t end_pass(struct source *self, struct collector *c)
{
    struct syscall_source *s = (struct syscall_source *)self;
    return self->set->is_stopping ? NEVER : stack_holes_end_pass(&s->holes, c);
}

static void thread_ended(struct source *self, struct collector *c, struct thread *thread, int cpu)
{
    struct syscall_source *s = (struct syscall_source *)self;
    /* Our own ring reports it too, but perhaps a moment later. */
    if (cpu >= 0)
        calls_thread_end(&s->calls,
                         &(struct call_place){thread->process->pid, thread->tid, c->out.time, cpu});
    perf_forget_duplicates(&s->duplicates, thread->tid, &s->rings, CALL_EVENTS);
}

static void disable(struct source *self)
{
    ((struct syscall_source *)self)->end = clock_now();
}

static void stop(struct source *self, struct collector *c)
{
    struct syscall_source *s = (struct syscall_source *)self;
    uint64_t lost = perf_events_count_lost(&self->events);
    /* Where the kernel cannot be asked, a ring that was left full lost one at least. */
    if (!(s->attrs[CALL_ENTERS].read_format & PERF_READ_LOST)) {
        lost = s->lost;
        vec_each (r, &s->queues)
            lost += r->full_at == r->ring->tail;
    }
    if (lost > s->lost)
        syscalls_report_lost(s, c, lost - s->lost);
    calls_finish(&s->calls, s->end);
}

static void close_source(struct source *self)
{
    struct syscall_source *s = (struct syscall_source *)self;
    perf_rings_close(&s->rings);
    calls_free(&s->calls);
    int80_free(&s->int80);
    vec_free(&s->queues);
    map_free(&s->event_by_id);
    map_free(&s->duplicates.first_event);
}

static void close_in_child(struct source *self)
{
    perf_rings_close_in_child(&((struct syscall_source *)self)->rings);
}

const struct source_type syscall_source = {
    .size = sizeof(struct syscall_source),
    .check_options = check_options,
    .check_machine = check_machine,
    .is_wanted = is_wanted,
    .open = open_source,
    .attach_thread = attach_thread,
    .start = start,
    .gather = gather,
    .end_pass = end_pass,
    .thread_ended = thread_ended,
    .disable = disable,
    .stop = stop,
    .close = close_source,
    .close_in_child = close_in_child,
};
