/* Sampling only the threads of certain names. An inherited event would interrupt all of them, so
 * each gets events of its own for as long as its name matches. */
#include "base/scope.h"
#include "sources/perf/source.h"

struct chosen_thread {
    uint32_t tid;
    char name[16];
    bool alive;
    struct perf_events events;
};

static void open_events(struct perf_source *perf, struct collector *c, const struct thread *thread,
                        struct chosen_thread *chosen)
{
    int err = 0;
    vec_each (ring, &perf->rings) {
        struct perf_event_attr attr;
        if (!err && perf_sampler_attr(perf, ring->cpu, &attr))
            err = perf_ring_feed(ring, &attr, (pid_t)chosen->tid, &chosen->events);
    }
    vec_each (fd, &chosen->events)
        python_sampling_attach(&perf->python, *fd);
    if (err && err != -ESRCH && err != -ENODEV)
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {thread->process->pid, thread->tid,
                           "its events could not be opened: see `ulimit -n`"});
}

static struct chosen_thread *entry_of(struct perf_source *perf, struct collector *c, uint32_t tid)
{
    struct chosen_thread *known = (struct chosen_thread *)map_get(&perf->chosen_by_tid, tid);
    if (known)
        return known;
    scoped_free struct chosen_thread *chosen = output_allocated(&c->out, calloc(1, sizeof *chosen));
    if (!chosen || output_failed(&c->out, vec_push(&perf->chosen, chosen)))
        return NULL;
    chosen->tid = tid;
    output_failed(&c->out, map_put(&perf->chosen_by_tid, tid, (uintptr_t)chosen));
    return take_ptr(chosen);
}

static void review(struct perf_source *perf, struct collector *c, const struct thread *thread)
{
    struct chosen_thread *chosen = entry_of(perf, c, thread->tid);
    if (!chosen)
        return;
    chosen->alive = true;
    if (!strcmp(chosen->name, thread->name))
        return;
    strcpy(chosen->name, thread->name);
    if (!source_wants_thread(&perf->source, thread))
        perf_events_free(&chosen->events);
    else if (!chosen->events.count)
        open_events(perf, c, thread, chosen);
}

/* Close the events of the threads that have not been seen since the last call. */
static void drop_ended(struct perf_source *perf)
{
    size_t kept = 0;
    vec_each (entry, &perf->chosen) {
        struct chosen_thread *chosen = *entry;
        if (chosen->alive) {
            chosen->alive = false;
            perf->chosen.at[kept++] = chosen;
            continue;
        }
        perf_events_free(&chosen->events);
        map_remove(&perf->chosen_by_tid, chosen->tid);
        free(chosen);
    }
    perf->chosen.count = kept;
}

void chosen_threads_update(struct perf_source *perf, struct collector *c)
{
    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link)
            review(perf, c, thread);
    drop_ended(perf);
}

void chosen_threads_close(struct perf_source *perf)
{
    drop_ended(perf);
    vec_free(&perf->chosen);
    map_free(&perf->chosen_by_tid);
}
