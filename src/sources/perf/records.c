/* Reading the records of the perf engine's sampling rings. */
#include <limits.h>

#include "sources/perf/source.h"

enum {
    MAPPING_RECORD_MAX = PATH_MAX + 128, /* the largest record other than a sample */
};

struct task_body {
    uint32_t pid, parent_pid, tid, parent_tid;
};

struct mapping_body {
    uint32_t pid, tid;
    uint64_t start, length, offset;
    union {
        struct {
            uint32_t major, minor;
            uint64_t inode, generation;
        };
        struct {
            uint8_t build_id_size, reserved[3], build_id[20];
        };
    };
    uint32_t protection, flags;
};

struct thread *perf_find_thread(struct perf_source *perf, struct collector *c, uint32_t pid,
                                uint32_t tid)
{
    /* The kernel gives 0 for a task that our PID namespace hides. */
    if (!pid)
        return NULL;
    if (perf_follows_group(perf))
        group_adopt(c, pid);
    return perf_thread_of(&perf->source, c, pid, tid);
}

/* The old program is gone and the new one has not begun, so there are no user frames to miss. */
static void take_sample_of_exec(struct collector *c, const struct capture *capture)
{
    uint32_t stack = collector_kernel_stack(c, capture);
    tasks_announce(&c->tasks, capture->thread);
    coverage_count(&c->tasks, capture->thread, capture->weight);
    EMIT(&c->out, EVENT_SAMPLE, .sample = {capture->thread->tid, stack, .weight = capture->weight});
}

/* Events that are opened for chosen threads or for a group are not inherited. */
static bool is_duplicate(struct perf_source *perf, struct collector *c, const struct record_id *who,
                         int cpu)
{
    return target_was_running(&perf->source.request->target) && !perf->source.set->thread_names &&
           !perf_follows_group(perf) && perf_is_duplicate(&perf->duplicates, c, who, cpu, 0);
}

/* It is kept, since the ring may overwrite it before its sample has been read. */
static void on_python_copy(struct collector *c, struct perf_cpu *from, uint32_t tid,
                           struct cursor *in)
{
    cursor_take(in, sizeof(uint64_t) + sizeof(uint32_t)); /* the period and the size */
    struct python_frames copy = cpython_accept(c, NULL, in->at, cursor_left(in));
    from->python_copy.count = 0;
    if (!copy.size || output_failed(&c->out, vec_reserve(&from->python_copy, copy.size)))
        return;
    memcpy(from->python_copy.at, copy.bytes, copy.size);
    from->python_copy.count = copy.size;
    from->python_tid = tid;
}

static void on_sample(struct perf_source *perf, struct collector *c, struct perf_cpu *from,
                      struct cursor *in)
{
    int cpu = from->ring->cpu;
    struct record_id who = cursor_read(in, struct record_id);
    if (from->python_event_id && who.id == from->python_event_id) {
        on_python_copy(c, from, who.tid, in);
        return;
    }
    struct python_frames python = {from->python_copy.at,
                                   from->python_tid == who.tid ? from->python_copy.count : 0};
    from->python_copy.count = 0;
    bool is_of_cgroup = from->cgroup_event_id && who.id == from->cgroup_event_id;
    if (who.time < perf->source.set->begin.time ||
        !short_tasks_keep_sample(&perf->short_tasks, is_of_cgroup, who.time) ||
        is_duplicate(perf, c, &who, cpu))
        return;

    uint64_t registers[REGISTER_COUNT];
    struct capture capture = {.weight = cursor_read(in, uint64_t), .python = python};
    capture.kernel_count = cursor_read(in, uint64_t);
    capture.kernel = cursor_take(in, capture.kernel_count * sizeof(uint64_t));
    if (!perf_read_user(in, registers, &capture))
        return;
    if (perf_follows_group(perf)) {
        uint64_t cgroup = perf->group.samples_name_cgroup ? cursor_read(in, uint64_t) : 0;
        group_take_sample(perf, c, &who, cpu, cgroup, &capture);
        return;
    }
    if (is_of_cgroup && !tasks_find_thread(&c->tasks, who.tid) &&
        short_tasks_take_late_sample(perf, c, who.pid, who.tid, cpu, &capture))
        return;
    if (!(capture.thread = perf_thread_of(&perf->source, c, who.pid, who.tid)))
        return;
    capture.thread->sample_count++;
    if (capture.thread->samples_to_skip) {
        capture.thread->samples_to_skip--;
        return;
    }
    capture.thread->is_in_exec &= !capture.stack.size;
    if (capture.thread->is_in_exec && capture.kernel_count) {
        take_sample_of_exec(c, &capture);
        return;
    }
    collector_sample(c, &capture);
    if (c->unwound.ran_out && !c->unwound.complete &&
        capture.stack.size > perf->attr.sample_stack_user / 2)
        capture.thread->process->outruns_copy = c->tasks.any_outran_copy = true;
    if (c->unwound.unread_frame_end || capture.thread->process->stacks_to_read)
        stack_holes_fill(&perf->holes, c, &capture);
}

