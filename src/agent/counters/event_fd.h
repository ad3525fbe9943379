/* The descriptor of a perf event, kept in a table that the program may change at any time.
 *
 * A daemon closes every descriptor, and its next files then take the same numbers. Nothing in
 * memory tells of that, so each use begins with a question that is harmless to any file: fcntl()
 * gives the file's I/O signal, which we set to a mark that no program uses. A marked file is a perf
 * event of this library, and the kernel's ID for it tells which.
 *
 * So a read takes two system calls. One would not do: any read that a perf event accepts would also
 * consume bytes from a pipe or a socket that had taken its number.
 *
 * Signals: all safe. None sets a message. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/types.h>

#include "os/sys.h"

enum {
    /* Every libc keeps this signal for itself. It is never sent, as the event is not O_ASYNC. */
    EVENT_FD_MARK = 32
};

struct event_fd {
    int number; /* -1 if it is not open */
    uint64_t id;
};
#define NO_EVENT_FD ((struct event_fd){.number = -1})

/* Move a descriptor above the standard streams: a daemon that has closed those expects its next
 * files to take their numbers. Passes a negative errno value on, and may return one. */
int leave_standard_streams(int number);

/* Open an event that follows `thread`. Returns a negative errno value, and may change errno. */
int event_fd_open(struct event_fd *fd, struct perf_event_attr *attr, pid_t thread, int leader);

/* The same for an event that has just been opened, given its descriptor or its failure. */
int event_fd_take(struct event_fd *fd, int opened);

/* Close it, unless the program has done so. */
void event_fd_close(struct event_fd *fd);

/* Fill `count` words, of which the event's format puts its ID in the one at `id_word`. Returns
 * -EBADF if the event is no longer ours or its group has lost a member, or another errno value. */
static inline __attribute__((always_inline)) int
event_fd_read(const struct event_fd *fd, uint64_t *words, size_t count, size_t id_word)
{
    long mark = direct_fcntl(fd->number, F_GETSIG);
    if (mark != EVENT_FD_MARK)
        return mark < 0 ? (int)mark : -EBADF;

    long size = (long)(count * sizeof *words);
    words[id_word] = 0;
    long got = direct_read(fd->number, words, size);
    if (got < 0 && got != -ENOSPC) /* which says that it is a larger group than ours */
        return (int)got;
    return got == size && words[id_word] == fd->id ? 0 : -EBADF;
}
