/* Following exec: the next program gets this library even if the environment was cleared, but
 * not if the library would harm it. All of this may run in the child of vfork(), so it uses only
 * the stack. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "agent/channel/program.h"
#include "agent/preload/preload.h"
#include "os/procfs.h"

/* A call that starts a program. */
struct launch {
    int (*start)(const struct launch *launch, char *const envp[]);
    const char *name;
    bool search; /* PATH */
    char *const *argv;
    char *const *envp;

    /* For fexecve() and execveat(). */
    int fd, flags;
    const char *relative_name;

    /* For posix_spawn(). */
    bool spawns;
    pid_t *child;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static void report(const struct launch *launch, pid_t pid, pid_t parent, enum unsampled reason)
{
    KEEP_ERRNO;
    char command[COMMAND_MAX];
    struct task_record task = {.pid = pid, .parent = parent, .unsampled = reason};
    strncpy(task.name, basename(launch->name), sizeof task.name - 1);
    task.command_size = command_pack(command, launch->argv);
    channel_send(&sampler.channel, RECORD_EXEC, &task, command);
}

/* An `ownperf record` that runs under ours names its own folder, and we leave its command alone. */
static bool names_other_collector(char *const envp[])
{
    for (; envp && *envp; envp++)
        if (!strncmp(*envp, CHANNEL_VARIABLE "=", sizeof CHANNEL_VARIABLE))
            return strcmp(*envp + sizeof CHANNEL_VARIABLE, sampler.channel.folder) != 0;
    return false;
}

/* Landlock and AppArmor refuse what access() allows. A full table may have room after exec. */
static bool can_open(const char *path)
{
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 || errno == EMFILE;
}

static __attribute__((noinline)) struct program inspect(const struct launch *launch)
{
    enum collector_state state = channel_collector_state(&sampler.channel);
    if (state == COLLECTOR_ENDED)
        return (struct program){.harmed = true};

    /* A shell may try every directory of PATH in turn. */
    char path[PATH_MAX];
    const char *name = launch->name;
    if (launch->search ? program_find(name, path) : access(name, X_OK))
        return (struct program){.loads = true};
    if (state == COLLECTOR_UNREACHABLE || !can_open(process.library))
        return (struct program){UNSAMPLED_UNREACHABLE, .harmed = true};
    return program_inspect(launch->search ? path : name);
}

struct inspection {
    const struct launch *launch;
    struct program program;
};

static void run_inspection(void *argument)
{
    struct inspection *inspection = argument;
    inspection->program = inspect(inspection->launch);
}

static struct program inspect_safely(const struct launch *launch)
{
    KEEP_ERRNO;
    if (seccomp_confines_now() || !sampler.channel.control || sampler.channel.control->stopped)
        return (struct program){.harmed = true};

