/* Keeping the balances, and emitting their rows.
 *
 * Rows are emitted about four times a second, after the time that they stand for, so a range of
 * time places them only that closely. A remainder of under 0.5 % gets no row. A row of an
 * unknown thread or process has ID 0, and still has a name if all that it can be of had the same
 * one. With a choice of threads only those get rows. What a program with several threads spends
 * in the kernel in its last quarter second can be [not sampled] and not [system time], since
 * their clocks go with them. */
#include "collect/coverage.h"

#include <sys/param.h>

#include "agent/own_thread.h"
#include "base/patterns.h"
#include "collect/collector.h"
#include "os/clock.h"

/* A clock that is read from outside lags by up to a kernel tick, and so do timers' samples. */
#define TICK_SLACK (20 * NS_PER_MS)
/* The unit of the system time in /proc. */
#define SYSTEM_TIME_GRAIN (10 * NS_PER_MS)

#define UNKNOWN_NAME "[unknown]"
#define THREAD_START_NAME "[thread start]"

enum {
    CARRIED_NAMES_MAX = 1024,
    SLACK_THREADS_MAX = 16,
    /* Among many runnable threads, the scheduler answers a burst of a few milliseconds by keeping
     * the collector off the CPU until the rings overflow. So only this many clocks are read at
     * once, unless a stream of events begins or ends. */
    THREADS_PER_SETTLING = 32,
    NEGLIGIBLE_PART = 200,
    /* Each settling forgets one part in so many of a negative balance. Samples also count time that
     * a hypervisor steals, and such a credit must not pile up and hide real gaps. */
    CREDIT_DECAY = 64,
};

uint32_t coverage_push_marker(struct collector *c, uint32_t stack, enum coverage_marker which)
{
    static const char *const names[COVERAGE_MARKERS] = {
        [COVERAGE_NOT_SAMPLED] = NOT_SAMPLED_NAME,
        [COVERAGE_SYSTEM_TIME] = SYSTEM_TIME_NAME,
        [COVERAGE_THREAD_START] = THREAD_START_NAME,
    };
    struct coverage *coverage = &c->tasks.coverage;
    if (coverage->markers[which].function <= c->frames.forgotten) {
        uint32_t function = frames_define_function(&c->frames, 0, 0, names[which]);
        coverage->markers[which].function = function;
        coverage->markers[which].frame = frames_define_frame(&c->frames, function, 0);
    }
    return stacks_extend(&c->stacks, &c->out, stack, coverage->markers[which].frame);
}

/* All that is known of where the thread's time went: its start routine, or 0 for nothing. */
static uint32_t stack_of_entry(struct coverage *coverage, const struct thread *thread)
{
    struct collector *c = coverage->collector;
    struct site site;
    if (!thread->entry)
        return 0;
    struct code_space *space = frames_space(&c->frames, thread->process);
    if (!space->find(space, thread->entry, &site))
        return 0;
    uint32_t root = coverage_push_marker(c, 0, COVERAGE_THREAD_START);
    return stacks_extend(&c->stacks, &c->out, root, site.frame);
}

static int64_t whole_periods(const struct coverage *coverage, int64_t time)
{
    return time > 0 ? time - time % (int64_t)coverage->period : 0;
}

/* The row's stack is `stack`, which may be 0, and the marker of its cause. */
static void emit_row(struct coverage *coverage, uint32_t tid, uint32_t stack,
                     enum coverage_marker cause, int64_t weight)
{
    if (weight <= 0)
        return;
    stack = coverage_push_marker(coverage->collector, stack, cause);
    coverage->balance -= weight;
    EMIT(&coverage->collector->out, EVENT_SAMPLE,
         .sample = {tid, stack, (uint64_t)weight, .uncovered = true});
}

static bool has_no_rows(const struct coverage *coverage, const struct thread *thread)
{
    return tasks_is_ours(thread) || (coverage->only_pid && own_thread_is(thread->tid)) ||
           (coverage->threads && !patterns_match_thread(coverage->threads, thread->name));
}

static void emit_thread_row(struct tasks *tasks, struct thread *thread, enum coverage_marker cause,
                            int64_t weight)
{
    if (weight <= 0)
        return;
    tasks_announce(tasks, thread);
    thread->coverage.balance -= weight;
    thread->process->coverage.balance -= weight;
    emit_row(&tasks->coverage, thread->tid, stack_of_entry(&tasks->coverage, thread), cause,
             weight);
}

