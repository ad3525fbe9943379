#include <sys/ioctl.h>

#include "agent/channel/protocol.h"
#include "base/scope.h"
#include "os/sys.h"
#include "sources/perf/source.h"

#define SEARCH_INTERVAL (30 * NS_PER_S)
#define READ_AHEAD_TIME (2 * NS_PER_MS)

/* Samples that belong to no process that we can name come under these. */
#define INTERRUPTS_NAME "[interrupts]"
#define HIDDEN_NAME "[other PID ns]"
#define ENDED_NAME "[ended]"

enum {
    TOP_CGROUP_ID = 1,
    IDLE_CHAINS_MAX = 4096,
    CHAIN_IDLES = 1,
    CHAIN_SERVES_INTERRUPT = 2,
};

static const struct cpu_scope *scope_of(const struct perf_source *perf)
{
    return &perf->source.request->target.selection.scope;
}

/* Opening */

static int open_event(const struct perf_source *perf, const struct perf_ring *ring,
                      struct perf_event_attr *attr, struct perf_events *events)
{
    scoped_fd int fd = sys_perf_event_open_on_cpu(attr, scope_of(perf)->fd, ring->cpu, -1);
    if (fd < 0)
        return fd;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd))
        return -errno;
    int err = vec_reserve(events, events->count + 1);
    if (!err)
        events->at[events->count++] = take_fd(fd);
    return err;
}

static int open_reporter(struct perf_source *perf, const struct perf_ring *ring)
{
    int err;
    do {
        struct perf_event_attr attr = perf->attr;
        attr.freq = attr.sample_period = 0;
        err = open_event(perf, ring, &attr, &perf->source.events);
    } while (err == -EINVAL && perf_attr_downgrade(&perf->attr));
    return err;
}

static int open_sampler(struct perf_source *perf, const struct perf_ring *ring)
{
    struct group *group = &perf->group;
    struct perf_event_attr attr;
    if (!perf_sampler_attr(perf, ring->cpu, &attr))
        return 0;
    attr.disabled = 1;
    if (perf->trigger.is_clock)
        attr.config = PERF_COUNT_SW_CPU_CLOCK;
    if (group->samples_name_cgroup) {
        attr.sample_type |= PERF_SAMPLE_CGROUP;
        int err = open_event(perf, ring, &attr, &group->samplers);
        if (err != -EINVAL || group->samplers.count)
            return err;
        attr.sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;
        group->samples_name_cgroup = false;
    }
    return open_event(perf, ring, &attr, &group->samplers);
}

int group_open(struct perf_source *perf)
{
    int err = 0;
    perf->group.samples_name_cgroup = true;
    for (size_t i = 0; !err && i < perf->rings.count; i++) {
        err = open_reporter(perf, &perf->rings.at[i]);
        if (!err)
            err = open_sampler(perf, &perf->rings.at[i]);
    }
    if (err == -EMFILE || err == -ENFILE)
        return fail(EMFILE, TOO_FEW_DESCRIPTORS);
    return err ? trigger_explain(&perf->trigger, err) : 0;
}

/* Processes */

/* /proc adds the present job to a kernel worker's name, which makes that too long for others. */
static bool read_name(uint32_t pid, char name[PROC_NAME_SIZE])
{
    if (proc_thread_name(pid, pid, name))
        return true;
    if (proc_read(pid, PROC_WHOLE, "comm", name, PROC_NAME_SIZE) <= 0)
        return false;
    if (!strncmp(name, "kworker/", strlen("kworker/")))
        name[strcspn(name, "+-")] = '\0';
    return true;
}

void group_adopt(struct collector *c, uint32_t pid)
{
    char name[PROC_NAME_SIZE], arguments[COMMAND_MAX + 1];
    if (tasks_process(&c->tasks, pid))
        return;
    struct proc_stat stat = {0};
    proc_read_stat(pid, PROC_WHOLE, &stat);
    struct process *process = tasks_fork(&c->tasks, pid, stat.parent);
    if (!process)
        return;
    tasks_count_from_now(process);
    tasks_exec(&c->tasks, process, read_name(pid, name) ? name : ENDED_NAME);
    ssize_t size = proc_command(pid, arguments, sizeof arguments);
    tasks_command(&c->tasks, pid, arguments, size > 0 ? size : 0);
    perf_read_running_process(c, process);
}

