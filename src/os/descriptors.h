/* Keeping the library's descriptors and the program's apart.
 *
 * A program may close descriptors that it did not open, as daemons do, and the numbers then pass to
 * files of its own. A thread of ours is safe from that with a descriptor table of its own. A
 * descriptor that must stay in the program's table is checked before each use. */
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/scope.h"
#include "os/procfs.h"

/* A descriptor in the program's table, with what tells its file from any other. The file must have
 * an inode of its own, as sockets, pipes, memfds and files in /proc have; eventfds and perf events
 * all share one. A zeroed one holds nothing. */
struct checked_fd {
    int fd;
    dev_t device;
    ino_t inode;
};

/* Takes over `fd`, which may be negative. False and errno on failure. */
static inline bool checked_fd_take(struct checked_fd *checked, int fd)
{
    struct stat st;
    *checked = (struct checked_fd){0};
    if (fd < 0 || fstat(fd, &st)) {
        scope_close(&fd);
        return false;
    }
    *checked = (struct checked_fd){fd, st.st_dev, st.st_ino};
    return true;
}

/* The descriptor, or -1 if the number is no longer ours. Signals: safe. */
static inline int checked_fd_get(const struct checked_fd *checked)
{
    struct stat st;
    int saved = errno;
    bool is_ours = checked->inode && fstat(checked->fd, &st) == 0 && st.st_dev == checked->device &&
                   st.st_ino == checked->inode;
    errno = saved;
    return is_ours ? checked->fd : -1;
}

static inline void checked_fd_close(struct checked_fd *checked)
{
    int fd = checked_fd_get(checked);
    scope_close(&fd);
    *checked = (struct checked_fd){0};
}

/* `context` is two descriptors to keep. */
static inline int descriptors_close_other(void *context, uint32_t fd)
{
    const int *kept = context;
    if ((int)fd != kept[0] && (int)fd != kept[1])
        close((int)fd);
    return 0;
}

/* Where close_range() is denied: empty the calling thread's table, but for `kept`. */
static inline void descriptors_close_singly(int kept)
{
    close(kept == 0 ? 1 : 0); /* to make room for the listing */
    int listing = proc_open(PROC_THREAD_SELF, PROC_WHOLE, "fd");
    bool is_done = listing >= 0 &&
                   !proc_visit_folder(listing, descriptors_close_other, (int[]){kept, listing});
    scope_close(&listing);

    struct rlimit limit = {0};
    if (!is_done)
        getrlimit(RLIMIT_NOFILE, &limit);
    for (int fd = 0; (rlim_t)fd < limit.rlim_cur && fd < 1 << 20; fd++)
        if (fd != kept)
            close(fd);
}

extern void __tsan_init(void) __attribute__((weak));

/* clone(), under a name that sanitizers do not take for a fork. */
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...);

struct thread_start {
    _Alignas(16) char stack[256 << 10];
    pthread_t *thread;
    void *(*run)(void *);
    void *argument;
    bool *has_copy;
    int error;
    pid_t starter; /* a futex, which the kernel clears at its end */
};

static inline int descriptors_start_from_copy(void *argument)
{
    struct thread_start *start = argument;
    *start->has_copy = true;
    start->error = pthread_create(start->thread, NULL, start->run, start->argument);
    return 0;
}

/* pthread_create() for a thread of ours, which gets all signals blocked, and whose first call is
 * descriptors_keep_apart(*has_copy, ...).
 *
 * Where close_range() is denied, as older containers do, only clone() can make a new table. So a
 * bare thread with a copy of the table starts this one, and ends. It borrows the caller's
 * thread-local storage, which is safe since the caller only waits meanwhile. */
static inline int descriptors_start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                                           bool *has_copy)
{
    const int flags = CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |
                      CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    bool needs_copy = !__tsan_init && syscall(SYS_close_range, ~0U, ~0U, 0) != 0;
    scoped_free struct thread_start *start = needs_copy ? malloc(sizeof *start) : NULL;
    if (needs_copy && !start)
        return ENOMEM;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    *has_copy = false;

    int error, starter = -1;
    if (start) {
        start->thread = thread;
        start->run = run;
        start->argument = argument;
        start->has_copy = has_copy;
        starter = __clone(descriptors_start_from_copy, start->stack + sizeof start->stack, flags,
                          start, &start->starter, NULL, &start->starter);
    }
    if (starter > 0) {
        while (__atomic_load_n(&start->starter, __ATOMIC_ACQUIRE))
            syscall(SYS_futex, &start->starter, FUTEX_WAIT, starter, NULL, NULL, 0);
        error = start->error;
    } else {
        error = pthread_create(thread, NULL, run, argument);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* Occupy the standard descriptors. The program's malloc() runs on our threads too, and what it logs
 * must not land in a file of ours that has got one of their numbers. */
static inline void descriptors_fill_standard(int kept)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fd != kept)
            eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

/* Give the calling thread, and those that it starts, a table of their own. It has only `kept` of
 * the program's descriptors, or none if that is -1. Forked children get nothing of it. False where
 * close_range() is denied, and under TSan, which would take equal numbers for one file. */
static inline bool descriptors_unshare(int kept)
{
    const int unshare_first = 2; /* CLOSE_RANGE_UNSHARE */
    if (__tsan_init || syscall(SYS_close_range, kept + 1, ~0U, unshare_first))
        return false;
    if (kept > 0 && syscall(SYS_close_range, 0, kept - 1, 0))
        descriptors_close_singly(kept);
    descriptors_fill_standard(kept);
    return true;
}

/* The same for a thread of descriptors_start_thread(), where it works without close_range() too. */
static inline bool descriptors_keep_apart(bool has_copy, int kept)
{
    if (!has_copy)
        return descriptors_unshare(kept);
    descriptors_close_singly(kept);
    descriptors_fill_standard(kept);
    return true;
}
