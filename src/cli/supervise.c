#include "supervise.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "init.h"

static int stop_fd;
static pid_t own_pid;
static unsigned ignored; /* a bit for each signal that was ignored when we started */
static volatile sig_atomic_t child;
static volatile sig_atomic_t early_signal,
    early_sender; /* a signal from before the child was known */
static volatile sig_atomic_t was_asked_to_stop, command_ended, work_is_saved;
static volatile sig_atomic_t late_interrupt; /* a Ctrl-C that the command did not live to get */
static int fatal_signal;                     /* that the command died of */
static fd_set inherited;                     /* descriptors, but for standard error */
static bool inherited_is_known;

static void pass_on(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    (void)context;
    /* What the terminal sends reaches the child by itself, except that only a session's leader is
     * told of a hangup. What the child sends to its group has reached it too. */
    bool hangup = number == SIGHUP && getsid(0) == own_pid;
    if (!child) {
        early_signal = number;
        early_sender = info->si_code == SI_KERNEL ? 0 : info->si_pid;
    } else if (info->si_code == SI_KERNEL ? hangup : info->si_pid != child) {
        kill(child, number);
    }
    if (child && hangup)
        kill(child, SIGCONT);
    errno = saved;
}

static void on_stop(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    if (getpid() == own_pid) { /* and not the child, before its exec */
        if (number == SIGINT && work_is_saved && (command_ended || !child) &&
            !(ignored >> SIGINT & 1)) {
            signal(SIGINT, SIG_DFL);
            kill(own_pid, SIGINT);
        }
        if (number == SIGINT && command_ended && !was_asked_to_stop)
            late_interrupt = true;
        was_asked_to_stop = true;
        pass_on(number, info, context);
        eventfd_write(stop_fd, 1);
    }
    errno = saved;
}

/* A signal to the whole group is pending for us before the command can have ended of it, and its
 * handler runs first, since its number is lower. */
static void on_child(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
    int saved = errno;
    siginfo_t ended = {0};
    if (child && waitid(P_PID, child, &ended, WEXITED | WNOWAIT | WNOHANG) == 0 && ended.si_pid)
        command_ended = true;
    errno = saved;
}

static void do_nothing(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
}