/* Whether uncovered time can be put down to the source's skipping of the kernel. */
static bool may_be_system_time(const struct coverage *coverage, const struct process *process)
{
    return coverage->skips_system_time && !(process && process->is_unfollowed) &&
           coverage->last_loss < coverage->last_settled;
}

/* How much of `weight` is system time, if the kernel has counted `unexplained` of that beyond what
 * is covered already. Its count is coarse, so it is believed only if it explains a good part. */
static int64_t system_part(const struct coverage *coverage, int64_t weight, int64_t unexplained)
{
    if (weight < (int64_t)SYSTEM_TIME_GRAIN || unexplained < weight / 2)
        return 0;
    return MIN(weight, whole_periods(coverage, unexplained + (int64_t)SYSTEM_TIME_GRAIN));
}

/* The latest count of a process's system time. That of a zombie can still be read. */
static uint64_t read_system_time(const struct process *process)
{
    struct proc_times times;
    if (SYSTEM_ASK(process->collector->system, process_times, process->pid, &times))
        return times.own.system;
    return process->ledger_entry.read.own.system;
}

/* `system` is the kernel's count of the process's system time, or 0 if unknown. */
static void settle_thread(struct tasks *tasks, struct thread *thread, uint64_t system,
                          int64_t weight)
{
    struct coverage *coverage = &tasks->coverage;
    struct process_coverage *process = &thread->process->coverage;
    int64_t part = 0;
    weight = whole_periods(coverage, weight);
    if (may_be_system_time(coverage, thread->process))
        part = thread->coverage.misses_system
                   ? weight
                   : system_part(coverage, weight, (int64_t)(system - process->system_paid));
    thread->coverage.misses_system |= part > 0;
    process->system_paid += part;
    coverage->system_covered += part;
    emit_thread_row(tasks, thread, COVERAGE_SYSTEM_TIME, part);
    emit_thread_row(tasks, thread, COVERAGE_NOT_SAMPLED, weight - part);
}

/* Rows for time that belongs to no live thread. `process` is NULL if that is unknown too. `system`
 * is the kernel's count of its system time or the recording's, less what live tasks may claim. */
static void emit_remainder(struct tasks *tasks, struct process *process, int64_t weight,
                           int64_t system)
{
    struct coverage *coverage = &tasks->coverage;
    struct ended_tasks *ended = process ? &process->coverage.threads : &coverage->processes;
    const char *name = ended->count && !ended->names_differ ? ended->name : UNKNOWN_NAME;
    uint32_t pid = process ? process->pid : 0, tid = 0;
    if (ended->count == 1 && !tasks_find_thread(tasks, ended->tid)) {
        pid = ended->pid;
        tid = ended->tid;
        name = ended->thread_name;
    }
    EMIT(tasks->out, EVENT_THREAD, .thread = {pid, tid, name});
    *ended = (struct ended_tasks){0};

    uint64_t covered = coverage->system_covered;
    if (process)
        covered = process->coverage.system_paid + process->coverage.system_sampled;
    int64_t part = 0;
    weight = whole_periods(coverage, weight);
    if (may_be_system_time(coverage, process))
        part = system_part(coverage, weight, system - (int64_t)covered);
    if (process)
        process->coverage.system_paid += part;
    coverage->system_covered += part;
    emit_row(coverage, tid, 0, COVERAGE_SYSTEM_TIME, part);
    emit_row(coverage, tid, 0, COVERAGE_NOT_SAMPLED, weight - part);
}

static void note_ended_task(struct ended_tasks *ended, const char *name, uint32_t pid, uint32_t tid,
                            const char *thread_name)
{
    ended->names_differ |= ended->count && strcmp(ended->name, name) != 0;
    ended->count++;
    ended->pid = pid;
    ended->tid = tid;
    strcpy(ended->name, name);
    strcpy(ended->thread_name, thread_name);
}

/* The smallest remainder of `time` that gets a row of its own. */
static int64_t least_remainder(const struct coverage *coverage, uint64_t time)
{
    return (int64_t)MAX(coverage->period, time / NEGLIGIBLE_PART);
}

