/* Coverage: accounting for the CPU time that no sample covers, so that shares are of all CPU time.
 *
 * Each thread, each process and the whole recording has a "balance": what its CPU clock has gained,
 * less the weight of its samples. To "settle" is to emit the balances that stay positive, in whole
 * periods, as "rows": samples whose stacks end in a marker such as [not sampled]. A row belongs to
 * the narrowest owner that is known. What a process's threads do not explain is its "remainder",
 * and what the processes do not explain is that of the recording.
 *
 * A balance can be negative, since a sample may weigh more than its thread has used. It then
 * offsets what is uncovered later. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/map.h"

struct collector;
struct process;
struct tasks;
struct thread;

struct thread_coverage {
    int64_t balance;
    uint64_t clock;         /* its CPU clock, as far as it is in the balance */
    uint64_t read_at;       /* when that was last read */
    uint64_t running_since; /* by switch records; 0: it is off the CPU, or there are none */
    uint32_t round;         /* the last in which that was tried */
    bool is_timed;          /* switch records keep `clock` up to date */
    bool misses_system;     /* its uncovered time has been shown to be system time */
    bool was_listed;        /* we found it ourselves, so no source may report its end */
};

/* Whose time a remainder is, if the threads or processes that have ended all had one name. The last
 * part of a task's time is never read, since its clock is gone with it. */
struct ended_tasks {
    uint32_t count;
    char name[16];
    bool names_differ;
    /* If only one has ended, the remainder is this thread's. */
    uint32_t pid, tid;
    char thread_name[16];
};

struct process_coverage {
    int64_t balance;
    /* The parts of its system time that rows and samples stand for. */
    uint64_t system_paid, system_sampled;
    uint64_t clocks_of_ended; /* the sum over its threads that have ended */
    uint32_t round;           /* of reading each of its threads' clocks once */
    bool is_in_round;
    bool has_seen_child;
    bool is_noted_as_ended;     /* among the recording's ended processes */
    uint32_t threads_seen;      /* over all its programs */
    char first_thread_name[16]; /* once that has ended */
    struct ended_tasks threads; /* since the last remainder */
    /* A thread's clock runs on across exec. This holds it until the new program has a thread. */
    struct thread_coverage across_exec;
};

enum coverage_marker {
    COVERAGE_NOT_SAMPLED,
    COVERAGE_SYSTEM_TIME,
    COVERAGE_THREAD_START,
    COVERAGE_MARKERS
};

/* A zeroed one is switched off. */
struct coverage {
    struct collector *collector; /* NULL: off */
    uint64_t period;
    uint32_t only_pid;        /* of a program's own profiles, which leave our threads out; or 0 */
    struct patterns *threads; /* if only some are sampled, only they are accounted for */

    /* The source of samples sets these. */
    bool skips_system_time;   /* it may not sample the kernel */
    bool samples_short_tasks; /* as fairly as long ones, so they leave no remainder of their own */
    uint64_t last_loss;       /* when it last lost samples, or was throttled */

    int64_t balance;
    uint64_t total, last_settled;
    uint64_t system_covered; /* by rows and samples, as far as we know */
    uint64_t total_at_all;   /* when all was last settled */
    struct ended_tasks processes;
    bool awaits_clocks;         /* see coverage_thread_was_running() */
    struct map clocks_at_start; /* by thread ID, of a process that was running already */
    struct map carry_by_name;   /* what is left of the balances of threads that have ended */
    struct {
        uint32_t function, frame;
    } markers[COVERAGE_MARKERS];
};

struct coverage_options {
    uint64_t period;     /* of sampling, in nanoseconds */
    const char *threads; /* patterns for the names of the threads that are sampled; NULL: all */
    uint32_t only_pid;   /* see struct coverage */
};

/* Switch it on, before the first process is added. That makes sense only if samples weigh CPU time
 * and are taken on all CPUs. */
void coverage_start(struct collector *collector, const struct coverage_options *options);
void coverage_set_period(struct collector *collector, uint64_t period);

/* Leave out the CPU time that the process's threads had before the recording. */
void coverage_process_was_running(struct collector *collector, uint32_t pid);

/* Leave out the CPU time that the thread had before the recording. The perf source lists a running
 * process's threads anyway, so it calls this for each, and then clears `awaits_clocks`. */
void coverage_thread_was_running(struct coverage *coverage, struct thread *thread);

/* What neither samples nor rows cover of the thread's time, when its CPU clock reads `clock`. */
uint64_t coverage_uncovered(const struct thread_coverage *thread, uint64_t clock);

void coverage_free(struct coverage *coverage);

/* For each sample that is emitted. */
void coverage_count(struct tasks *tasks, struct thread *thread, uint64_t weight);
/* The same for a thread that has ended. `process` is NULL if that has too. */
void coverage_count_late(struct tasks *tasks, struct process *process, uint64_t weight);

/* Besides, for a sample that is known to stand for time in the kernel. */
void coverage_count_system_time(struct tasks *tasks, struct process *process, uint64_t weight);

/* From a switch record, at the output's time. */
void coverage_switch(struct tasks *tasks, struct thread *thread, bool is_on_cpu);
/* Switch records may be missing, or will stop. */
void coverage_forget_switches(struct tasks *tasks);

/* Just after the processes' clocks were read: the CPU time of the whole recording. */
void coverage_note_total(struct tasks *tasks, uint64_t total);

/* Then emit the rows that are due. Unless `all` is set, as it is when a stream of events begins or
 * ends, a balance is left alone while samples that are still to come could cover it. */
void coverage_settle(struct tasks *tasks, bool all);

/* The stack of a marker on top of `stack`, which may be 0. This works while coverage is off too. */
uint32_t coverage_push_marker(struct collector *collector, uint32_t stack,
                              enum coverage_marker which);

/* For tasks.c. */
void coverage_thread_begins(struct tasks *tasks, struct thread *thread);
void coverage_thread_is_renamed(struct tasks *tasks, struct thread *thread);
void coverage_thread_ends(struct tasks *tasks, struct thread *thread);
void coverage_process_execs(struct tasks *tasks, struct process *process);
/* Before its threads are ended. Returns its CPU time as far as that is known, given `cpu_time`,
 * which a source has read or else is 0. */
uint64_t coverage_process_ends(struct tasks *tasks, struct process *process, uint64_t cpu_time);
