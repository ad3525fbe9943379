#include "init.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "supervise.h"

/* Shared between PID 1 and the worker, which is the child that does ownperf's work. */
static struct command_state {
    _Atomic pid_t command; /* 0 before it starts and after it ends */
    _Atomic int status;    /* -1 until then */
} * shared;

static void forward(const siginfo_t *info, pid_t worker)
{
    int number = info->si_signo;
    /* What the terminal sends reaches the others by itself, except that a hangup goes only to the
     * session's leader. */
    bool hangup = info->si_code == SI_KERNEL && number == SIGHUP && getsid(0) == 1;
    if ((info->si_code == SI_KERNEL && !hangup) || info->si_pid == 1)
        return;
    pid_t command = shared->command, to = worker && supervise_handles(number) ? worker : command;
    if (to)
        kill(to, number);
    if (command && hangup)
        kill(command, SIGCONT);
}

static int exit_status(int status)
{
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static void on_worker_end(int status)
{
    if (WIFEXITED(status) || (!shared->command && shared->status < 0))
        _exit(exit_status(status));
    if (!shared->command)
        _exit(shared->status);
    cli_fail(0, "collection ended abruptly (%s). The program runs on.",
             strsignal(WTERMSIG(status)));
}

static _Noreturn void run_as_init(pid_t worker)
{
    sigset_t all;
    sigfillset(&all);
    for (;;) {
        siginfo_t info;
        if (sigwaitinfo(&all, &info) > 0 && info.si_signo != SIGCHLD)
            forward(&info, worker);

        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (pid == shared->command) {
                shared->status = exit_status(status);
                shared->command = 0;
            }
            if (pid == worker) {
                on_worker_end(status);
                worker = 0;
            }
        }
        if (!worker && !shared->command)
            _exit(shared->status);
    }
}

bool init_split(void)
{
    if (getpid() != 1)
        return true;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return cli_fail(false, "cannot act as PID 1: %m");
    shared->status = -1;
    pid_t worker = fork();
    if (worker > 0)
        run_as_init(worker);
    return !worker || cli_fail(false, "cannot act as PID 1: %m");
}

bool init_is_parent(void)
{
    return shared;
}

void init_command_started(pid_t pid)
{
    if (shared)
        shared->command = pid;
}

void init_command_ended(int status)
{
    if (!shared)
        return;
    shared->status = status;
    shared->command = 0;
}
