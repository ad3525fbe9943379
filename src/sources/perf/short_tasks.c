/* Moving a command to a cgroup, and timing short tasks by their switches.
 *
 * The move waits until eight short tasks have ended, and takes some 15 ms, in which short tasks are
 * still rows. The cgroup is ownperf-PID-PID, below our own. No controller is enabled for it, so
 * limits and accounting stay as they were. When the recording ends, the processes that are left go
 * back and the cgroup is removed. If we are killed they stay, and a later recording removes the
 * cgroup once it is empty.
 *
 * The move is not made where the parent cgroup hands controllers down, or has cpu.max, memory.max
 * or memory.high set: runtimes size themselves by those files, and would not find them. It is
 * undone as soon as a process moves itself to another cgroup. The kernel has no conditional move,
 * so a process that begins to move itself in the very microseconds in which we move it can end up
 * in the parent.
 *
 * Switch records begin only after a thread has created a short task, so the first few can share one
 * row. A program that profiles itself gets one row for those that ended in the same quarter second.
 */
#include <sys/ioctl.h>
#include <sys/param.h>

#include "os/sys.h"
#include "sources/perf/source.h"

#define REVIEW_INTERVAL_MAX (50 * NS_PER_MS)
#define RENEWAL_INTERVAL NS_PER_S

enum {
    /* A task is short if it had fewer samples than this: its last, unfinished period then matters.
     */
    SHORT_SAMPLES = 16,
    /* A script that runs a few commands is not worth a cgroup. */
    TASKS_BEFORE_CGROUP = 8,
    TIMED_CREATORS_MAX = 32,
    SWITCH_EVENTS_MAX = 512,
};

bool short_tasks_may_use_cgroup(const struct perf_source *perf)
{
    return !target_was_running(&perf->source.request->target) && !perf->source.set->thread_names &&
           perf->attr.sample_period && perf->trigger.is_clock && perf->trigger.with_kernel;
}

int short_tasks_open(struct perf_source *perf, pid_t command)
{
    struct short_tasks *s = &perf->short_tasks;
    int err = vec_reserve(&s->samplers, 2 * perf->cpus.count);
    if (err)
        return err;
    vec_each (cpu, &perf->cpus) {
        struct perf_event_attr attr;
        if (!perf_sampler_attr(perf, cpu->ring->cpu, &attr))
            continue;
        attr.inherit = attr.disabled = attr.enable_on_exec = 1;
        if ((err = perf_ring_feed(cpu->ring, &attr, command, &s->samplers)))
            return err;
        python_sampling_attach(&perf->python, *vec_last(&s->samplers));
    }
    s->command = command;
    s->inherited_count = s->samplers.count;
    s->state = CGROUP_POSSIBLE;
    return 0;
}

static bool open_cgroup_events(struct perf_source *perf)
{
    struct short_tasks *s = &perf->short_tasks;
    vec_each (cpu, &perf->cpus) {
        struct perf_event_attr attr;
        if (!perf_sampler_attr(perf, cpu->ring->cpu, &attr))
            continue;
        attr.config = PERF_COUNT_SW_CPU_CLOCK;
        attr.disabled = 1;
        int fd = sys_perf_event_open_on_cpu(&attr, s->cgroup.fd, cpu->ring->cpu, -1);
        if (fd < 0)
            return false;
        s->samplers.at[s->samplers.count++] = fd;
        python_sampling_attach(&perf->python, fd);
        if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->ring->fd) ||
            ioctl(fd, PERF_EVENT_IOC_ID, &cpu->cgroup_event_id))
            return false;
    }
    return true;
}

/* False if some process has chosen a cgroup for itself, or cannot be moved. */
static bool gather_processes(const struct short_tasks *s, const struct collector *c)
{
    const struct process *process;
    LIST_FOREACH (process, &c->tasks.processes, link) {
        const struct thread *thread = LIST_FIRST(&process->threads);
        /* The oldest is the likeliest to be there still. */
        while (thread && LIST_NEXT(thread, link))
            thread = LIST_NEXT(thread, link);
        if (thread && !own_cgroup_take(&s->cgroup, thread->tid))
            return false;
    }
    return true;
}

