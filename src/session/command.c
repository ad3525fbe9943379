#include "session/command.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "agent/channel/program.h"
#include "base/error.h"
#include "base/scope.h"

/* What posix_spawn() starts ignores glibc's set-ID signal, and passes that on. Starting a thread
 * installs a handler, so the command is told to ignore it again. libc will not touch this signal.
 */
#define SET_ID_SIGNAL (__SIGRTMIN + 1)

struct raw_action {
    void (*handler)(int);
    uint64_t flags, restorer, mask;
};

static bool ignores_set_id(void)
{
    struct raw_action action = {0};
    syscall(SYS_rt_sigaction, SET_ID_SIGNAL, NULL, &action, sizeof action.mask);
    return action.handler == SIG_IGN;
}

static void ignore_set_id(void)
{
    struct raw_action action = {SIG_IGN};
    syscall(SYS_rt_sigaction, SET_ID_SIGNAL, &action, NULL, sizeof action.mask);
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

static int cannot_run(struct command *command, const char *cause, int code)
{
    command->cannot_run = true;
    return fail(code, "cannot run \"%s\": %s", command->argv[0],
                code == ENOENT ? cause : strerror(code));
}

int command_find(struct command *command, char *const argv[])
{
    if (!argv || !argv[0])
        return fail(EINVAL, "no command is given");
    command->argv = argv;
    command->ignores_set_id = ignores_set_id();
    int err = program_find(argv[0], command->path);
    return err ? cannot_run(command, why_not_found(argv[0]), -err) : 0;
}

static _Noreturn void wait_and_exec(const struct command *command, int socket)
{
    char go;
    if (command->ignores_set_id)
        ignore_set_id();
    if (TEMP_FAILURE_RETRY(read(socket, &go, 1)) == 1) {
        /* The path has a slash, so this differs from execve() only in running a script that
         * lacks "#!" through the shell. */
        execvpe(command->path, command->argv, command->environment);
        int error = errno;
        send(socket, &error, sizeof error, MSG_NOSIGNAL);
    }
    _exit(127);
}

int command_fork(struct command *command)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return fail_errno("cannot start %s", command->argv[0]);
    scoped_fd int ours = ends[0], theirs = ends[1];

    pid_t pid = fork();
    if (pid < 0)
        return fail_errno("cannot start %s", command->argv[0]);
    if (pid == 0) {
        close(ours);
        wait_and_exec(command, theirs);
    }
    command->pid = pid;
    command->socket = take_fd(ours);
    return 0;
}

int command_release(struct command *command)
{
    /* One that has been killed is waited for like any other. */
    int error = send(command->socket, "", 1, MSG_NOSIGNAL) < 0 && errno != EPIPE ? errno : 0;
    if (error || TEMP_FAILURE_RETRY(read(command->socket, &error, sizeof error)) > 0) {
        command_abandon(command);
        return cannot_run(command, "its interpreter or loader is not found", error);
    }
    close(command->socket);
    command->pid = 0;
    return 0;
}

void command_abandon(struct command *command)
{
    if (!command->pid)
        return;
    /* Unlike close(), this works even if another thread has forked with a copy. */
    shutdown(command->socket, SHUT_RDWR);
    close(command->socket);
    TEMP_FAILURE_RETRY(waitpid(command->pid, NULL, 0));
    command->pid = 0;
}
