/* ownperf stat: count events for a command, or for what is running already. */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "seconds.h"
#include "stat_shared.h"
#include "supervise.h"
#include "target.h"

/* /proc is read this often, or less often if the readings would take more than this share of the
 * time. */
#define POLL_SECONDS 0.02
#define POLL_SHARE 0.01

/* What we change in our own process, and the command must get as we were given it. */
struct inherited_state {
    sigset_t mask;
    sighandler_t on_child, on_pipe;
    struct rlimit files;
};

struct job {
    char *events, **command;
    const char *output, *socket;
    bool shared;
    struct cli_target running;
    long pid; /* of the command */
    long repeat, runs_left;
    double interval, duration;
    struct ownperf_output *file; /* that `output` names, once it is open */
    struct stat_report report;
    struct ownperf_stat *stat;
    int signals, pidfd;
    int last_signal; /* that we were sent */
    struct inherited_state inherited;
};

/* Milliseconds, unless it has a unit. */
static bool parse_interval(const char *text, double *seconds)
{
    if (!cli_interval("-I", text, seconds))
        return false;
    return *seconds >= 0.01 || cli_fail(false, "-I takes 10 ms or more, not \"%s\".", text);
}

static bool take_option(struct job *job, int option, char **argv)
{
    if (cli_target_has_option(option))
        return cli_target_take_option(&job->running, option);
    switch (option) {
    case 'e':
        return cli_add_events(&job->events, optarg);
    case 'd':
        return cli_seconds("-d", optarg, &job->duration);
    case 'I':
        return job->report.intervals = parse_interval(optarg, &job->interval);
    case 'r':
        return cli_integer("-r", optarg, 1, INT_MAX, &job->repeat);
    case OPTION_JSON:
        return job->report.json = true;
    case OPTION_SHARED:
        return job->shared = true;
    case OPTION_SOCKET:
        return (job->socket = optarg);
    case 'o':
        return (job->output = optarg);
    default:
        return cli_bad_option(false, option, argv);
    }
}

/* Returns -1 to go on, or else the exit status. */
static int parse(struct job *job, int argc, char **argv)
{
    for (int option; (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (!take_option(job, option, argv))
            return EXIT_OWN_FAILURE;
    }
    job->command = optind < argc ? argv + optind : NULL;
    bool is_running = cli_target_is_given(&job->running);
    if (!cli_target_check(&job->running))
        return EXIT_OWN_FAILURE;
    if (job->shared && (job->command || is_running))
        return cli_fail(EXIT_OWN_FAILURE, "--shared takes no command and no -p, --cgroup or -a. "
                                          "For another leader, add --socket PATH.");
    if (job->socket && !job->shared)
        return cli_fail(EXIT_OWN_FAILURE, "--socket goes with --shared.");
    if (!job->shared && !job->command == !is_running)
        return cli_fail(EXIT_OWN_FAILURE,
                        "give a command or -p PID, --cgroup PATH or -a, but not both. See `ownperf "
                        "stat --help`.");
    if (job->command && isfinite(job->duration))
        return cli_fail(EXIT_OWN_FAILURE,
                        "-d goes with -p, --cgroup or -a. For a command, use timeout(1).");
    if (job->repeat && (!job->command || job->report.intervals))
        return cli_fail(EXIT_OWN_FAILURE, "-r goes with a command, and not with -I.");
    return -1;
}

/* Fork the command and have it wait before exec. Returns a socket: a byte sent on it starts the
 * command, and closing it first ends the process. */
static int fork_held(struct job *job)
{
    int pair[2];
    char go;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) || (job->pid = fork()) < 0)
        return cli_fail(-1, "cannot start a process: %m");
    close(pair[job->pid != 0]);
    if (job->pid)
        return pair[0];

    signal(SIGCHLD, job->inherited.on_child);
    signal(SIGPIPE, job->inherited.on_pipe);
    sigprocmask(SIG_SETMASK, &job->inherited.mask, NULL);
    setrlimit(RLIMIT_NOFILE, &job->inherited.files);
    if (read(pair[1], &go, 1) != 1)
        _exit(EXIT_OWN_FAILURE);
    execvp(job->command[0], job->command);
    int code = errno;
    send(pair[1], &code, sizeof code, MSG_NOSIGNAL);
    _exit(EXIT_OWN_FAILURE);
}