static void raise_clock(struct thread_coverage *thread, uint64_t clock)
{
    if (clock <= thread->clock)
        return;
    thread->balance += (int64_t)(clock - thread->clock);
    thread->clock = clock;
}

uint64_t coverage_uncovered(const struct thread_coverage *thread, uint64_t clock)
{
    int64_t uncovered = (int64_t)((uint64_t)thread->balance + clock - thread->clock);
    return (uint64_t)MAX(uncovered, 0);
}

/* Add the time since the thread was put on a CPU. A reading of its clock may hold a part of that.
 */
static void add_running_time(struct thread_coverage *thread, uint64_t now)
{
    uint64_t start = MAX(thread->running_since, thread->read_at);
    if (!thread->running_since)
        return;
    if (now > start)
        raise_clock(thread, thread->clock + (now - start));
    thread->running_since = now;
}

void coverage_switch(struct tasks *tasks, struct thread *thread, bool is_on_cpu)
{
    struct thread_coverage *own = &thread->coverage;
    if (!is_on_cpu)
        add_running_time(own, tasks->out->time);
    own->running_since = is_on_cpu ? tasks->out->time : 0;
    own->is_timed = true;
}

void coverage_forget_switches(struct tasks *tasks)
{
    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &tasks->processes, link)
        LIST_FOREACH (thread, &process->threads, link) {
            thread->coverage.running_since = 0;
            thread->coverage.is_timed = false;
        }
}

void coverage_count(struct tasks *tasks, struct thread *thread, uint64_t weight)
{
    uint32_t only_pid = tasks->coverage.only_pid;
    if (only_pid && (thread->process->pid != only_pid || own_thread_is(thread->tid)))
        return;
    thread->coverage.balance -= (int64_t)weight;
    coverage_count_late(tasks, thread->process, weight);
}

void coverage_count_late(struct tasks *tasks, struct process *process, uint64_t weight)
{
    tasks->coverage.balance -= (int64_t)weight;
    if (process)
        process->coverage.balance -= (int64_t)weight;
}

void coverage_count_system_time(struct tasks *tasks, struct process *process, uint64_t weight)
{
    process->coverage.system_sampled += weight;
    tasks->coverage.system_covered += weight;
}

void coverage_thread_begins(struct tasks *tasks, struct thread *thread)
{
    struct process_coverage *process = &thread->process->coverage;
    process->threads_seen++;
    if (thread->tid == thread->process->pid) {
        thread->coverage = process->across_exec;
        process->across_exec = (struct thread_coverage){0};
    }
    thread->coverage.clock += map_get(&tasks->coverage.clocks_at_start, thread->tid);
    map_remove(&tasks->coverage.clocks_at_start, thread->tid);
}

static uint64_t key_of_name(const char name[16])
{
    uint64_t words[2] = {0};
    memcpy(words, name, strnlen(name, sizeof words));
    return words[0] ^ words[1] * UINT64_C(0x9e3779b97f4a7c15);
}

/* Emit all that is due under the thread's present name. What is left passes to the next thread of
 * that name: less than a period, or a credit, since one short thread that happened to be sampled
 * stands for others that were not. A new name starts at a random point in the period, which gives
 * a lone short thread its fair chance. */
static void settle_name(struct tasks *tasks, struct thread *thread)
{
    struct coverage *coverage = &tasks->coverage;
    uint64_t key = key_of_name(thread->name), carry = map_get(&coverage->carry_by_name, key);
    if (!carry)
        carry = (key + tasks->out->time) * UINT64_C(0x9e3779b97f4a7c15) % coverage->period;
    int64_t due = thread->coverage.balance + (int64_t)carry;
    bool needs_cause = coverage->skips_system_time && due >= (int64_t)SYSTEM_TIME_GRAIN;
    if (due > 0)
        settle_thread(tasks, thread, needs_cause ? read_system_time(thread->process) : 0, due);
    thread->coverage.balance = 0;

    if (coverage->carry_by_name.count >= CARRIED_NAMES_MAX)
        map_clear(&coverage->carry_by_name);
    /* A map holds no 0. */
    carry = (uint64_t)(due - whole_periods(coverage, due)) ?: 1;
    output_failed(tasks->out, map_put(&coverage->carry_by_name, key, carry));
}