static int note_listed(void *group, uint32_t pid)
{
    return vec_push(&((struct group *)group)->unread, pid);
}

void group_start(struct perf_source *perf, struct collector *c)
{
    int err = cpu_scope_visit_processes(scope_of(perf), note_listed, &perf->group);
    output_failed(&c->out, fail_reading(err, "the list of processes"));
    vec_each (fd, &perf->group.samplers)
        if (ioctl(*fd, PERF_EVENT_IOC_ENABLE, 0))
            output_failed(&c->out, fail_errno("cannot start sampling"));
    perf->group.next_search = c->out.time + SEARCH_INTERVAL;
}

/* A process that wakes, works and ends between two passes has no maps left to read by its first
 * record. So those that were there at the start are read ahead. Thousands take longer than a ring
 * lasts, hence a few in each pass. Kernel threads have no maps, and most of them never run. */
static void read_ahead(struct group *group, struct collector *c)
{
    for (uint64_t end = clock_now() + READ_AHEAD_TIME;
         group->next_unread < group->unread.count && clock_now() < end;) {
        uint32_t pid = group->unread.at[group->next_unread++];
        struct proc_stat stat;
        if (!proc_read_stat(pid, PROC_WHOLE, &stat) && !stat.is_exiting && !stat.is_kernel_thread)
            group_adopt(c, pid);
    }
}

uint64_t group_end_pass(struct perf_source *perf, struct collector *c)
{
    struct group *group = &perf->group;
    if (scope_of(perf)->kind == SCOPE_CGROUP && c->out.time >= group->next_search) {
        group->next_search = c->out.time + SEARCH_INTERVAL;
        perf->missed_exits = true;
    }
    if (group->next_unread == group->unread.count)
        return NEVER;
    read_ahead(group, c);
    return 0;
}

/* Samples */

/* Hard interrupts cannot be interrupted by a timer, so most such samples are in soft ones. */
static bool is_interrupt_code(const char *function)
{
    static const char *const parts[] = {"softirq", "irq_exit",      "handle_irq", "sysvec_",
                                        "do_IRQ",  "_interrupt",    "el1_irq",    "el1h_64_irq",
                                        "exc_nmi", "flush_smp_call"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strstr(function, parts[i]))
            return true;
    return false;
}

/* Interrupts on an idle CPU run on the stack of its idle task. */
static bool serves_interrupt(struct group *group, struct collector *c,
                             const struct capture *capture)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < capture->kernel_count; i++)
        hash = (hash ^ hash >> 32 ^ capture->kernel[i]) * UINT64_C(0x9e3779b97f4a7c15);
    uint64_t doing = map_get(&group->idle_chains, hash);
    if (doing)
        return doing == CHAIN_SERVES_INTERRUPT;

    doing = CHAIN_IDLES;
    for (size_t i = 0; i < capture->kernel_count; i++) {
        if (capture->kernel[i] >= PERF_CONTEXT_MAX)
            continue;
        const struct symbol *symbol = kernel_symbols_find(&c->frames.kernel, capture->kernel[i]);
        if (symbol && is_interrupt_code(symbol->name))
            doing = CHAIN_SERVES_INTERRUPT;
    }
    if (group->idle_chains.count >= IDLE_CHAINS_MAX)
        map_clear(&group->idle_chains);
    output_failed(&c->out, map_put(&group->idle_chains, hash, doing));
    return doing == CHAIN_SERVES_INTERRUPT;
}

/* For a sample that has no live thread. `process` is NULL if it has none of those either. */
static void emit_without_thread(struct collector *c, struct process *process, const char *name,
                                const char *labels, const struct capture *capture)
{
    uint32_t stack = collector_kernel_stack(c, capture);
    EMIT(&c->out, EVENT_THREAD, .thread = {process ? process->pid : 0, 0, name});
    EMIT(&c->out, EVENT_SAMPLE, .sample = {0, stack, capture->weight, .labels = labels});
    coverage_count_late(&c->tasks, process, capture->weight);
}

static bool is_cgroup_label(const char *label)
{
    return !strncmp(label, "cgroup=", 7) || !strncmp(label, "unit=", 5) ||
           !strncmp(label, "container=", 10);
}

