/* Tasks: the live processes and threads of a recording. Sources report what happens to them here,
 * which keeps their code maps and CPU times, and emits the events of their lives. */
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
};

/* What the sources report as it happens. The collector has to look for the rest. */
enum {
    REPORTS_THREADS = 1,  /* the start and end of each */
    REPORTS_MAPPINGS = 2, /* each executable one, a JIT's too */
};

struct collector;
struct process;
struct thread;

struct thread {
    LIST_ENTRY(thread) link;
    struct process *process;
    uint32_t tid;
    uint32_t inner_tid; /* its ID in another PID namespace, once a provider has learnt that */
    char name[16];
    bool announced;      /* to the output, under this name */
    uint32_t last_stack; /* of its latest sample */
    /* A source may set these before the thread ends: its CPU clock, and its start routine. */
    uint64_t cpu_time, entry;
    struct thread_coverage coverage;
    /* For outer_frames.c: the function that its C library called, as seen on its own stack. */
    uint64_t first_function;
    bool has_shown_base;

    /* The rest belongs to sources. */
    bool is_in_exec;       /* perf has reported its exec, and no sample has had the new stack yet */
    uint64_t name_checked; /* when /proc was last asked */
    uint32_t creator;      /* the thread that started it, if perf reported that; or 0 */
    uint64_t sample_count; /* by perf */
    /* How many of perf's samples are still to be dropped, since it takes its own. */
    uint32_t samples_to_skip;
    uint32_t
        paced_clock; /* as its last sample read it, under the pacing that began at `paced_by` */
    uint64_t paced_by;
    bool is_stack_read; /* this and the next are for sources/stack_holes.c */
    uint64_t hole_filled_at;
    struct off_cpu *off_cpu; /* of a wall-clock profile; malloc'ed, or NULL */
};

struct process {
    LIST_ENTRY(process) link;
    LIST_HEAD(, thread) threads;
    struct collector *collector;
    uint32_t pid, parent;
    char name[16];
    struct follower *followers; /* the state of each frame provider that follows it */

    struct code_map code;
    bool saw_unknown_code; /* a sample fell outside the code map, which is worth reading again */
    uint64_t next_maps_read, maps_interval;

    struct ledger_entry ledger_entry;
    uint64_t time_before; /* its own CPU time when the recording began */
    struct process_coverage coverage;

    /* The rest belongs to sources. */
    bool is_watched, hides_stacks; /* by and from the sampler thread */
    bool is_unfollowed;            /* the kernel has taken its perf events away */
    /* For sources/stack_holes.c: samples that ended at a hole, and threads that may still be read
     * ahead. */
    uint32_t cut_stacks, stacks_to_read;
    bool outruns_copy; /* a stack was truncated for being deeper than perf events copy */
    uint64_t title_hash, title_read_at_time; /* the second is its CPU time */
    /* In a cgroup or the machine: since its CPU time was last reported. */
    bool was_sampled;
    uint64_t cgroup_id; /* where samples do not give it */
};

struct tasks {
    struct collector *collector;
    struct output *out;
    LIST_HEAD(, process) processes;
    struct map by_pid, by_tid;
    struct map run_states; /* by thread: the CPU and state of its latest switch event, as a pair */
    struct cpu_ledger ledger;
    struct coverage coverage;

    /* The sources set these. */
    unsigned reported;        /* REPORTS_THREADS, REPORTS_MAPPINGS */
    bool leaves_out_children; /* so their CPU time does not count either */
    bool any_outran_copy;     /* of the processes, at any time */
    /* NULL, or called just before a thread is freed. */
    void (*on_thread_exit)(void *context, struct thread *thread);
    void *on_thread_exit_context;
    /* NULL, or called first when a process exits or execs. */
    void (*on_program_end)(void *context, struct process *process, bool by_exec);
    void *on_program_end_context;
    /* NULL, or a source's own count for cpu_ledger_at_least(), which may be 0. */
    uint64_t (*least_total)(void *context);
    void *least_total_context;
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
/* Emit its name, unless that has been done. Call it before any event of the thread. */
void tasks_announce(struct tasks *tasks, struct thread *thread);
void tasks_thread_exit(struct tasks *tasks, struct thread *thread);

/* The ID that a process has in its own PID namespace. If it has ended, that is taken to be `pid`.
 */
uint32_t tasks_inner_pid(const struct tasks *tasks, uint32_t pid);

/* The process has mapped code, at the output's time. `thread` did so, or is NULL if unknown. */
void tasks_map_code(struct tasks *tasks, struct process *process, struct thread *thread,
                    const struct code *code);

/* Add the code that the system shows and the map lacks, valid from `time`. Returns whether any was.
 */
bool tasks_read_maps(struct tasks *tasks, struct process *process, uint64_t time);

/* Do so for all processes, or for one, if they were sampled in unknown code and are due. */
void tasks_look_for_code(struct tasks *tasks);
bool tasks_look_for_code_of(struct tasks *tasks, struct process *process, uint64_t time);

/* Leave out the CPU time that it has used so far. */
void tasks_count_from_now(struct process *process);

/* Emit each process's CPU time, and the total. */
void tasks_report_time(struct tasks *tasks);

/* The first process has ended, and this is what waiting for it tells. Emits the total. */
void tasks_report_last_time(struct tasks *tasks, uint32_t pid, struct cpu_times times);

void tasks_free(struct tasks *tasks);
