#include "sources/perf_events.h"

struct perf_event_attr perf_attr_for(const struct target *target, uint32_t type, uint64_t config)
{
    struct perf_event_attr attr = perf_ring_attr(type, config);
    attr.inherit = !target->only_thread && target->kind != TARGET_GROUP;
    attr.inherit_thread = target->selection.leaves_out_children;
    attr.disabled = attr.enable_on_exec = !target_was_running(target);
    return attr;
}

int perf_explain_refusal(const struct target *target, pid_t tid, int code)
{
    if (code == -ESRCH)
        return fail(ESRCH, "there is no process %d", tid);
    if (code == -EMFILE || code == -ENFILE)
        return fail(EMFILE, TOO_FEW_DESCRIPTORS);
    if ((code == -EACCES || code == -EPERM) && target_was_running(target))
        return fail(EPERM,
                    "cannot attach to process %d: it is another user's, or has made itself "
                    "non-dumpable. Run as that user or as root.",
                    tid);
    return 0;
}

int perf_wake_on_rings(struct source *self, const struct perf_rings *rings)
{
    int err = 0;
    for (size_t i = 0; !err && i < rings->count; i++)
        err = source_wake_on(self, rings->at[i].fd);
    return err;
}

int perf_read_kernel_symbols(struct source *self, struct collector *c)
{
    if (self->request->for_profiles || self->set->has_kernel_symbols)
        return 0;
    self->set->has_kernel_symbols = true;
    return kernel_symbols_read(&c->frames.kernel);
}

struct thread *perf_thread_of(struct source *self, struct collector *c, uint32_t pid, uint32_t tid)
{
    struct thread *thread = tasks_find_thread(&c->tasks, tid);
    if (thread && thread->process->pid == pid)
        return thread;
    /* It is new, or the record of its fork was lost or came before we attached. */
    struct process *process = tasks_process(&c->tasks, pid);
    /* Before Linux 5.13, children inherit events that are meant for threads alone. */
    if (!process && !self->request->target.selection.leaves_out_children)
        process = tasks_fork(&c->tasks, pid, 0);
    thread = process ? tasks_thread(&c->tasks, process, tid) : NULL;
    if (thread)
        SOURCES_NOTIFY(self->set, thread_started, c, thread);
    return thread;
}

static enum run_state state_after_switch(uint16_t misc)
{
    if (!(misc & PERF_RECORD_MISC_SWITCH_OUT))
        return RUN_ON_CPU;
    return misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? RUN_PREEMPTED : RUN_BLOCKED;
}

void perf_report_switch(struct source *self, struct collector *c, uint32_t tid, int cpu,
                        uint16_t misc)
{
    struct source_set *set = self->set;
    struct thread *thread = tasks_find_thread(&c->tasks, tid);
    enum run_state state = state_after_switch(misc);
    if (thread && c->out.time >= set->switches.valid_from)
        coverage_switch(&c->tasks, thread, state == RUN_ON_CPU);
    if (!thread || !set->switches.have_subscriber)
        return;

    /* One of ours may have run for a moment under its creator's name. */
    if (tasks_is_ours(thread) || source_is_own_thread(self, thread))
        SOURCES_NOTIFY(set, switched, c, thread, cpu, RUN_ENDED);
    else if (thread->announced || source_wants_thread(self, thread))
        SOURCES_NOTIFY(set, switched, c, thread, cpu, state);
}

bool perf_read_user(struct cursor *in, uint64_t registers[REGISTER_COUNT], struct capture *capture)
{
    uint64_t abi = cursor_read(in, uint64_t);
    const uint64_t *given = abi ? cursor_take(in, REGISTER_COUNT * sizeof *given) : NULL;
    size_t room = cursor_read(in, uint64_t);
    capture->stack.bytes = cursor_take(in, room);
    size_t used = room ? cursor_read(in, uint64_t) : 0;
    if (in->overrun || used > room)
        return false;
    if (given) {
        registers_from_perf(registers, given);
        capture->registers = registers;
        capture->stack.address = registers[REGISTER_SP];
        capture->stack.size = abi == PERF_SAMPLE_REGS_ABI_64 ? used : 0;
    }
    return true;
}

static uint64_t event_key(uint32_t tid, int cpu, uint32_t kind)
{
    return map_pair(tid, kind * CPU_SETSIZE + cpu);
}

bool perf_is_duplicate(struct duplicate_filter *filter, struct collector *c,
                       const struct record_id *who, int cpu, uint32_t kind)
{
    uint64_t key = event_key(who->tid, cpu, kind);
    uint64_t first = map_get(&filter->first_event, key);
    if (!first)
        output_failed(&c->out, map_put(&filter->first_event, key, who->id));
    return first && first != who->id;
}

void perf_forget_duplicates(struct duplicate_filter *filter, uint32_t tid,
                            const struct perf_rings *rings, uint32_t kind_count)
{
    for (uint32_t kind = 0; filter->first_event.count && kind < kind_count; kind++)
        vec_each (ring, rings)
            map_remove(&filter->first_event, event_key(tid, ring->cpu, kind));
}
