/* Starting the writer process.
 *
 * A child that is cloned without an exit signal is hidden from wait(), but only until it calls
 * exec. So such a child starts the writer, and ends. The writer then passes to init.
 *
 * The writer keeps the user that the program started with, and only the capabilities to write
 * files. It has its own session and none of the program's descriptors. If the program is PID 1 or a
 * subreaper, a sleeping copy of it, ownperf-keeper, stays as the writer's parent; when PID 1
 * crashes, the kernel kills both. If the writer cannot be started, a thread of the program writes,
 * and a notice or DIR.error says so.
 *
 * exit() and ownperf_recording_stop() wait for the writer. After a crash or _exit() it needs a
 * moment more, for which our readers wait but others do not. Metrics with no directory get a writer
 * only if the program has capabilities, and so could change its user. They can be read only in the
 * process that started the recording, and their CPU time of the collector leaves out the writer's.
 */
#include <dlfcn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "os/descriptors.h"
#include "os/fork.h"
#include "session/writer_link.h"
#include "session/writer_protocol.h"

enum {
    STACK_BYTES = 32 << 10
};

struct launch {
    _Alignas(16) char stacks[2][STACK_BYTES];
    const char *path;
    char number[16];
    int socket;
    /* The program is init, or stands in for it. The child must then stay, as the writer's keeper.
     */
    bool child_stays;
    char *envp[];
};

static char library[PATH_MAX];

/* At load, since its name may be relative to a directory that the program leaves. */
__attribute__((constructor(FORK_ORDER_LIBRARY))) static void find_library(void)
{
    Dl_info self;
    int saved = errno;
    if (!dladdr(library, &self))
        return;
    if (self.dli_fname[0] == '/')
        snprintf(library, sizeof library, "%s", self.dli_fname);
    else if (!realpath(self.dli_fname, library))
        *library = '\0';
    errno = saved;
}

/* Beside this library in a build directory, and in a folder next to it once installed. */
static bool find_writer(char path[PATH_MAX])
{
    const char *const folders[] = {"", "ownperf/", PRELOAD_DIR "/"};
    int length = (int)(basename(library) - library);
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        snprintf(path, PATH_MAX, "%.*s%s" WRITER_NAME, *folders[i] == '/' ? 0 : length, library,
                 folders[i]);
        if (*path == '/' && access(path, X_OK) == 0)
            return true;
    }
    return false;
}

/* These two share the program's memory, or have a copy with its locks taken. So they make only bare
 * system calls. */
#define IN_CHILD __attribute__((no_sanitize("address", "thread", "undefined")))

IN_CHILD static int become_writer(void *argument)
{
    struct launch *launch = argument;
    char *argv[] = {WRITER_NAME, launch->number, NULL};
    syscall(SYS_fcntl, launch->socket, F_SETFD, 0);
    syscall(SYS_execve, launch->path, argv, launch->envp);
    return 127;
}

IN_CHILD static int start_writer(void *argument)
{
    struct launch *launch = argument;
    syscall(SYS_setsid); /* away from the terminal's signals */
    int writer = __clone(become_writer, launch->stacks[1] + STACK_BYTES,
                         CLONE_VM | CLONE_VFORK | SIGCHLD, launch);
    if (writer < 0 || !launch->child_stays)
        return 0;

    syscall(SYS_prctl, PR_SET_NAME, "ownperf-keeper");
    syscall(SYS_chdir, "/");
    if (syscall(SYS_close_range, 0, ~0U, 0))
        for (int fd = 0; fd < 1 << 16; fd++)
            syscall(SYS_close, fd);
    syscall(SYS_wait4, writer, NULL, 0, NULL);
    return 0;
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* What is meant for the program must not act on the writer. */
static bool is_passed_on(const char *variable)
{
    return !starts_with(variable, "OWNPERF_") && !starts_with(variable, "LD_PRELOAD=") &&
           !starts_with(variable, "LD_AUDIT=");
}

static bool adopts_orphans(void)
{
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper, 0, 0, 0);
    return is_subreaper || getpid() == 1;
}

int writer_launch(int socket, pid_t *keeper)
{
    char path[PATH_MAX];
    if (!find_writer(path))
        return fail(ENOENT, "it is not beside libownperf or in " PRELOAD_DIR);
    size_t count = 0, kept = 0;
    while (environ && environ[count])
        count++;
    scoped_free struct launch *launch = calloc(1, sizeof *launch + (count + 1) * sizeof(char *));
    if (!launch)
        return fail_memory();
    for (size_t i = 0; i < count; i++)
        if (is_passed_on(environ[i]))
            launch->envp[kept++] = environ[i];
    launch->path = path;
    launch->socket = socket;
    launch->child_stays = adopts_orphans();
    snprintf(launch->number, sizeof launch->number, "%d", socket);

    pid_t child = __clone(start_writer, launch->stacks[0] + STACK_BYTES,
                          launch->child_stays ? 0 : CLONE_VM | CLONE_VFORK, launch);
    if (child < 0)
        return fail_errno("cannot start a process");
    *keeper = launch->child_stays ? child : 0;
    if (!launch->child_stays)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, __WCLONE));
    return 0;
}
