#include "collect/tasks.h"

#include "agent/channel/protocol.h"
#include "base/scope.h"
#include "collect/collector.h"
#include "os/clock.h"

static void set_name(char name[16], const char *text)
{
    *(char *)mempcpy(name, text, strnlen(text, 15)) = '\0';
}

void tasks_thread_exit(struct tasks *tasks, struct thread *thread)
{
    coverage_thread_ends(tasks, thread);
    if (tasks->on_thread_exit)
        tasks->on_thread_exit(tasks->on_thread_exit_context, thread);
    map_remove(&tasks->by_tid, thread->tid);
    LIST_REMOVE(thread, link);
    free(thread->off_cpu);
    free(thread);
}

/* Forget all that an exec does away with. */
static void forget_image(struct tasks *tasks, struct process *process)
{
    for (struct thread *thread = LIST_FIRST(&process->threads), *next; thread; thread = next) {
        next = LIST_NEXT(thread, link);
        tasks_thread_exit(tasks, thread);
    }
    code_map_clear(&process->code);
    providers_see_end(process);
}

static void forget(struct tasks *tasks, struct process *process)
{
    forget_image(tasks, process);
    map_remove(&tasks->by_pid, process->pid);
    LIST_REMOVE(process, link);
    free(process);
}

static void take_times(struct tasks *tasks, struct process *process, const struct proc_times *now)
{
    uint64_t last = process->ledger_entry.read.own.total;
    cpu_ledger_read(&tasks->ledger, &process->ledger_entry, now);
    if (now->own.total <= last)
        return;
    process->coverage.balance += (int64_t)(now->own.total - last);
    EMIT(tasks->out, EVENT_CPU_TIME,
         .cpu_time = {process->pid, now->own.total - process->time_before});
}

void tasks_exit(struct tasks *tasks, struct process *process, uint64_t cpu_time)
{
    if (tasks->on_program_end)
        tasks->on_program_end(tasks->on_program_end_context, process, false);
    cpu_time = coverage_process_ends(tasks, process, cpu_time);
    forget_image(tasks, process);
    take_times(tasks, process, &(struct proc_times){.own.total = cpu_time});
    cpu_ledger_close(&tasks->ledger, &process->ledger_entry);
    EMIT(tasks->out, EVENT_EXIT, .exit = {process->pid});
    forget(tasks, process);
}

struct process *tasks_fork(struct tasks *tasks, uint32_t pid, uint32_t parent_pid)
{
    struct process *process = tasks_process(tasks, pid);
    if (process)
        tasks_exit(tasks, process, 0);
    struct process *parent = tasks_process(tasks, parent_pid);

    process = output_allocated(tasks->out, calloc(1, sizeof *process));
    if (!process || output_failed(tasks->out, map_put(&tasks->by_pid, pid, (uintptr_t)process))) {
        free(process);
        return NULL;
    }
    LIST_INSERT_HEAD(&tasks->processes, process, link);
    process->collector = tasks->collector;
    process->pid = pid;
    if (parent) {
        process->parent = parent_pid;
        parent->coverage.has_seen_child = true;
        set_name(process->name, parent->name);
        output_failed(tasks->out, code_map_copy(&process->code, &parent->code));
    }
    EMIT(tasks->out, EVENT_FORK, .fork = {pid, process->parent});
    if (parent)
        providers_see_fork(parent, process);
    return process;
}

void tasks_exec(struct tasks *tasks, struct process *process, const char *name)
{
    if (tasks->on_program_end)
        tasks->on_program_end(tasks->on_program_end_context, process, true);
    coverage_process_execs(tasks, process);
    forget_image(tasks, process);
    set_name(process->name, name);
    process->next_maps_read = process->maps_interval = 0;
    EMIT(tasks->out, EVENT_EXEC, .exec = {process->pid, process->name});
}