/* Returns the time from which the other set is in charge. Both run for a moment. */
static uint64_t change_samplers(const struct short_tasks *s, bool to_cgroup)
{
    for (size_t i = 0; i < s->samplers.count; i++)
        if ((i >= s->inherited_count) == to_cgroup)
            ioctl(s->samplers.at[i], PERF_EVENT_IOC_ENABLE, 0);
    uint64_t time = clock_now();
    for (size_t i = 0; i < s->samplers.count; i++)
        if ((i >= s->inherited_count) != to_cgroup)
            ioctl(s->samplers.at[i], PERF_EVENT_IOC_DISABLE, 0);
    return time;
}

static void give_up_cgroup(struct short_tasks *s, struct collector *c)
{
    if (s->state == CGROUP_SAMPLES)
        s->cgroup_until = change_samplers(s, false);
    s->state = CGROUP_UNAVAILABLE;
    c->tasks.coverage.samples_short_tasks = false;
    own_cgroup_remove(&s->cgroup);
}

static void enter_cgroup(struct perf_source *perf, struct collector *c)
{
    struct short_tasks *s = &perf->short_tasks;
    if (!own_cgroup_make(&s->cgroup, s->command) || !open_cgroup_events(perf) ||
        !gather_processes(s, c)) {
        give_up_cgroup(s, c);
        return;
    }
    s->cgroup_since = change_samplers(s, true);
    s->cgroup_until = UINT64_MAX;
    s->state = CGROUP_SAMPLES;
    s->review_interval = NS_PER_MS;
}

uint64_t short_tasks_end_pass(struct perf_source *perf, struct collector *c)
{
    struct short_tasks *s = &perf->short_tasks;
    /* After lost records, an ID that we hold may have passed to somebody else's process. */
    if (perf->missed_exits)
        return UINT64_MAX;
    if (s->state == CGROUP_POSSIBLE && s->count >= TASKS_BEFORE_CGROUP) {
        enter_cgroup(perf, c);
        return 0;
    }
    if (s->state != CGROUP_SAMPLES)
        return UINT64_MAX;
    c->tasks.coverage.samples_short_tasks = c->out.time > s->cgroup_since;
    if (c->out.time < s->next_review)
        return s->next_review - c->out.time;

    /* Some were forked while their parents were being moved, and any may have moved itself. */
    if (!gather_processes(s, c))
        give_up_cgroup(s, c);
    s->review_interval = MIN(2 * s->review_interval, REVIEW_INTERVAL_MAX);
    s->next_review = c->out.time + s->review_interval * (1 + c->tasks.by_pid.count / 32);
    return s->next_review - c->out.time;
}

bool short_tasks_keep_sample(const struct short_tasks *s, bool is_of_cgroup, uint64_t time)
{
    return is_of_cgroup == (time >= s->cgroup_since && time < s->cgroup_until);
}

const struct ended_thread *short_tasks_find_ended(const struct short_tasks *s, uint32_t tid,
                                                  int cpu)
{
    for (size_t age = 1; age <= MIN(s->ended_count, ENDED_THREADS_KEPT); age++) {
        const struct ended_thread *ended = &s->ended[(s->ended_count - age) % ENDED_THREADS_KEPT];
        /* In its last moments a thread has no ID. */
        if (tid == UINT32_MAX ? ended->cpu == cpu : ended->tid == tid)
            return ended;
    }
    return NULL;
}