static int release_command(const struct job *job, int hold)
{
    int code;
    if (send(hold, "", 1, MSG_NOSIGNAL) < 0 && errno != EPIPE)
        return cli_fail(EXIT_OWN_FAILURE, "cannot start \"%s\": %m", job->command[0]);
    if (read(hold, &code, sizeof code) != sizeof code)
        return 0;
    return cli_fail(cli_exec_status(code), "cannot run \"%s\": %s", job->command[0],
                    strerror(code));
}

static bool command_ended(const struct job *job)
{
    siginfo_t ended = {0};
    return waitid(P_PID, job->pid, &ended, WEXITED | WNOHANG | WNOWAIT) || ended.si_pid;
}

/* Wait for up to `seconds`. Returns whether counting is over. */
static bool wait_for_end(struct job *job, double seconds)
{
    struct pollfd fds[] = {{job->signals, POLLIN, 0}, {job->pidfd, POLLIN, 0}};
    poll(fds, 2, (int)(MAX(MIN(seconds, 3600), 0) * 1000 + 0.999));
    struct signalfd_siginfo got;
    if (fds[0].revents && read(job->signals, &got, sizeof got) > 0 && got.ssi_signo != SIGCHLD) {
        if (!job->command)
            return true;
        /* Being blocked, even a signal that is ignored comes here, as SIGHUP does under nohup. */
        struct sigaction action;
        if (sigaction((int)got.ssi_signo, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            job->last_signal = (int)got.ssi_signo;
        /* What the terminal sends has reached the command too. */
        if (got.ssi_code != SI_KERNEL)
            kill((pid_t)job->pid, (int)got.ssi_signo);
    }
    if (job->shared)
        return false;
    if (job->command)
        return command_ended(job);
    return job->pidfd < 0 ? ownperf_stat_has_ended(job->stat) : fds[1].revents;
}

static bool depends_on_proc(const struct job *job)
{
    struct ownperf_event_info info = {.size = sizeof info};
    for (size_t i = 0; !ownperf_stat_describe(job->stat, i, &info); i++)
        if (info.path == OWNPERF_PATH_ACCOUNTING)
            return true;
    return false;
}

/* A descriptor that tells when the target ends, if that is one process given by its ID; or -1. */
static int open_pidfd(const struct job *job)
{
    char *end;
    long pid = strtol(job->running.target.processes ?: "", &end, 10);
    return pid > 0 && !*end ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
}

static bool follow(struct job *job, double start)
{
    bool reads_often = depends_on_proc(job), must_ask_for_end = !job->command && job->pidfd < 0;
    double due = job->interval,
           poll_interval = reads_often || must_ask_for_end ? POLL_SECONDS : INFINITY;
    for (bool over = false; !over;) {
        over = wait_for_end(job, MIN(poll_interval, MIN(due, job->duration) - (now() - start)));
        double time = now() - start;
        over |= time >= job->duration;
        if (!over && time < due && !reads_often)
            continue;
        double before = clock_seconds(CLOCK_THREAD_CPUTIME_ID);
        if (ownperf_stat_update(job->stat))
            return cli_fail(false, "%s", ownperf_error());
        if (isfinite(poll_interval))
            poll_interval =
                MAX(POLL_SECONDS, (clock_seconds(CLOCK_THREAD_CPUTIME_ID) - before) / POLL_SHARE);
        if (over && job->repeat)
            return stat_add_run(&job->report, job->stat, time) ||
                   cli_fail(false, "%s", ownperf_error());
        if ((over || time >= due) && !stat_report(&job->report, job->stat, time))
            return cli_fail(false, "cannot write the counts: %m");
        while (due <= time)
            due += job->interval;
    }
    return true;
}

static bool open_output(struct job *job)
{
    if (!job->output)
        job->report.out = job->command ? stderr : stdout;
    else if (ownperf_output_open(job->output, OWNPERF_OUTPUT_IN_PLACE, &job->file,
                                 &job->report.out))
        return cli_fail(false, "%s", ownperf_error());
    return true;
}

/* With no interval and no duration, the totals since the leader started. */
static bool follow_leader(struct job *job, struct stat_shared *shared)
{
    double start = now(), due = job->interval;
    if (!stat_shared_take(shared) || !open_output(job))
        return false;
    if (isinf(job->interval) && isinf(job->duration))
        return stat_shared_report(shared, &job->report);
    stat_shared_skip(shared);
    for (bool over = false; !over;) {
        over = wait_for_end(job, MIN(due, job->duration) - (now() - start));
        double time = now() - start;
        over |= time >= job->duration;
        if ((over || time >= due) && stat_shared_take(shared) &&
            !stat_shared_report(shared, &job->report))
            return false;
        while (due <= time)
            due += job->interval;
    }
    return !shared->failing;
}

static int count_shared(struct job *job)
{
    struct stat_shared shared = {.socket = job->socket, .events = job->events};
    bool done = follow_leader(job, &shared);
    stat_shared_free(&shared);
    return done ? 0 : EXIT_OWN_FAILURE;
}

static int count(struct job *job, int hold)
{
    struct ownperf_stat_options options = {.size = sizeof options,
                                           .flags = job->command ? OWNPERF_STAT_FROM_EXEC : 0};
    ownperf_stat_close(job->stat); /* of the run before */
    job->stat = NULL;
    int err = job->command ? ownperf_stat_open((pid_t)job->pid, job->events, &options, &job->stat)
                           : ownperf_stat_open_target(&job->running.target, job->events, &options,
                                                      &job->stat);
    if (err)
        return cli_fail(EXIT_OWN_FAILURE, "%s", ownperf_error());
    if (!job->report.out && !open_output(job))
        return EXIT_OWN_FAILURE;
    job->pidfd = open_pidfd(job);

    double start = now();
    int status = job->command ? release_command(job, hold) : 0;
    if (job->command && !job->runs_left)
        supervise_release_descriptors();
    if (status)
        return status;
    return follow(job, start) ? 0 : EXIT_OWN_FAILURE;
}

static int count_command(struct job *job)
{
    int hold = fork_held(job), ended;
    if (hold < 0)
        return EXIT_OWN_FAILURE;
    int status = count(job, hold);
    close(hold);
    while (!command_ended(job))
        wait_for_end(job, INFINITY);
    if (waitpid((pid_t)job->pid, &ended, 0) < 0)
        return cli_fail(EXIT_OWN_FAILURE, "cannot get the command's status: %m");
    int command_status = supervise_status(ended);
    return status ?: command_status;
}

/* A run that fails, or a signal, ends the series. The runs until then are reported. */
static int count_repeatedly(struct job *job)
{
    int status = 0;
    for (job->runs_left = job->repeat; job->runs_left && !status && !job->last_signal;) {
        job->runs_left--;
        status = count_command(job);
    }
    if (job->report.runs && job->stat && !stat_report_runs(&job->report, job->stat))
        return cli_fail(EXIT_OWN_FAILURE, "cannot write the counts: %m");
    if (status || !job->runs_left)
        return status;
    return supervise_status(W_EXITCODE(0, job->last_signal));
}

static int run(struct job *job)
{
    static const int handled[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    struct inherited_state *inherited = &job->inherited;
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < CLI_COUNT(handled); i++)
        sigaddset(&signals, handled[i]);
    sigprocmask(SIG_BLOCK, &signals, &inherited->mask);
    if ((job->signals = signalfd(-1, &signals, SFD_CLOEXEC)) < 0)
        return cli_fail(EXIT_OWN_FAILURE, "cannot watch for signals: %m");
    if (job->shared)
        return count_shared(job);

    inherited->on_child = signal(SIGCHLD, SIG_DFL);
    inherited->on_pipe = signal(SIGPIPE, SIG_IGN);
    getrlimit(RLIMIT_NOFILE, &inherited->files);
    supervise_raise_file_limit(); /* each event takes a descriptor per thread */
    if (!job->command)
        return count(job, -1);
    return job->repeat ? count_repeatedly(job) : count_command(job);
}

int cli_stat(int argc, char **argv)
{
    struct job job = {.interval = INFINITY, .duration = INFINITY, .pidfd = -1};
    int status = parse(&job, argc, argv);
    if (status < 0)
        status = run(&job);
    ownperf_stat_close(job.stat);
    free(job.events);
    if (ownperf_output_close(job.file, true) && status != EXIT_OWN_FAILURE)
        status = cli_fail(EXIT_OWN_FAILURE, "%s", ownperf_error());
    return supervise_finish(status);
}