/* Write a word as a shell would need it typed, and return its end. */
static char *quote(char *at, const char *word, size_t length)
{
    static const char special[] = " \t\n'\"\\$`&|;<>()*?[]{}#~!";
    bool plain = length > 0;
    for (size_t i = 0; i < length; i++)
        plain &= !strchr(special, word[i]);
    if (plain)
        return mempcpy(at, word, length);

    *at++ = '\'';
    for (size_t i = 0; i < length; i++)
        at = word[i] == '\'' ? stpcpy(at, "'\\''") : mempcpy(at, &word[i], 1);
    return stpcpy(at, "'");
}

void tasks_command(struct tasks *tasks, uint32_t pid, const char *arguments, size_t size)
{
    char line[4 * COMMAND_MAX + 8], *at = line;
    bool cut = size >= COMMAND_MAX;
    size = cut ? COMMAND_MAX : size;
    /* A program that retitles itself leaves a tail of NULs. */
    while (size > 1 && !arguments[size - 1] && !arguments[size - 2])
        size--;
    for (size_t i = 0, length; i < size; i += length + 1) {
        length = strnlen(arguments + i, size - i);
        at = quote(stpcpy(at, i ? " " : ""), arguments + i, length);
    }
    strcpy(at, cut ? "..." : "");
    if (size)
        EMIT(tasks->out, EVENT_COMMAND, .command = {pid, line});
}

struct thread *tasks_thread(struct tasks *tasks, struct process *process, uint32_t tid)
{
    struct thread *thread = tasks_find_thread(tasks, tid);
    if (thread && thread->process == process)
        return thread;
    if (thread)
        tasks_thread_exit(tasks, thread);

    thread = output_allocated(tasks->out, calloc(1, sizeof *thread));
    if (!thread || output_failed(tasks->out, map_put(&tasks->by_tid, tid, (uintptr_t)thread))) {
        free(thread);
        return NULL;
    }
    LIST_INSERT_HEAD(&process->threads, thread, link);
    thread->process = process;
    thread->tid = tid;
    set_name(thread->name, process->name);
    coverage_thread_begins(tasks, thread);
    return thread;
}

