/* Sampling only the threads of certain names. An inherited event would interrupt all of them, so
 * each gets events of its own for as long as its name matches. */
#include "base/scope.h"
#include "sources/perf/engine.h"

struct chosen_thread {
    uint32_t tid;
    char name[16];
    bool alive;
    size_t count;
    int fds[];
};

static void close_events(struct chosen_thread *chosen)
{
    while (chosen->count)
        scope_close(&chosen->fds[--chosen->count]);
}

static void open_events(struct perf_engine *perf, struct collector *c, const struct thread *thread,
                        struct chosen_thread *chosen)
{
    vec_each (cpu, &perf->cpus) {
        int fd = perf_open_for_thread(perf, (pid_t)chosen->tid, &cpu->ring);
        if (fd >= 0)
            chosen->fds[chosen->count++] = fd;
        else if (fd != -ESRCH && fd != -ENODEV)
            EMIT(&c->out, EVENT_UNSAMPLED,
                 .unsampled = {thread->process->pid, thread->tid,
                               "its events could not be opened: see `ulimit -n`"});
        if (fd < 0 && fd != -ENODEV)
            return;
    }
}

static struct chosen_thread *entry_of(struct perf_engine *perf, struct collector *c, uint32_t tid)
{
    struct chosen_thread *known = (struct chosen_thread *)map_get(&perf->chosen_by_tid, tid);
    if (known)
        return known;
    scoped_free struct chosen_thread *chosen =
        output_allocated(&c->out, calloc(1, sizeof *chosen + perf->cpus.count * sizeof(int)));
    if (!chosen || output_failed(&c->out, vec_push(&perf->chosen, chosen)))
        return NULL;
    chosen->tid = tid;
    output_failed(&c->out, map_put(&perf->chosen_by_tid, tid, (uintptr_t)chosen));
    return take_ptr(chosen);
}

static void review(struct perf_engine *perf, struct collector *c, const struct thread *thread)
{
    struct chosen_thread *chosen = entry_of(perf, c, thread->tid);
    if (!chosen)
        return;
    chosen->alive = true;
    if (!strcmp(chosen->name, thread->name))
        return;
    strcpy(chosen->name, thread->name);
    if (!patterns_match_thread(perf->threads, thread->name))
        close_events(chosen);
    else if (!chosen->count)
        open_events(perf, c, thread, chosen);
}

void perf_threads_forget(struct perf_engine *perf)
{
    size_t kept = 0;
    vec_each (entry, &perf->chosen) {
        struct chosen_thread *chosen = *entry;
        if (chosen->alive) {
            chosen->alive = false;
            perf->chosen.at[kept++] = chosen;
            continue;
        }
        close_events(chosen);
        map_remove(&perf->chosen_by_tid, chosen->tid);
        free(chosen);
    }
    perf->chosen.count = kept;
}

uint64_t perf_threads_drain(struct engine *self, struct collector *c)
{
    struct perf_engine *perf = (struct perf_engine *)self;
    uint64_t wait = perf_drain(self, c);
    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link)
            review(perf, c, thread);
    perf_threads_forget(perf);
    return wait;
}