static bool is_accounted(const struct coverage *coverage, const struct thread *thread)
{
    return coverage->collector && !has_no_rows(coverage, thread) &&
           (!coverage->only_pid || thread->process->pid == coverage->only_pid);
}

void coverage_thread_is_renamed(struct tasks *tasks, struct thread *thread)
{
    if (!is_accounted(&tasks->coverage, thread) || !thread->coverage.is_timed ||
        tasks->coverage.samples_short_tasks)
        return;
    add_running_time(&thread->coverage, tasks->out->time);
    /* The moment in which a new thread names itself belongs to the new name. */
    if (thread->coverage.balance >= (int64_t)tasks->coverage.period ||
        thread->coverage.clock > TICK_SLACK)
        settle_name(tasks, thread);
}

void coverage_thread_ends(struct tasks *tasks, struct thread *thread)
{
    struct coverage *coverage = &tasks->coverage;
    struct process *process = thread->process;
    if (!is_accounted(coverage, thread))
        return;
    add_running_time(&thread->coverage, tasks->out->time);
    raise_clock(&thread->coverage, thread->cpu_time);
    process->coverage.clocks_of_ended += thread->coverage.clock;
    if (thread->tid == process->pid)
        strcpy(process->coverage.first_thread_name, thread->name);
    if ((thread->coverage.is_timed || thread->cpu_time) && !coverage->samples_short_tasks)
        settle_name(tasks, thread);
    /* Even one whose time is known goes on using the CPU until it is gone. */
    note_ended_task(&process->coverage.threads, thread->name, process->pid, thread->tid,
                    thread->name);
}

void coverage_process_execs(struct tasks *tasks, struct process *process)
{
    struct thread *first = tasks_find_thread(tasks, process->pid);
    if (first && first->process == process) {
        coverage_thread_is_renamed(tasks, first);
        process->coverage.across_exec = first->coverage;
        /* It does not end, so there is nothing to emit or to wait for. */
        first->coverage = (struct thread_coverage){.is_timed = true};
        first->cpu_time = 0;
        process->coverage.threads_seen--;
        struct ended_tasks others = process->coverage.threads;
        tasks_thread_exit(tasks, first);
        process->coverage.threads = others;
    }
}

uint64_t coverage_process_ends(struct tasks *tasks, struct process *process, uint64_t cpu_time)
{
    struct coverage *coverage = &tasks->coverage;
    struct process_coverage *own = &process->coverage;
    if (!coverage->collector || coverage->only_pid)
        return cpu_time;
    /* The clock of a process that only ever had one thread is that thread's. */
    if (!own->threads_seen && !(tasks->reported & REPORTS_THREADS))
        tasks_thread(tasks, process, process->pid);
    struct thread *first = LIST_FIRST(&process->threads);
    if (first && own->threads_seen == 1 && tasks->reported & REPORTS_THREADS)
        first->cpu_time = MAX(first->cpu_time, cpu_time);
    while (!LIST_EMPTY(&process->threads))
        tasks_thread_exit(tasks, LIST_FIRST(&process->threads));

    const char *first_name = *own->first_thread_name ? own->first_thread_name : process->name;

    /* Threads of a process that was running already count from before the recording. */
    uint64_t known = process->time_before ? cpu_time : MAX(cpu_time, own->clocks_of_ended);
    if (known > process->ledger_entry.read.own.total)
        own->balance += (int64_t)(known - process->ledger_entry.read.own.total);
    if (cpu_time && own->balance >= least_remainder(coverage, known - process->time_before) &&
        !coverage->threads && !coverage->samples_short_tasks)
        emit_remainder(tasks, process, own->balance,
                       coverage->skips_system_time ? (int64_t)read_system_time(process) : 0);
    /* It goes on using the CPU until it is gone, which only its parent will count. */
    note_ended_task(&coverage->processes, process->name, process->pid, process->pid, first_name);
    return known;
}

/* 0 if the thread has gone. */
static uint64_t read_thread_clock(const struct collector *c, uint32_t pid, uint32_t tid)
{
    return SYSTEM_ASK(c->system, thread_time, pid, tid);
}

