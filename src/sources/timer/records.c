/* What the records from the sampler in the program mean. Any byte of them may be wrong. */
#include <sys/param.h>

#include "sources/timer/engine.h"
#include "sources/wall/paced.h"

enum {
    NAMESPACES_MAX = 511
};

#define NEEDS_PERF ", so it needs the perf engine: see `ownperf doctor`"

static const char *const reasons[UNSAMPLED_REASONS] = {
    [UNSAMPLED_STATIC] = "it is statically linked" NEEDS_PERF,
    [UNSAMPLED_SETUID] = "it is setuid, setgid or has file capabilities",
    [UNSAMPLED_MACHINE] = "it is a 32-bit program, or for another machine",
    [UNSAMPLED_LIBC] = "it uses a C library other than glibc, or an older glibc" NEEDS_PERF,
    [UNSAMPLED_GO] = "it is written in Go" NEEDS_PERF ", or use Go's runtime/pprof",
    [UNSAMPLED_SANITIZER] = "it is built with ASan or another sanitizer" NEEDS_PERF,
    [UNSAMPLED_UNREACHABLE] = "it runs as another user or under another root directory",
    [UNSAMPLED_SIGNAL] = "it uses or resets the sampler's signals, SIGURG and SIGVTALRM",
    [UNSAMPLED_NO_MEMORY] = "a thread of it had no memory for a signal stack",
    [UNSAMPLED_NO_TIMER] = "it could not get a timer: see `ulimit -i`",
    [UNSAMPLED_BLOCKED] = "a thread of it kept the sampler's signals blocked, SIGURG and SIGVTALRM",
    [UNSAMPLED_TRACED] = "it is under a debugger or strace, which would see our signals" NEEDS_PERF,
    [UNSAMPLED_SECCOMP] = "its seccomp filter could kill it for the sampler's calls" NEEDS_PERF,
    [UNSAMPLED_NOT_INSPECTED] =
        "its parent could start no thread to see what kind of program it is",
};

void timer_report_unsampled(struct collector *c, uint32_t pid, uint32_t tid, uint32_t reason)
{
    if (reason != SAMPLED && reason < UNSAMPLED_REASONS)
        EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {pid, tid, reasons[reason]});
}

static void vacate(struct guest *guest)
{
    /* One that is done already may have overwritten its ring. */
    if (!guest->done && guest->first)
        guest->first->is_vacated = true;
    guest->done = true;
}

void timer_retire(struct timer_engine *timer, uint32_t pid)
{
    vec_each (guest, &timer->host.guests)
        if ((*guest)->pid == pid)
            vacate(*guest);
}

static uint32_t pid_base(struct timer_engine *timer, struct collector *c, uint64_t namespace)
{
    size_t i = 0;
    while (namespace && i < timer->pid_namespaces.count && timer->pid_namespaces.at[i] != namespace)
        i++;
    if (i == timer->pid_namespaces.count && i < NAMESPACES_MAX)
        output_failed(&c->out, vec_push(&timer->pid_namespaces, namespace));
    return i * PID_LIMIT;
}

static uint32_t global_id(const struct guest *guest, uint32_t id)
{
    return id ? guest->pid_base + id % PID_LIMIT : 0;
}

struct task {
    struct task_record fields; /* with IDs as the recording has them */
    const char *command;
};

static void begin_program(struct timer_engine *timer, struct collector *c, const struct task *task)
{
    const struct task_record *t = &task->fields;
    struct process *process =
        tasks_process(&c->tasks, t->pid) ?: tasks_fork(&c->tasks, t->pid, t->parent);
    /* The command that we started is already known. */
    if (process && (t->pid != timer->root || timer->root_started)) {
        tasks_exec(&c->tasks, process, t->name);
        tasks_command(&c->tasks, t->pid, task->command, t->command_size);
    }
    timer->root_started = true;
    timer_report_unsampled(c, t->pid, 0, t->unsampled);
}

static void note_thread_end(struct thread *thread, const struct task_record *t)
{
    if (t->cpu_time)
        thread->cpu_time = t->cpu_time;
    thread->entry = t->start_routine;
}

/* The leading engine follows processes and threads. We follow only our channels. */
static void on_task_beside(struct timer_engine *timer, struct collector *c,
                           const struct source *source, const struct task_record *t)
{
    uint32_t type = source->header.type;
    struct thread *thread = tasks_find_thread(&c->tasks, t->tid);
    if (type == RECORD_FORKED || type == RECORD_STARTED) {
        timer_retire(timer, t->pid);
        source->guest->pid = t->pid;
    } else if (type == RECORD_THREAD_EXIT && thread) {
        note_thread_end(thread, t);
    } else if (type == RECORD_EXIT) {
        vacate(source->guest);
    }
}

static void on_task(struct timer_engine *timer, struct collector *c, const struct source *source,
                    const struct task *task)
{
    const struct task_record *t = &task->fields;
    struct process *process = tasks_process(&c->tasks, t->pid);
    struct thread *thread = tasks_find_thread(&c->tasks, t->tid);
    switch (source->header.type) {
    case RECORD_FORKED:
        timer_retire(timer, t->pid);
        source->guest->pid = t->pid;
        /* It tells of its libraries itself, and its parent may have told of none yet. */
        if ((process = tasks_fork(&c->tasks, t->pid, t->parent)))
            code_map_clear(&process->code);
        timer_report_unsampled(c, t->pid, 0, t->unsampled);
        break;
    case RECORD_STARTED:
        timer_retire(timer, t->pid);
        source->guest->pid = t->pid;
        begin_program(timer, c, task);
        break;
    case RECORD_EXEC:
        begin_program(timer, c, task);
        break;
    case RECORD_UNSAMPLED:
        timer_report_unsampled(c, t->pid, t->tid, t->unsampled);
        break;
    case RECORD_THREAD_EXIT:
        if (process && t->tid && t->cpu_time)
            thread = tasks_thread(&c->tasks, process, t->tid);
        if (thread && *t->name)
            tasks_rename(&c->tasks, thread, t->name);
        if (thread) {
            note_thread_end(thread, t);
            tasks_thread_exit(&c->tasks, thread);
        }
        break;
    case RECORD_EXIT:
        if (process)
            tasks_exit(&c->tasks, process, t->cpu_time);
        vacate(source->guest);
        break;
    default:
        break;
    }
}

