#include "session/recorder.h"

#include <ownperf/stat.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "agent/channel/program.h"
#include "agent/own_thread.h"
#include "base/scope.h"
#include "collect/providers/list.h"
#include "session/go_profiles.h"

/* What a killed recorder can lose. */
#define FLUSH_INTERVAL (250 * NS_PER_MS)
#define METRICS_INTERVAL NS_PER_S /* in its place, where nothing is written */
/* How often to see whether the writer process is waiting to end a piece. */
#define PIECES_INTERVAL (20 * NS_PER_MS)
#define UNWATCHED_INTERVAL (10 * NS_PER_MS)

/* The places in the polling thread's list of descriptors. */
enum {
    POLL_WAKE,
    POLL_PROCESS,
    POLL_PROVIDERS,
    POLL_SOURCES = POLL_PROVIDERS + PROVIDERS_MAX
};

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t do_timed_work(void *recording);

int recorder_new(struct recorder_cache *cache, struct ownperf_recording **recording)
{
    struct ownperf_recording *r = *recording = calloc(1, sizeof *r);
    if (!r)
        return fail_memory();
    r->process_fd = r->wake_fd = r->request.pt_store.folder = -1;
    r->worker = (struct worker){do_timed_work, r, .kept_fd = -1};
    r->recorder = getpid();
    r->users = 1;
    pthread_mutex_init(&r->lock, NULL);
    if (cache) {
        r->collector = cache->collector;
        r->names = cache->names;
        *cache = (struct recorder_cache){0};
    }
    if (r->collector)
        return 0;
    r->collector = collector_new();
    return r->collector ? providers_add_all(r->collector) : fail_memory();
}

