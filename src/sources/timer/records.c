/* What the records from the sampler in the program mean. Any byte of them may be wrong. */
#include <sys/param.h>
#include <sys/utsname.h>

#include "collect/providers/cpython/cpython.h"
#include "sources/timer/source.h"

enum {
    NAMESPACES_MAX = 511,
    /* A thread that samples itself does so at each period or each tick. If our perf event finds it
     * running for so many of those without a sample, it has stopped, and our samples count again.
     */
    OWN_SAMPLE_PATIENCE = 16,
};

/* A paced sample says little of where more time than this went, so the rest is left uncovered. */
#define LATENESS_MAX (100 * NS_PER_MS)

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

/* A real-time kernel sends it from a thread of its own, and so at any later time. */
bool timer_may_signal_by_perf_event(void)
{
    struct utsname names;
    return uname(&names) == 0 && !strstr(names.version, "PREEMPT_RT");
}

static void vacate(struct channel_reader *reader)
{
    /* One that is done already may have overwritten its ring. */
    if (!reader->done && reader->first)
        reader->first->is_vacated = true;
    reader->done = true;
}

void timer_retire(struct timer_source *timer, uint32_t pid)
{
    vec_each (reader, &timer->folder.readers)
        if ((*reader)->pid == pid)
            vacate(*reader);
}

static uint32_t pid_base(struct timer_source *timer, struct collector *c, uint64_t namespace)
{
    size_t i = 0;
    while (namespace && i < timer->pid_namespaces.count && timer->pid_namespaces.at[i] != namespace)
        i++;
    if (i == timer->pid_namespaces.count && i < NAMESPACES_MAX)
        output_failed(&c->out, vec_push(&timer->pid_namespaces, namespace));
    return i * ID_LIMIT;
}

static uint32_t global_id(const struct channel_reader *reader, uint32_t id)
{
    return id ? reader->pid_base + id % ID_LIMIT : 0;
}

struct task {
    struct task_record fields; /* with IDs as the recording has them */
    const char *command;
};

static void begin_program(struct timer_source *timer, struct collector *c, const struct task *task)
{
    const struct task_record *t = &task->fields;
    struct process *process =
        tasks_process(&c->tasks, t->pid) ?: tasks_fork(&c->tasks, t->pid, t->parent);
    /* The command that we started is already known. */
    if (process && t->pid != timer->command) {
        tasks_exec(&c->tasks, process, t->name);
        tasks_command(&c->tasks, t->pid, task->command, t->command_size);
    }
    timer->command = 0;
    timer_report_unsampled(c, t->pid, 0, t->unsampled);
}

static void note_thread_end(struct thread *thread, const struct task_record *t)
{
    if (t->cpu_time)
        thread->cpu_time = t->cpu_time;
    thread->entry = t->start_routine;
}

static void expect_own_samples(const struct timer_source *timer, struct thread *thread)
{
    uint64_t periods_in_tick = timer->period ? NS_PER_S / timer_tick_rate() / timer->period : 0;
    thread->samples_to_skip = OWN_SAMPLE_PATIENCE * MAX(periods_in_tick, 1);
}

/* The perf engine follows processes and threads, and a secondary only its channels. */
static void on_task_as_secondary(struct timer_source *timer, struct collector *c,
                                 const struct timer_queue *from, const struct task_record *t)
{
    uint32_t type = from->header.type;
    struct thread *thread = tasks_find_thread(&c->tasks, t->tid);
    if (type == RECORD_FORKED || type == RECORD_STARTED) {
        timer_retire(timer, t->pid);
        from->reader->pid = t->pid;
    } else if (type == RECORD_THREAD_EXIT && thread) {
        note_thread_end(thread, t);
    } else if (type == RECORD_OWN_EVENT && thread) {
        expect_own_samples(timer, thread);
    } else if (type == RECORD_EXIT) {
        vacate(from->reader);
    }
}

static void on_task(struct timer_source *timer, struct collector *c, const struct timer_queue *from,
                    const struct task *task)
{
    const struct task_record *t = &task->fields;
    struct process *process = tasks_process(&c->tasks, t->pid);
    struct thread *thread = tasks_find_thread(&c->tasks, t->tid);
    switch (from->header.type) {
    case RECORD_FORKED:
        timer_retire(timer, t->pid);
        from->reader->pid = t->pid;
        /* It reports its libraries itself, and its parent may have reported none yet. */
        if ((process = tasks_fork(&c->tasks, t->pid, t->parent)))
            code_map_clear(&process->code);
        timer_report_unsampled(c, t->pid, 0, t->unsampled);
        break;
    case RECORD_STARTED:
        timer_retire(timer, t->pid);
        from->reader->pid = t->pid;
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
        vacate(from->reader);
        break;
    default:
        break;
    }
}

