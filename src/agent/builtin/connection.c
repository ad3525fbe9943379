#include "agent/builtin/connection.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "agent/builtin/attach.h"
#include "agent/trace/protocol.h"
#include "base/scope.h"

/* Returns whether the connection goes on. */
static bool reply(int fd, int error)
{
    struct attach_reply answer = {error};
    snprintf(answer.message, sizeof answer.message, "%s", error ? ownperf_error() : "");
    return send(fd, &answer, sizeof answer, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof answer && !error;
}

/* Samples show what is on the stacks, so the rule is that of ptrace. */
static int check_peer(int fd)
{
    struct ucred peer;
    uid_t real, effective, saved;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) ||
        getresuid(&real, &effective, &saved))
        return fail_errno("it cannot tell who asks");
    /* One from outside our namespaces has no PID here, and may appear as the overflow user. */
    if (peer.pid && peer.uid == 0)
        return 0;
    if (!peer.pid || peer.uid != real || peer.uid != effective || peer.uid != saved)
        return fail(EPERM, "it is another user's. Run as that user or as root.");
    if (prctl(PR_GET_DUMPABLE) != 1)
        return fail(EPERM, "it has changed its user or made itself non-dumpable. Run as root.");
    return 0;
}

bool connection_greet(int fd)
{
    return reply(fd, check_peer(fd));
}

static bool is_caller(uint32_t tid)
{
    static __thread uint32_t own;
    return tid == (own = own ?: (uint32_t)gettid());
}

static int start_sampling(struct connection *c, int fd)
{
    struct stat st;
    int seals = fcntl(fd, F_GET_SEALS);
    /* Memory that could shrink could fault the program. */
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &st) ||
        st.st_size < BUILTIN_HEADER_BYTES)
        return fail(EPROTO, "the recorder is another version of ownperf");
    void *memory = mmap(NULL, st.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return fail_errno("it cannot map the sampler's memory");
    c->memory = memory;
    c->bytes = st.st_size;
    madvise(memory, c->bytes, MADV_DONTFORK);
    return ownperf_private_builtin_start(c->memory, c->bytes, is_caller, &c->builtin);
}

static int start_tracing(struct connection *c, const char *folder)
{
    if (access(folder, R_OK | W_OK | X_OK))
        return fail(errno == ENOMEM ? ENOMEM : EACCES,
                    "it cannot reach %s (%m). To trace it, run as its own user, and with the same "
                    "/dev/shm.",
                    folder);
    int err = ownperf_private_trace_join(folder);
    c->traces = !err;
    return err;
}

static bool take_request(struct connection *c)
{
    struct attach_message m;
    attach_message_init(&m);
    ssize_t size = recvmsg(c->socket.fd, &m.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (size <= 0)
        return false;

    int fds[2] = {-1, -1}; /* the padding has room for a second */
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&m.header);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    scope_close(&fds[1]);
    scoped_fd int fd = fds[0];
    m.request.trace_folder[sizeof m.request.trace_folder - 1] = '\0';
    if (size != sizeof m.request || m.request.magic != CHANNEL_MAGIC)
        return reply(c->socket.fd, fail(EPROTO, "it has another version of ownperf"));
    if (*m.request.trace_folder)
        return reply(c->socket.fd, start_tracing(c, m.request.trace_folder));
    return reply(c->socket.fd, start_sampling(c, fd));
}

bool connection_serve(struct connection *c)
{
    char byte = 0;
    uint32_t tid;
    if (!c->builtin && !c->traces)
        return take_request(c);
    /* A thread's ID asks for a sample of that thread, and has no answer. One byte asks for a scan.
     */
    ssize_t size = recv(c->socket.fd, &tid, sizeof tid, MSG_DONTWAIT);
    if (size == sizeof tid && c->builtin)
        ownperf_private_builtin_interrupt(c->builtin, tid);
    if (size != 1)
        return size == sizeof tid;
    if (c->builtin)
        ownperf_private_builtin_scan(c->builtin);
    return send(c->socket.fd, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

void connection_close(struct connection *c)
{
    ownperf_private_builtin_stop(c->builtin);
    if (c->memory)
        munmap(c->memory, c->bytes);
    if (c->traces)
        ownperf_private_trace_leave();
    checked_fd_close(&c->socket);
}
