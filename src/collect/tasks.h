/* The live processes and threads of a recording, and the events of their lives. */
#pragma once

#include <sys/queue.h>

#include "base/map.h"
#include "collect/code_map.h"
#include "collect/coverage.h"
#include "collect/cpu_ledger.h"
#include "collect/output.h"

/* The kernel's IDs of processes and threads are below this. A source that cannot learn the real ID
 * of a task in another PID namespace adds a multiple of it to the ID that the task has there. */
enum {
    ID_LIMIT = 1 << 22,
    PID_LIMIT = ID_LIMIT,
};

/* What the sources report as it happens. The collector has to look for the rest. */
enum {
    REPORTS_THREADS = 1,  /* the start and end of each */
    REPORTS_MAPPINGS = 2, /* each executable one, a JIT's too */
};

struct process;
struct thread;

/* A source beside the engine, whose records must be taken in time order with the engine's. */
struct interleaved {
    uint64_t due; /* the time of its next record, as far as it knows */
    /* Take those up to `time`, and set `due`. */
    void (*catch_up)(struct interleaved *self, uint64_t time);
    void (*thread_ends)(struct interleaved *self, struct thread *thread);
    /* From a switch record. `thread` NULL: records were lost, so every state is unknown. */
    void (*switched)(struct interleaved *self, struct thread *thread, enum run_state state);
};

struct thread {
    LIST_ENTRY(thread) link;
    struct process *process;
    uint32_t tid;
    uint32_t inner_tid; /* in another PID namespace; for told_tid() */
    char name[16];
    bool is_in_exec;       /* perf has told of its exec, and no sample has had the new stack yet */
    bool announced;        /* under this name */
    uint64_t name_checked; /* when /proc was last asked */
    uint32_t last_stack;   /* of its latest sample */
    uint32_t creator;      /* the thread that started it, if perf told; or 0 */
    uint64_t sample_count; /* by the perf engine */
    uint32_t paced_clock;  /* as that sample read it, under the engine that began at `paced_by` */
    uint64_t paced_by;
    /* For perf/holes.c. */
    bool is_stack_read;
    uint64_t hole_filled_at;
    /* An engine may set these before the thread ends: its CPU clock, and its start routine. */
    uint64_t cpu_time, entry;
    struct thread_coverage coverage;
    struct off_cpu *off_cpu; /* of a wall-clock profile; malloc'ed, or NULL */
};

struct process {
    LIST_ENTRY(process) link;
    LIST_HEAD(, thread) threads;
    uint32_t pid, parent;
    char name[16];
    struct code_map code;
    struct runtime *runtime; /* NULL: it has run no generated code, and told us nothing */

    bool is_watched, hides_stacks; /* by and from the sampler thread */
    bool is_unfollowed;            /* the kernel has taken its perf events away */
    bool saw_unknown_code;
    uint64_t next_maps_read, maps_interval;
    /* For perf/holes.c: samples that ended at a hole, and threads that may still be read ahead. */
    uint32_t cut_stacks, stacks_to_read;

    struct cpu_account account;
    uint64_t time_before; /* its own, when the recording began */
    struct process_coverage coverage;
};

struct tasks {
    struct output *out;
    LIST_HEAD(, process) processes;
    struct map by_pid, by_tid;
    struct map run_states; /* by thread: the CPU and state of its latest switch event, as a pair */
    struct interleaved *interleaved; /* or NULL */
    unsigned reported;               /* REPORTS_THREADS, REPORTS_MAPPINGS */
    /* NULL, or called just before a thread is freed. */
    void (*on_thread_exit)(void *context, struct thread *thread);
    void *on_thread_exit_context;
    /* NULL, or an engine's own count for cpu_ledger_at_least(), which may be 0. */
    uint64_t (*least_total)(void *context);
    void *least_total_context;
    struct cpu_ledger ledger;
    struct coverage coverage;
};

static inline struct process *tasks_process(const struct tasks *tasks, uint32_t pid)
{
    return (struct process *)map_get(&tasks->by_pid, pid);
}

static inline struct thread *tasks_find_thread(const struct tasks *tasks, uint32_t tid)
{
    return (struct thread *)map_get(&tasks->by_tid, tid);
}

/* Those that return a pointer return NULL when out of memory, which fails the output. */

/* A new process, with its parent's code if the parent is known. */
struct process *tasks_fork(struct tasks *tasks, uint32_t pid, uint32_t parent);
void tasks_exec(struct tasks *tasks, struct process *process, const char *name);
/* `arguments` each end with a NUL. */
void tasks_command(struct tasks *tasks, uint32_t pid, const char *arguments, size_t size);
/* `cpu_time` may be 0 if unknown. Frees the process. */
void tasks_exit(struct tasks *tasks, struct process *process, uint64_t cpu_time);

/* Finds or adds. */
struct thread *tasks_thread(struct tasks *tasks, struct process *process, uint32_t tid);
void tasks_rename(struct tasks *tasks, struct thread *thread, const char *name);
/* Whether it has the name of a thread that ownperf runs inside programs. */
bool tasks_is_ours(const struct thread *thread);
void tasks_announce(struct tasks *tasks, struct thread *thread);
void tasks_thread_exit(struct tasks *tasks, struct thread *thread);

/* The process has mapped code, at the output's time. `thread` did so, or is NULL if unknown. */
void tasks_map_code(struct tasks *tasks, struct process *process, struct thread *thread,
                    const struct code *code);

/* Add the code that /proc shows and the map lacks, valid from `time`. Returns whether any was. */
bool tasks_read_maps(struct tasks *tasks, struct process *process, uint64_t time);

/* Do so for the processes that were sampled in unknown code. */
void tasks_look_for_code(struct tasks *tasks);
bool tasks_look_for_code_of(struct tasks *tasks, struct process *process, uint64_t time);

/* Leave out the CPU time that it has used so far. */
void tasks_count_from_now(struct process *process);

/* Emit each process's CPU time, and the total. */
void tasks_report_time(struct tasks *tasks);

/* The first process has ended, and this is what waiting for it tells. Emits the total. */
void tasks_report_last_time(struct tasks *tasks, uint32_t pid, struct cpu_times times);

void tasks_free(struct tasks *tasks);