/* The caller, or the command. */
static pid_t first_root(const struct ownperf_recording *r)
{
    return r->request.target.roots.at[0];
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

static void report_limit(struct output *out, const char *what, const char *limit)
{
    char reason[256];
    snprintf(reason, sizeof reason, "sampling was limited to the %s \"%.200s\"", what, limit ?: "");
    if (limit)
        EMIT(out, EVENT_UNSAMPLED, .unsampled = {0, 0, reason});
}

static void report_target(struct output *out, const struct target *target)
{
    const struct cpu_scope *scope = &target->selection.scope;
    char name[CGROUP_PATH_MAX + 16] = "the machine";
    if (scope->kind == SCOPE_CGROUP)
        snprintf(name, sizeof name, "the cgroup %s", scope->name);
    else if (target_named_count(target) > 1)
        snprintf(name, sizeof name, "processes %.200s", target->given->processes);
    else if (scope->kind == SCOPE_NONE)
        return;
    EMIT(out, EVENT_TARGET, .target = {name});
}

/* A writer of pieces is a subscriber instead. */
static struct consumer *direct_consumer(struct ownperf_recording *r)
{
    struct consumer *writer = NULL;
    if (r->link_to_writer)
        writer = writer_link_consumer(r->link_to_writer);
    else if (r->request.writer && !r->rotation.recording)
        writer = writer_consumer(r->request.writer);
    return r->metrics ? metrics_listen(r->metrics, r->request.writer, writer) : writer;
}

static void wake(void *recording)
{
    worker_wake(&((struct ownperf_recording *)recording)->worker);
}

static void start_coverage(struct ownperf_recording *r)
{
    struct collector *c = r->collector;
    const struct ownperf_recording_options *o = &r->request.options;
    const struct target *target = &r->request.target;
    uint64_t period = r->sources.begin.begin.period; /* which only CPU time has */
    /* A group has its own way, in sources/scheduler/group_time.c. */
    if (!period || o->cpus || target->only_thread || target->kind == TARGET_GROUP)
        return;
    coverage_start(c, &(struct coverage_options){period, o->threads, target->only_process});
    if (!target_was_running(target))
        return;
    /* The perf engine lists the threads anyway, and has their clocks read then. */
    c->tasks.coverage.awaits_clocks = r->request.engine == ENGINE_PERF;
    if (r->request.engine != ENGINE_PERF)
        vec_each (pid, &target->roots)
            coverage_process_was_running(c, *pid);
}

static void read_names(struct ownperf_recording *r, pid_t pid)
{
    const struct target *target = &r->request.target;
    struct process_names *names = &r->names;
    if (!target_was_running(target)) {
        snprintf(names->name, sizeof names->name, "%s", basename(target->path));
        names->size = command_pack(names->arguments, target->argv);
    } else if (!r->request.for_profiles || !names->read_at ||
               clock_now() - names->read_at > NS_PER_S) {
        if (!proc_thread_name(pid, pid, names->name) && !r->request.for_profiles)
            *names->name = '\0';
        ssize_t size = proc_command(pid, names->arguments, sizeof names->arguments);
        names->size = size > 0 ? size : 0;
        names->read_at = clock_now();
    }
}

static void add_root(struct ownperf_recording *r, pid_t pid)
{
    struct tasks *tasks = &r->collector->tasks;
    const struct target *target = &r->request.target;
    /* A short one may have ended while we attached. Its records say all that there is to know. */
    pid_t parent = process_tree_parent(&target->selection.tree, pid);
    if (parent && kill(pid, 0) && errno == ESRCH)
        return;
    struct process *process = tasks_fork(tasks, pid, parent);
    if (!process)
        return;
    if (target_was_running(target) && !r->request.for_profiles)
        tasks_count_from_now(process);
    read_names(r, pid);
    tasks_exec(tasks, process, r->names.name);
    tasks_command(tasks, pid, r->names.arguments, r->names.size);
}

static void begin_output(struct ownperf_recording *r)
{
    struct collector *c = r->collector;
    const struct ownperf_recording_options *o = &r->request.options;
    struct event *begin = &r->sources.begin;
    begin->time = clock_now();
    begin->begin.unix_time = clock_read(CLOCK_REALTIME);
    bool is_one_file = r->request.writes && !o->disk_bytes && !o->piece_duration;
    r->fanout.only_pid = r->request.target.only_process;
    collector_begin(c, fanout_begin(&r->fanout, c, direct_consumer(r), is_one_file), begin);
    rotation_start(&r->rotation);
    report_target(&c->out, &r->request.target);
    report_limit(&c->out, "threads", o->threads);
    report_limit(&c->out, "CPUs", o->cpus);
}

static int open_metrics(struct ownperf_recording *r)
{
    const struct target *target = &r->request.target;
    const char *events = r->request.options.counters ?: METRICS_DEFAULT_EVENTS;
    struct ownperf_stat_options options = {sizeof options};
    if (!target_was_running(target))
        options.flags = OWNPERF_STAT_FROM_EXEC;
    struct ownperf_stat *stat;
    int err = target->given ? ownperf_stat_open_target(target->given, events, &options, &stat)
                            : ownperf_stat_open(first_root(r), events, &options, &stat);
    return err ?: metrics_open_with(stat, &r->metrics);
}

static void watch_root(struct ownperf_recording *r)
{
    scope_close(&r->process_fd);
    r->process_fd = (int)syscall(SYS_pidfd_open, r->request.target.roots.at[r->awaited_root], 0);
}

int recorder_begin(struct ownperf_recording *r)
{
    struct collector *c = r->collector;
    const struct ownperf_recording_options *o = &r->request.options;
    const struct target *target = &r->request.target;
    int err = o->flags & OWNPERF_RECORDING_METRICS ? open_metrics(r) : 0;
    if (err)
        return err;
    /* Providers listen for one process. They find the code of any others by its mappings. */
    if (target->includes_caller) {
        providers_observe_self(c, wake, r);
    } else if (target->roots.count) {
        watch_root(r);
        if (target_was_running(target))
            providers_attach(c, first_root(r));
    }
    c->tasks.leaves_out_children = target->selection.leaves_out_children;

    begin_output(r);
    start_coverage(r);
    vec_each (pid, &target->roots)
        add_root(r, *pid);
    output_failed(&c->out, go_profiles_start(r));
    if (!c->out.error)
        sources_start(&r->sources);
    return flush(r);
}

/* Leaves the child for the caller to reap. Only the bare call gives the times. */
static bool child_has_ended(pid_t pid, siginfo_t *info, struct rusage *usage)
{
    return syscall(SYS_waitid, P_PID, pid, info, WEXITED | WNOHANG | WNOWAIT, usage) ||
           info->si_pid;
}

static bool awaited_root_has_ended(const struct ownperf_recording *r, const struct pollfd *polls)
{
    pid_t pid = r->request.target.roots.at[r->awaited_root];
    if (r->process_fd >= 0)
        return polls && polls[POLL_PROCESS].revents;
    if (r->request.target.kind == TARGET_COMMAND)
        return child_has_ended(pid, &(siginfo_t){0}, NULL);
    return !tasks_process(&r->collector->tasks, pid) || proc_has_ended(pid);
}

/* A recording ends with the last of the processes that it names, or with its cgroup. */
static bool has_ended(struct ownperf_recording *r, const struct pollfd *polls)
{
    const struct target *target = &r->request.target;
    if (target->includes_caller)
        return false;
    if (target->kind == TARGET_GROUP)
        return cpu_scope_is_removed(&target->selection.scope);
    if (!awaited_root_has_ended(r, polls))
        return false;
    /* One that we have seen end may have passed its ID on. */
    while (++r->awaited_root < target_named_count(target))
        if (tasks_process(&r->collector->tasks, target->roots.at[r->awaited_root])) {
            watch_root(r);
            return false;
        }
    return true;
}

/* Waiting for a command tells its status, and the CPU time of all that it has waited for. */
static void report_command_end(struct tasks *tasks, pid_t pid)
{
    siginfo_t end = {0};
    struct rusage usage = {0};
    if (!child_has_ended(pid, &end, &usage))
        return;
    uint64_t system = clock_from_timeval(usage.ru_stime);
    tasks_report_last_time(tasks, pid,
                           (struct cpu_times){clock_from_timeval(usage.ru_utime) + system, system});
    if (end.si_pid)
        EMIT(tasks->out, EVENT_STATUS,
             .status = {end.si_status + (end.si_code == CLD_EXITED ? 0 : 128)});
}

static void end_output(struct ownperf_recording *r)
{
    if (r->link_to_writer)
        writer_link_hang_up(r->link_to_writer);
    fanout_free(&r->fanout);
    r->ended = true;
    recorder_signal_end(r);
}

static void finish(struct ownperf_recording *r)
{
    struct collector *c = r->collector;
    sources_stop(&r->sources);
    collector_set_time(c, clock_now());
    providers_settle(c);
    recorder_report_time(r);
    if (r->request.target.kind == TARGET_COMMAND)
        report_command_end(&c->tasks, first_root(r));
    coverage_settle(&c->tasks, true);
    recorder_fetch_totals(r);
    EMIT(&c->out, EVENT_END);
    flush(r);
    end_output(r);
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
    sources_abandon(&r->sources);
    providers_leave_self(c);
    end_output(r);
    return true;
}

struct polls {
    VEC(struct pollfd) all;
    uint64_t sources_began; /* tells whether they have been opened again since */
    bool has_dropped;       /* some of their descriptors, so a timer must do instead */
};

/* Anew each time, since the sources may have been replaced. */
static int list_descriptors(const struct ownperf_recording *r, struct polls *polls)
{
    const struct source_set *sources = &r->sources;
    size_t count = POLL_SOURCES + sources->wake_fds.count;
    int err = vec_reserve(&polls->all, count);
    if (err)
        return err;
    struct pollfd *all = polls->all.at;
    for (size_t i = 0; i < count; i++)
        all[i] = (struct pollfd){.events = POLLIN};
    all[POLL_WAKE].fd = r->wake_fd;
    all[POLL_PROCESS].fd = r->process_fd;
    for (size_t i = 0; i < PROVIDERS_MAX; i++)
        all[POLL_PROVIDERS + i].fd = providers_fd(r->collector, i);
    for (size_t i = 0; i < sources->wake_fds.count; i++)
        all[POLL_SOURCES + i].fd = sources->wake_fds.at[i];
    polls->all.count = count;
    polls->sources_began = sources->begin.time;
    return 0;
}

/* A perf ring goes on filling after the thread that opened it has ended, but is then always ready.
 */
static void drop_hung_up(struct source_set *sources, struct polls *polls)
{
    if (polls->sources_began != sources->begin.time)
        return;
    for (size_t i = 0; i < sources->wake_fds.count; i++)
        if (polls->all.at[POLL_SOURCES + i].revents & (POLLHUP | POLLNVAL)) {
            sources->wake_fds.at[i] = -1;
            polls->has_dropped = true;
        }
}

static void wait_for_more(struct ownperf_recording *r, struct polls *polls, uint64_t wait)
{
    struct output *out = &r->collector->out;
    const struct target *target = &r->request.target;
    bool is_watched = !polls->has_dropped && (r->process_fd >= 0 || target->includes_caller ||
                                              target->kind == TARGET_GROUP);
    struct timespec timeout = clock_timespec(is_watched ? wait : least(wait, UNWATCHED_INTERVAL));
    if (out->error || output_failed(out, list_descriptors(r, polls)))
        return;

    pthread_mutex_unlock(&r->lock);
    int err = 0;
    if (ppoll(polls->all.at, polls->all.count, &timeout, NULL) < 0 && errno != EINTR)
        err = fail_errno("cannot wait for samples");
    pthread_mutex_lock(&r->lock);
    if (notice_lost_descriptors(r))
        return;
    if (polls->all.at[POLL_WAKE].revents)
        eventfd_read(r->wake_fd, &(eventfd_t){0});
    output_failed(out, err);
    drop_hung_up(&r->sources, polls);
}

static uint64_t flush_interval(const struct ownperf_recording *r)
{
    return r->metrics && !r->request.writes ? METRICS_INTERVAL : FLUSH_INTERVAL;
}

/* Returns how many nanoseconds may pass before the next call. */
static uint64_t update_writer(struct ownperf_recording *r)
{
    const struct ownperf_recording_options *o = &r->request.options;
    bool cuts = writer_link_awaits_cut(r->link_to_writer);
    if (cuts)
        recorder_catch_up(r);
    output_failed(&r->collector->out, writer_link_send(r->link_to_writer));
    if (cuts)
        output_failed(&r->collector->out, writer_link_cut(r->link_to_writer));
    return o->disk_bytes || o->piece_duration ? PIECES_INTERVAL : UINT64_MAX;
}

/* One pass, and the work that follows it. False once the recording is over, and else *wait is the
 * nanoseconds that may pass before the next. */
static bool collect(struct ownperf_recording *r, const struct pollfd *polls, uint64_t *wait)
{
    struct collector *c = r->collector;
    if (notice_lost_descriptors(r) || c->out.error || r->stopping || has_ended(r, polls))
        return false;
    *wait = sources_pass(&r->sources);
    uint64_t now = c->out.time;
    if (now >= r->end)
        return false;

    assistants_grow(r);
    *wait = least(*wait, sources_poll(&r->sources, false));
    *wait = least(*wait, providers_drain(c));
    if (now >= r->next_times) {
        recorder_report_time(r);
        coverage_settle(&c->tasks, false);
        /* Reading a process's times takes some 10 µs. A group reads only those that have run. */
        size_t readings = r->request.target.kind == TARGET_GROUP ? 0 : c->tasks.by_tid.count;
        r->next_times = now + flush_interval(r) + FLUSH_INTERVAL * (readings / 32);
    }
    *wait = least(*wait, rotation_check(&r->rotation));
    if (now >= r->next_flush) {
        modules_trim(&c->frames.modules);
        fanout_trim(&r->fanout);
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
    while (r->awaits_commit && !r->stopping && !worker_lost_descriptors(&r->worker))
        eventfd_read(r->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&r->lock);
    for (uint64_t wait; collect(r, polls.all.at, &wait);)
        wait_for_more(r, &polls, wait);
    assistants_stop(r);
    if (!r->ended)
        finish(r);
    pthread_mutex_unlock(&r->lock);
    vec_free(&polls.all);
    return NULL;
}

/* A thread costs as much as all the rest of starting the timer engine, which needs none. */
static int start_poller_if_needed(struct ownperf_recording *r)
{
    if (r->request.target.includes_caller && !r->sources.wake_fds.count)
        return 0;
    if ((r->wake_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return fail_errno("cannot start recording");
    int err = own_thread_start(&r->poller, poll_and_collect, r);
    r->has_poller = !err;
    if (r->has_poller && r->metrics)
        metrics_time_thread(r->metrics, r->poller);
    return err;
}

/* On the worker: make a pass, or have the polling thread make one. */
static uint64_t do_timed_work(void *recording)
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
    uint64_t begun = r->sources.begin.time, duration = r->request.options.duration;
    r->end = duration && begun + duration > begun ? begun + duration : UINT64_MAX;
    r->worker.polls_privileges_often = r->request.target.includes_caller;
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