static void read_task(struct timer_engine *timer, struct collector *c, const struct source *source)
{
    struct guest *guest = source->guest;
    size_t fixed = sizeof(struct task_record);
    if (source->header.size < fixed)
        return;
    struct task task = {.command = (const char *)source->record + fixed};
    struct task_record *t = memcpy(&task.fields, source->record, fixed);
    if (!t->pid || t->command_size > source->header.size - fixed)
        return;

    if (!guest->pid)
        guest->pid_base = pid_base(timer, c, guest->first->pid_namespace);
    t->pid = global_id(guest, t->pid);
    t->parent = global_id(guest, t->parent);
    t->tid = global_id(guest, t->tid);
    t->name[sizeof t->name - 1] = '\0';
    if (timer->engine.leader)
        on_task_beside(timer, c, source, t);
    else
        on_task(timer, c, source, &task);
}

static void on_map(struct collector *c, struct process *process, const struct source *source)
{
    struct map_record copy = {0};
    memcpy(&copy, source->record,
           source->header.size < sizeof copy ? source->header.size : sizeof copy);
    struct code_range *range = &copy.range;
    range->path[sizeof range->path - 1] = '\0';

    struct code code = {
        range->start,        range->end, range->offset, range->path, .build_id = range->build_id,
        range->build_id_size};
    code.inode = range->inode;
    code.mapped_at = range->loaded_at;
    bool known = source->header.type == RECORD_MAP && *range->path;
    process->saw_unknown_code |= source->header.type == RECORD_MAP && !known;
    output_failed(&c->out, known ? code_map_add(&process->code, &code, c->out.time)
                                 : code_map_remove(&process->code, code.start, code.end));
}

/* A signal that comes late, just as the mask changes, was blocked. Its stack says nothing of where
 * the time went, so that is left uncovered. */
static uint64_t weight_of(const struct sample_record *sample, uint64_t period)
{
    uint64_t weight = sample->periods * period;
    return weight > 20 * NS_PER_MS && registers_after_sigprocmask(sample->registers) ? period
                                                                                     : weight;
}

uint64_t timer_limit_system_weight(const struct thread *thread, uint64_t clock, uint64_t weight,
                                   uint64_t period)
{
    uint64_t one_tick = roundup(NS_PER_S / timer_tick_rate(), period);
    uint64_t uncovered = coverage_uncovered(&thread->coverage, clock);
    return MIN(weight, MAX(one_tick, uncovered - uncovered % period));
}

static void on_sample(struct timer_engine *timer, struct collector *c, struct process *process,
                      const struct source *source)
{
    struct sample_record head;
    if (source->header.size < sizeof head)
        return;
    memcpy(&head, source->record, sizeof head);
    if (head.stack_bytes > source->header.size - sizeof head || !head.tid)
        return;

    uint32_t tid = global_id(source->guest, head.tid);
    bool leads = !timer->engine.leader;
    struct capture capture = {
        .thread = leads ? tasks_thread(&c->tasks, process, tid) : tasks_find_thread(&c->tasks, tid),
        .weight = weight_of(&head, timer->engine.begin.begin.period),
        .registers = head.registers,
        .stack = {head.registers[REGISTER_SP] - head.red_zone,
                  (const uint8_t *)source->record + sizeof head, head.stack_bytes},
    };
    if (!capture.thread)
        return;
    if (timer->paced)
        capture.weight = paced_weight(timer, capture.thread, head.periods);
    else if (!leads && head.clock && capture.weight)
        capture.weight = timer_limit_system_weight(capture.thread, head.clock, capture.weight,
                                                   timer->engine.begin.begin.period);
    head.name[sizeof head.name - 1] = '\0';
    if (leads && *head.name)
        tasks_rename(&c->tasks, capture.thread, head.name);
    if (leads && !timer->paced && tid < PID_LIMIT)
        lockstep_see_sample(&timer->lockstep, &capture, c->out.time);
    collector_sample(c, &capture);
}

void timer_take_record(struct timer_engine *timer, struct collector *c, const struct source *source)
{
    uint32_t type = source->header.type;
    if (type != RECORD_SAMPLE && type != RECORD_MAP && type != RECORD_UNMAP) {
        read_task(timer, c, source);
        return;
    }

    /* Another thread can be in its handler while the process takes its leave. */
    struct process *process =
        source->guest->done ? NULL : tasks_process(&c->tasks, source->guest->pid);
    if (timer->engine.leader && (!process || type != RECORD_SAMPLE))
        return;
    if (!process && type == RECORD_SAMPLE)
        EMIT(&c->out, EVENT_LOST, .lost = {"the process had already ended", 1});
    else if (process && type == RECORD_SAMPLE)
        on_sample(timer, c, process, source);
    else if (process)
        on_map(c, process, source);
}
