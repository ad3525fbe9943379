/* A profile's processes and threads.
 *
 * A thread that changes its name has an entry for each name, so that samples keep the name of their
 * time. An entry with thread ID 0 holds time whose thread is unknown, and a process with ID 0 does
 * the same for a process. */
#pragma once

#include "analysis/measures.h"
#include "analysis/waits.h"

/* One program in one process. A second exec begins another, whose parent is the first. */
struct profile_process {
    uint32_t pid, parent;
    const char *name, *command; /* the command is "" if it was missed */
    uint64_t start, end;        /* `end` is 0 while it runs */
    uint64_t clock;             /* the process's CPU clock when last read */
    uint64_t cpu_before, cpu_time;
    bool has_exec, continues_parent, unsampled, selected;
    const char *title;   /* the latest that it gave itself, or NULL */
    uint64_t all_weight; /* of the sampler's samples, whatever the filters */
    struct amount kept;
};

struct profile_thread {
    uint32_t tid, process;
    const char *name;
    bool selected, traced;
    struct amount kept;
    struct thread_times times;
    uint32_t first; /* if the thread has several entries, the first; else 0 */
    /* What it has done so far, which decides whether a new name needs a new entry: its samples
     * other than waits, and its time other than preempted. */
    struct amount history;
};

struct renaming {
    uint32_t first;  /* the thread's first entry */
    uint32_t thread; /* its entry from `time` on */
    uint64_t time;
    size_t order;
};

struct thread_names {
    VEC(uint32_t) announced; /* the entry that each EVENT_THREAD led to */
    VEC(struct renaming) renamings;
    struct map later_by_name, unknown_by_name, unknown_process_by_name;
};

/* Index 0 of each table stands for none. */
struct profile_tasks {
    VEC(struct profile_process) processes;
    VEC(struct profile_thread) threads;
    struct map process_by_pid, thread_by_tid; /* the latest entry of each */
    struct thread_names thread_names;
};

int profile_tasks_init(struct profile_tasks *tasks, const char *empty_string);
void profile_tasks_free(struct profile_tasks *tasks);

/* Take an event about a process or a thread. */
int profile_tasks_accept(struct ownperf_profile *profile, const struct event *event);

int profile_tasks_add_process(struct profile_tasks *tasks, uint32_t pid, uint32_t parent,
                              uint64_t time);

/* After the last event: work out each process's CPU time, and return the sum. */
uint64_t profile_tasks_finish(struct profile_tasks *tasks, bool weights_are_time);

/* Entry 0 is no process, and neither are those that hold time whose process is unknown. */
static inline size_t profile_tasks_process_count(const struct profile_tasks *tasks)
{
    return tasks->processes.count - 1 - tasks->thread_names.unknown_process_by_name.count;
}

/* Whether the filters keep this thread, at some time. */
static inline bool profile_tasks_selects(const struct profile_tasks *tasks, uint32_t thread)
{
    const struct profile_thread *entry = &tasks->threads.at[thread];
    return entry->selected && tasks->processes.at[entry->process].selected;
}

/* The entry that a thread, given by any of its entries, had at a time. */
uint32_t threads_named_at(const struct ownperf_profile *profile, uint32_t thread, uint64_t time);

/* For one who plays the events again. A zeroed one is ready; free its map afterwards. */
struct thread_replay {
    struct map by_tid; /* entries, as of the event in hand */
    size_t seen;
};

/* Take each EVENT_THREAD in turn. */
int threads_replay(const struct ownperf_profile *profile, struct thread_replay *replay,
                   const struct event *event);
