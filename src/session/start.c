/* Starting a recording. Each public function describes a target, and one path does the rest: it
 * checks the options, opens the files and the sources, and begins the passes. */
#include <ownperf/kernel_trace.h>

#include "agent/own_thread.h"
#include "agent/privileges.h"
#include "base/options.h"
#include "base/scope.h"
#include "os/cpus.h"
#include "session/recorder.h"
#include "sources/trace/source.h"

enum {
    KNOWN_FLAGS = OWNPERF_RECORDING_WALL | OWNPERF_RECORDING_FLIGHT_RECORDER |
                  OWNPERF_RECORDING_SYSTEM_CLOCK | OWNPERF_RECORDING_SYSCALL_STACKS |
                  OWNPERF_RECORDING_METRICS | OWNPERF_RECORDING_NO_WRITER | OWNPERF_RECORDING_HEAP |
                  OWNPERF_RECORDING_LOCKS,
};

/* What the program's thread hands to the worker, which does the starting. */
struct start {
    const char *directory;
    const struct ownperf_recording_options *options;
    /* Called on our copy of those, unless it is NULL. */
    void (*set_defaults)(struct ownperf_recording_options *options);

    enum target_kind kind;
    pid_t pid, only_thread;             /* of the caller */
    const struct ownperf_target *given; /* for TARGET_PROCESSES, which it may turn into a group */
    struct command *command;            /* or NULL */

    /* Both are NULL unless the recording is for profiles of the caller. */
    struct recorder_cache *cache;
    struct subscriber *subscriber; /* of the first */

    struct ownperf_recording *recording;
};

struct notice {
    const struct ownperf_recording *recording;
    const char *text;
};

static int give_notice(void *argument)
{
    const struct notice *notice = argument;
    notice->recording->notice(notice->recording->notice_context, notice->text);
    return 0;
}

/* Stands in for the caller's function, which may print and so must run on the caller's thread. */
static void pass_notice_on(void *recording, const char *text)
{
    struct ownperf_recording *r = recording;
    if (r->notice && !r->running)
        worker_call_back(&r->worker, give_notice, &(struct notice){r, text});
}

static int take_limits(struct recording_request *request)
{
    const struct ownperf_recording_options *o = &request->options;
    cpu_set_t online = own_thread_cpus().online;
    request->cpus = online;
    if (o->cpus && !cpus_parse(o->cpus, &request->cpus))
        return fail(EINVAL, "\"%.200s\" is not a list of CPUs, such as 0-3,8", o->cpus);
    CPU_AND(&request->cpus, &request->cpus, &online);
    if (!CPU_COUNT(&request->cpus))
        return fail(EINVAL, "none of the CPUs \"%.200s\" is online", o->cpus);
    return o->threads ? patterns_check(o->threads) : 0;
}

static int take_options(const struct start *s)
{
    struct ownperf_recording *r = s->recording;
    struct ownperf_recording_options *o = &r->request.options;
    int err = options_copy(o, sizeof *o, s->options);
    err = err ?: options_check_flags(o->flags, KNOWN_FLAGS);
    if (err)
        return err;
    r->notice = o->notice;
    r->notice_context = o->context;
    o->notice = pass_notice_on;
    o->context = r;
    if (s->set_defaults)
        s->set_defaults(o);
    if ((unsigned)o->engine > OWNPERF_ENGINE_PACED)
        return fail(EINVAL, "there is no engine number %d", o->engine);
    if (o->rate < OWNPERF_RATE_OFF || o->rate > OWNPERF_RATE_MAX)
        return fail(EINVAL, "the rate must be from 1 to %d Hz, not %d", OWNPERF_RATE_MAX, o->rate);
    if (o->stack_bytes &&
        (o->stack_bytes < OWNPERF_STACK_BYTES_MIN || o->stack_bytes > OWNPERF_STACK_BYTES_MAX))
        return fail(EINVAL, "the stack size must be from %d to %d bytes", OWNPERF_STACK_BYTES_MIN,
                    OWNPERF_STACK_BYTES_MAX);
    if (o->counters && !(o->flags & OWNPERF_RECORDING_METRICS))
        return fail(EINVAL, "`counters` are for metrics, so set OWNPERF_RECORDING_METRICS too");
    if (!o->rate)
        o->rate = DEFAULT_RATE;
    else if (o->rate == OWNPERF_RATE_OFF)
        o->rate = 0;
    return sources_check(source_list(), o);
}

static int prepare_command(struct ownperf_recording *r, const struct command *command)
{
    struct target *target = &r->request.target;
    target->path = command->path;
    target->argv = command->argv;
    size_t count = 0;
    while (environ && environ[count])
        count++;
    scoped_free char **environment = calloc(count + 1, sizeof *environment);
    if (!environment)
        return fail_memory();
    for (size_t i = 0; i < count; i++)
        environment[i] = environ[i];
    int err = providers_prepare_command(r->collector, &environment);
    return err ?: target_set_environment(target, take_ptr(environment));
}

