/* Threads and processes that end before their first sample.
 *
 * An inherited event starts a whole period afresh in each task, so a task that uses less CPU time
 * than that is never sampled. Both remedies cost something, and so begin only once a few such tasks
 * have ended:
 *
 * - With privilege, a command's processes move to a cgroup, and one event on each CPU samples that
 *   cgroup. Its period runs on from task to task.
 * - Otherwise the threads that create short tasks get switch records, which their children inherit.
 *   Those give each task's CPU time, and coverage.h makes a row of it. */
#pragma once

#include "collect/collector.h"
#include "os/own_cgroup.h"
#include "os/perf_ring.h"

struct perf_source;

enum {
    ENDED_THREADS_KEPT = 64
};

/* A zeroed one is ready. */
struct short_tasks {
    uint32_t count; /* that have ended */

    enum {
        CGROUP_UNAVAILABLE,
        CGROUP_POSSIBLE,
        CGROUP_SAMPLES,
    } state;
    pid_t command;
    struct own_cgroup cgroup;
    /* By CPU: the inherited events, and then those of the cgroup. They write nothing but samples,
     * so that either set can be switched off. */
    struct perf_events samplers;
    size_t inherited_count;
    uint64_t cgroup_since, cgroup_until; /* the time for which the cgroup's samples count */
    uint64_t next_review, review_interval;
    /* The cgroup's events also sample a thread's exit, after perf has reported its end. */
    struct ended_thread {
        uint32_t pid, tid;
        int cpu;
        char name[16], program[16];
    } ended[ENDED_THREADS_KEPT];
    size_t ended_count;

    struct perf_events switch_events;
    struct map timed_creators; /* by thread ID */
    uint64_t next_renewal;
};

/* The name for a sample of a thread's exit. Once its process has ended too, so that `process` is
 * NULL, reports take that name for the program's. */
static inline const char *ended_thread_name(const struct ended_thread *ended,
                                            const struct process *process)
{
    return process ? ended->name : ended->program;
}

/* Before the events are opened. If true, short_tasks_open() supplies those that sample. */
bool short_tasks_may_use_cgroup(const struct perf_source *perf);
/* Returns a negative errno value without a message. */
int short_tasks_open(struct perf_source *perf, pid_t command);

/* `cpu` is -1 if its end was not seen. */
void short_tasks_thread_ends(struct perf_source *perf, struct collector *c,
                             const struct thread *thread, int cpu);

/* Have switch records tell the CPU time of this thread and of the tasks that it will create. */
void short_tasks_time_thread(struct perf_source *perf, struct collector *c, uint32_t tid);

/* False if the sample comes from a set of events that is not in charge at its time. */
bool short_tasks_keep_sample(const struct short_tasks *tasks, bool is_of_cgroup, uint64_t time);

/* The thread, if it is among the latest to have ended. */
const struct ended_thread *short_tasks_find_ended(const struct short_tasks *tasks, uint32_t tid,
                                                  int cpu);

/* For a sample from the cgroup's events whose thread is not known. False if that thread lives. */
bool short_tasks_take_late_sample(struct perf_source *perf, struct collector *c, uint32_t pid,
                                  uint32_t tid, int cpu, const struct capture *capture);

/* Returns how many nanoseconds may go by before the next pass. */
uint64_t short_tasks_end_pass(struct perf_source *perf, struct collector *c);

void short_tasks_disable(struct short_tasks *tasks);
void short_tasks_close(struct short_tasks *tasks);