static void read_task(struct timer_source *timer, struct collector *c,
                      const struct timer_queue *from)
{
    struct channel_reader *reader = from->reader;
    size_t fixed = sizeof(struct task_record);
    if (from->header.size < fixed)
        return;
    struct task task = {.command = (const char *)from->record + fixed};
    struct task_record *t = memcpy(&task.fields, from->record, fixed);
    if (!t->pid || t->command_size > from->header.size - fixed)
        return;

    bool is_first = !reader->pid;
    if (is_first)
        reader->pid_base = pid_base(timer, c, reader->first->pid_namespace);
    t->pid = global_id(reader, t->pid);
    t->parent = global_id(reader, t->parent);
    t->tid = global_id(reader, t->tid);
    t->name[sizeof t->name - 1] = '\0';
    if (timer->is_secondary)
        on_task_as_secondary(timer, c, from, t);
    else
        on_task(timer, c, from, &task);
    if (is_first && reader->pid && reader->first)
        extensions_count_drops(timer->source.set, reader->pid, reader->first);
}

static void on_map(struct collector *c, struct process *process, const struct timer_queue *from)
{
    struct map_record copy = {0};
    memcpy(&copy, from->record, from->header.size < sizeof copy ? from->header.size : sizeof copy);
    struct code_range *range = &copy.range;
    range->path[sizeof range->path - 1] = '\0';

    struct code code = {
        range->start,        range->end, range->offset, range->path, .build_id = range->build_id,
        range->build_id_size};
    code.inode = range->inode;
    code.mapped_at = range->loaded_at;
    bool known = from->header.type == RECORD_MAP && *range->path;
    process->saw_unknown_code |= from->header.type == RECORD_MAP && !known;
    if (known)
        tasks_map_code(&c->tasks, process, NULL, &code);
    else
        output_failed(&c->out, code_map_remove(&process->code, code.start, code.end));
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

/* The CPU time that a paced sample stands for, from the reading of its thread's clock in it. */
static uint64_t paced_weight(const struct timer_source *timer, struct thread *thread,
                             uint32_t clock)
{
    uint64_t period = timer->period, began = timer->source.set->begin.time;
    uint64_t weight = thread->paced_by == began ? (uint32_t)(clock - thread->paced_clock) : period;
    thread->paced_by = began;
    thread->paced_clock = clock;
    /* Its clock also runs on the CPUs that are not sampled. */
    uint64_t most = timer->limits_cpus ? 2 * period : period + LATENESS_MAX;
    return weight > most ? period : MAX(weight, 1);
}

static void on_sample(struct timer_source *timer, struct collector *c, struct process *process,
                      const struct timer_queue *from)
{
    struct sample_record head;
    if (from->header.size < sizeof head)
        return;
    memcpy(&head, from->record, sizeof head);
    if (head.stack_bytes > from->header.size - sizeof head || !head.tid)
        return;

    uint32_t tid = global_id(from->reader, head.tid);
    bool is_engine = !timer->is_secondary;
    struct capture capture = {
        .thread =
            is_engine ? tasks_thread(&c->tasks, process, tid) : tasks_find_thread(&c->tasks, tid),
        .weight = weight_of(&head, timer->period),
        .registers = head.registers,
        .stack = {head.registers[REGISTER_SP] - head.red_zone,
                  (const uint8_t *)from->record + sizeof head, head.stack_bytes},
        .python = cpython_accept_after(c, process, from->record, sizeof head + head.stack_bytes,
                                       from->header.size),
    };
    if (!capture.thread)
        return;
    if (from->header.type == RECORD_OWN_SAMPLE) {
        expect_own_samples(timer, capture.thread);
        collector_sample(c, &capture);
        return;
    }
    if (timer->paced)
        capture.weight = paced_weight(timer, capture.thread, head.periods);
    else if (!is_engine && head.clock && capture.weight)
        capture.weight =
            timer_limit_system_weight(capture.thread, head.clock, capture.weight, timer->period);
    head.name[sizeof head.name - 1] = '\0';
    if (is_engine && *head.name)
        tasks_rename(&c->tasks, capture.thread, head.name);
    if (is_engine && !timer->paced && tid < ID_LIMIT)
        lockstep_see_sample(&timer->lockstep, &capture, c->out.time);
    collector_sample(c, &capture);
    if (timer->is_secondary)
        coverage_count_system_time(&c->tasks, process, capture.weight);
}

void timer_take_record(struct timer_source *timer, struct collector *c,
                       const struct timer_queue *from)
{
    uint32_t type = from->header.type == RECORD_OWN_SAMPLE ? RECORD_SAMPLE : from->header.type;
    if (type != RECORD_SAMPLE && type != RECORD_MAP && type != RECORD_UNMAP &&
        type != RECORD_MESSAGE) {
        read_task(timer, c, from);
        return;
    }

    /* Another thread can be in its handler while the process exits. */
    struct process *process =
        from->reader->done ? NULL : tasks_process(&c->tasks, from->reader->pid);
    if (type == RECORD_MESSAGE) {
        if (process)
            extensions_take(timer->source.set, process, from->record, from->header.size,
                            !timer->is_secondary);
        return;
    }
    if (timer->is_secondary && (!process || type != RECORD_SAMPLE))
        return;
    if (!process && type == RECORD_SAMPLE)
        EMIT(&c->out, EVENT_LOST, .lost = {"the process had already ended", 1});
    else if (process && type == RECORD_SAMPLE)
        on_sample(timer, c, process, from);
    else if (process)
        on_map(c, process, from);
}