/* What works by following single threads would cost too much on all that a group runs. */
static int check_options_for_group(const struct ownperf_recording_options *o)
{
    const char *instead = "Name the processes with -p instead.";
    if (o->flags & OWNPERF_RECORDING_WALL)
        return fail(EINVAL,
                    "--wall watches each thread, so it cannot take a cgroup or the machine, "
                    "whose idle threads would swamp the profile. %s",
                    instead);
    if (o->syscalls)
        return fail(EINVAL,
                    "--syscalls writes two records for each call, and so would slow down "
                    "all of a cgroup or the machine. %s",
                    instead);
    if (o->tracepoints)
        return fail(EINVAL,
                    "--trace needs a connection to each process, so it cannot take a cgroup "
                    "or the machine. %s",
                    instead);
    if (o->threads)
        return fail(EINVAL, "--threads cannot spare any thread of a cgroup or the machine, since "
                            "its events belong to CPUs. Record all, and use report --thread.");
    if (o->engine != OWNPERF_ENGINE_AUTO && o->engine != OWNPERF_ENGINE_PERF)
        return fail(EINVAL,
                    "only the perf engine samples a cgroup or the machine. Leave out --engine.");
    return 0;
}

static int select_target(struct recording_request *request, const struct ownperf_target *given)
{
    int err = target_select(&request->target, given);
    if (err || request->target.kind != TARGET_GROUP)
        return err;
    err = check_options_for_group(&request->options);
    request->options.engine = OWNPERF_ENGINE_PERF;
    return err;
}

static int make_target(const struct start *s)
{
    struct target *target = &s->recording->request.target;
    target->kind = s->kind;
    if (s->command)
        return prepare_command(s->recording, s->command);
    if (s->kind == TARGET_PROCESSES)
        return select_target(&s->recording->request, s->given);
    target->only_thread = s->only_thread;
    target->only_process = s->subscriber ? s->pid : 0;
    return target_add_root(target, s->pid);
}

/* The writer process keeps the user and root that a recording's new files need. */
static bool needs_writer_process(const struct start *s)
{
    const struct ownperf_recording_options *o = &s->recording->request.options;
    if (o->flags & OWNPERF_RECORDING_NO_WRITER)
        return false;
    if (s->directory)
        return true;
    /* Each thread's trace buffer is a file too. */
    return o->tracepoints && o->flags & OWNPERF_RECORDING_METRICS &&
           ownperf_private_privileges_held();
}

static int open_files_here(struct ownperf_recording *r, const char *directory)
{
    int err = rotation_open(r, directory);
    if (!err)
        r->request.pt_store.folder = writer_folder(r->request.writer);
    return err;
}

static int open_files(const struct start *s)
{
    struct ownperf_recording *r = s->recording;
    const struct ownperf_recording_options *o = &r->request.options;
    r->request.writes = s->directory;
    r->request.target.kind = s->kind;
    if (!needs_writer_process(s))
        return open_files_here(r, s->directory);
    if (writer_link_open(s->directory, &r->request, &r->fanout, &r->link_to_writer) == 0) {
        r->awaits_commit = s->command;
        return 0;
    }

    /* If the writer process failed for a cause of the recording's own, so does this attempt. */
    char why[ERROR_TEXT_MAX];
    strcpy(why, ownperf_error());
    int err = open_files_here(r, s->directory);
    if (!err)
        notify_user(
            o,
            "ownperf-writer did not start (%.600s), so the recording ends with this process and "
            "cannot follow it to another user",
            why);
    return err;
}

static int commit_files(struct ownperf_recording *r)
{
    return r->link_to_writer ? writer_link_commit(r->link_to_writer)
                             : writer_commit(r->request.writer);
}

/* Give the recording its first consumer for good. That of a command must wait for the exec, since
 * one that cannot be run leaves an older recording in its place. */
static int commit(const struct start *s)
{
    struct ownperf_recording *r = s->recording;
    if (s->command)
        return 0;
    return s->subscriber ? recorder_join(r, s->subscriber) : commit_files(r);
}

static int start_on_worker(void *start)
{
    const struct start *s = start;
    struct ownperf_recording *r = s->recording;
    r->request.for_profiles = s->subscriber;
    int err = take_options(s);
    err = err ?: take_limits(&r->request);
    if (!err && !s->subscriber)
        err = open_files(s);
    err = err ?: make_target(s);
    err = err ?: recorder_open_sources(r, s->command);
    err = err ?: recorder_begin(r);
    if (!err && s->kind == TARGET_SELF && r->request.options.tracepoints)
        err = recorder_trace_self(r);
    err = err ?: commit(s);
    return err ?: recorder_run(r);
}

