/* Whether our seccomp filters would kill a command for the calls of the preloaded library.
 *
 * A filter cannot be read back without privilege, so a child makes the calls and we see if it
 * lives. Only calls that ownperf itself does not make need trying. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/scope.h"
#include "os/procfs.h"
#include "sources/timer/source.h"

static _Noreturn void try_calls(void)
{
    static const long calls[] = {
        SYS_getcpu,       SYS_getxattr,      SYS_mremap,       SYS_munlock,  SYS_sigaltstack,
        SYS_timer_create, SYS_timer_settime, SYS_timer_delete, SYS_truncate, SYS_process_vm_readv,
        SYS_sched_yield,  SYS_sendfile,      SYS_close_range};
    /* Dying must leave no core file, and run no handler of the caller's. */
    prctl(PR_SET_DUMPABLE, 0);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    /* With these arguments each fails or does nothing. */
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        syscall(calls[i], -1L, 0L, 0L, 0L, 0L, 0L);
    syscall(SYS_exit_group, 0);
    __builtin_unreachable();
}

static bool calls_are_fatal(void)
{
    /* Unlike fork(), this runs no fork handlers and raises no SIGCHLD. */
    pid_t child = (pid_t)syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
    if (child == 0)
        try_calls();
    int status;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, __WCLONE)) == child &&
           WIFSIGNALED(status);
}

uint32_t own_harmless_filters(void)
{
    long count = 1; /* Linux counts them since 5.9 */
    if (prctl(PR_GET_SECCOMP) == 0 || calls_are_fatal())
        return 0;
    proc_status(gettid(), "Seccomp_filters", &count);
    return count;
}
