#include "analysis/profile.h"
#include "base/search.h"
#include "events/schema.h"
#include "os/clock.h"

/* A thread starts with its creator's name. If it names itself before it has used this much time,
 * or had a second sample, the new name holds from its start. */
#define NAMING_TIME (10 * NS_PER_MS)

int profile_tasks_add_process(struct profile_tasks *tasks, uint32_t pid, uint32_t parent,
                              uint64_t time)
{
    const struct profile_process *from = &tasks->processes.at[parent];
    struct profile_process process = {pid, parent, from->name, from->command, .start = time};
    if (vec_push(&tasks->processes, process))
        return -ENOMEM;
    return map_put(&tasks->process_by_pid, pid, tasks->processes.count - 1);
}

static int on_exec(struct ownperf_profile *p, uint32_t index, const struct event *e)
{
    struct profile_tasks *tasks = &p->tasks;
    if (tasks->processes.at[index].has_exec) {
        tasks->processes.at[index].end = e->time;
        if (profile_tasks_add_process(tasks, e->exec.pid, index, e->time))
            return -ENOMEM;
        index = tasks->processes.count - 1;
        tasks->processes.at[index].continues_parent = true;
    }
    struct profile_process *process = &tasks->processes.at[index];
    process->has_exec = true;
    process->title = NULL;
    process->command = tasks->processes.at[0].command;
    return profile_keep_text(p, &process->name, e->exec.name);
}

/* Set *index to the entry that `known` has for `key`. If it has none, `thread` is added for it. */
static int find_or_add(struct profile_tasks *tasks, struct map *known, uint64_t key,
                       struct profile_thread thread, uint32_t *index)
{
    *index = map_get(known, key);
    if (*index)
        return 0;
    *index = tasks->threads.count;
    return vec_push(&tasks->threads, thread) ?: map_put(known, key, *index);
}

static int find_unknown_process(struct profile_tasks *tasks, const char *name, uint64_t time,
                                uint32_t *index)
{
    struct map *known = &tasks->thread_names.unknown_process_by_name;
    *index = map_get(known, intern_number(name));
    if (*index)
        return 0;
    *index = tasks->processes.count;
    struct profile_process process = {
        .name = name, .command = name, .start = time, .end = time, .has_exec = true};
    return vec_push(&tasks->processes, process) ?: map_put(known, intern_number(name), *index);
}

static int find_unknown_thread(struct profile_tasks *tasks, struct profile_thread thread,
                               uint64_t time, uint32_t *index)
{
    if (!thread.process && find_unknown_process(tasks, thread.name, time, &thread.process))
        return -ENOMEM;
    thread.tid = 0;
    return find_or_add(tasks, &tasks->thread_names.unknown_by_name,
                       map_pair(thread.process, intern_number(thread.name)), thread, index);
}

static bool is_renamed_in_place(const struct ownperf_profile *p, const struct profile_thread *known)
{
    if (p->origin.rules.keeps_last_thread_name)
        return true;
    return !known->first && known->history.samples <= 1 &&
           (!p->sampler.is_clock || known->history.weight < NAMING_TIME + p->sampler.period);
}

/* *index is the thread's present entry, and becomes that of the new name. */
static int rename_thread(struct ownperf_profile *p, const char *name, uint64_t time,
                         uint32_t *index)
{
    struct thread_names *names = &p->tasks.thread_names;
    struct profile_thread *known = &p->tasks.threads.at[*index];
    if (known->name == name || is_renamed_in_place(p, known)) {
        known->name = name;
        return 0;
    }

    uint32_t before = *index, first = known->first = known->first ?: before;
    struct profile_thread later = {known->tid, known->process, name, .first = first};
    if (p->tasks.threads.at[first].name == name)
        *index = first;
    else if (find_or_add(&p->tasks, &names->later_by_name, map_pair(first, intern_number(name)),
                         later, index))
        return -ENOMEM;
    waits_hand_over(p, before, *index, time);
    return vec_push(&names->renamings,
                    (struct renaming){first, *index, time, names->renamings.count});
}