static int start_worker(struct start *s)
{
    int err = recorder_new(s->cache, &s->recording);
    struct ownperf_recording *r = s->recording;
    /* Nobody has a handle of the recording behind a program's profiles, or waits for its end. */
    bool has_handle = !s->subscriber;
    if (!err && has_handle)
        err = recorder_open_end_signal(r);
    if (err)
        return err;

    struct checked_fd programs_copy = r->ended_writer;
    err = worker_start(&r->worker, start_on_worker, s);
    if (r->worker.has_own_table)
        checked_fd_close(&programs_copy);
    if (!err && has_handle)
        recorder_list(r);
    if (!err)
        providers_start_threads(r->collector);
    return err;
}

/* The program is running now, so a failure must reach the caller together with its ID. */
static int commit_or_end(void *recording)
{
    struct ownperf_recording *r = recording;
    struct output failure = {0};
    pthread_mutex_lock(&r->lock);
    bool failed = output_failed(&failure, commit_files(r));
    pthread_mutex_unlock(&r->lock);
    r->awaits_commit = false;
    worker_wake(&r->worker);
    if (failed) {
        recorder_end(r);
        output_failed(&r->collector->out, fail(-failure.error, "%s", failure.message));
    }
    return 0;
}

static int start_recording(struct start *s, struct ownperf_recording **recording)
{
    int err = start_worker(s);
    if (!err && s->command) {
        s->pid = s->command->pid;
        err = command_release(s->command);
        err = err ?: worker_call(&s->recording->worker, commit_or_end, s->recording);
    }
    *recording = err ? NULL : s->recording;
    if (!err)
        return 0;

    /* Stopping must not replace the message. */
    char message[ERROR_TEXT_MAX];
    strcpy(message, ownperf_error());
    if (s->command)
        command_abandon(s->command);
    ownperf_recording_stop(s->recording);
    return fail(-err, "%s", message);
}

int ownperf_recording_spawn(const char *directory, char *const argv[],
                            const struct ownperf_recording_options *options, pid_t *pid,
                            struct ownperf_recording **recording)
{
    struct command command = {0};
    struct start s = {directory, options, .kind = TARGET_COMMAND, .command = &command};
    *recording = NULL;
    int err = command_find(&command, argv);
    err = err ?: start_recording(&s, recording);
    *pid = command.cannot_run ? -1 : s.pid;
    return err;
}

int ownperf_recording_attach_to(const char *directory, const struct ownperf_target *target,
                                const struct ownperf_recording_options *options,
                                struct ownperf_recording **recording)
{
    struct start s = {directory, options, .kind = TARGET_PROCESSES, .given = target};
    return start_recording(&s, recording);
}

int ownperf_recording_attach(const char *directory, pid_t pid,
                             const struct ownperf_recording_options *options,
                             struct ownperf_recording **recording)
{
    char id[16];
    snprintf(id, sizeof id, "%d", pid);
    struct ownperf_target target = {sizeof target, .processes = id};
    return ownperf_recording_attach_to(directory, &target, options, recording);
}

static void default_to_tracepoints(struct ownperf_recording_options *o)
{
    bool needs_stacks = o->flags & (OWNPERF_RECORDING_WALL | OWNPERF_RECORDING_HEAP);
    if (!o->rate && !needs_stacks && !o->heap_interval)
        o->rate = OWNPERF_RATE_OFF;
    o->tracepoints = o->tracepoints ?: "*";
}

int ownperf_recording_start(const char *directory, const struct ownperf_recording_options *options,
                            struct ownperf_recording **recording)
{
    struct start s = {directory, options, default_to_tracepoints, TARGET_SELF, .pid = getpid()};
    return start_recording(&s, recording);
}

static void default_to_kernel_trace(struct ownperf_recording_options *o)
{
    o->rate = o->rate ?: OWNPERF_RATE_OFF;
    o->kernel_trace = o->kernel_trace ?: OWNPERF_KERNEL_TRACE_AUTO;
}

int ownperf_kernel_trace_start(const char *directory,
                               const struct ownperf_recording_options *options,
                               struct ownperf_recording **recording)
{
    struct start s = {directory,   options,         default_to_kernel_trace,
                      TARGET_SELF, .pid = getpid(), .only_thread = gettid()};
    return start_recording(&s, recording);
}

int recorder_start_for_profiles(const struct ownperf_recording_options *options,
                                struct recorder_cache *cache, struct subscriber *subscriber,
                                struct ownperf_recording **recording)
{
    struct start s = {NULL,
                      options,
                      .kind = TARGET_SELF,
                      .pid = getpid(),
                      .cache = cache,
                      .subscriber = subscriber};
    return start_recording(&s, recording);
}