static void install(int number, void (*handler)(int, siginfo_t *, void *))
{
    struct sigaction action = {.sa_sigaction = handler,
                               .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP};
    sigfillset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

/* The child does not inherit a handler through exec, as it would a blocked mask or SIG_IGN. A
 * signal that was ignored stays ignored, for the child too. */
static void handle(int number, void (*handler)(int, siginfo_t *, void *))
{
    struct sigaction old;
    if (sigaction(number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        install(number, handler);
    else
        ignored |= 1U << number;
}

static const struct {
    int number;
    void (*handler)(int, siginfo_t *, void *);
} handled[] = {
    {SIGINT, on_stop},  {SIGTERM, on_stop},    {SIGHUP, on_stop},
    {SIGQUIT, on_stop}, {SIGUSR1, pass_on},    {SIGUSR2, pass_on},
    {SIGALRM, pass_on}, {SIGPIPE, do_nothing}, {SIGXFSZ, do_nothing},
};

bool supervise_handles(int number)
{
    for (size_t i = 0; i < CLI_COUNT(handled); i++)
        if (handled[i].number == number)
            return handled[i].handler != do_nothing && !(ignored >> number & 1);
    return false;
}

static void restore_sigchld(void)
{
    if (ignored >> SIGCHLD & 1)
        signal(SIGCHLD, SIG_IGN);
}

/* A descriptor is inherited if it is not close-on-exec, since all of our own are. Other libraries'
 * may not be, so this must come before they run. */
static void note_inherited_descriptors(void)
{
    inherited_is_known = true;
    FD_SET(STDIN_FILENO, &inherited);
    FD_SET(STDOUT_FILENO, &inherited);

    /* poll() tells which are open, but takes no more at once than a process may have. */
    struct pollfd polls[FD_SETSIZE];
    for (int fd = 0; fd < FD_SETSIZE; fd++)
        polls[fd] = (struct pollfd){.fd = fd};
    int batch = MIN(MAX(getdtablesize(), 1), FD_SETSIZE);
    for (int first = STDERR_FILENO + 1; first < FD_SETSIZE; first += batch)
        poll(polls + first, MIN(batch, FD_SETSIZE - first), 0);
    for (int fd = STDERR_FILENO + 1; fd < FD_SETSIZE; fd++)
        if (!(polls[fd].revents & POLLNVAL) && fcntl(fd, F_GETFD) == 0)
            FD_SET(fd, &inherited);
}

void supervise_release_descriptors(void)
{
    if (!inherited_is_known)
        note_inherited_descriptors();
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0)
        return;
    for (int fd = 0; fd < FD_SETSIZE; fd++)
        if (FD_ISSET(fd, &inherited) && fcntl(fd, F_GETFD) == 0)
            dup3(null, fd, O_CLOEXEC);
    close(null);
}

void supervise_occupy_standard_descriptors(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && errno == EBADF)
            (void)!open("/dev/null", O_RDWR | O_CLOEXEC);
}

bool supervise_start(void)
{
    supervise_occupy_standard_descriptors();
    note_inherited_descriptors();
    if ((stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return cli_fail(false, "cannot wait for signals: %m");
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    /* If SIGCHLD were ignored we could not get the child's status. restore_sigchld() has the child
     * ignore it again. */
    ignored = signal(SIGCHLD, SIG_DFL) == SIG_IGN ? 1U << SIGCHLD : 0;
    for (size_t i = 0; i < CLI_COUNT(handled); i++)
        handle(handled[i].number, handled[i].handler);

    bool good = init_split();
    own_pid = getpid();
    pthread_atfork(NULL, NULL, restore_sigchld);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return good;
}

void supervise_as_service(void)
{
    handle(SIGHUP, pass_on);
    handle(SIGQUIT, pass_on);
}

void supervise_release(int number)
{
    if (signal(number, SIG_DFL) == SIG_IGN)
        signal(number, SIG_IGN);
}

void supervise_child(pid_t pid)
{
    init_command_started(pid);
    child = pid;
    install(SIGCHLD, on_child);
    on_child(SIGCHLD, NULL, NULL); /* it may have ended already */
    if (early_signal && early_sender != pid)
        kill(pid, early_signal);
}

int supervise_stop_fd(void)
{
    /* A shell starts background jobs with this ignored, yet scripts stop them with it. */
    install(SIGINT, on_stop);
    return stop_fd;
}

void supervise_until(int fd)
{
    struct pollfd polls[] = {{fd, POLLIN, 0}, {supervise_stop_fd(), POLLIN, 0}};
    TEMP_FAILURE_RETRY(poll(polls, 2, -1));
}

void supervise_work_is_saved(void)
{
    work_is_saved = !init_is_parent(); /* PID 1 would take our death for a crash */
}

int supervise_status(int wait_status)
{
    command_ended = true;
    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    fatal_signal = WTERMSIG(wait_status);
    return 128 + fatal_signal;
}

/* Returns if the signal cannot end us, as in PID 1. */
static void die_of(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    fflush(NULL);
    prctl(PR_SET_DUMPABLE, 0); /* or our core file could take the place of the command's */
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    kill(getpid(), number);
}

/* Whether a Ctrl-C came after the command had ended, to our handler or while it was blocked. */
static bool was_interrupted_late(void)
{
    sigset_t pending;
    struct sigaction action;
    if (!command_ended || ignored >> SIGINT & 1)
        return false;
    sigpending(&pending);
    sigaction(SIGINT, NULL, &action);
    return late_interrupt || (sigismember(&pending, SIGINT) && action.sa_handler == SIG_DFL);
}

int supervise_finish(int status)
{
    /* A failure of our own takes the place of any end but that by Ctrl-C. */
    if (fatal_signal == SIGINT || was_interrupted_late())
        die_of(SIGINT);
    else if (fatal_signal && status == 128 + fatal_signal)
        die_of(fatal_signal);
    return status;
}

void supervise_say_waiting(const char *done)
{
    siginfo_t info = {0};
    struct pollfd stop = {.fd = stop_fd, .events = POLLIN};
    if (waitid(P_PID, child, &info, WEXITED | WNOWAIT | WNOHANG) == 0 && !info.si_pid &&
        !poll(&stop, 1, 0))
        cli_fail(0, "%s, and the program runs on. Waiting for it; Ctrl-C interrupts it.", done);
}

int supervise_reap(const char *done)
{
    /* Not reaped until signals are no longer passed on, since its ID could then be another's. */
    siginfo_t info = {0};
    pid_t pid = child;
    if (done)
        supervise_say_waiting(done);
    if (TEMP_FAILURE_RETRY(waitid(P_PID, pid, &info, WEXITED | WNOWAIT)))
        return cli_fail(EXIT_OWN_FAILURE, "cannot learn the command's status: %m");
    int status = supervise_status(info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0)
                                                             : W_EXITCODE(0, info.si_status));
    child = 0;
    init_command_ended(status);
    waitpid(pid, NULL, 0);
    return status;
}

int supervise_exec_unmeasured(char **command)
{
    cli_fail(0, "%s\nThe command runs unmeasured.", ownperf_error());
    if (early_signal)
        return supervise_status(W_EXITCODE(0, early_signal));
    init_command_started(getpid());
    restore_sigchld();
    execvp(command[0], command);
    return cli_fail(cli_exec_status(errno), "cannot run \"%s\": %s", command[0], strerror(errno));
}

void supervise_raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}
