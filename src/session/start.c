/* Starting a recording: checking the options, opening its files, and meeting the process. */
#include <ownperf/kernel_trace.h>
#include <signal.h>

#include "agent/channel/program.h"
#include "agent/own_thread.h"
#include "agent/privileges.h"
#include "base/options.h"
#include "base/scope.h"
#include "base/shortage.h"
#include "os/cpus.h"
#include "os/fork.h"
#include "session/engines.h"
#include "sources/syscalls/options.h"
#include "sources/wall/watcher.h"

enum {
    KNOWN_FLAGS = OWNPERF_RECORDING_WALL | OWNPERF_RECORDING_FLIGHT_RECORDER |
                  OWNPERF_RECORDING_SYSTEM_CLOCK | OWNPERF_RECORDING_SYSCALL_STACKS |
                  OWNPERF_RECORDING_METRICS,
};

/* What the program's thread hands to the worker, which does the starting. */
struct start {
    struct ownperf_recording *recording;
    const char *directory;
    const struct ownperf_recording_options *options;
    pid_t pid;       /* to attach to */
    struct tap *tap; /* of the first profile */
    bool is_of_caller;
    struct command command;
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

static int check_tracing(const struct ownperf_recording_options *o)
{
    if (!o->tracepoints &&
        (o->buffer_bytes || o->memory_bytes || o->flags & OWNPERF_RECORDING_FLIGHT_RECORDER ||
         o->snapshot_signal || o->flags & OWNPERF_RECORDING_SYSTEM_CLOCK))
        return fail(EINVAL, "options for tracing are set, but no tracepoints are chosen. Add "
                            "--trace with a pattern, such as '*'.");
    return 0;
}

static int take_limits(struct engine_request *request)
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

static int take_options(struct ownperf_recording *r, const void *given, bool of_self)
{
    struct ownperf_recording_options *o = &r->request.options;
    int err = options_copy(o, sizeof *o, given) ?: options_check_flags(o->flags, KNOWN_FLAGS);
    if (err)
        return err;
    r->notice = o->notice;
    r->notice_context = o->context;
    o->notice = pass_notice_on;
    o->context = r;
    if (of_self) {
        o->rate = o->rate || o->flags & OWNPERF_RECORDING_WALL ? o->rate : OWNPERF_RATE_OFF;
        o->tracepoints = o->tracepoints ?: "*";
    }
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
    o->rate = o->rate == OWNPERF_RATE_OFF ? 0 : o->rate ?: DEFAULT_RATE;
    return check_tracing(o) ?: watcher_check(o) ?: syscall_options_settle(o);
}

static int open_files_here(struct ownperf_recording *r, const char *directory)
{
    int err = rotation_open(r, directory);
    if (err)
        return err;
    r->request.folder = writer_folder(r->writer);
    if (!r->request.options.tracepoints)
        return 0;
    return tracing_open(&r->request.options, r->writer, &r->collector->out, &r->tracing);
}

/* If the writer process fails for a cause of the recording's own, so does the attempt here. */
static int open_files_in_writer(const struct start *s)
{
    struct ownperf_recording *r = s->recording;
    const struct ownperf_recording_options *o = &r->request.options;
    char why[ERROR_TEXT_MAX];
    r->request.folder = -1;
    if (writer_link_open(s->directory, o, &r->hub, &r->link_to_writer) == 0) {
        int err = o->snapshot_signal ? snapshot_signal_start(o->snapshot_signal, NULL) : 0;
        r->handles_signal = o->snapshot_signal && !err;
        return err;
    }
    strcpy(why, ownperf_error());
    int err = open_files_here(r, s->directory);
    if (!err)
        recorder_notice(
            r,
            "ownperf-writer did not start (%.600s), so the recording ends with this process and "
            "cannot follow it to another user",
            why);
    return err;
}

/* The writer process keeps the user and root that a recording's new files need. */
static bool needs_writer_process(const struct start *s)
{
    const struct ownperf_recording_options *o = &s->recording->request.options;
    /* Intel PT's files are written by the engine. */
    if (!s->is_of_caller || o->kernel_trace == OWNPERF_KERNEL_TRACE_PT)
        return false;
    if (s->directory)
        return o->tracepoints || o->disk_bytes || o->piece_duration;
    /* Each thread's trace buffer is a file too. */
    return o->tracepoints && o->flags & OWNPERF_RECORDING_METRICS &&
           ownperf_private_privileges_held();
}

static int prepare(const struct start *s, bool of_self)
{
    struct ownperf_recording *r = s->recording;
    int err = take_options(r, s->options, of_self);
    err = err ?: take_limits(&r->request);
    if (err)
        return err;
    r->request.writes = s->directory;
    if (needs_writer_process(s))
        return open_files_in_writer(s);
    return open_files_here(r, s->directory);
}

/* What posix_spawn() starts ignores glibc's set-ID signal, and passes that on. Starting the worker
 * installs a handler, so a command is told to ignore it again. libc will not touch this signal. */
static __thread bool command_ignores_set_id;

struct raw_action {
    void (*handler)(int);
    uint64_t flags, restorer, mask;
};

static bool ignores_set_id(void)
{
    struct raw_action action = {0};
    syscall(SYS_rt_sigaction, __SIGRTMIN + 1, NULL, &action, sizeof action.mask);
    return action.handler == SIG_IGN;
}

static void ignore_set_id_in_command(void)
{
    struct raw_action action = {SIG_IGN};
    if (command_ignores_set_id)
        syscall(SYS_rt_sigaction, __SIGRTMIN + 1, &action, NULL, sizeof action.mask);
}

__attribute__((constructor(FORK_ORDER_LIBRARY))) static void follow_forks(void)
{
    fork_follow(NULL, NULL, ignore_set_id_in_command);
}

static int fork_child(void *argument)
{
    struct command *command = argument;
    command_ignores_set_id = command->ignores_set_id;
    int err = child_fork(&command->child, command->path, command->argv, command->envp);
    command_ignores_set_id = false;
    command->recording->request.pid = command->child.pid;
    return err;
}

static int abandon_child(void *command)
{
    child_abandon(&((struct command *)command)->child);
    return 0;
}

static const char *why_not_found(const char *name)
{
    if (!strchr(name, '/') && access(name, X_OK) == 0)
        return "command not found. For the one in this directory, put ./ before it";
    if (name[strcspn(name, " =")])
        return "command not found. No shell reads it: give each argument apart, and variables "
               "after `env`";
    return "command not found";
}

static int cannot_run(const char *name, int code, bool exists, pid_t *pid)
{
    *pid = -1;
    if (code == -ENOENT)
        return fail(ENOENT, "cannot run \"%s\": %s", name,
                    exists ? "its interpreter or loader is not found" : why_not_found(name));
    return fail(-code, "cannot run \"%s\": %s", name, strerror(-code));
}

/* Start the worker, and have it run `function`. */
static int launch(struct start *s, struct recorder_spares *spares, worker_function *function)
{
    int err = recorder_new(spares, &s->recording);
    struct ownperf_recording *r = s->recording;
    /* Nobody waits for the end of a program's profiles. */
    if (!err && !spares)
        err = recorder_open_end_signal(r);
    if (err)
        return err;

    struct checked_fd programs_copy = r->ended_writer;
    err = worker_start(&r->worker, function, s);
    if (r->worker.has_own_table)
        checked_fd_close(&programs_copy);
    if (!err && !spares)
        recorder_list(r);
    if (!err)
        runtimes_start_callback(&r->collector->runtimes);
    return err;
}

static int start_command(void *start)
{
    struct start *s = start;
    char arguments[COMMAND_MAX];
    s->command.recording = s->recording;
    int err = prepare(s, false);
    err = err ?: engines_open_for_command(s->recording, &s->command);
    if (err)
        return err;
    size_t size = command_pack(arguments, s->command.argv);
    err = recorder_begin(s->recording, basename(s->command.path), arguments, size);
    return err ?: recorder_run(s->recording);
}

/* The program is running now, so a failure must reach the caller together with its ID. */
static int commit_or_end(void *recording)
{
    struct ownperf_recording *r = recording;
    struct output failure = {0};
    pthread_mutex_lock(&r->lock);
    bool failed = output_failed(&failure, writer_commit(r->writer));
    pthread_mutex_unlock(&r->lock);
    if (failed) {
        recorder_end(r);
        output_failed(&r->collector->out, fail(-failure.error, "%s", failure.message));
    }
    return 0;
}

static int spawn(struct start *s, pid_t *pid)
{
    s->command.ignores_set_id = ignores_set_id();
    int err = launch(s, NULL, start_command);
    free(s->command.envp);
    if (err) {
        child_abandon(&s->command.child);
        return err;
    }
    if ((err = child_release(&s->command.child)))
        return cannot_run(s->command.argv[0], err, true, pid);
    *pid = s->recording->request.pid;
    return worker_call(&s->recording->worker, commit_or_end, s->recording);
}

/* Stopping must not replace the message. */
static int hand_over(struct ownperf_recording *r, int err, struct ownperf_recording **recording)
{
    char message[ERROR_TEXT_MAX];
    *recording = err ? NULL : r;
    if (!err)
        return 0;
    strcpy(message, ownperf_error());
    ownperf_recording_stop(r);
    return fail(-err, "%s", message);
}

int ownperf_recording_spawn(const char *directory, char *const argv[],
                            const struct ownperf_recording_options *options, pid_t *pid,
                            struct ownperf_recording **recording)
{
    char path[PATH_MAX];
    struct start s = {NULL, directory, options,
                      .command = {path, argv, .fork = fork_child, .abandon = abandon_child}};
    *pid = 0;
    int err = argv && argv[0] ? program_find(argv[0], path) : fail(EINVAL, "no command is given");
    if (err && argv && argv[0])
        err = cannot_run(argv[0], err, false, pid);
    err = err ?: spawn(&s, pid);
    return hand_over(s.recording, err, recording);
}

static int begin_running(struct ownperf_recording *r)
{
    pid_t pid = r->request.pid;
    struct process_names *names = &r->names;
    if (!names->read_at || clock_now() - names->read_at > NS_PER_S) {
        proc_thread_name(pid, pid, names->name);
        ssize_t size = proc_command(pid, names->arguments, sizeof names->arguments);
        names->size = size > 0 ? size : 0;
        names->read_at = clock_now();
    }
    return recorder_begin(r, names->name, names->arguments, names->size);
}

static int trace_attached(struct ownperf_recording *r)
{
    int err = r->tracing
                  ? attachment_open(&r->traced, r->request.pid, -1, tracing_folder(r->tracing))
                  : 0;
    return err == -ECONNREFUSED ? attachment_advise(err) : err;
}

static int attach(void *start)
{
    struct ownperf_recording *r = ((struct start *)start)->recording;
    pid_t pid = ((struct start *)start)->pid;
    int err = prepare(start, false);
    if (err)
        return err;

    long leader;
    shortage_take();
    if (pid <= 0 || !sought(proc_status(pid, "Tgid", &leader)))
        return shortage_check("/proc") ?: fail(ESRCH, "there is no process %d", pid);
    if (leader != pid)
        return fail(EINVAL, "%d is a thread of process %ld. Record that, and use report --thread.",
                    pid, leader);

    r->request.pid = pid;
    r->request.running = true;
    return engines_open_attached(r)
               ?: begin_running(r) ?: trace_attached(r) ?: writer_commit(r->writer) ?: recorder_run(r);
}

int ownperf_recording_attach(const char *directory, pid_t pid,
                             const struct ownperf_recording_options *options,
                             struct ownperf_recording **recording)
{
    struct start s = {NULL, directory, options, .pid = pid};
    int err = launch(&s, NULL, attach);
    return hand_over(s.recording, err, recording);
}

static int run_for_self(struct ownperf_recording *r)
{
    int err = engines_open_for_self(r);
    err = err ?: begin_running(r);
    if (!err && r->request.options.tracepoints)
        err = recorder_trace_self(r);
    if (!err)
        err = r->link_to_writer ? writer_link_commit(r->link_to_writer) : writer_commit(r->writer);
    return err ?: recorder_run(r);
}

static int start_self(void *start)
{
    return prepare(start, true) ?: run_for_self(((struct start *)start)->recording);
}

int ownperf_recording_start(const char *directory, const struct ownperf_recording_options *options,
                            struct ownperf_recording **recording)
{
    struct start s = {NULL, directory, options, .is_of_caller = true};
    int err = launch(&s, NULL, start_self);
    return hand_over(s.recording, err, recording);
}

static int start_kernel_trace(void *start)
{
    const struct start *s = start;
    s->recording->request.only_tid = s->pid;
    return prepare(s, false) ?: run_for_self(s->recording);
}

int ownperf_kernel_trace_start(const char *directory,
                               const struct ownperf_recording_options *options,
                               struct ownperf_recording **recording)
{
    struct ownperf_recording_options o = {0};
    struct start s = {NULL, directory, &o, .pid = gettid(), .is_of_caller = true};
    int err = options_copy(&o, sizeof o, options);
    o.size = sizeof o;
    o.rate = o.rate ?: OWNPERF_RATE_OFF;
    o.kernel_trace = o.kernel_trace ?: OWNPERF_KERNEL_TRACE_AUTO;
    err = err ?: launch(&s, NULL, start_kernel_trace);
    return hand_over(s.recording, err, recording);
}

static int start_for_profiles(void *start)
{
    const struct start *s = start;
    struct ownperf_recording *r = s->recording;
    r->request.for_profiles = true;
    int err = take_options(r, s->options, false);
    err = err ?: take_limits(&r->request);
    err = err ?: engines_open_for_self(r);
    err = err ?: begin_running(r);
    err = err ?: recorder_join(r, s->tap);
    return err ?: recorder_run(r);
}

int recorder_start_for_profiles(const struct ownperf_recording_options *options,
                                struct recorder_spares *spares, struct tap *tap,
                                struct ownperf_recording **recording)
{
    struct start s = {.options = options, .tap = tap};
    int err = launch(&s, spares, start_for_profiles);
    return hand_over(s.recording, err, recording);
}
