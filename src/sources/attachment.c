#include "sources/attachment.h"

#include <dlfcn.h>
#include <limits.h>
#include <linux/sockios.h>
#include <ownperf/base.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#include "agent/builtin/attach.h"
#include "base/scope.h"

enum {
    SCAN_MS = 50,
    CLOSE_MS = 1000,
    UNREAD_BYTES_MAX = 16 << 10, /* as the kernel counts them: some twenty messages */
};

static bool is_readable(int fd, int milliseconds)
{
    struct pollfd wait = {fd, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&wait, 1, milliseconds)) > 0;
}

static int connect_to(int fd, pid_t pid)
{
    struct sockaddr_un address;
    struct ucred peer = {0};
    errno = 0;
    socklen_t length = attach_address(pid, &address);
    if (errno == ENOMEM)
        return fail_memory();
    if (connect(fd, (struct sockaddr *)&address, length) && errno != ECONNREFUSED)
        return errno == EAGAIN ? fail(EAGAIN, "it does not answer") : fail_errno("connect");
    /* Anyone can take the name. */
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) ||
        peer.pid != pid)
        return fail(ECONNREFUSED, "it does not listen for recorders");
    return 0;
}

int attachment_connect(struct attachment *a, pid_t pid)
{
    *a = (struct attachment){-1};
    scoped_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int err = fd < 0 ? fail_errno("socket") : connect_to(fd, pid);
    if (!err)
        a->fd = take_fd(fd);
    return err;
}

int attachment_take_reply(const struct attachment *a, int milliseconds)
{
    struct attach_reply reply;
    if (!is_readable(a->fd, milliseconds))
        return fail(ETIMEDOUT, "it does not answer. Is it stopped?");
    if (recv(a->fd, &reply, sizeof reply, 0) != sizeof reply)
        return fail(ECONNRESET, "it hung up: it has ended, or too many are attached to it");
    reply.message[sizeof reply.message - 1] = '\0';
    for (char *c = reply.message; *c; c++)
        *c = (unsigned char)*c < ' ' ? ' ' : *c;
    return reply.error < 0 && reply.error > -4096 ? fail(-reply.error, "%s", reply.message) : 0;
}

int attachment_ask(const struct attachment *a, int memory_fd, const char *trace_folder)
{
    struct attach_message m;
    attach_message_init(&m);
    m.request.magic = CHANNEL_MAGIC;
    if (trace_folder) {
        strcpy(m.request.trace_folder, trace_folder);
        m.header.msg_controllen = 0;
    } else {
        struct cmsghdr *rights = CMSG_FIRSTHDR(&m.header);
        *rights = (struct cmsghdr){CMSG_LEN(sizeof memory_fd), SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &memory_fd, sizeof memory_fd);
    }
    return sendmsg(a->fd, &m.header, MSG_NOSIGNAL) < 0 ? fail_errno("sendmsg") : 0;
}

int attachment_explain(pid_t pid, int error)
{
    return fail(-error, "cannot attach to process %d: %s", pid, ownperf_error());
}

int attachment_open(struct attachment *a, pid_t pid, int memory_fd, const char *trace_folder)
{
    int err = attachment_connect(a, pid);
    if (!err)
        err = attachment_take_reply(a, ATTACHMENT_ANSWER_MS);
    if (!err)
        err = attachment_ask(a, memory_fd, trace_folder);
    if (!err)
        err = attachment_take_reply(a, ATTACHMENT_ANSWER_MS);
    if (!err)
        return 0;
    attachment_abandon(a);
    return attachment_explain(pid, err);
}

void attachment_request_scan(struct attachment *a)
{
    char byte = 0;
    if (!a->ended && !a->awaited)
        a->ended = send(a->fd, &byte, 1, MSG_NOSIGNAL) != 1;
    if (a->ended || (a->awaited = !is_readable(a->fd, a->awaited ? 0 : SCAN_MS)))
        return;
    a->ended = recv(a->fd, &byte, 1, 0) != 1;
}

/* A request that waits long is of no use, and a full socket would look like a hang-up. */
void attachment_request_sample(const struct attachment *a, uint32_t tid)
{
    int unread;
    if (ioctl(a->fd, SIOCOUTQ, &unread) == 0 && unread < UNREAD_BYTES_MAX)
        send(a->fd, &tid, sizeof tid, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void attachment_abandon(struct attachment *a)
{
    scope_close(&a->fd);
    *a = (struct attachment){-1};
}

void attachment_close(struct attachment *a)
{
    char byte;
    if (a->fd < 0)
        return;
    shutdown(a->fd, SHUT_WR);
    /* An overdue answer may come before the end. */
    for (int i = 0; i < 2 && is_readable(a->fd, CLOSE_MS) && recv(a->fd, &byte, 1, 0) == 1; i++)
        ;
    attachment_abandon(a);
}

/* The loader would not find the bare name in a build directory or an unpacked tarball. */
static const char *core_library(char path[PATH_MAX])
{
    static const char name[] = "libownperf-core.so.0";
    Dl_info core;
    bool usable = dladdr(ownperf_version(), &core) && strstr(basename(core.dli_fname), name) &&
                  realpath(core.dli_fname, path) && !strpbrk(path, " :$");
    return usable ? path : name;
}

int attachment_advise(int error)
{
    char path[PATH_MAX];
    return fail(-error,
                "%s\nTo attach without perf events or ptrace, start the program with\n"
                "    " ATTACH_VARIABLE "=1 LD_PRELOAD=%s PROGRAM\n"
                "(no preload if it links that library), and run ownperf as its user, in its "
                "container.\nIf it was started so, it lacked threads, descriptors or Unix sockets "
                "to listen with.\nOr start the program under ownperf.",
                ownperf_error(), core_library(path));
}
