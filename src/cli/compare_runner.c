#include "compare_runner.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Mapped by the main process, the launcher and the workers. */
struct runner_shared {
    volatile sig_atomic_t stop_signal;
    volatile sig_atomic_t running[TASKS]; /* each command's process ID, or 0 */
    bool has_given_notices;
    struct task_result results[TASKS];
};

/* For the signal handler, and for the child of a fork inside the library. */
static struct runner_shared *shared;
static pid_t main_pid;
static struct {
    int input, output;
    int cpu; /* -1: any */
} command_setup;

/* The main process notes a signal and passes it on, unless it came from the terminal, which sends
 * it to the commands too. In the launcher and the workers the handler does nothing, so that they
 * live to wait for the commands. Unlike a blocked mask, a handler is not inherited through exec. */
static void on_signal(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    (void)context;
    if (getpid() == main_pid && shared) {
        shared->stop_signal = number;
        for (int task = 0; task < TASKS && info->si_code != SI_KERNEL; task++) {
            pid_t pid = shared->running[task];
            if (pid)
                kill(pid, number);
        }
    }
    errno = saved;
}

static void handle_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART}, old;
    main_pid = getpid();
    for (size_t i = 0; i < CLI_COUNT(numbers); i++)
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, we could not get the commands' statuses */
}

/* Runs in the command's process before its exec, so the worker keeps its own output and CPUs. */
static void set_up_command(void)
{
    if (command_setup.cpu >= 0) {
        cpu_set_t cpus[8] = {0}; /* for as many CPUs as a kernel can have */
        CPU_SET_S(command_setup.cpu, sizeof cpus, cpus);
        if (sched_setaffinity(0, sizeof cpus, cpus))
            _exit(cli_fail(EXIT_OWN_FAILURE, "cannot keep the command on one CPU: %m"));
    }
    if (dup2(command_setup.input, STDIN_FILENO) < 0 ||
        dup2(command_setup.output, STDOUT_FILENO) < 0 ||
        dup2(command_setup.output, STDERR_FILENO) < 0)
        _exit(cli_fail(EXIT_OWN_FAILURE, "cannot redirect the command's input and output: %m"));
}

static bool start_command(const struct runner *r, enum task task, pid_t *pid,
                          struct ownperf_recording **recording)
{
    char *argv[] = {"/bin/sh", "-c", (char *)r->commands[task], NULL};
    if (task == TASK_PREPARE) {
        if ((*pid = fork()) == 0) {
            execvp(argv[0], argv);
            _exit(cli_fail(EXIT_OWN_FAILURE, "cannot run %s: %m", argv[0]));
        }
        return *pid > 0 || cli_fail(false, "cannot start a process: %m");
    }

    struct ownperf_recording_options options = r->recording;
    options.size = sizeof options;
    options.flags |= OWNPERF_RECORDING_NO_WRITER;
    /* Every run would give the same notices. */
    if (!__atomic_exchange_n(&shared->has_given_notices, true, __ATOMIC_RELAXED))
        options.notice = cli_notice;
    if (ownperf_recording_spawn(r->recordings[task], argv, &options, pid, recording))
        return cli_fail(false, "%s", ownperf_error());
    return true;
}

static bool wait_for_command(enum task task, pid_t pid)
{
    shared->running[task] = pid;
    if (shared->stop_signal)
        kill(pid, shared->stop_signal);
    /* Not reaped while signals are passed on to it, since its ID could then be another's. */
    siginfo_t info;
    int failed = TEMP_FAILURE_RETRY(waitid(P_PID, pid, &info, WEXITED | WNOWAIT));
    shared->running[task] = 0;
    return !failed || cli_fail(false, "cannot wait for the command: %m");
}

static uint64_t nanoseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_usec * 1000;
}

/* As the subreaper, the worker is also charged for what the command started and did not wait for.
 */
static void reap_command(pid_t pid, struct task_result *result)
{
    struct rusage usage;
    waitpid(pid, &result->wait_status, 0);
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    result->left_processes = pid == 0;
    getrusage(RUSAGE_CHILDREN, &usage);
    result->cpu_time = nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime);
    result->peak_memory = (uint64_t)usage.ru_maxrss << 10;
}

/* The worker never execs, so this counts only in the command. NULL where there is no PMU. */
static struct ownperf_stat *count_instructions(void)
{
    struct ownperf_stat_options options = {sizeof options, OWNPERF_STAT_FROM_EXEC};
    struct ownperf_stat *stat;
    return ownperf_stat_open(getpid(), "instructions", &options, &stat) ? NULL : stat;
}

static uint64_t read_instructions(struct ownperf_stat *stat)
{
    struct ownperf_stat_value value = {.size = sizeof value};
    if (!stat || ownperf_stat_update(stat) || ownperf_stat_get(stat, 0, &value))
        return 0;
    return value.flags & OWNPERF_GAP ? 0 : value.total;
}