static int on_thread(struct ownperf_profile *p, uint32_t process, const struct event *e)
{
    struct profile_tasks *tasks = &p->tasks;
    /* A piece can hold the last moments of a process that ended just before the piece began. */
    if (tasks->processes.count < 2 && !p->origin.first_piece)
        return -EBADMSG;
    struct profile_thread thread = {e->thread.tid, process, .name = NULL};
    int err = profile_keep_text(p, &thread.name, e->thread.name);
    if (err)
        return err;

    uint32_t index = map_get(&tasks->thread_by_tid, thread.tid);
    if (!thread.tid || !process) {
        err = find_unknown_thread(tasks, thread, e->time, &index);
    } else if (tasks->threads.at[index].process != process) {
        index = tasks->threads.count;
        err = vec_push(&tasks->threads, thread);
    } else {
        err = rename_thread(p, thread.name, e->time, &index);
    }
    err = err ?: map_put(&tasks->thread_by_tid, thread.tid, index);
    return err ?: vec_push(&tasks->thread_names.announced, index);
}

int profile_tasks_accept(struct ownperf_profile *p, const struct event *e)
{
    struct profile_tasks *tasks = &p->tasks;
    uint32_t index = map_get(&tasks->process_by_pid, event_pid(e));
    struct profile_process *process = &tasks->processes.at[index];
    switch (e->kind) {
    case EVENT_FORK:
        return profile_tasks_add_process(tasks, e->fork.pid,
                                         map_get(&tasks->process_by_pid, e->fork.parent), e->time);
    case EVENT_EXEC:
        return index ? on_exec(p, index, e) : -EBADMSG;
    case EVENT_COMMAND:
        return index ? profile_keep_text(p, &process->command, e->command.line) : -EBADMSG;
    case EVENT_TITLE:
        return index ? profile_keep_text(p, &process->title, e->title.text) : -EBADMSG;
    case EVENT_CPU_TIME:
        process->clock = e->cpu_time.total;
        return 0;
    case EVENT_EXIT:
        process->end = e->time;
        return 0;
    default:
        return on_thread(p, index, e);
    }
}

static int compare_renamings(const void *left, const void *right)
{
    const struct renaming *a = left, *b = right;
    return COMPARE(a->first, b->first) ?: COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

/* A process's clock runs on across exec, and may not have been read just before it ended. */
uint64_t profile_tasks_finish(struct profile_tasks *tasks, bool weights_are_time)
{
    uint64_t sum = 0;
    vec_sort(&tasks->thread_names.renamings, compare_renamings);
    for (size_t i = 1; i < tasks->processes.count; i++) {
        struct profile_process *x = &tasks->processes.at[i];
        const struct profile_process *parent = &tasks->processes.at[x->parent];
        x->cpu_before = x->continues_parent ? parent->cpu_before + parent->cpu_time : 0;
        x->cpu_time = x->clock > x->cpu_before ? x->clock - x->cpu_before : 0;
        if (weights_are_time && x->all_weight > x->cpu_time)
            x->cpu_time = x->all_weight;
        sum += x->cpu_time;
    }
    return sum;
}

uint32_t threads_named_at(const struct ownperf_profile *p, uint32_t thread, uint64_t time)
{
    const struct renaming *all = p->tasks.thread_names.renamings.at;
    struct renaming limit = {p->tasks.threads.at[thread].first, .time = time, .order = SIZE_MAX};
    if (!limit.first)
        return thread;
    size_t before = count_leading(i, p->tasks.thread_names.renamings.count,
                                  compare_renamings(&all[i], &limit) < 0);
    return before && all[before - 1].first == limit.first ? all[before - 1].thread : limit.first;
}

int profile_tasks_init(struct profile_tasks *tasks, const char *empty)
{
    int err = vec_push(&tasks->processes, (struct profile_process){.name = empty, empty});
    return err ?: vec_push(&tasks->threads, (struct profile_thread){.name = empty});
}

void profile_tasks_free(struct profile_tasks *tasks)
{
    struct thread_names *names = &tasks->thread_names;
    vec_free(&tasks->processes);
    vec_free(&tasks->threads);
    map_free(&tasks->process_by_pid);
    map_free(&tasks->thread_by_tid);
    vec_free(&names->announced);
    vec_free(&names->renamings);
    map_free(&names->later_by_name);
    map_free(&names->unknown_by_name);
    map_free(&names->unknown_process_by_name);
}

int threads_replay(const struct ownperf_profile *p, struct thread_replay *replay,
                   const struct event *e)
{
    /* A recording that is still being written has grown since it was loaded. */
    if (replay->seen == p->tasks.thread_names.announced.count)
        return 0;
    return map_put(&replay->by_tid, e->thread.tid,
                   p->tasks.thread_names.announced.at[replay->seen++]);
}