static void on_mapping(struct perf_source *perf, struct collector *c, uint16_t misc,
                       struct cursor *in)
{
    struct mapping_body body = cursor_read(in, struct mapping_body);
    struct code code = {body.start, body.start + body.length, body.offset,
                        .path = cursor_string(in)};
    if (misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
        code.build_id = body.build_id;
        code.build_id_size = body.build_id_size;
    } else {
        code.inode = body.inode;
    }
    struct thread *thread = perf_find_thread(perf, c, body.pid, body.tid);
    if (thread)
        tasks_map_code(&c->tasks, thread->process, thread, &code);
}

static void on_name(struct perf_source *perf, struct collector *c, uint16_t misc, struct cursor *in)
{
    uint32_t pid = cursor_read(in, uint32_t), tid = cursor_read(in, uint32_t);
    const char *name = cursor_string(in);
    struct thread *thread = perf_find_thread(perf, c, pid, tid);
    if (!thread)
        return;
    if (!(misc & PERF_RECORD_MISC_COMM_EXEC)) {
        tasks_rename(&c->tasks, thread, name);
        return;
    }
    /* The command that we started is already known. */
    if (!perf->first_exec_seen) {
        perf->first_exec_seen = true;
        thread->is_in_exec = perf->trigger.with_kernel;
        return;
    }

    struct process *process = thread->process;
    uint32_t creator = thread->creator;
    LIST_FOREACH (thread, &process->threads, link)
        if (thread->tid != tid)
            SOURCES_NOTIFY(perf->source.set, thread_ended, c, thread, -1);
    commands_settle(&perf->commands, &c->tasks, pid);
    tasks_exec(&c->tasks, process, name);
    if ((thread = tasks_thread(&c->tasks, process, tid))) {
        thread->creator = creator;
        thread->is_in_exec = perf->trigger.with_kernel;
    }
    commands_await(&perf->commands, &c->tasks, pid);
}

static void on_fork(struct perf_source *perf, struct collector *c, struct cursor *in)
{
    struct task_body body = cursor_read(in, struct task_body);
    const struct target *target = &perf->source.request->target;
    bool follows_processes = !perf->attr.inherit_thread && !target->selection.leaves_out_children;
    /* The kernel reports a task that inherits no event, but will never report its end. */
    if (target->only_thread || !body.pid || (!follows_processes && body.pid != body.parent_pid))
        return;
    if (perf_follows_group(perf))
        perf_find_thread(perf, c, body.parent_pid, body.parent_tid);
    const struct process *known = tasks_process(&c->tasks, body.pid);
    /* A thread with two events reports its child twice. */
    bool is_repeated = known && known->parent == body.parent_pid && !perf_follows_group(perf);
    if (body.pid != body.parent_pid && !is_repeated)
        tasks_fork(&c->tasks, body.pid, body.parent_pid);

    struct thread *thread = perf_thread_of(&perf->source, c, body.pid, body.tid);
    const struct thread *parent = tasks_find_thread(&c->tasks, body.parent_tid);
    if (!thread || !parent || thread == parent)
        return;
    tasks_rename(&c->tasks, thread, parent->name);
    thread->creator = parent->tid;
    if (perf->attr.sample_period)
        stack_holes_see_birth(&perf->holes, c, thread);
}

/* When a process starts a program that its user may not inspect, the kernel removes its events and
 * says that it has exited. It is kept, so that its CPU time is still read, under its true name. */
static bool keep_if_alive(struct perf_source *perf, struct collector *c, struct process *process)
{
    char name[16];
    uint32_t pid = process->pid;
    if (!proc_thread_lives(pid, pid) || !proc_thread_name(pid, pid, name))
        return false;
    tasks_exec(&c->tasks, process, name);
    commands_await(&perf->commands, &c->tasks, pid);
    struct thread *thread = tasks_thread(&c->tasks, process, pid);
    if (thread)
        thread->coverage =
            (struct thread_coverage){thread->coverage.balance, .clock = thread->coverage.clock};
    process->is_unfollowed = perf->has_unfollowed = true;
    /* A cgroup's events go on sampling it. */
    if (perf->short_tasks.state == CGROUP_SAMPLES)
        perf->missed_mappings = true;
    else
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {pid, 0, "it is setuid, setgid or unreadable, or has file capabilities"});
    return true;
}

