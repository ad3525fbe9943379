#include "session/recorder.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "agent/own_thread.h"
#include "base/scope.h"
#include "os/ended.h"
#include "sources/wall/watcher.h"

/* What a killed recorder can lose. */
#define FLUSH_INTERVAL (250 * NS_PER_MS)
#define METRICS_INTERVAL NS_PER_S /* in its place, where nothing is written */
/* The writer process cuts pieces at the time that it was last told. */
#define PIECES_INTERVAL (20 * NS_PER_MS)
#define UNWATCHED_INTERVAL (10 * NS_PER_MS)

enum {
    POLL_WAKE,
    POLL_PROCESS,
    POLL_RUNTIMES,
    POLL_ENGINE
};

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t tend(void *recording);

int recorder_new(struct recorder_spares *spares, struct ownperf_recording **recording)
{
    struct ownperf_recording *r = *recording = calloc(1, sizeof *r);
    if (!r)
        return fail_memory();
    r->process_fd = r->wake_fd = r->traced.fd = -1;
    r->worker = (struct worker){tend, r, .kept_fd = -1};
    r->recorder = getpid();
    r->users = 1;
    pthread_mutex_init(&r->lock, NULL);
    if (spares) {
        r->collector = spares->collector;
        r->throttling = spares->throttling;
        r->names = spares->names;
        *spares = (struct recorder_spares){0};
    }
    r->collector = r->collector ?: collector_new();
    return r->collector ? 0 : fail_memory();
}

int recorder_outcome(const struct ownperf_recording *r)
{
    const struct output *out = &r->collector->out;
    return out->error ? fail(-out->error, "%s", out->message) : 0;
}

static int flush(struct ownperf_recording *r)
{
    output_flush(&r->collector->out);
    return recorder_outcome(r);
}

static void tell_of_limit(struct output *out, const char *what, const char *limit)
{
    char reason[256];
    snprintf(reason, sizeof reason, "sampling was limited to the %s \"%.200s\"", what, limit ?: "");
    if (limit)
        EMIT(out, EVENT_UNSAMPLED, .unsampled = {0, 0, reason});
}

/* A writer of pieces is a tap instead. */
static struct consumer *direct_consumer(struct ownperf_recording *r)
{
    struct consumer *writer = NULL;
    if (r->link_to_writer)
        writer = writer_link_consumer(r->link_to_writer);
    else if (r->writer && !r->rotation.recording)
        writer = writer_consumer(r->writer);
    return r->metrics ? metrics_listen(r->metrics, r->writer, writer) : writer;
}

static void wake(void *recording)
{
    worker_wake(&((struct ownperf_recording *)recording)->worker);
}

int recorder_begin(struct ownperf_recording *r, const char *name, const char *arguments,
                   size_t size)
{
    struct collector *c = r->collector;
    pid_t pid = r->request.pid;
    const struct ownperf_recording_options *o = &r->request.options;
    int err = o->flags & OWNPERF_RECORDING_METRICS
                  ? metrics_open(pid, o->counters, !r->request.running, &r->metrics)
                  : 0;
    err = err ?: watcher_wrap(&r->request, &r->engine);
    if (err)
        return err;
    if (pid != r->recorder)
        r->process_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    r->hub.only_pid = r->request.for_profiles ? pid : 0;
    if (pid == r->recorder)
        runtimes_watch_self(&c->runtimes, wake, r);
    else if (r->request.running)
        runtimes_attach(&c->runtimes, pid);
    r->engine->begin.time = clock_now();
    r->engine->begin.begin.unix_time = clock_read(CLOCK_REALTIME);
    bool alone = r->request.writes && !o->disk_bytes && !o->piece_duration;
    collector_begin(c, hub_begin(&r->hub, c, direct_consumer(r), alone), &r->engine->begin);
    rotation_start(&r->rotation);
    tell_of_limit(&c->out, "threads", r->request.options.threads);
    tell_of_limit(&c->out, "CPUs", r->request.options.cpus);
    tracing_start(r->tracing);
    const struct event *begin = &r->engine->begin;
    if (begin->begin.period && !strcmp(begin->begin.unit, UNIT_NANOSECONDS) && !o->cpus &&
        !r->request.only_tid) {
        coverage_start(
            c, &(struct coverage_options){begin->begin.period, o->threads, r->hub.only_pid});
        c->tasks.coverage.awaits_clocks =
            r->request.running && !strcmp(begin->begin.engine, "perf");
        if (r->request.running && !c->tasks.coverage.awaits_clocks)
            coverage_process_was_running(c, pid);
    }

    struct process *process = tasks_fork(&c->tasks, pid, 0);
    if (process) {
        if (r->request.running && !r->request.for_profiles)
            tasks_count_from_now(process);
        tasks_exec(&c->tasks, process, name);
        tasks_command(&c->tasks, pid, arguments, size);
        r->engine->start(r->engine, c);
    }
    throttling_report(&r->throttling, &c->out, pid);
    return flush(r);
}

