/* The perf engine's part in a pass. */
#include <signal.h>
#include <sys/param.h>

#include "sources/perf/source.h"

#define COMMAND_RETRY_INTERVAL (NS_PER_MS / 10)

/* A thread whose exit was among the lost records would be kept for ever. The search comes before
 * the records are taken, so that all that such a thread wrote is among them. */
void perf_begin_pass(struct source *self, struct collector *c)
{
    struct perf_source *perf = (struct perf_source *)self;
    if ((!perf->missed_exits && !perf->has_unfollowed) || c->out.time < perf->next_search)
        return;
    perf->missed_exits = perf->has_unfollowed = false;
    perf->next_search = c->out.time + NS_PER_S;

    const struct cpu_scope *scope = &self->request->target.selection.scope;
    const struct process *process;
    const struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link) {
        pid_t pid = (pid_t)process->pid;
        perf->has_unfollowed |= process->is_unfollowed;
        bool has_ended = !self->request->target.includes_caller && proc_has_ended(pid);
        has_ended |= scope->kind == SCOPE_CGROUP && !cpu_scope_holds(scope, pid);
        LIST_FOREACH (thread, &process->threads, link)
            if (has_ended || (tgkill(pid, (pid_t)thread->tid, 0) && errno == ESRCH))
                output_failed(&c->out, vec_push(&perf->gone, thread->tid));
    }
}

void perf_gather(struct source *self, struct collector *c)
{
    (void)c;
    vec_each (cpu, &((struct perf_source *)self)->cpus) {
        cpu->ring->head = perf_ring_head(cpu->ring);
        source_offer(self, &cpu->queue, perf_ring_next_time(cpu->ring));
    }
}

/* The clock of a thread that has ended cannot be read. So once a thread is seen to spend time that
 * goes unsampled, its switches are recorded. */
static void time_threads_in_kernel(struct perf_source *perf, struct collector *c)
{
    const struct process *process;
    const struct thread *thread;
    if (perf->timing_reviewed == c->tasks.coverage.last_settled)
        return;
    perf->timing_reviewed = c->tasks.coverage.last_settled;
    LIST_FOREACH (process, &c->tasks.processes, link) {
        /* A lone thread has its process's clock, and a timer leaves little system time over. */
        if (process->coverage.threads_seen < 2 ||
            process->coverage.system_paid < process->ledger_entry.read.own.system / 4)
            continue;
        LIST_FOREACH (thread, &process->threads, link)
            if (thread->coverage.misses_system && !thread->coverage.is_timed)
                short_tasks_time_thread(perf, c, thread->tid);
    }
}

uint64_t perf_end_pass(struct source *self, struct collector *c)
{
    struct perf_source *perf = (struct perf_source *)self;
    vec_each (tid, &perf->gone)
        perf_end_thread(perf, c, -1, *tid);
    perf->gone.count = 0;
    if (perf->missed_mappings)
        tasks_look_for_code(&c->tasks);
    bool awaits_command = commands_poll(&perf->commands, &c->tasks);
    if (self->set->is_stopping)
        return NEVER;

    if (perf->interval < NS_PER_S)
        perf->interval = 2 * perf->interval + NS_PER_MS;
    uint64_t group = group_end_pass(perf, c);
    uint64_t own =
        awaits_command && !perf_follows_group(perf) ? COMMAND_RETRY_INTERVAL : perf->interval;
    uint64_t short_tasks = short_tasks_end_pass(perf, c);
    uint64_t holes = stack_holes_end_pass(&perf->holes, c);
    if (perf_watches_all_day(perf))
        holes = NEVER;
    time_threads_in_kernel(perf, c);
    if (self->set->thread_names)
        chosen_threads_update(perf, c);
    return MIN(MIN(own, group), MIN(holes, short_tasks));
}
