/* Opening a file without risk to the program's own.
 *
 * We keep no descriptor, but even one that lives for a moment can be closed by another thread or
 * by a handler, and its number given to a file of the program's. So signals are blocked meanwhile,
 * and where there are other threads the work is done by a short-lived one that has a descriptor
 * table of its own. */
#include <sys/mman.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>

#include "agent/preload/preload.h"

enum {
    HELPER_STACK_BYTES = 64 << 10,
    /* The caller sleeps until the helper ends, so they can share its thread-local storage. */
    HELPER_FLAGS = CLONE_VM | CLONE_VFORK | CLONE_THREAD | CLONE_SIGHAND | CLONE_UNTRACED,
};

/* glibc's own flag stays off in the child of a process that had threads. */
static _Atomic bool is_only_thread;

void descriptors_note_only_thread(bool is_only)
{
    is_only_thread = is_only;
}

struct job {
    void (*work)(void *);
    void *argument;
};

static int run_helper(void *argument)
{
    const struct job *job = argument;
    job->work(job->argument);
    /* The caller wakes before our table is dropped, and its copies would keep locks and pipes. */
    real()->syscall(SYS_close_range, 0, ~0U, 0);
    return 0;
}

static bool run_in_helper(struct job *job)
{
    char *stack = mmap(NULL, HELPER_STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return false;
    bool ran = clone(run_helper, stack + HELPER_STACK_BYTES, HELPER_FLAGS, job) > 0;
    munmap(stack, HELPER_STACK_BYTES);
    return ran;
}

bool run_with_own_descriptors(void (*work)(void *), void *argument)
{
    bool ran = true;
    uint64_t mask = signals_change_mask(SIG_SETMASK, UINT64_MAX);
    /* A bare child has its own table already. */
    if (__libc_single_threaded || is_only_thread || !process_is_ours())
        work(argument);
    else
        ran = run_in_helper(&(struct job){work, argument});
    signals_change_mask(SIG_SETMASK, mask);
    return ran;
}
