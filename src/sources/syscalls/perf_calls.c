/* Opening and closing the events that trace system calls. */
#include <sys/ioctl.h>

#include "base/scope.h"
#include "sources/perf/engine.h"

enum {
    RING_MIN = 64 << 10,
    RING_PLAIN = 4 << 20,        /* some 20,000 calls */
    RING_WITH_STACKS = 32 << 20, /* some 1,000 */
    ALL_RINGS_MAX = 256 << 20,
    DEFAULT_STACK_BYTES = 32 << 10,
    STACK_BYTES_MAX = 63 << 10,
    /* A record but for its copy of the stack or its call chain, and one of loss before it. */
    RECORD_MAX = 256 + 8 * REGISTER_COUNT,
};

/* Each field of a record costs the program time. IDs are needed only where a thread may have two
 * events for the same, and for records that do not say what they are. */
static bool needs_ids(const struct perf_engine *perf)
{
    return perf->request.running ||
           perf->request.options.kernel_trace == OWNPERF_KERNEL_TRACE_SAMPLES;
}

static void close_rings(struct perf_calls *pc)
{
    vec_each (r, &pc->rings)
        perf_ring_close(&r->ring);
    pc->rings.count = 0;
}

static int try_rings(struct perf_engine *perf, uint64_t size)
{
    struct perf_calls *pc = perf->calls;
    int err = vec_reserve(&pc->rings, perf->cpus.count);
    for (size_t i = 0; !err && i < perf->cpus.count; i++) {
        struct call_ring *r = &pc->rings.at[pc->rings.count++];
        *r = (struct call_ring){.full_at = UINT64_MAX, .blind_at = UINT64_MAX};
        err = perf_ring_open(&r->ring, perf->cpus.at[i].ring.cpu, size, size / 8, true);
        r->ring.lacks_ids = !needs_ids(perf);
    }
    if (err)
        close_rings(pc);
    return err;
}

static int open_rings(struct perf_engine *perf)
{
    uint64_t size = perf->request.options.flags & OWNPERF_RECORDING_SYSCALL_STACKS
                        ? RING_WITH_STACKS
                        : RING_PLAIN;
    while (size * perf->cpus.count > ALL_RINGS_MAX)
        size /= 2;
    int err;
    while (((err = try_rings(perf, size)) == -EPERM || err == -ENOMEM) && size > RING_MIN)
        size /= 2;
    if (err == -EPERM)
        return fail(EPERM, "no locked memory is left for the rings of system calls. Raise "
                           "`ulimit -l`, or lower -F.");
    if (err)
        return fail(-err, "cannot map the rings of system calls: %s", strerror(-err));
    vec_each (r, &perf->calls->rings)
        err = err ?: vec_push(&perf->engine.fds, r->ring.fd);
    return err;
}

static struct perf_event_attr source_attr(const struct perf_engine *perf, uint32_t type,
                                          uint64_t config, uint64_t fields)
{
    struct perf_event_attr attr = perf_ring_attr(type, config);
    attr.exclude_kernel = 0;
    attr.sample_id_all = attr.exclude_callchain_user = 1;
    attr.inherit = !perf->request.only_tid;
    attr.disabled = attr.enable_on_exec = !perf->request.running;
    attr.sample_period = 1;
    attr.sample_type =
        PERF_SAMPLE_TID | PERF_SAMPLE_TIME | (needs_ids(perf) ? PERF_SAMPLE_ID : 0) | fields;
    return attr;
}

static void add_user_stacks(struct perf_calls *pc, uint64_t bytes)
{
    struct perf_event_attr *attr = &pc->attrs[SOURCE_ENTER];
    uint64_t most = pc->rings.at[0].ring.size / 16;
    most = most < STACK_BYTES_MAX ? most : STACK_BYTES_MAX;
    attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->sample_regs_user = PERF_REGISTER_MASK;
    attr->sample_stack_user = (bytes < most ? bytes : most) & ~7U;
    pc->record_max += attr->sample_stack_user;
}

static void add_kernel_stacks(struct perf_engine *perf)
{
    struct perf_calls *pc = perf->calls;
    struct perf_event_attr *running = &pc->attrs[SOURCE_KERNEL_RUNNING];
    *running =
        source_attr(perf, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, PERF_SAMPLE_CALLCHAIN);
    running->exclude_user = 1;
    pc->attrs[SOURCE_KERNEL_WAITING] = *running;
    pc->attrs[SOURCE_KERNEL_WAITING].config = PERF_COUNT_SW_CONTEXT_SWITCHES;
    running->sample_period = NS_PER_S / perf->request.options.kernel_trace_rate;
    pc->source_count = CALL_SOURCES;
    pc->record_max += 8 * (KERNEL_FRAMES_MAX + PERF_MAX_CONTEXTS_PER_STACK);
}

