/* Merging the perf engine's rings in time order. */
#include <signal.h>
#include <sys/param.h>

#include "os/ended.h"
#include "sources/perf/engine.h"

static struct perf_ring *ring_of(struct perf_engine *perf, const struct perf_lane *lane)
{
    return lane->of_calls ? &perf->calls->rings.at[lane->cpu].ring : &perf->cpus.at[lane->cpu].ring;
}

static void sift_down(struct perf_lane *heap, size_t count, size_t i)
{
    for (size_t child; (child = 2 * i + 1) < count; i = child) {
        child += child + 1 < count && heap[child + 1].time < heap[child].time;
        if (heap[i].time <= heap[child].time)
            return;
        struct perf_lane later = heap[i];
        heap[i] = heap[child];
        heap[child] = later;
    }
}

static void add_lane(struct perf_engine *perf, struct perf_lane lane)
{
    lane.time = perf_ring_next_time(ring_of(perf, &lane));
    if (lane.time != UINT64_MAX)
        perf->merge.at[perf->merge.count++] = lane;
}

static void gather_lanes(struct perf_engine *perf)
{
    perf->merge.count = 0;
    for (uint32_t i = 0; i < perf->cpus.count; i++) {
        perf->cpus.at[i].ring.head = perf_ring_head(&perf->cpus.at[i].ring);
        add_lane(perf, (struct perf_lane){.cpu = i});
        if (perf->calls) {
            call_ring_refresh(perf->calls, &perf->calls->rings.at[i]);
            add_lane(perf, (struct perf_lane){.cpu = i, .of_calls = true});
        }
    }
    for (size_t i = perf->merge.count / 2; i--;)
        sift_down(perf->merge.at, perf->merge.count, i);
}

static void take_records_until(struct perf_engine *perf, struct collector *c, uint64_t horizon)
{
    /* Whatever a record up to the horizon depends on was published before it. */
    struct perf_lane *first = perf->merge.at;
    if (horizon >= perf->gathered_at) {
        perf->gathered_at = clock_now();
        gather_lanes(perf);
    }
    while (!c->out.error && perf->merge.count && first->time < horizon) {
        collector_set_time(c, first->time);
        if (first->of_calls)
            call_ring_take(perf, c, &perf->calls->rings.at[first->cpu]);
        else
            perf_take_record(perf, c, &perf->cpus.at[first->cpu]);
        first->time = perf_ring_next_time(ring_of(perf, first));
        sift_down(first, perf->merge.count, 0);
    }
    collector_set_time(c, horizon);
}

void perf_catch_up(struct engine_leader *leader, struct collector *c, uint64_t time)
{
    take_records_until(
        (struct perf_engine *)((char *)leader - offsetof(struct perf_engine, leader)), c, time);
}

/* Returns how long the timer's rings will last. It goes first, and brings our records along. */
static uint64_t take_records(struct perf_engine *perf, struct collector *c)
{
    struct engine *timer = perf->system_timer;
    perf->gathered_at = 0;
    if (timer && !perf->is_stopping)
        return timer->drain(timer, c);
    if (timer)
        timer->stop(timer, c);
    take_records_until(perf, c, clock_now());
    return UINT64_MAX;
}

/* The clock of a thread that has ended cannot be read. So once a thread is seen to spend time that
 * goes unsampled, its switches are recorded. */
static void time_threads_in_kernel(struct perf_engine *perf, struct collector *c)
{
    const struct process *process;
    const struct thread *thread;
    if (perf->timing_reviewed == c->tasks.coverage.last_settled)
        return;
    perf->timing_reviewed = c->tasks.coverage.last_settled;
    LIST_FOREACH (process, &c->tasks.processes, link) {
        /* A lone thread has its process's clock, and a timer leaves little system time over. */
        if (process->coverage.threads_seen < 2 ||
            process->coverage.system_paid < process->account.read.own.system / 4)
            continue;
        LIST_FOREACH (thread, &process->threads, link)
            if (thread->coverage.misses_system && !thread->coverage.is_timed)
                short_tasks_time_thread(perf, c, thread->tid);
    }
}

/* A thread whose exit was among the lost records would be kept for ever. The search comes before
 * the drain, so that all that such a thread wrote is in it. */
static uint64_t take_records_and_bury(struct perf_engine *perf, struct collector *c)
{
    VEC(uint32_t) gone = {0};
    const struct process *process;
    const struct thread *thread;
    perf->has_unfollowed = false;
    LIST_FOREACH (process, &c->tasks.processes, link) {
        pid_t pid = (pid_t)process->pid;
        perf->has_unfollowed |= process->is_unfollowed;
        bool has_ended = !perf->is_of_self && process_has_ended(pid);
        LIST_FOREACH (thread, &process->threads, link)
            if (has_ended || (tgkill(pid, (pid_t)thread->tid, 0) && errno == ESRCH))
                output_failed(&c->out, vec_push(&gone, thread->tid));
    }
    perf->missed_exits = false;
    perf->next_search = c->out.time + NS_PER_S;
    uint64_t wait = take_records(perf, c);
    vec_each (tid, &gone)
        perf_end_thread(perf, c, -1, *tid);
    vec_free(&gone);
    return wait;
}

uint64_t perf_drain(struct engine *self, struct collector *c)
{
    struct perf_engine *perf = (struct perf_engine *)self;
    bool buries = (perf->missed_exits || perf->has_unfollowed) && c->out.time >= perf->next_search;
    uint64_t wait = buries ? take_records_and_bury(perf, c) : take_records(perf, c);
    if (perf->missed_mappings)
        tasks_look_for_code(&c->tasks);

    perf->interval = perf->interval < NS_PER_S ? 2 * perf->interval + NS_PER_MS : perf->interval;
    uint64_t own = commands_poll(&perf->commands, &c->tasks) ? 100000 : perf->interval;
    uint64_t observers = observers_drain(&perf->observers, c);
    uint64_t short_tasks = short_tasks_drain(perf, c);
    uint64_t holes = perf_holes_drain(perf, c);
    time_threads_in_kernel(perf, c);
    return MIN(MIN(MIN(wait, own), holes), MIN(observers, short_tasks));
}