struct listing {
    struct tasks *tasks;
    struct process *process;
    size_t budget; /* of threads that may still be read */
};

/* Ends the listing when the budget is spent. */
static int add_unseen_thread(void *context, uint32_t tid)
{
    struct listing *listing = context;
    struct tasks *tasks = listing->tasks;
    char name[16];
    if (tasks_find_thread(tasks, tid))
        return 0;
    if (!listing->budget)
        return 1;
    listing->budget--;
    if (!SYSTEM_ASK(tasks->collector->system, thread_name, listing->process->pid, tid, name))
        return 0;
    struct thread *thread = tasks_thread(tasks, listing->process, tid);
    if (!thread)
        return tasks->out->error;
    thread->coverage.was_listed = true;
    tasks_rename(tasks, thread, name);
    return 0;
}

/* Only for a balance whose clock has just been read. */
static void decay(int64_t *balance)
{
    if (*balance < 0)
        *balance -= *balance / CREDIT_DECAY;
}

/* Read up to `budget` threads, going on with the round where the last call stopped. Returns whether
 * this one call has read them all. */
static bool read_thread_clocks(struct tasks *tasks, struct process *process, size_t budget)
{
    struct process_coverage *own = &process->coverage;
    struct listing listing = {tasks, process, budget};
    bool is_whole = tasks->reported & REPORTS_THREADS ||
                    SYSTEM_ASK(tasks->collector->system, visit_threads, process->pid,
                               add_unseen_thread, &listing) <= 0;
    if (budget == SIZE_MAX || !own->is_in_round)
        own->round++;
    else
        is_whole = false;

    own->is_in_round = true;
    for (struct thread *thread = LIST_FIRST(&process->threads), *next; thread; thread = next) {
        next = LIST_NEXT(thread, link);
        if (thread->coverage.round == own->round)
            continue;
        if (!budget--)
            return false;
        thread->coverage.round = own->round;
        uint64_t clock = read_thread_clock(tasks->collector, process->pid, thread->tid);
        if (clock) {
            raise_clock(&thread->coverage, clock);
            thread->coverage.read_at = collector_now(tasks->collector);
            decay(&thread->coverage.balance);
        } else if (thread->coverage.was_listed && !thread->last_stack) {
            tasks_thread_exit(tasks, thread);
        }
    }
    own->is_in_round = false;
    return is_whole;
}

/* `least` is the smallest balance of a thread that gets a row. */
static void settle_process(struct tasks *tasks, struct process *process, int64_t least, bool all)
{
    struct coverage *coverage = &tasks->coverage;
    struct process_coverage *own = &process->coverage;
    struct thread *thread;
    /* Where one event samples many tasks, what one of them lacks another has too much. */
    if (coverage->samples_short_tasks && own->balance > coverage->balance)
        own->balance = MAX(coverage->balance, 0);
    bool has_gap = own->balance >= (all ? (int64_t)coverage->period : least);
    /* The remainder is known only if all the threads' clocks are as recent as the process's. */
    bool knows_remainder =
        has_gap && read_thread_clocks(tasks, process, all ? SIZE_MAX : THREADS_PER_SETTLING);

    int64_t remainder = own->balance, threads = 0;
    LIST_FOREACH (thread, &process->threads, link) {
        if (!has_gap || !is_accounted(coverage, thread))
            continue;
        int64_t due = MIN(thread->coverage.balance, own->balance);
        remainder -= MAX(due, 0);
        threads++;
        if (due >= least)
            settle_thread(tasks, thread, process->ledger_entry.read.own.system, due);
    }
    least = all ? least_remainder(coverage, coverage->total - coverage->total_at_all)
                : least * MIN(threads + 1, SLACK_THREADS_MAX);
    if (knows_remainder && remainder >= least && !coverage->threads) {
        own->balance -= whole_periods(coverage, remainder);
        emit_remainder(tasks, process, remainder,
                       (int64_t)process->ledger_entry.read.own.system - MAX(own->balance, 0));
    } else if (all || own->balance <= 0) {
        own->threads = (struct ended_tasks){0};
    }
    decay(&own->balance);
}

/* The recording's remainder may also be that of a process which has gone though no source has said
 * so yet, or that of children which no source sees. */