bool short_tasks_take_late_sample(struct perf_source *perf, struct collector *c, uint32_t pid,
                                  uint32_t tid, int cpu, const struct capture *capture)
{
    const struct ended_thread *ended = short_tasks_find_ended(&perf->short_tasks, tid, cpu);
    if (!ended && tid != UINT32_MAX && proc_thread_lives(pid, tid)) {
        /* No record may come of its code or its end. */
        perf->missed_exits = perf->missed_mappings = true;
        return false;
    }
    /* Else it is left to be accounted for as uncovered. */
    if (!ended || !capture->kernel_count)
        return true;

    struct process *process = tasks_process(&c->tasks, ended->pid);
    uint32_t stack = collector_kernel_stack(c, capture);
    EMIT(&c->out, EVENT_THREAD,
         .thread = {process ? process->pid : 0, 0, ended_thread_name(ended, process)});
    EMIT(&c->out, EVENT_SAMPLE, .sample = {0, stack, .weight = capture->weight});
    coverage_count_late(&c->tasks, process, capture->weight);
    return true;
}

static void close_switch_events(struct short_tasks *s)
{
    perf_events_truncate(&s->switch_events, 0);
    map_clear(&s->timed_creators);
}

/* Closing a creator's events would end its descendants' too, so they stay until room is needed. */
static bool make_room(struct perf_source *perf, struct collector *c)
{
    struct short_tasks *s = &perf->short_tasks;
    if (s->timed_creators.count < TIMED_CREATORS_MAX && s->switch_events.count < SWITCH_EVENTS_MAX)
        return true;
    if (c->out.time < s->next_renewal)
        return false;
    s->next_renewal = c->out.time + RENEWAL_INTERVAL;
    close_switch_events(s);
    /* The records that they wrote last are still to be read. */
    perf->source.set->switches.valid_from = clock_now();
    coverage_forget_switches(&c->tasks);
    return true;
}

void short_tasks_time_thread(struct perf_source *perf, struct collector *c, uint32_t tid)
{
    struct short_tasks *s = &perf->short_tasks;
    /* A program that profiles itself must be spared the descriptors. */
    if (!c->tasks.coverage.collector || perf->source.request->target.includes_caller ||
        perf->source.set->switches.have_subscriber || map_get(&s->timed_creators, tid) ||
        !make_room(perf, c))
        return;
    struct perf_event_attr attr = perf_ring_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.sample_type = PERF_SAMPLE_FIELDS;
    attr.inherit = attr.context_switch = attr.sample_id_all = 1;
    attr.disabled = 0;
    /* If that fails, the time is still a row, of the process. */
    if (perf_rings_feed(&perf->rings, &attr, (pid_t)tid, &s->switch_events) != -ESRCH)
        output_failed(&c->out, map_put(&s->timed_creators, tid, 1));
}

void short_tasks_thread_ends(struct perf_source *perf, struct collector *c,
                             const struct thread *thread, int cpu)
{
    struct short_tasks *s = &perf->short_tasks;
    struct ended_thread *ended = &s->ended[s->ended_count++ % ENDED_THREADS_KEPT];
    *ended = (struct ended_thread){thread->process->pid, thread->tid, .cpu = cpu};
    strcpy(ended->name, thread->name);
    strcpy(ended->program, thread->process->name);
    if (thread->sample_count >= SHORT_SAMPLES || cpu < 0)
        return;

    s->count++;
    bool is_unread = !thread->coverage.is_timed && !thread->cpu_time;
    if (is_unread && s->state == CGROUP_UNAVAILABLE &&
        tasks_find_thread(&c->tasks, thread->creator))
        short_tasks_time_thread(perf, c, thread->creator);
}

void short_tasks_disable(struct short_tasks *s)
{
    perf_events_disable(&s->samplers);
    s->state = CGROUP_UNAVAILABLE;
}

void short_tasks_close(struct short_tasks *s)
{
    perf_events_free(&s->samplers);
    perf_events_free(&s->switch_events);
    own_cgroup_remove(&s->cgroup);
    map_free(&s->timed_creators);
}
