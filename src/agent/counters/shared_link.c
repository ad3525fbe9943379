#include "agent/counters/shared_link.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "agent/counters/event_fd.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/sys.h"

enum {
    ERRNO_MAX = 4095
};

const char *shared_default_path(void)
{
    const char *path = secure_getenv("OWNPERF_SOCKET");
    return path && *path ? path : OWNPERF_SOCKET;
}

int shared_address(const char *path, struct sockaddr_un *address)
{
    char folder[SHARED_PATH_MAX + 1] = "";
    path = path ?: shared_default_path();
    if (!*path)
        return fail(EINVAL, "the socket's path is empty. The usual one is " OWNPERF_SOCKET ".");
    bool fits = *path == '/' || getcwd(folder, sizeof folder);
    if (!fits && errno != ERANGE)
        return fail_errno("cannot find the working directory, where the socket \"%.60s\" is", path);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (!fits || snprintf(address->sun_path, sizeof address->sun_path, "%s%s%s", folder,
                          *folder ? "/" : "", path) > SHARED_PATH_MAX)
        return fail(ENAMETOOLONG,
                    "the whole path of the socket \"%.60s\" is longer than the limit of %d bytes. "
                    "Use one nearer the root.",
                    path, SHARED_PATH_MAX);
    return 0;
}

static uint64_t inode_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) || !S_ISSOCK(status.st_mode) ? 0 : status.st_ino;
}

int shared_link_ask(struct shared_link *link, const struct sockaddr_un *address, int kind)
{
    struct shared_request request = {SHARED_MAGIC, SHARED_VERSION, kind, gettid(), sched_getcpu()};
    /* It is closed by the bare call, so a sanitizer that saw it made would take it for open. */
    int fd = (int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if ((fd = leave_standard_streams(fd < 0 ? -errno : fd)) < 0)
        return fd;
    link->fd = fd;
    link->inode = inode_of(link->fd);
    if (!syscall(SYS_connect, link->fd, address, sizeof *address) &&
        syscall(SYS_sendto, link->fd, &request, sizeof request, MSG_NOSIGNAL, NULL, 0) > 0)
        return 0;
    int err = -errno;
    shared_link_close(link, true);
    return err;
}

static const char *map_shared(int fd, size_t size, size_t offset)
{
    void *memory = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, (off_t)offset);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

static bool is_valid(const struct shared_header *header)
{
    if (header->event_count > COUNT_OF(header->events) || header->scope_count > SHARED_SCOPES)
        return false;
    for (const struct shared_event *e = header->events; e < header->events + header->event_count;
         e++)
        if (e->value >= SHARED_VALUES || e->name[sizeof e->name - 1] || e->unit[sizeof e->unit - 1])
            return false;
    return true;
}

static int map_reply(struct shared_link *link, const int fds[2])
{
    struct stat status;
    if (fstat(fds[0], &status) || (size_t)status.st_size < sizeof *link->header ||
        (link->reply.ticket && fds[1] < 0))
        return -EPROTO;
    if (!(link->header = (const void *)map_shared(fds[0], sizeof *link->header, 0)))
        return -errno;
    if (!is_valid(link->header))
        return -EPROTO;
    if (!link->reply.ticket)
        return 0;
    size_t page = getpagesize(), offset = link->reply.slot * sizeof *link->slot;
    /* The kernel checks a BPF array's bounds as it maps it, but a file's only with SIGBUS. */
    if (fstat(fds[1], &status) ||
        (S_ISREG(status.st_mode) && (size_t)status.st_size < offset + sizeof *link->slot))
        return -EPROTO;
    const char *memory = map_shared(fds[1], page, offset - offset % page);
    if (!memory)
        return -errno;
    link->slot = (const void *)(memory + offset % page);
    return 0;
}

static int check_reply(const struct shared_reply *reply, size_t size, size_t expected, int flags)
{
    if (!size)
        return -ECONNRESET;
    if (size < sizeof *reply || reply->magic != SHARED_MAGIC || reply->version != SHARED_VERSION ||
        reply->error > 0 || reply->error < -ERRNO_MAX)
        return -EPROTO;
    if (reply->error)
        return reply->error;
    if (flags & MSG_CTRUNC)
        return -EMFILE;
    return size == expected ? 0 : -EPROTO;
}

int shared_link_take(struct shared_link *link, struct shared_totals *totals)
{
    int fds[2] = {-1, -1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)];
    struct iovec parts[] = {{&link->reply, sizeof link->reply},
                            {totals, totals ? sizeof *totals : 0}};
    struct msghdr message = {.msg_iov = parts,
                             .msg_iovlen = 2,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    if (inode_of(link->fd) != link->inode)
        return -ECONNRESET;
    long size = syscall(SYS_recvmsg, link->fd, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -errno;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    if (rights && rights->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));

    int err =
        check_reply(&link->reply, size, parts[0].iov_len + parts[1].iov_len, message.msg_flags);
    if (!err)
        err = map_reply(link, fds);
    for (size_t i = 0; i < COUNT_OF(fds) && fds[i] >= 0; i++)
        syscall(SYS_close, fds[i]);
    return err;
}

int shared_link_call(struct shared_link *link, const struct sockaddr_un *address, int kind, int ms,
                     struct shared_totals *totals)
{
    uint64_t deadline = clock_now() + ms * NS_PER_MS, now;
    int err = shared_link_ask(link, address, kind);
    if (err)
        return err;
    while ((err = shared_link_take(link, totals)) == -EAGAIN && (now = clock_now()) < deadline) {
        struct timespec left = clock_timespec(deadline - now);
        syscall(SYS_ppoll, &(struct pollfd){.fd = link->fd, .events = POLLIN}, 1, &left, NULL, 0);
    }
    return err;
}

void shared_link_close(struct shared_link *link, bool mapped)
{
    size_t page = getpagesize();
    if (link->header && mapped)
        munmap((void *)link->header, sizeof *link->header);
    if (link->slot && mapped)
        munmap((char *)link->slot - (uintptr_t)link->slot % page, page);
    if (link->fd >= 0 && inode_of(link->fd) == link->inode)
        syscall(SYS_close, link->fd);
    *link = SHARED_NO_LINK;
}

bool shared_link_answer(int fd, struct shared_reply reply, const struct shared_totals *totals,
                        const int *fds, size_t fd_count)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof *fds)] = {0};
    reply.magic = SHARED_MAGIC;
    reply.version = SHARED_VERSION;
    struct iovec parts[] = {{&reply, sizeof reply}, {(void *)totals, totals ? sizeof *totals : 0}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (fd_count) {
        message.msg_control = control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){CMSG_LEN(fd_count * sizeof *fds), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), fds, fd_count * sizeof *fds);
    }
    return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