/* Leaves the child for the caller to reap. Only the bare call gives the times. */
static bool child_has_ended(pid_t pid, siginfo_t *info, struct rusage *usage)
{
    return syscall(SYS_waitid, P_PID, pid, info, WEXITED | WNOHANG | WNOWAIT, usage) ||
           info->si_pid;
}

static bool has_ended(const struct ownperf_recording *r, const struct pollfd *polls)
{
    pid_t pid = r->request.pid;
    if (pid == r->recorder)
        return false;
    if (r->process_fd >= 0)
        return polls && polls[POLL_PROCESS].revents;
    if (!r->request.running)
        return child_has_ended(pid, &(siginfo_t){0}, NULL);
    return !tasks_process(&r->collector->tasks, pid) || process_has_ended(pid);
}

static void finish(struct ownperf_recording *r)
{
    struct collector *c = r->collector;
    r->engine->stop(r->engine, c);
    attachment_close(&r->traced);
    tracing_stop(r->tracing);
    collector_set_time(c, clock_now());
    runtimes_settle(c);
    recorder_report_time(r);

    siginfo_t end = {0};
    struct rusage usage = {0};
    if (!r->request.running && child_has_ended(r->request.pid, &end, &usage)) {
        uint64_t system = clock_from_timeval(usage.ru_stime);
        tasks_report_last_time(
            &c->tasks, r->request.pid,
            (struct cpu_times){clock_from_timeval(usage.ru_utime) + system, system});
    }
    if (end.si_pid)
        EMIT(&c->out, EVENT_STATUS,
             .status = {end.si_status + (end.si_code == CLD_EXITED ? 0 : 128)});
    coverage_settle(&c->tasks, true);
    recorder_fetch_totals(r);
    EMIT(&c->out, EVENT_END);
    flush(r);
    if (r->link_to_writer)
        writer_link_hang_up(r->link_to_writer);
    hub_free(&r->hub);
    r->ended = true;
    recorder_signal_end(r);
}

/* Returns whether the program has closed our descriptors, and if so ends the recording without
 * touching any. What cannot be stopped or freed that way is left as it is. */
static bool notice_lost_descriptors(struct ownperf_recording *r)
{
    if (r->lost_descriptors || !worker_lost_descriptors(&r->worker))
        return r->lost_descriptors;
    r->lost_descriptors = true;
    if (r->ended)
        return true;
    struct collector *c = r->collector;
    output_failed(&c->out, fail(EBADF, "the program closed ownperf's descriptors. Allow the system "
                                       "call close_range, which keeps them out of its reach."));
    /* Its timers would go on interrupting the program. */
    if (r->request.pid == r->recorder && strcmp(r->engine->begin.begin.engine, "perf") != 0)
        r->engine->close(r->engine);
    idle_engine_init(r->engine = &r->idle);
    runtimes_stop_watching_self(c);
    if (r->link_to_writer)
        writer_link_hang_up(r->link_to_writer);
    hub_free(&r->hub);
    r->ended = true;
    recorder_signal_end(r);
    return true;
}

