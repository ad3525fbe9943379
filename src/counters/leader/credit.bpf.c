/* At each context switch, credit the slice that has ended to its thread and its cgroup.
 *
 * Threads: a CPU's state and its running thread's slot are written on that CPU alone. on_switch
 * runs with interrupts off, and on_command in an interrupt or with preemption off, so they never
 * overlap. The kernel does not promise to run on_switch at every switch: nothing here trusts that
 * a switch-in and a switch-out belong together until the thread's own switch count says so. */
#include "counters/leader/kernel.bpf.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "counters/leader/tables.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
const volatile struct settings settings;
static __u64 leader_namespace, leader_level;

/* The leader sets the sizes. */
#define TABLE(kind, flags, key_bytes, value_bytes) \
    struct {                                       \
        __uint(type, kind);                        \
        __uint(map_flags, flags);                  \
        __uint(key_size, key_bytes);               \
        __uint(value_size, value_bytes);           \
        __uint(max_entries, 1);                    \
    }
TABLE(BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, 4, sizeof(struct cpu_state)) cpus SEC(".maps");
TABLE(BPF_MAP_TYPE_PERF_EVENT_ARRAY, 0, 4, 4) counters SEC(".maps");
TABLE(BPF_MAP_TYPE_HASH, 0, 8, sizeof(struct assignment)) assignments SEC(".maps");
TABLE(BPF_MAP_TYPE_HASH, 0, 8, 4) cgroups SEC(".maps");
TABLE(BPF_MAP_TYPE_ARRAY_OF_MAPS, 0, 4, 4) users SEC(".maps");

/* A tracepoint's task can be read directly. That of a command takes a helper. */
#define FIELD(pointer, field) (direct ? (pointer)->field : BPF_CORE_READ(pointer, field))
#define LONGEST_SWITCH_NS 20000
#define INLINE static __always_inline
#define EACH_COUNTER(i) for (__u32 i = 0; i < SHARED_COUNTERS && i < settings.counters; i++)

INLINE struct upid *upid_at(struct pid *pid, __u64 level)
{
    return (struct upid *)((char *)pid->numbers + level * bpf_core_type_size(struct upid));
}

/* 0 if the task is not in the leader's namespace or below it. */
INLINE __u32 id_for_leader(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *upid = upid_at(pid, leader_level);
    if (BPF_CORE_READ(pid, level) < leader_level ||
        (__u64)BPF_CORE_READ(upid, ns) != leader_namespace)
        return 0;
    return BPF_CORE_READ(upid, nr);
}

INLINE __u64 key_of(struct task_struct *task, int direct)
{
    if (settings.nested)
        return (__u64)id_for_leader(BPF_CORE_READ(task, group_leader)) << 32 | id_for_leader(task);
    return (__u64)FIELD(task, tgid) << 32 | (__u32)FIELD(task, pid);
}

INLINE struct shared_slot *slot_at(__u32 user, __u32 slot)
{
    void *array = bpf_map_lookup_elem(&users, &user);
    return array ? bpf_map_lookup_elem(array, &slot) : 0;
}

INLINE struct shared_slot *slot_of(struct task_struct *task, int direct, __u64 *ticket)
{
    __u64 key = key_of(task, direct);
    struct assignment *assignment = key ? bpf_map_lookup_elem(&assignments, &key) : 0;
    if (!assignment)
        return 0;
    *ticket = assignment->ticket;
    return slot_at(assignment->user, assignment->slot);
}

static __noinline __u32 scope_from(__u64 address)
{
    struct cgroup *cgroup = (struct cgroup *)address;
    for (int depth = 0; cgroup && depth <= LEADER_CGROUP_DEPTH; depth++) {
        __u64 id = BPF_CORE_READ(cgroup, kn, id);
        __u32 *scope = bpf_map_lookup_elem(&cgroups, &id);
        if (scope)
            return *scope;
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }
    return 0;
}

/* Idle time is the host's alone. */
INLINE __u64 cgroup_of(struct task_struct *task, int direct)
{
    if (!settings.cgroups || !FIELD(task, pid))
        return 0;
    return (__u64)(direct ? task->cgroups->dfl_cgrp : BPF_CORE_READ(task, cgroups, dfl_cgrp));
}

INLINE __u32 scope_of(__u64 cgroup)
{
    return settings.cgroups ? scope_from(cgroup) % LEADER_SCOPES : 0;
}

/* The events are pinned, so they either count all the time or fail to be read. */
INLINE void read_counters(struct cpu_state *cpu, struct cpu_scope *scope)
{
    __u32 first = bpf_get_smp_processor_id() * settings.counters, before = cpu->working;
    EACH_COUNTER (i) {
        __s64 count = bpf_perf_event_read(&counters, first + i);
        /* Masks, not branches, which the verifier would have to follow in every combination. */
        __u64 works = ~(count >> 63), worked = -(__u64)(before >> i & 1);
        scope->totals[VALUE_COUNTERS + i] += (count - cpu->counts[i]) & works & worked;
        cpu->counts[i] = count;
        cpu->working = (cpu->working & ~(1U << i)) | (works & 1) << i;
    }
    cpu->epoch += cpu->working != before;
    scope->counter_gaps += cpu->since && (cpu->working & before) != (1U << settings.counters) - 1;
}

