#include "command_output.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../cli.h"

enum {
    KEPT_MAX = 1 << 20, /* when it is reached, the older half goes */
    STANDARD_DESCRIPTORS = 3,
    FOLLOWING_MS = 50,
};

static int pipe_fd = -1;
static int originals[STANDARD_DESCRIPTORS]; /* of those that are diverted; else 0 */
static char kept[KEPT_MAX + 1];
static size_t kept_size, dropped;
static bool is_released;

static bool divert(int fd, int to)
{
    if (!isatty(fd))
        return true;
    int original = fcntl(fd, F_DUPFD_CLOEXEC, STANDARD_DESCRIPTORS);
    if (original < 0)
        return false;
    originals[fd] = original;
    return dup2(to, fd) >= 0;
}

bool command_output_divert(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return cli_fail(false, "cannot make a pipe for the command's output: %m");
    pipe_fd = ends[0];
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    bool good = null >= 0 && fcntl(pipe_fd, F_SETFL, O_NONBLOCK) == 0 &&
                divert(STDIN_FILENO, null) && divert(STDOUT_FILENO, ends[1]) &&
                divert(STDERR_FILENO, ends[1]);
    if (!good) {
        command_output_restore();
        cli_fail(0, "cannot keep the command off the terminal: %m");
    }
    close(ends[1]);
    if (null >= 0)
        close(null);
    return good;
}

void command_output_restore(void)
{
    for (int fd = 0; fd < STANDARD_DESCRIPTORS; fd++)
        if (originals[fd]) {
            dup2(originals[fd], fd);
            close(originals[fd]);
            originals[fd] = 0;
        }
}

int command_output_fd(void)
{
    return pipe_fd;
}

static void print_kept(void)
{
    fwrite(kept, 1, kept_size, stdout);
    fflush(stdout);
    kept_size = 0;
}

/* Returns how many bytes there were. */
static ssize_t take(void)
{
    if (kept_size == KEPT_MAX) {
        kept_size = KEPT_MAX / 2;
        dropped += kept_size;
        memcpy(kept, kept + kept_size, kept_size);
    }
    ssize_t size = read(pipe_fd, kept + kept_size, KEPT_MAX - kept_size);
    if (size == 0) {
        close(pipe_fd);
        pipe_fd = -1;
    }
    kept_size += size > 0 ? size : 0;
    kept[kept_size] = '\0';
    if (is_released)
        print_kept();
    return size;
}

void command_output_take(void)
{
    take();
}

const char *command_output_last_line(void)
{
    const char *at = kept + kept_size;
    while (at > kept && (at[-1] == '\n' || at[-1] == '\r'))
        at--;
    while (at > kept && at[-1] != '\n' && at[-1] != '\r')
        at--;
    return at;
}

void command_output_release(void)
{
    if (dropped)
        cli_fail(0,
                 "the first %zu bytes of the command's output are gone. To keep it all, have the "
                 "command write to a file.",
                 dropped);
    dropped = 0;
    is_released = true;
    print_kept();
}

static bool runs(pid_t command)
{
    siginfo_t info = {0};
    return waitid(P_PID, command, &info, WEXITED | WNOWAIT | WNOHANG) == 0 && !info.si_pid;
}

void command_output_follow(pid_t command, int seconds)
{
    time_t start = time(NULL);
    while (runs(command) && (seconds ? time(NULL) - start <= seconds : pipe_fd >= 0))
        if (poll(&(struct pollfd){pipe_fd, POLLIN, 0}, 1, FOLLOWING_MS) > 0)
            take();

    /* Only what is there now: a child of the command could write for ever. */
    int left = 0;
    if (pipe_fd >= 0)
        ioctl(pipe_fd, FIONREAD, &left);
    for (ssize_t size; left > 0 && (size = take()) > 0;)
        left -= (int)size;
}

void command_output_hand_on(void)
{
    struct pollfd end = {pipe_fd, POLLIN, 0};
    posix_spawn_file_actions_t actions;
    if (pipe_fd < 0 || (poll(&end, 1, 0) > 0 && end.revents == POLLHUP) ||
        posix_spawn_file_actions_init(&actions))
        return;
    fcntl(pipe_fd, F_SETFL, 0);
    int code = posix_spawn_file_actions_adddup2(&actions, pipe_fd, STDIN_FILENO);
    code =
        code ?: posix_spawnp(&(pid_t){0}, "cat", &actions, NULL, (char *[]){"cat", NULL}, environ);
    if (code)
        cli_fail(0, "cannot pass on the output of processes that still run: %s", strerror(code));
    posix_spawn_file_actions_destroy(&actions);
}