    DEFER_CANCELLATION;
    struct inspection inspection = {launch, {UNSAMPLED_NOT_INSPECTED, .harmed = true}};
    run_with_own_descriptors(run_inspection, &inspection);
    return inspection.program;
}

/* The new program inherits the signal state that the old one set, and no signal of ours. */
static int start(const struct launch *launch, char *const envp[])
{
    bool may_pause = !launch->spawns && !seccomp_confines();
    if (may_pause)
        threads_pause(true);
    struct exposed_signals exposed = signals_expose(true);
    bool was_confined = !launch->spawns && seccomp_leave_child();

    int result = launch->start(launch, envp);

    if (!launch->spawns)
        seccomp_resume_child(was_confined);
    signals_undo_exposure(&exposed);
    if (may_pause)
        threads_pause(false);
    return result;
}

static int run(const struct launch *launch)
{
    if (!process.library || (sampler.channel.control && names_other_collector(launch->envp)))
        return start(launch, launch->envp);

    struct program program = inspect_safely(launch);
    char *envp[environment_room(launch->envp, process.library)];
    environment_edit(envp, launch->envp, process.library, sampler.channel.folder, &program,
                     process.extensions);

    /* A program that will not load us cannot say why it has no samples, so we do. */
    bool silent = program.unsampled && !program.loads;
    if (silent && !launch->spawns)
        report(launch, getpid(), getppid(), program.unsampled);
    int result = start(launch, envp);
    if (silent && !launch->spawns && process_is_ours()) /* it failed, and we are still here */
        report(&(struct launch){.name = program_invocation_name}, getpid(), getppid(), SAMPLED);
    if (silent && launch->spawns && result == 0)
        report(launch, *launch->child, getpid(), program.unsampled);
    return result;
}

static int start_exec(const struct launch *l, char *const envp[])
{
    return (l->search ? real()->execvpe : real()->execve)(l->name, l->argv, envp);
}

static int exec(const char *name, bool search, char *const argv[], char *const envp[])
{
    return run(&(struct launch){start_exec, name, search, argv, .envp = envp});
}

INTERPOSER int execve(const char *path, char *const argv[], char *const envp[])
{
    return exec(path, false, argv, envp);
}

INTERPOSER int execv(const char *path, char *const argv[])
{
    return exec(path, false, argv, environ);
}

INTERPOSER int execvpe(const char *name, char *const argv[], char *const envp[])
{
    return exec(name, true, argv, envp);
}

INTERPOSER int execvp(const char *name, char *const argv[])
{
    return exec(name, true, argv, environ);
}

static int exec_list(const char *name, bool search, bool has_envp, const char *first, va_list rest)
{
    size_t count = 1;
    va_list counting;
    va_copy(counting, rest);
    for (const char *argument = first; argument; argument = va_arg(counting, const char *))
        count++;
    va_end(counting);

    char *argv[count];
    argv[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        argv[i] = va_arg(rest, char *);
    return exec(name, search, argv, has_envp ? va_arg(rest, char *const *) : environ);
}

#define EXEC_LIST(function, search, has_envp)                         \
    INTERPOSER int function(const char *name, const char *first, ...) \
    {                                                                 \
        va_list rest;                                                 \
        va_start(rest, first);                                        \
        int result = exec_list(name, search, has_envp, first, rest);  \
        va_end(rest);                                                 \
        return result;                                                \
    }

EXEC_LIST(execl, false, false)
EXEC_LIST(execle, false, true)
EXEC_LIST(execlp, true, false)

static int start_from_fd(const struct launch *l, char *const envp[])
{
    return real()->fexecve(l->fd, l->argv, envp);
}

INTERPOSER int fexecve(int fd, char *const argv[], char *const envp[])
{
    char path[PROC_PATH_MAX];
    proc_descriptor_path(path, PROC_SELF, fd);
    return run(&(struct launch){start_from_fd, path, .argv = argv, .envp = envp, .fd = fd});
}

#if __GLIBC_PREREQ(2, 34)
static int start_at(const struct launch *l, char *const envp[])
{
    return (int)real()->syscall(SYS_execveat, l->fd, l->relative_name, l->argv, envp, l->flags);
}

INTERPOSER int execveat(int fd, const char *name, char *const argv[], char *const envp[], int flags)
{
    size_t length = strnlen(name, PATH_MAX);
    char path[PROC_PATH_MAX + length + 1], *end = path;
    if (*name != '/' && fd != AT_FDCWD) {
        proc_descriptor_path(path, PROC_SELF, fd);
        end = stpcpy(path + strlen(path), length ? "/" : "");
    }
    *(char *)mempcpy(end, name, length) = '\0';
    return run(&(struct launch){start_at, path, .argv = argv, .envp = envp, .fd = fd,
                                .relative_name = name, .flags = flags});
}
#endif

static int start_spawn(const struct launch *l, char *const envp[])
{
    return (l->search ? real()->posix_spawnp : real()->posix_spawn)(l->child, l->name, l->actions,
                                                                    l->attributes, l->argv, envp);
}

#define SPAWN(function, search)                                                            \
    INTERPOSER int function(                                                               \
        pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,           \
        const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])       \
    {                                                                                      \
        pid_t child;                                                                       \
        return run(&(struct launch){start_spawn, name, search, argv, envp, .spawns = true, \
                                    .child = pid ?: &child, actions, attributes});         \
    }

SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

/* These two start the shell without passing through any of the above. */

INTERPOSER int system(const char *command)
{
    /* It lasts too long to ignore our signal meanwhile, which other threads need. */
    struct exposed_signals exposed = signals_expose(threads_only_one());
    int status = real()->system(command);
    signals_undo_exposure(&exposed);
    return status;
}

INTERPOSER FILE *popen(const char *command, const char *mode)
{
    struct exposed_signals exposed = signals_expose(true);
    FILE *stream = real()->popen(command, mode);
    signals_undo_exposure(&exposed);
    return stream;
}