static void choose_attrs(struct perf_engine *perf)
{
    const struct ownperf_recording_options *o = &perf->request.options;
    struct perf_calls *pc = perf->calls;
    struct perf_event_attr *returns = &pc->attrs[SOURCE_RETURN];
    *returns = pc->attrs[SOURCE_ENTER] =
        source_attr(perf, PERF_TYPE_TRACEPOINT, pc->calls.tracefs.enter_id, PERF_SAMPLE_RAW);
    returns->config = pc->calls.tracefs.exit_id;
    returns->context_switch = returns->task = 1;
    pc->source_count = SOURCE_RETURN + 1;
    pc->record_max = RECORD_MAX;
    int80_choose_registers(&pc->int80);
    if (pc->int80.registers) {
        pc->attrs[SOURCE_ENTER].sample_type |= PERF_SAMPLE_REGS_USER;
        pc->attrs[SOURCE_ENTER].sample_regs_user = pc->int80.registers;
    }
    if (o->flags & OWNPERF_RECORDING_SYSCALL_STACKS)
        add_user_stacks(pc, o->stack_bytes ?: DEFAULT_STACK_BYTES);
    if (o->kernel_trace == OWNPERF_KERNEL_TRACE_SAMPLES)
        add_kernel_stacks(perf);
}

int perf_calls_open(struct perf_engine *perf, struct collector *c)
{
    struct perf_calls *pc = perf->calls = calloc(1, sizeof *pc);
    if (!pc)
        return fail_memory();
    pc->end = UINT64_MAX;
    pc->calls.collector = c;
    pc->calls.min_duration = perf->request.options.syscall_min_duration;
    pc->calls.observers = &perf->observers;
    int err = tracefs_open(&pc->calls.tracefs)
                  ?: syscall_table_choose(perf->request.options.syscalls, &pc->calls.choice)
                  ?: open_rings(perf);
    if (!err)
        choose_attrs(perf);
    return err;
}

static int open_source(struct perf_engine *perf, enum call_source source, pid_t tid,
                       const struct perf_ring *ring)
{
    struct perf_calls *pc = perf->calls;
    struct perf_event_attr *attr = &pc->attrs[source];
    const char *filter = pc->calls.choice.filter;
    uint64_t id;
    attr->read_format = perf->attr.read_format;
    scoped_fd int fd = perf_ring_feed(ring, attr, tid);
    if (fd < 0)
        return fd;
    if (ioctl(fd, PERF_EVENT_IOC_ID, &id) || (attr->type == PERF_TYPE_TRACEPOINT && *filter &&
                                              ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter)))
        return -errno;
    int err = map_put(&pc->source_by_id, id, source + 1)
                  ?: vec_reserve(&pc->events, pc->events.count + 1);
    if (!err)
        pc->events.at[pc->events.count++] = take_fd(fd);
    return err;
}

int perf_calls_follow(struct perf_engine *perf, pid_t tid)
{
    struct perf_calls *pc = perf->calls;
    size_t before = pc->events.count;
    int err = 0;
    vec_each (r, &pc->rings)
        for (int source = 0; !err && source < pc->source_count; source++)
            err = open_source(perf, source, tid, &r->ring);
    while (err && pc->events.count > before)
        close(pc->events.at[--pc->events.count]);
    return err;
}

void perf_calls_start(struct perf_engine *perf, struct collector *c)
{
    static const char *const traces[] = {[OWNPERF_KERNEL_TRACE_OFF] = "",
                                         [OWNPERF_KERNEL_TRACE_SAMPLES] = "samples",
                                         [OWNPERF_KERNEL_TRACE_PT] = "pt"};
    const struct ownperf_recording_options *o = &perf->request.options;
    EMIT(&c->out, EVENT_SYSCALLS,
         .syscalls = {o->syscalls, o->syscall_min_duration,
                      (o->flags & OWNPERF_RECORDING_SYSCALL_STACKS) != 0, traces[o->kernel_trace],
                      perf->calls->attrs[SOURCE_KERNEL_RUNNING].sample_period});
}

void perf_calls_disable(struct perf_engine *perf)
{
    perf->calls->end = clock_now();
    vec_each (fd, &perf->calls->events)
        ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
}

void perf_calls_stop(struct perf_engine *perf, struct collector *c)
{
    struct perf_calls *pc = perf->calls;
    uint64_t lost = perf_count_lost(perf, pc->events.at, pc->events.count);
    /* Where the kernel cannot be asked, a ring that was left full lost one at least. */
    if (!(perf->attr.read_format & ~(uint64_t)PERF_FORMAT_TOTAL_TIME_RUNNING)) {
        lost = pc->lost;
        vec_each (r, &pc->rings)
            lost += r->full_at == r->ring.tail;
    }
    if (lost > pc->lost)
        perf_calls_report_lost(perf, c, lost - pc->lost);
    calls_finish(&pc->calls, pc->end);
}

void perf_calls_close(struct perf_calls *pc)
{
    if (!pc)
        return;
    vec_each (fd, &pc->events)
        close(*fd);
    close_rings(pc);
    calls_free(&pc->calls);
    int80_free(&pc->int80);
    vec_free(&pc->rings);
    vec_free(&pc->events);
    map_free(&pc->source_by_id);
    free(pc);
}