static void note_unseen_ends(struct coverage *coverage, struct process *process)
{
    struct process_coverage *own = &process->coverage;
    if (process->ledger_entry.is_closed && !own->is_noted_as_ended)
        note_ended_task(&coverage->processes, process->name, 0, 0, process->name);
    own->is_noted_as_ended = process->ledger_entry.is_closed;
    if (process->ledger_entry.read.children.total && !own->has_seen_child)
        note_ended_task(&coverage->processes, UNKNOWN_NAME, 0, 0, UNKNOWN_NAME);
}

void coverage_note_total(struct tasks *tasks, uint64_t total)
{
    struct coverage *coverage = &tasks->coverage;
    /* A program's own total counts from its start, and first comes as its first profile begins. */
    if (coverage->only_pid && !coverage->total) {
        coverage->balance = 0;
        coverage->total_at_all = total;
    } else {
        coverage->balance += (int64_t)(total - coverage->total);
    }
    coverage->total = total;
}

void coverage_settle(struct tasks *tasks, bool all)
{
    struct coverage *coverage = &tasks->coverage;
    if (!coverage->collector)
        return;

    /* The clocks are ahead of the samples by the time since the drain. */
    int64_t slack = (int64_t)(TICK_SLACK + 2 * coverage->period + collector_now(tasks->collector) -
                              tasks->out->time);
    int64_t held_back = 0, processes = 0;
    struct process *process;
    LIST_FOREACH (process, &tasks->processes, link) {
        if (coverage->only_pid && process->pid != coverage->only_pid)
            continue;
        if (coverage->only_pid)
            process->coverage.balance = coverage->balance;
        settle_process(tasks, process, all ? 1 : slack, all);
        note_unseen_ends(coverage, process);
        held_back += MAX(process->coverage.balance, 0);
        processes++;
    }

    int64_t remainder = coverage->balance - held_back;
    int64_t least = all ? least_remainder(coverage, coverage->total - coverage->total_at_all)
                        : slack * MIN(processes + 1, SLACK_THREADS_MAX);
    if (remainder >= least && !coverage->threads)
        emit_remainder(tasks, NULL, remainder,
                       (int64_t)cpu_ledger_total(&tasks->ledger).system - held_back);
    else if (all || remainder <= 0)
        coverage->processes = (struct ended_tasks){0};
    decay(&coverage->balance);
    coverage->last_settled = tasks->out->time;
    if (all)
        coverage->total_at_all = coverage->total;
}

struct baseline {
    struct coverage *coverage;
    uint32_t pid;
};

static int note_clock_at_start(void *context, uint32_t tid)
{
    const struct baseline *baseline = context;
    uint64_t clock = read_thread_clock(baseline->coverage->collector, baseline->pid, tid);
    return clock ? map_put(&baseline->coverage->clocks_at_start, tid, clock) : 0;
}

void coverage_start(struct collector *c, const struct coverage_options *options)
{
    struct coverage *coverage = &c->tasks.coverage;
    if (options->threads &&
        output_failed(&c->out, patterns_parse(options->threads, &coverage->threads)))
        return;
    coverage->collector = c;
    coverage->period = options->period;
    coverage->last_settled = c->out.time;
    coverage->only_pid = options->only_pid;
}

void coverage_set_period(struct collector *c, uint64_t period)
{
    c->tasks.coverage.period = period ?: c->tasks.coverage.period;
}

void coverage_process_was_running(struct collector *c, uint32_t pid)
{
    struct baseline baseline = {&c->tasks.coverage, pid};
    if (!c->tasks.coverage.collector)
        return;
    int err = SYSTEM_ASK(c->system, visit_threads, pid, note_clock_at_start, &baseline);
    output_failed(&c->out, fail_reading(err, "the list of the process's threads"));
}

void coverage_thread_was_running(struct coverage *coverage, struct thread *thread)
{
    if (!coverage->awaits_clocks)
        return;
    uint64_t clock =
        read_thread_clock(thread->process->collector, thread->process->pid, thread->tid);
    thread->coverage.clock = clock ?: thread->coverage.clock;
}

void coverage_free(struct coverage *coverage)
{
    patterns_free(coverage->threads);
    map_free(&coverage->clocks_at_start);
    map_free(&coverage->carry_by_name);
    *coverage = (struct coverage){0};
}