struct polls {
    VEC(struct pollfd) all;
    uint64_t engine_opened;
    bool blind; /* to some of the engine's rings */
};

static int watch(struct polls *polls, int fd)
{
    return vec_push(&polls->all, (struct pollfd){fd, .events = POLLIN});
}

/* Anew each time, since the engine may have been replaced. */
static int list_descriptors(const struct ownperf_recording *r, struct polls *polls)
{
    polls->all.count = 0;
    int err = watch(polls, r->wake_fd) ?: watch(polls, r->process_fd) ?: watch(polls, runtimes_fd(&r->collector->runtimes));
    vec_each (fd, &r->engine->fds)
        err = err ?: watch(polls, *fd);
    polls->engine_opened = r->engine->begin.time;
    return err;
}

/* A perf ring goes on filling after the thread that opened it has ended, but is then always ready.
 */
static void drop_hung_up(struct ownperf_recording *r, struct polls *polls)
{
    if (polls->engine_opened != r->engine->begin.time)
        return;
    for (size_t i = POLL_ENGINE; i < polls->all.count; i++)
        if (polls->all.at[i].revents & (POLLHUP | POLLNVAL) &&
            i - POLL_ENGINE < r->engine->fds.count) {
            r->engine->fds.at[i - POLL_ENGINE] = -1;
            polls->blind = true;
        }
}

static void wait_for_more(struct ownperf_recording *r, struct polls *polls, uint64_t wait)
{
    struct output *out = &r->collector->out;
    bool is_watched = !polls->blind && (r->process_fd >= 0 || r->request.pid == r->recorder);
    struct timespec timeout = clock_timespec(is_watched ? wait : least(wait, UNWATCHED_INTERVAL));
    if (out->error || output_failed(out, list_descriptors(r, polls)))
        return;

    pthread_mutex_unlock(&r->lock);
    int err = ppoll(polls->all.at, polls->all.count, &timeout, NULL) < 0 && errno != EINTR
                  ? fail_errno("cannot wait for samples")
                  : 0;
    pthread_mutex_lock(&r->lock);
    if (notice_lost_descriptors(r))
        return;
    if (polls->all.at[POLL_WAKE].revents)
        eventfd_read(r->wake_fd, &(eventfd_t){0});
    output_failed(out, err);
    drop_hung_up(r, polls);
}

static uint64_t flush_interval(const struct ownperf_recording *r)
{
    return r->metrics && !r->request.writes ? METRICS_INTERVAL : FLUSH_INTERVAL;
}

/* Returns how many nanoseconds may pass before the next call. */
static uint64_t update_writer(struct ownperf_recording *r)
{
    const struct ownperf_recording_options *o = &r->request.options;
    output_failed(&r->collector->out, writer_link_send(r->link_to_writer));
    return o->disk_bytes || o->piece_duration ? PIECES_INTERVAL : UINT64_MAX;
}

/* One pass over the rings. False once the recording is over, and else *wait is the nanoseconds
 * that may pass before the next. */
static bool collect(struct ownperf_recording *r, const struct pollfd *polls, uint64_t *wait)
{
    struct collector *c = r->collector;
    if (notice_lost_descriptors(r) || c->out.error || r->stopping || has_ended(r, polls))
        return false;
    *wait = r->engine->drain(r->engine, c);
    uint64_t now = c->out.time;
    if (now >= r->end)
        return false;

    relief_grow(r);
    *wait = least(*wait, least(tracing_drain(r->tracing), runtimes_drain(c)));
    if (now >= r->next_times) {
        recorder_report_time(r);
        coverage_settle(&c->tasks, false);
        /* Reading a process's times takes some 10 µs. */
        r->next_times = now + flush_interval(r) + FLUSH_INTERVAL * (c->tasks.by_tid.count / 32);
    }
    *wait = least(*wait, rotation_check(&r->rotation));
    if (now >= r->next_flush) {
        modules_trim(&c->frames.modules);
        hub_trim(&r->hub);
        flush(r);
        r->next_flush = now + flush_interval(r);
    }
    if (r->link_to_writer && !c->out.error)
        *wait = least(*wait, update_writer(r));
    *wait = least(*wait, least(r->end, r->next_flush) - now);
    return !c->out.error;
}