/* Credit the CPU's time since the last call to `task`'s scope.
 * Ordering: `since` moves before the total, so the leader never counts a slice twice. */
INLINE struct cpu_scope *settle(struct cpu_state *cpu, struct task_struct *task, int direct)
{
    __u32 id = FIELD(task, pid);
    struct cpu_scope *scope = &cpu->scopes[scope_of(cgroup_of(task, direct))];
    __u64 since = cpu->since, now = bpf_ktime_get_ns();
    if (settings.counters)
        read_counters(cpu, scope);
    *(volatile __u64 *)&cpu->since = now;
    asm volatile("" ::: "memory");
    if (since && id)
        scope->totals[VALUE_CLOCK] += now - since;
    if (since && id != cpu->task) { /* One scope has gained what the other has lost. */
        scope->missed_switches++;
        cpu->scopes[scope_of(cpu->cgroup)].missed_switches++;
    }
    return scope;
}

INLINE void note_running(struct cpu_state *cpu, struct task_struct *task, int direct)
{
    cpu->task = FIELD(task, pid);
    cpu->cgroup = cgroup_of(task, direct);
    if (settings.cgroups && cpu->quiet)
        cpu->scope = scope_of(cpu->cgroup);
}

/* The kernel adds the wait that is just ending only after the tracepoint, by this same sum. */
INLINE __u64 delay_of(struct task_struct *task, int direct)
{
    if (!bpf_core_field_exists(task->sched_info.run_delay))
        return 0;
    __u64 delay = FIELD(task, sched_info.run_delay), queued = FIELD(task, sched_info.last_queued);
    if (!direct || !queued || !bpf_core_field_exists(task->se.cfs_rq->rq))
        return delay;
    __s64 wait = task->se.cfs_rq->rq->clock - queued;
    return delay + (wait > 0 ? wait : 0);
}

/* Take the slot up to the thread's present figures. `paired` says that it saw all that happened
 * since it was last written; if not, only the kernel's CPU clock tells how long the thread ran. */
INLINE void catch_up(struct shared_slot *slot, struct task_struct *task, int direct, int paired)
{
    __u64 runtime = FIELD(task, se.sum_exec_runtime);
    if (!paired) {
        slot->totals[VALUE_CLOCK] += runtime - slot->runtime;
        slot->gaps++;
    }
    if (slot->opening == OPENING_RUNS)
        slot->opening = paired ? OPENING_EXACT : OPENING_MISSED;
    slot->runtime = runtime;
    slot->totals[VALUE_SWITCHES] = FIELD(task, nvcsw) + FIELD(task, nivcsw);
    slot->sequence++;
}

static __noinline void note_registers(struct cpu_state *cpu, struct shared_slot *slot)
{
    EACH_COUNTER (i) {
        struct perf_event *event = (struct perf_event *)cpu->events[i];
        bpf_core_read(&slot->starts[i].raw, sizeof(__u64), &event->hw.prev_count);
        __u64 wanted = -(__u64)(cpu->registers >> i & 1);
        slot->starts[i].index = ((__u32)BPF_CORE_READ(event, hw.event_base_rdpmc) + 1) & wanted;
    }
}

INLINE void enter(struct cpu_state *cpu, struct shared_slot *slot, __u64 ticket,
                  struct task_struct *task, int direct)
{
    __u64 switches = FIELD(task, nvcsw) + FIELD(task, nivcsw);
    catch_up(slot, task, direct,
             slot->ticket != ticket ||
                 (!slot->running && switches == slot->totals[VALUE_SWITCHES]));
    if (slot->ticket != ticket)
        slot->opening = direct ? OPENING_EXACT : OPENING_RUNS;
    slot->totals[VALUE_DELAY] = delay_of(task, direct);
    slot->working = cpu->working;
    slot->epoch = cpu->epoch;
    EACH_COUNTER (i) {
        slot->starts[i].count = cpu->counts[i];
        slot->starts[i].index = 0;
    }
    if (cpu->registers && bpf_core_field_exists(struct hw_perf_event, event_base_rdpmc))
        note_registers(cpu, slot);
    slot->since = bpf_ktime_get_ns(); /* last, so that the thread is not charged for this program */
    slot->running = 1;
    slot->ticket = ticket;
}

INLINE void leave(struct cpu_state *cpu, struct shared_slot *slot, struct task_struct *task)
{
    int paired = slot->running && task->nvcsw + task->nivcsw == slot->totals[VALUE_SWITCHES] + 1;
    catch_up(slot, task, 1, paired);
    slot->running = 0;
    if (!paired)
        return;
    slot->totals[VALUE_CLOCK] += cpu->since - slot->since;
    __u32 whole = slot->epoch == cpu->epoch ? cpu->working : 0;
    slot->gaps += whole != (1U << settings.counters) - 1;
    EACH_COUNTER (i)
        slot->totals[VALUE_COUNTERS + i] +=
            (cpu->counts[i] - slot->starts[i].count) & -(__u64)(whole >> i & 1);
}