static bool run_worker(const struct runner *r, enum task task, int cpu)
{
    command_setup.cpu = cpu;
    command_setup.input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    command_setup.output = open(r->logs[task], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (command_setup.input < 0 || command_setup.output < 0)
        return cli_fail(false, "cannot open the command's input and output: %m");
    if ((errno = pthread_atfork(NULL, NULL, set_up_command)) || prctl(PR_SET_CHILD_SUBREAPER, 1))
        return cli_fail(false, "cannot prepare to run the command: %m");

    struct ownperf_stat *stat = task == TASK_PREPARE ? NULL : count_instructions();
    struct ownperf_recording *recording = NULL;
    pid_t pid;
    if (!start_command(r, task, &pid, &recording) || !wait_for_command(task, pid))
        return false;
    if (ownperf_recording_stop(recording))
        return cli_fail(false, "%s", ownperf_error());
    reap_command(pid, &shared->results[task]);
    shared->results[task].instructions = read_instructions(stat);
    return true;
}

static void run_batch(const struct runner *r, struct batch batch)
{
    int cpu = batch.count > 1 ? sched_getcpu() : -1;
    if (batch.count > 1 && cpu < 0) {
        cli_fail(0, "cannot choose a CPU: %m");
        return;
    }
    for (size_t i = 0; i < batch.count; i++) {
        pid_t worker = fork();
        if (worker < 0)
            cli_fail(0, "cannot start a process: %m");
        if (worker == 0) {
            close(r->socket);
            shared->results[batch.tasks[i]].has_run = run_worker(r, batch.tasks[i], cpu);
            _exit(0);
        }
    }
    for (int status; waitpid(-1, &status, 0) > 0;)
        if (WIFSIGNALED(status))
            cli_fail(0, "the process that records the command died: %s",
                     strsignal(WTERMSIG(status)));
}

static _Noreturn void run_launcher(const struct runner *r)
{
    struct batch batch;
    while (recv(r->socket, &batch, sizeof batch, 0) == sizeof batch) {
        run_batch(r, batch);
        if (send(r->socket, "", 1, MSG_NOSIGNAL) < 0)
            _exit(cli_fail(EXIT_OWN_FAILURE, "cannot say that the commands have ended: %m"));
    }
    _exit(0);
}

static bool join_path(char **path, const char *folder, const char *name)
{
    if (asprintf(path, "%s/%s", folder, name) >= 0)
        return true;
    *path = NULL;
    cli_fail(0, "out of memory");
    return false;
}

static bool make_folder(struct runner *r)
{
    static const char *const recordings[TASKS] = {"old", "new", "prepare"};
    static const char *const logs[TASKS] = {"old.log", "new.log", "prepare.log"};
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    char *folder;
    if (!join_path(&folder, parent, "ownperf-compare-XXXXXX"))
        return false;
    if (!(r->folder = mkdtemp(folder))) {
        cli_fail(0, "cannot make a directory in %s: %m. Set TMPDIR to another place.", parent);
        free(folder);
        return false;
    }
    for (int task = 0; task < TASKS; task++)
        if (!join_path(&r->recordings[task], folder, recordings[task]) ||
            !join_path(&r->logs[task], folder, logs[task]))
            return false;
    return true;
}

bool runner_start(struct runner *r)
{
    void *memory =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return cli_fail(false, "cannot map memory: %m");
    shared = r->shared = memory;
    handle_signals();
    if (!make_folder(r))
        return false;

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return cli_fail(false, "cannot start a process: %m");
    if ((r->launcher = fork()) < 0) {
        cli_fail(0, "cannot start a process: %m");
        close(ends[0]);
        close(ends[1]);
        return false;
    }
    r->socket = ends[r->launcher == 0];
    close(ends[r->launcher != 0]);
    if (r->launcher == 0)
        run_launcher(r);
    return true;
}

static bool remove_all(const char *path)
{
    if (cli_remove_tree(path) == 0 || errno == ENOENT)
        return true;
    return cli_fail(false, "cannot remove %s: %m", path);
}

bool runner_run(struct runner *r, struct batch batch)
{
    for (size_t i = 0; i < batch.count; i++) {
        enum task task = batch.tasks[i];
        shared->results[task] = (struct task_result){0};
        if (!remove_all(r->recordings[task]) || !remove_all(r->logs[task]))
            return false;
    }
    char done;
    if (send(r->socket, &batch, sizeof batch, MSG_NOSIGNAL) < 0)
        return cli_fail(false, "cannot have the commands started: %m");
    if (recv(r->socket, &done, 1, 0) != 1)
        return cli_fail(false, "the process that starts the commands has died.");

    for (size_t i = 0; i < batch.count; i++)
        if (!shared->results[batch.tasks[i]].has_run)
            return false;
    return true;
}

const struct task_result *runner_result(const struct runner *r, enum task task)
{
    return &r->shared->results[task];
}

int runner_stop_signal(const struct runner *r)
{
    return r->shared ? r->shared->stop_signal : 0;
}

void runner_stop(struct runner *r)
{
    if (r->launcher > 0) {
        close(r->socket);
        waitpid(r->launcher, NULL, 0);
    }
    if (r->folder)
        remove_all(r->folder);
    free(r->folder);
    for (int task = 0; task < TASKS; task++) {
        free(r->recordings[task]);
        free(r->logs[task]);
    }
}
