#include "analysis/profile.h"
#include "base/search.h"
#include "os/clock.h"

/* A thread starts with its creator's name. If it names itself before it has used this much time,
 * or had a second sample, the new name holds from its start. */
#define NAMING_TIME (10 * NS_PER_MS)

static bool is_format_1(const struct ownperf_profile *p)
{
    return p->reader && reader_format(p->reader) == 1;
}

static int add_entry(struct ownperf_profile *p, struct profile_thread thread, uint32_t *index)
{
    *index = p->threads.count;
    return vec_push(&p->threads, thread);
}

static int find_unknown_process(struct ownperf_profile *p, const char *name, uint32_t *index)
{
    struct map *known = &p->thread_names.unknown_process_by_name;
    *index = map_get(known, intern_number(name));
    if (*index)
        return 0;
    *index = p->processes.count;
    struct profile_process process = {
        .name = name, .command = name, .start = p->end, .end = p->end, .has_exec = true};
    return vec_push(&p->processes, process) ?: map_put(known, intern_number(name), *index);
}

static int find_unknown_thread(struct ownperf_profile *p, struct profile_thread thread,
                               uint32_t *index)
{
    int err = thread.process ? 0 : find_unknown_process(p, thread.name, &thread.process);
    if (err)
        return err;
    thread.tid = 0;
    struct map *known = &p->thread_names.unknown_by_name;
    uint64_t key = map_pair(thread.process, intern_number(thread.name));
    *index = map_get(known, key);
    return *index ? 0 : add_entry(p, thread, index) ?: map_put(known, key, *index);
}

static bool is_renamed_in_place(const struct ownperf_profile *p, const struct profile_thread *known)
{
    /* Format 1 has always shown a thread under its last name. */
    if (is_format_1(p))
        return true;
    return !known->first && known->all.samples <= 1 &&
           (!p->is_time || known->all.weight < NAMING_TIME + p->period);
}

/* *index is the thread's present entry, and becomes that of the new name. */
static int rename_thread(struct ownperf_profile *p, const char *name, uint64_t time,
                         uint32_t *index)
{
    struct thread_names *names = &p->thread_names;
    struct profile_thread *known = &p->threads.at[*index];
    if (known->name == name || is_renamed_in_place(p, known)) {
        known->name = name;
        return 0;
    }

    uint32_t before = *index, first = known->first = known->first ?: before;
    uint64_t key = map_pair(first, intern_number(name));
    *index = p->threads.at[first].name == name ? first : map_get(&names->later_by_name, key);
    if (!*index) {
        struct profile_thread later = {known->tid, known->process, name, .first = first};
        int err = add_entry(p, later, index) ?: map_put(&names->later_by_name, key, *index);
        if (err)
            return err;
    }
    waits_hand_over(p, before, *index, time);
    return vec_push(&names->renamings,
                    (struct renaming){first, *index, time, names->renamings.count});
}

int threads_accept(struct ownperf_profile *p, const struct event *e)
{
    uint32_t pid = e->thread.pid, tid = e->thread.tid;
    struct profile_thread thread = {tid, map_get(&p->process_by_pid, pid), .name = NULL};
    /* A piece can hold the last moments of a process that ended just before the piece began. */
    bool needs_process = (p->processes.count < 2 && !p->first_piece) || (tid && is_format_1(p));
    if (!thread.process && needs_process)
        return -EBADMSG;
    int err = profile_keep_text(p, &thread.name, e->thread.name);
    if (err)
        return err;

    uint32_t index = map_get(&p->thread_by_tid, tid);
    if (!tid || !thread.process)
        err = find_unknown_thread(p, thread, &index);
    else if (p->threads.at[index].process != thread.process)
        err = add_entry(p, thread, &index);
    else
        err = rename_thread(p, thread.name, e->time, &index);
    if (err)
        return err;
    return map_put(&p->thread_by_tid, tid, index) ?: vec_push(&p->thread_names.announced, index);
}

static int compare_renamings(const void *left, const void *right)
{
    const struct renaming *a = left, *b = right;
    return COMPARE(a->first, b->first) ?: COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

void threads_settle(struct ownperf_profile *p)
{
    vec_sort(&p->thread_names.renamings, compare_renamings);
}

uint32_t threads_named_at(const struct ownperf_profile *p, uint32_t thread, uint64_t time)
{
    const struct renaming *all = p->thread_names.renamings.at;
    struct renaming limit = {p->threads.at[thread].first, .time = time, .order = SIZE_MAX};
    if (!limit.first)
        return thread;
    size_t before =
        count_leading(i, p->thread_names.renamings.count, compare_renamings(&all[i], &limit) < 0);
    return before && all[before - 1].first == limit.first ? all[before - 1].thread : limit.first;
}

void threads_free(struct thread_names *names)
{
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
    if (replay->seen == p->thread_names.announced.count)
        return 0;
    return map_put(&replay->by_tid, e->thread.tid, p->thread_names.announced.at[replay->seen++]);
}
