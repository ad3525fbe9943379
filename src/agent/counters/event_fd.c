#include "agent/counters/event_fd.h"

#include <stdbool.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "os/sys.h"

/* Not close(), which is a cancellation point: a read may come here. */
static void close_number(int number)
{
    direct_call(SYS_close, number, 0, 0);
}

int leave_standard_streams(int number)
{
    if (number < 0 || number > STDERR_FILENO)
        return number;
    int moved = (int)direct_call(SYS_fcntl, number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close_number(number);
    return moved;
}

int event_fd_open(struct event_fd *fd, struct perf_event_attr *attr, pid_t thread, int leader)
{
    return event_fd_take(fd, sys_perf_event_open(attr, thread, -1, leader));
}

int event_fd_take(struct event_fd *fd, int opened)
{
    *fd = NO_EVENT_FD;
    int number = leave_standard_streams(opened);
    if (number < 0)
        return number;
    if (ioctl(number, PERF_EVENT_IOC_ID, &fd->id) || fcntl(number, F_SETSIG, EVENT_FD_MARK)) {
        int err = -errno;
        close_number(number);
        return err;
    }
    fd->number = number;
    return 0;
}

static bool is_ours(const struct event_fd *fd)
{
    if (fd->number < 0 || direct_fcntl(fd->number, F_GETSIG) != EVENT_FD_MARK)
        return false;
    uint64_t id = 0;
    return !ioctl(fd->number, PERF_EVENT_IOC_ID, &id) && id == fd->id;
}

void event_fd_close(struct event_fd *fd)
{
    if (is_ours(fd))
        close_number(fd->number);
    fd->number = -1;
}