int shared_link_explain(const struct sockaddr_un *address, int code)
{
    static const struct {
        int code, result;
        const char *text;
    } reasons[] = {
        {ENOENT, ENOTCONN, "no leader is there. Start one with `ownperf share -e EVENTS`"},
        {ECONNREFUSED, ENOTCONN, "no leader is there. Start one with `ownperf share -e EVENTS`"},
        {ECONNRESET, ENOTCONN, "the leader has gone, or has closed the connection"},
        {EPIPE, ENOTCONN, "the leader has gone, or has closed the connection"},
        {EAGAIN, ENOTCONN, "the leader has not answered yet"},
        {EACCES, EACCES,
         "this user may not use the socket. Join its group, or give `ownperf share` another "
         "--group or --mode"},
        {EPROTO, EPROTO,
         "what listens there is not a leader of this version. Use one release of ownperf for both"},
        {EPROTOTYPE, EPROTO, "another kind of program listens there. Check the path"},
        {EDQUOT, EDQUOT,
         "this user has as many threads attached as the leader allows. Raise its "
         "--threads-per-user"},
        {EUSERS, EUSERS, "the leader serves as many users as it can. Close another's handles"},
        {ESRCH, ESRCH,
         "the leader cannot see this thread. Run it in the host's PID namespace, with all of "
         "/proc"},
        {EBUSY, EBUSY, "this thread is still attached as another user. Close that handle first"},
        {EMFILE, EMFILE,
         "out of file descriptors, one of which each thread takes. Raise `ulimit -n`"},
    };
    size_t i = 0;
    while (i < COUNT_OF(reasons) && reasons[i].code != -code)
        i++;
    bool known = i < COUNT_OF(reasons);
    return fail(known ? reasons[i].result : -code, "cannot read shared counters from %s: %s.",
                address->sun_path, known ? reasons[i].text : strerror(-code));
}
