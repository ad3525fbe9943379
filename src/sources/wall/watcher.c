#include "sources/wall/watcher.h"

#include <stddef.h>

#include "base/scope.h"
#include "sources/perf/engine.h"
#include "sources/timer/engine.h"
#include "sources/wall/peek.h"
#include "sources/wall/waiting.h"

/* Without switch records the sampler thread learns of a process from the collector. */
#define DISCOVERY_INTERVAL (10 * NS_PER_MS)
#define REPORT_INTERVAL (250 * NS_PER_MS)

enum {
    NEWS_BYTES = 16 << 10
};

struct news {
    struct record header;
    uint32_t pid;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, grouped by thread
struct watcher {
    struct engine engine;
    struct engine *inner;
    struct collector *collector;
    uint32_t rate, root;
    bool is_wall, is_paced, root_runs;
    uint64_t last_report;
    struct waiting waiting;

    /* Of new processes, from the collector to the sampler thread. */
    struct ring news;
    struct ring_control news_control;
    _Alignas(struct record) uint8_t news_bytes[NEWS_BYTES];

    /* The sampler thread's. */
    struct sampler_job job;
    struct roster roster;
    struct peek peek;
};

#define WATCHER_OF(pointer, member) \
    ((struct watcher *)((char *)(pointer)-offsetof(struct watcher, member)))

/* On the sampler thread */

static void pace(struct roster *roster, struct watch *watch)
{
    struct watcher *w = WATCHER_OF(roster, roster);
    if (w->is_paced && watch->sighting == SEEN_RUNNABLE)
        w->inner->poke(w->inner, watch->probe.pid, watch->probe.tid);
}

static void on_move(struct roster *roster, struct watch *watch, const struct run_counts *more)
{
    struct watcher *w = WATCHER_OF(roster, roster);
    pace(roster, watch);
    if (w->is_wall)
        notes_moved(&w->waiting.notes, roster, watch, more);
}

static void on_tick(struct sampler_job *job, const struct sampler_tick *tick)
{
    struct watcher *w = WATCHER_OF(job, job);
    struct record header;
    w->roster.tick = *tick;
    for (const void *news; ring_peek(&w->news, &header, &news) == RING_RECORD;) {
        uint32_t pid = ((const struct news *)news)->pid;
        roster_add_process(&w->roster, pid, pid == w->root && !w->root_runs);
        ring_consume(&w->news, &header);
    }

    if (peek_at_switches(&w->peek, &w->roster))
        roster_meet_new(&w->roster);
    else
        roster_poll(&w->roster);
    if (w->is_wall)
        notes_end_tick(&w->waiting.notes, &w->roster);
}

/* On the collector's */

static bool tell_of_process(struct watcher *w, const struct process *process)
{
    struct news *news = ring_reserve(&w->news, sizeof *news);
    if (!news)
        return false;
    news->pid = process->pid;
    ring_commit(&w->news, &news->header, 1, 0, sizeof *news);
    if (process->pid >= PID_LIMIT)
        EMIT(&w->collector->out, EVENT_UNSAMPLED,
             .unsampled = {process->pid, 0,
                           "the sampler thread cannot see into its PID namespace, as it could "
                           "with the perf engine"});
    return true;
}

static void tell_of_processes(struct watcher *w, bool all)
{
    struct process *process;
    LIST_FOREACH (process, &w->collector->tasks.processes, link)
        process->is_watched = (process->is_watched && !all) || tell_of_process(w, process);
}

static void start(struct engine *self, struct collector *c)
{
    struct watcher *w = (struct watcher *)self;
    w->collector = c;
    w->inner->begin = self->begin;
    w->inner->start(w->inner, c);
    if (w->is_wall) {
        EMIT(&c->out, EVENT_WALL, .wall = {w->rate});
        waiting_start(&w->waiting, c);
    }

    tell_of_processes(w, true);
    output_failed(&c->out, sampler_add(&c->sampler, &w->job, w->rate));
}

static void report(struct watcher *w, struct collector *c)
{
    uint64_t failures = atomic_exchange(&w->roster.probing.failures, 0);
    if (failures)
        EMIT(&c->out, EVENT_LOST,
             .lost = {"the sampler thread was out of descriptors: raise `ulimit -n`", failures});
    sampler_report(&c->sampler, &c->out);
    w->last_report = c->out.time;
}

static uint64_t drain(struct engine *self, struct collector *c)
{
    struct watcher *w = (struct watcher *)self;
    if (w->is_wall)
        waiting_prepare(&w->waiting);
    uint64_t wait = w->inner->drain(w->inner, c);
    if (w->is_wall)
        waiting_settle(&w->waiting, false);
    tell_of_processes(w, false);
    if (c->out.time - w->last_report >= REPORT_INTERVAL)
        report(w, c);
    return w->root_runs || w->waiting.engine_knows_threads || wait < DISCOVERY_INTERVAL
               ? wait
               : DISCOVERY_INTERVAL;
}

static void settle(struct engine *self, struct collector *c)
{
    struct watcher *w = (struct watcher *)self;
    if (w->inner->settle)
        w->inner->settle(w->inner, c);
    if (w->is_wall)
        waiting_settle(&w->waiting, true);
    report(w, c);
}

static void stop(struct engine *self, struct collector *c)
{
    struct watcher *w = (struct watcher *)self;
    sampler_withdraw(&c->sampler, &w->job);
    if (w->is_wall)
        waiting_prepare(&w->waiting);
    w->inner->stop(w->inner, c);
    /* Only while the thread lives are its own samples known for what they are. */
    sampler_remove(&c->sampler, &w->job);
    if (w->is_wall)
        waiting_stop(&w->waiting);
    report(w, c);
}

static void forsake(struct engine *self)
{
    struct watcher *w = (struct watcher *)self;
    if (w->inner->forsake)
        w->inner->forsake(w->inner);
    probing_forsake(&w->roster.probing);
    if (w->is_wall)
        scope_close(&w->waiting.notes.doorbell);
}

static void close_engine(struct engine *self)
{
    struct watcher *w = (struct watcher *)self;
    if (w->collector) {
        sampler_remove(&w->collector->sampler, &w->job);
        w->collector->tasks.interleaved = NULL;
    }
    if (w->is_wall)
        waiting_close(&w->waiting);
    roster_free(&w->roster);
    peek_free(&w->peek);
    if (w->inner)
        w->inner->close(w->inner);
    vec_free(&self->fds);
    free(w);
}

static int peek_at_engine(struct watcher *w)
{
    const struct perf_engine *perf = (const struct perf_engine *)w->inner;
    int err = 0;
    w->waiting.engine_knows_threads = true;
    /* Of a thread that was left out there are no records. */
    vec_each (cpu, &perf->cpus)
        if (!err && !perf->left_out.count)
            err = peek_add_ring(&w->peek, &cpu->ring, perf->attr.sample_stack_user + (8 << 10));
    return err;
}

static int set_up(struct watcher *w, const struct engine_request *request)
{
    w->rate = request->options.rate;
    w->root = request->pid;
    w->root_runs = request->running;
    w->news = (struct ring){&w->news_control, w->news_bytes, sizeof w->news_bytes};
    w->job.tick = on_tick;
    w->roster =
        (struct roster){on_move, pace, .only_pid = request->for_profiles ? request->pid : 0};
    probing_start(&w->roster.probing, request->pid == getpid());

    int err = w->is_wall ? waiting_open(&w->waiting, request) : 0;
    vec_each (fd, &w->inner->fds)
        err = err ?: vec_push(&w->engine.fds, *fd);
    if (err || !w->is_wall)
        return err;
    return vec_push(&w->engine.fds, w->waiting.notes.doorbell)
               ?: strcmp(w->inner->begin.begin.engine, "perf") ? 0
                                                               : peek_at_engine(w);
}

int watcher_wrap(const struct engine_request *request, struct engine **engine)
{
    bool is_wall = request->options.flags & OWNPERF_RECORDING_WALL,
         is_paced = request->options.engine == OWNPERF_ENGINE_PACED;
    if (!request->options.rate || (!is_wall && !is_paced))
        return 0;
    struct engine *inner = *engine;
    struct watcher *w = aligned_alloc(_Alignof(struct watcher), sizeof *w);
    if (!w)
        return fail_memory();
    *w = (struct watcher){.engine = {inner->begin, .start = start, .drain = drain, .stop = stop,
                                     .close = close_engine, .settle = settle, .forsake = forsake},
                          .inner = inner,
                          .is_wall = is_wall,
                          .is_paced = is_paced};
    int err = set_up(w, request);
    if (err) {
        w->inner = NULL;
        close_engine(&w->engine);
        return err;
    }
    *engine = &w->engine;
    return 0;
}

int watcher_check(const struct ownperf_recording_options *o)
{
    if (o->flags & OWNPERF_RECORDING_WALL && o->event)
        return fail(EINVAL,
                    "a wall-clock profile adds waiting to CPU time, so it cannot sample "
                    "on \"%.200s\". Leave out the event, or --wall.",
                    o->event);
    if (o->flags & OWNPERF_RECORDING_WALL && !o->rate)
        return fail(EINVAL, "a wall-clock profile needs sampling, which is off. Give a rate.");
    return 0;
}