/* A program's own label with one of our keys would charge its time to another, so it is left out.
 */
static void join_labels(char *joined, const char *of_cgroup, const char *own)
{
    char *end = stpcpy(joined, of_cgroup);
    for (size_t length; *own; own += length + (own[length] == '\n')) {
        length = strcspn(own, "\n");
        if (!is_cgroup_label(own))
            end = mempcpy(stpcpy(end, end > joined ? "\n" : ""), own, length);
    }
    *end = '\0';
}

static void emit_of_thread(struct perf_source *perf, struct collector *c, const char *labels,
                           const struct capture *capture)
{
    struct thread *thread = capture->thread;
    thread->process->was_sampled = true;
    thread->is_in_exec &= !capture->stack.size;
    /* A kernel thread has no user mode, and an exec has given up its old one. */
    bool has_user_stack = (capture->registers && !thread->is_in_exec) || !capture->kernel_count;
    uint32_t stack =
        has_user_stack ? collector_stack(c, capture) : collector_kernel_stack(c, capture);

    char joined[OWNPERF_LABEL_BYTES_MAX + 1 + CGROUP_LABELS_MAX];
    const char *own = thread->process->followers ? providers_labels(c, thread) : NULL;
    if (own && *own) {
        join_labels(joined, labels, own);
        labels = joined;
    }
    thread->last_stack = stack;
    c->last_weight = capture->weight;
    tasks_announce(&c->tasks, thread);
    coverage_count(&c->tasks, thread, capture->weight);
    EMIT(&c->out, EVENT_SAMPLE,
         .sample = {thread->tid, stack, capture->weight, .labels = labels,
                    .inferred = has_user_stack && c->unwound.inferred});
    if (has_user_stack && (c->unwound.unread_frame_end || thread->process->stacks_to_read))
        stack_holes_fill(&perf->holes, c, capture);
}

/* Old kernels give no cgroup in a sample. And until some controller has been enabled or mounted, a
 * kernel gives the top one for every task. */
static const char *labels_of(struct perf_source *perf, struct collector *c, uint64_t cgroup,
                             struct process *process, uint32_t tid)
{
    if (cgroup <= TOP_CGROUP_ID && process) {
        if (!process->was_sampled)
            process->cgroup_id =
                cpu_scope_cgroup_of(scope_of(perf), (pid_t)process->pid) ?: process->cgroup_id;
        cgroup = process->cgroup_id ?: cgroup;
    }
    return cgroup_labels_of(&perf->group.labels, scope_of(perf), cgroup, tid, &c->out);
}

void group_take_sample(struct perf_source *perf, struct collector *c, const struct record_id *who,
                       int cpu, uint64_t cgroup, struct capture *capture)
{
    /* The kernel gives 0 for the idle task, and for any task that our PID namespace hides. */
    if (!who->pid) {
        if (capture->registers)
            emit_without_thread(c, NULL, HIDDEN_NAME, labels_of(perf, c, cgroup, NULL, 0), capture);
        else if (serves_interrupt(&perf->group, c, capture))
            emit_without_thread(c, NULL, INTERRUPTS_NAME, NULL, capture);
        return;
    }
    /* A thread runs on for a while after its end is reported. */
    if (!tasks_find_thread(&c->tasks, who->tid)) {
        const struct ended_thread *ended =
            short_tasks_find_ended(&perf->short_tasks, who->tid, cpu);
        if (ended || who->tid == UINT32_MAX) {
            struct process *process = ended ? tasks_process(&c->tasks, ended->pid) : NULL;
            emit_without_thread(c, process, ended ? ended_thread_name(ended, process) : ENDED_NAME,
                                labels_of(perf, c, cgroup, process, who->tid), capture);
            return;
        }
        /* If it has gone, no record may come of its end. */
        perf->missed_exits |= !proc_thread_lives(who->pid, who->tid);
    }
    capture->thread = perf_find_thread(perf, c, who->pid, who->tid);
    if (capture->thread)
        emit_of_thread(perf, c, labels_of(perf, c, cgroup, capture->thread->process, who->tid),
                       capture);
}

void group_close(struct group *group)
{
    perf_events_free(&group->samplers);
    cgroup_labels_free(&group->labels);
    map_free(&group->idle_chains);
    vec_free(&group->unread);
}
