/* Keeping the library's descriptors and the program's apart.
 *
 * A program may close descriptors that it did not open, as daemons do, and the numbers then pass to
 * files of its own. A thread of ours is safe from that with a descriptor table of its own. A
 * descriptor that must stay in the program's table is checked before each use. */
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "core/scope.h"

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

/* Where close_range() is denied: empty the calling thread's table, but for `kept`. */
static inline void descriptors_close_singly(int kept)
{
    close(kept == 0 ? 1 : 0); /* to make room */
    scoped_dir DIR *listing = opendir("/proc/thread-self/fd");
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd != kept && fd != dirfd(listing))
            close(fd);
    }
    struct rlimit limit = {0};
    if (!listing)
        getrlimit(RLIMIT_NOFILE, &limit);
    for (int fd = 0; (rlim_t)fd < limit.rlim_cur && fd < 1 << 20; fd++)
        if (fd != kept)
            close(fd);
}

extern void __tsan_init(void) __attribute__((weak));

/* Give the calling thread, and those that it starts, a table of their own. It has only `kept` of
 * the program's descriptors, or none if that is -1. Forked children get nothing of it. False if a
 * seccomp filter denies this, and under TSan, which would take equal numbers for one file. */
static inline bool descriptors_unshare(int kept)
{
    const int unshare_first = 2; /* CLOSE_RANGE_UNSHARE */
    if (__tsan_init)
        return false;
    if (syscall(SYS_close_range, kept + 1, ~0U, unshare_first) == 0) {
        if (kept > 0)
            syscall(SYS_close_range, 0, kept - 1, 0);
    } else if (unshare(CLONE_FILES) == 0) {
        descriptors_close_singly(kept);
    } else {
        return false;
    }

    /* The program's malloc() runs here too, and what it logs must not land in a file of ours. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fd != kept)
            eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return true;
}