bool tasks_is_ours(const struct thread *thread)
{
    static const char *const jobs[] = {"assist",  "attach", "collect", "control",
                                       "deliver", "leader", "sample"};
    if (thread->tid == thread->process->pid || strncmp(thread->name, "ownperf-", 8) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        if (!strcmp(thread->name + 8, jobs[i]))
            return true;
    return false;
}

void tasks_announce(struct tasks *tasks, struct thread *thread)
{
    if (!thread->announced)
        EMIT(tasks->out, EVENT_THREAD, .thread = {thread->process->pid, thread->tid, thread->name});
    thread->announced = true;
}

void tasks_rename(struct tasks *tasks, struct thread *thread, const char *name)
{
    if (strncmp(thread->name, name, sizeof thread->name - 1) == 0)
        return;
    coverage_thread_is_renamed(tasks, thread);
    set_name(thread->name, name);
    if (thread->announced) {
        thread->announced = false;
        tasks_announce(tasks, thread);
    }
}

uint32_t tasks_inner_pid(const struct tasks *tasks, uint32_t pid)
{
    if (pid >= ID_LIMIT)
        return pid % ID_LIMIT;
    return SYSTEM_ASK(tasks->collector->system, inner_id, pid) ?: pid;
}

static int map_code(struct process *process, struct thread *thread, const struct code *code,
                    uint64_t time)
{
    if (providers_see_mapping(process, thread, code))
        return 0;
    return code_map_add(&process->code, code, time);
}

void tasks_map_code(struct tasks *tasks, struct process *process, struct thread *thread,
                    const struct code *code)
{
    output_failed(tasks->out, map_code(process, thread, code, tasks->out->time));
}

struct maps_reading {
    struct process *process;
    uint64_t time;
    bool found;
};

static int add_if_new(void *context, const struct proc_mapping *m)
{
    struct maps_reading *reading = context;
    if (!m->is_executable || code_map_overlaps(&reading->process->code, m->start, m->end))
        return 0;
    reading->found = true;
    struct code code = {m->start, m->end, m->offset, m->path, m->inode};
    return map_code(reading->process, NULL, &code, reading->time);
}

/* For want of a descriptor it finds nothing now, and is tried again after the next unknown code. */
bool tasks_read_maps(struct tasks *tasks, struct process *process, uint64_t time)
{
    struct maps_reading reading = {process, time, false};
    int err =
        SYSTEM_ASK(tasks->collector->system, visit_mappings, process->pid, add_if_new, &reading);
    if (err == -ENOMEM)
        output_failed(tasks->out, fail_memory());
    return reading.found;
}

bool tasks_look_for_code_of(struct tasks *tasks, struct process *p, uint64_t time)
{
    if (!p->saw_unknown_code || tasks->out->time < p->next_maps_read)
        return false;
    /* Reading takes a lock that the program's own mmap() needs, so back off if in vain. */
    bool found = tasks_read_maps(tasks, p, time);
    if (found || !p->maps_interval)
        p->maps_interval = 20 * NS_PER_MS;
    else if (p->maps_interval < NS_PER_S)
        p->maps_interval *= 2;
    p->next_maps_read = tasks->out->time + p->maps_interval;
    p->saw_unknown_code = false;
    return found;
}

void tasks_look_for_code(struct tasks *tasks)
{
    struct process *p;
    LIST_FOREACH (p, &tasks->processes, link)
        if (p->saw_unknown_code)
            tasks_look_for_code_of(tasks, p, collector_now(tasks->collector));
}

void tasks_count_from_now(struct process *process)
{
    SYSTEM_ASK(process->collector->system, process_times, process->pid,
               &process->ledger_entry.read);
    process->time_before = process->ledger_entry.read.own.total;
    process->coverage.system_paid = process->ledger_entry.read.own.system;
}

static void report_total(struct tasks *tasks)
{
    struct cpu_times all = cpu_ledger_total(&tasks->ledger);
    EMIT(tasks->out, EVENT_CPU_TIME, .cpu_time = {0, all.total, all.system});
    coverage_note_total(tasks, all.total);
}

void tasks_report_time(struct tasks *tasks)
{
    const struct system *system = tasks->collector->system;
    uint64_t least = tasks->least_total ? tasks->least_total(tasks->least_total_context) : 0;
    struct process *p;
    LIST_FOREACH (p, &tasks->processes, link) {
        struct proc_times now;
        if (p->ledger_entry.is_closed || !SYSTEM_ASK(system, process_times, p->pid, &now))
            continue;
        p->ledger_entry.is_orphan =
            (p->parent || p->time_before) && !tasks_process(tasks, now.parent);
        if (tasks->leaves_out_children)
            now.children = (struct cpu_times){0};
        take_times(tasks, p, &now);
    }
    /* Only now, since a process may have been waited for just before its parent was read. */
    LIST_FOREACH (p, &tasks->processes, link)
        if (p->parent && SYSTEM_ASK(system, is_reaped, p->pid))
            cpu_ledger_close(&tasks->ledger, &p->ledger_entry);
    cpu_ledger_at_least(&tasks->ledger, least);
    report_total(tasks);
}

void tasks_report_last_time(struct tasks *tasks, uint32_t pid, struct cpu_times times)
{
    struct process *process = tasks_process(tasks, pid);
    if (process)
        tasks_exit(tasks, process, 0);
    cpu_ledger_read(&tasks->ledger, &(struct ledger_entry){0},
                    &(struct proc_times){.children = times});
    report_total(tasks);
}

void tasks_free(struct tasks *tasks)
{
    coverage_free(&tasks->coverage);
    for (struct process *p = LIST_FIRST(&tasks->processes), *next; p; p = next) {
        next = LIST_NEXT(p, link);
        forget(tasks, p);
    }
    map_free(&tasks->by_pid);
    map_free(&tasks->by_tid);
    map_free(&tasks->run_states);
}