INLINE struct cpu_state *cpu_at(__u32 number)
{
    return bpf_map_lookup_elem(&cpus, &number);
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *arguments)
{
    struct task_struct *prev = (void *)arguments[1], *next = (void *)arguments[2];
    struct cpu_state *cpu = cpu_at(bpf_get_smp_processor_id());
    if (!cpu)
        return 0;
    settle(cpu, prev, 1)->totals[VALUE_SWITCHES]++;
    note_running(cpu, next, 1);

    __u64 ticket = 0;
    struct shared_slot *slot = slot_of(prev, 1, &ticket);
    if (slot && slot->ticket == ticket)
        leave(cpu, slot, prev);
    if ((slot = slot_of(next, 1, &ticket)))
        enter(cpu, slot, ticket, next, 1);
    return 0;
}

/* Runs on the new thread as a switch ends, in kernels that have this tracepoint. Its argument says
 * whether the scheduler did switch. Preemption is off, so only on_command can interrupt it, and
 * that leaves alone a slot which is in use. */
SEC("raw_tp/sched_exit_tp")
int on_resume(__u64 *arguments)
{
    struct cpu_state *cpu = cpu_at(bpf_get_smp_processor_id());
    __u64 now = bpf_ktime_get_ns(), ticket = 0;
    if (!arguments[0] || !cpu || now - cpu->since < LONGEST_SWITCH_NS)
        return 0;
    struct task_struct *task = (void *)bpf_get_current_task();
    struct shared_slot *slot = slot_of(task, 0, &ticket);
    if (!slot || slot->ticket != ticket || !slot->running)
        return 0;

    __u64 switches = BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
    if (switches == slot->totals[VALUE_SWITCHES])
        slot->since = now; /* A hypervisor held the switch up, which is no time of the thread's. */
    else
        slot->running = 0; /* It has left and come back, and on_switch saw neither. */
    slot->sequence++;
    return 0;
}

/* An assignment ends when its thread exits or calls exec, before the ID can be anyone else's. */
INLINE int end_assignment(struct task_struct *task)
{
    __u64 key = key_of(task, 1);
    if (bpf_map_lookup_elem(&assignments, &key))
        bpf_map_delete_elem(&assignments, &key);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *arguments)
{
    return end_assignment((void *)arguments[0]);
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *arguments)
{
    return end_assignment((void *)arguments[0]);
}

INLINE int locate(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    leader_level = BPF_CORE_READ(pid, level);
    struct upid *upid = upid_at(pid, leader_level);
    leader_namespace = (__u64)BPF_CORE_READ(upid, ns);
    return bpf_core_field_exists(task->sched_info.run_delay) * KERNEL_HAS_DELAY |
           bpf_core_field_exists(task->se.cfs_rq->rq) * KERNEL_HAS_QUEUE_CLOCK;
}

INLINE int settle_here(struct task_struct *task)
{
    struct cpu_state *cpu = cpu_at(bpf_get_smp_processor_id());
    if (!cpu)
        return 0;
    settle(cpu, task, 0);
    note_running(cpu, task, 0);
    __u64 ticket = 0;
    struct shared_slot *slot = slot_of(task, 0, &ticket);
    if (slot && slot->ticket != ticket)
        enter(cpu, slot, ticket, task, 0);
    return 0;
}

INLINE int retire(__u64 key, __u64 ticket, __u64 place)
{
    struct assignment *assignment = bpf_map_lookup_elem(&assignments, &key);
    if (assignment && assignment->ticket == ticket)
        bpf_map_delete_elem(&assignments, &key);
    struct shared_slot *slot = slot_at(place >> 32, place);
    if (slot)
        slot->ticket = 0;
    return 0;
}

INLINE int follow(struct task_struct *task, __u32 number, __u64 counter, __u32 fd)
{
    struct file *file = 0;
    bpf_probe_read_kernel(&file, sizeof file, BPF_CORE_READ(task, files, fdt, fd) + fd);
    struct cpu_state *cpu = cpu_at(number);
    if (!cpu || !file)
        return 0;
    cpu->events[counter % SHARED_COUNTERS] = (__u64)BPF_CORE_READ(file, private_data);
    return 1;
}

/* Never attached: the leader runs it with BPF_PROG_TEST_RUN. */
SEC("raw_tp")
int on_command(__u64 *arguments)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    __u64 command = arguments[0], a = arguments[1], b = arguments[2], c = arguments[3];
    if (command == COMMAND_LOCATE)
        return locate(task);
    if (command == COMMAND_SETTLE)
        return settle_here(task);
    if (command == COMMAND_RETIRE)
        return retire(a, b, c);
    return follow(task, a, b, c);
}
