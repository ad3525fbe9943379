#include "session/child.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/scope.h"

static _Noreturn void wait_and_exec(int socket, const char *path, char *const argv[],
                                    char *const envp[])
{
    char go;
    if (TEMP_FAILURE_RETRY(read(socket, &go, 1)) == 1) {
        /* The path has a slash, so this differs from execve() only in running a script that
         * lacks "#!" through the shell. */
        execvpe(path, argv, envp);
        int error = errno;
        send(socket, &error, sizeof error, MSG_NOSIGNAL);
    }
    _exit(127);
}

int child_fork(struct child *child, const char *path, char *const argv[], char *const envp[])
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return fail_errno("cannot start %s", argv[0]);
    scoped_fd int ours = ends[0], theirs = ends[1];

    pid_t pid = fork();
    if (pid < 0)
        return fail_errno("cannot start %s", argv[0]);
    if (pid == 0) {
        close(ours);
        wait_and_exec(theirs, path, argv, envp);
    }
    *child = (struct child){pid, take_fd(ours)};
    return 0;
}

int child_release(struct child *child)
{
    /* One that has been killed is waited for like any other. */
    int error = send(child->socket, "", 1, MSG_NOSIGNAL) < 0 && errno != EPIPE ? errno : 0;
    if (error || TEMP_FAILURE_RETRY(read(child->socket, &error, sizeof error)) > 0) {
        child_abandon(child);
        return -error;
    }
    close(child->socket);
    child->pid = 0;
    return 0;
}

void child_abandon(struct child *child)
{
    if (!child->pid)
        return;
    /* Unlike close(), this works even if another thread has forked with a copy. */
    shutdown(child->socket, SHUT_RDWR);
    close(child->socket);
    TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
    child->pid = 0;
}