void perf_end_thread(struct perf_source *perf, struct collector *c, int cpu, uint32_t tid)
{
    struct thread *thread = tasks_find_thread(&c->tasks, tid);
    if (!thread)
        return;
    struct process *process = thread->process;
    SOURCES_NOTIFY(perf->source.set, thread_ended, c, thread, cpu);
    short_tasks_thread_ends(perf, c, thread, cpu);
    /* The last one ends with its process, whose clock may tell its time. */
    if (LIST_FIRST(&process->threads) != thread || LIST_NEXT(thread, link)) {
        tasks_thread_exit(&c->tasks, thread);
        return;
    }

    uint64_t cpu_time = 0;
    perf->missed_cpu_time |= !proc_own_time(process->pid, &cpu_time);
    commands_settle(&perf->commands, &c->tasks, process->pid);
    if (cpu >= 0 && cpu_time && !perf_follows_group(perf) && keep_if_alive(perf, c, process))
        return;
    tasks_exit(&c->tasks, process, cpu_time);
}

void perf_report_lost(struct perf_source *perf, struct collector *c, uint64_t count)
{
    perf->lost += count;
    c->tasks.coverage.last_loss = c->out.time;
    EMIT(&c->out, EVENT_LOST,
         .lost = {"a ring filled up before ownperf got a CPU: lower --stack-size or -F, or "
                  "raise `ulimit -l`",
                  count});
}

static void on_throttle(struct perf_source *perf, struct collector *c, struct cursor *in)
{
    /* The kernel limits the samples between two ticks, and an idle CPU has no ticks. */
    cursor_take(in, 3 * sizeof(uint64_t));
    if (!cursor_read(in, struct record_id).pid && perf_follows_group(perf))
        return;
    if (!perf->throttled)
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {0, 0,
                           "the kernel paused sampling at times: lower -F, or raise "
                           "kernel.perf_event_max_sample_rate"});
    perf->throttled = true;
    c->tasks.coverage.last_loss = c->out.time;
}

static void dispatch(struct perf_source *perf, struct collector *c, struct perf_cpu *from,
                     struct cursor in)
{
    int cpu = from->ring->cpu;
    struct perf_event_header header = cursor_read(&in, struct perf_event_header);
    if (header.type != PERF_RECORD_SAMPLE)
        from->python_copy.count = 0;
    switch (header.type) {
    case PERF_RECORD_SAMPLE:
        on_sample(perf, c, from, &in);
        break;
    case PERF_RECORD_MMAP2:
        on_mapping(perf, c, header.misc, &in);
        /* The first sample in a file costs milliseconds, which an empty ring can best afford. */
        if (!perf_watches_all_day(perf))
            perf->interval = 4 * NS_PER_MS;
        break;
    case PERF_RECORD_COMM:
        on_name(perf, c, header.misc, &in);
        break;
    case PERF_RECORD_FORK:
        on_fork(perf, c, &in);
        break;
    case PERF_RECORD_EXIT:
        perf_end_thread(perf, c, cpu, cursor_read(&in, struct task_body).tid);
        break;
    case PERF_RECORD_SWITCH:
        perf_report_switch(&perf->source, c, cursor_read(&in, struct record_id).tid, cpu,
                           header.misc);
        break;
    case PERF_RECORD_LOST:
        cursor_take(&in, sizeof(uint64_t));
        perf_report_lost(perf, c, cursor_read(&in, uint64_t));
        break;
    case PERF_RECORD_THROTTLE:
        on_throttle(perf, c, &in);
        break;
    default:
        break;
    }
}

/* Rather no names than wrong ones: the maps are read again from /proc. */
static void forget_all_code(struct perf_source *perf, struct collector *c)
{
    struct process *process;
    LIST_FOREACH (process, &c->tasks.processes, link) {
        code_map_clear(&process->code);
        process->next_maps_read = 0;
    }
    perf->missed_mappings = true;
}

uint64_t perf_take_record(struct record_queue *queue, struct collector *c)
{
    struct perf_cpu *cpu = (struct perf_cpu *)queue;
    struct perf_source *perf = cpu->perf;
    struct perf_ring *ring = cpu->ring;
    size_t size = perf_ring_header(ring)->size;
    perf_ring_prefetch_next(ring, size);
    dispatch(perf, c, cpu, cursor_over(perf_ring_record(ring, size, perf->rings.scratch), size));

    uint64_t head = perf_ring_head(ring);
    if (ring->size - (head - ring->tail) < MAPPING_RECORD_MAX && !cpu->gap_at)
        cpu->gap_at = head;
    perf_ring_consume(ring, size);
    if (ring->tail == cpu->gap_at) {
        forget_all_code(perf, c);
        perf->missed_exits = true;
        c->tasks.coverage.last_loss = c->out.time;
        coverage_forget_switches(&c->tasks);
        SOURCES_NOTIFY(perf->source.set, records_lost, c);
        cpu->gap_at = 0;
    }
    return perf_ring_next_time(ring);
}