static void *poll_and_collect(void *recording)
{
    struct ownperf_recording *r = recording;
    struct polls polls = {0};
    own_thread_settle("ownperf-collect");
    pthread_mutex_lock(&r->lock);
    for (uint64_t wait; collect(r, polls.all.at, &wait);)
        wait_for_more(r, &polls, wait);
    relief_stop(r);
    if (!r->ended)
        finish(r);
    pthread_mutex_unlock(&r->lock);
    vec_free(&polls.all);
    return NULL;
}

/* A thread costs as much as all the rest of starting the timer engine, which needs none. */
static int start_poller_if_needed(struct ownperf_recording *r)
{
    if (r->request.pid == r->recorder && !r->engine->fds.count)
        return 0;
    if ((r->wake_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return fail_errno("cannot start recording");
    int err = own_thread_start(&r->poller, poll_and_collect, r);
    r->has_poller = !err;
    if (r->has_poller && r->metrics)
        metrics_time_thread(r->metrics, r->poller);
    return err;
}

static uint64_t tend(void *recording)
{
    struct ownperf_recording *r = recording;
    uint64_t wait = UINT64_MAX;
    if (!r->running || r->ended)
        return wait;
    if (r->has_poller) {
        pthread_setname_np(pthread_self(), "ownperf-control");
        if (!worker_lost_descriptors(&r->worker))
            eventfd_write(r->wake_fd, 1);
        return wait;
    }

    pthread_mutex_lock(&r->lock);
    /* A new rate may have brought another engine. */
    if (!notice_lost_descriptors(r))
        output_failed(&r->collector->out, start_poller_if_needed(r));
    if (!r->has_poller && !collect(r, NULL, &wait) && !r->ended)
        finish(r);
    pthread_mutex_unlock(&r->lock);
    return wait;
}

int recorder_run(struct ownperf_recording *r)
{
    uint64_t begun = r->engine->begin.time, duration = r->request.options.duration;
    r->end = duration && begun + duration > begun ? begun + duration : UINT64_MAX;
    r->worker.looks_often = r->request.pid == r->recorder;
    r->next_flush = r->next_times = begun + FLUSH_INTERVAL;
    if (r->metrics)
        metrics_time_thread(r->metrics, pthread_self());
    int err = start_poller_if_needed(r);
    r->running = !err;
    return err;
}

void recorder_end(struct ownperf_recording *r)
{
    if (!r->running)
        return;
    r->running = false;
    r->stopping = true;
    if (r->has_poller) {
        if (!worker_lost_descriptors(&r->worker))
            eventfd_write(r->wake_fd, 1);
        pthread_join(r->poller, NULL);
    }
    if (!notice_lost_descriptors(r) && !r->ended)
        finish(r);
}

struct locked_call {
    struct ownperf_recording *recording;
    worker_function *function;
    void *argument;
};

static int call_locked(void *argument)
{
    const struct locked_call *call = argument;
    pthread_mutex_lock(&call->recording->lock);
    notice_lost_descriptors(call->recording);
    int err = call->function(call->argument);
    pthread_mutex_unlock(&call->recording->lock);
    return err;
}

int recorder_call(struct ownperf_recording *r, worker_function *function, void *argument)
{
    return worker_call(&r->worker, call_locked, &(struct locked_call){r, function, argument});
}
