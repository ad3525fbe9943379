/* SO_PEERCRED is for Unix sockets only. For TCP the kernel's socket diagnostics, which `ss` uses
 * too, look the client's socket up by its two addresses. */
#include "peer.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct query {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
};

/* Attributes follow, which recv() cuts off. */
struct reply {
    struct nlmsghdr header;
    union {
        struct inet_diag_msg socket;
        struct nlmsgerr failure;
    };
};

static void copy_address(const union address *from, __be32 host[4], __be16 *port)
{
    if (from->any.sa_family == AF_INET) {
        host[0] = from->v4.sin_addr.s_addr;
        *port = from->v4.sin_port;
    } else {
        memcpy(host, &from->v6.sin6_addr, sizeof from->v6.sin6_addr);
        *port = from->v6.sin6_port;
    }
}

/* The client's socket has our peer as its source, and us as its destination. */
static bool describe_client(int connection, struct inet_diag_req_v2 *request)
{
    union address ours = {0}, theirs = {0};
    socklen_t our_size = sizeof ours, their_size = sizeof theirs;
    if (getsockname(connection, &ours.any, &our_size) ||
        getpeername(connection, &theirs.any, &their_size))
        return false;
    *request = (struct inet_diag_req_v2){
        .sdiag_family = ours.any.sa_family,
        .sdiag_protocol = IPPROTO_TCP,
        .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    copy_address(&theirs, request->id.idiag_src, &request->id.idiag_sport);
    copy_address(&ours, request->id.idiag_dst, &request->id.idiag_dport);
    return true;
}

static bool ask_kernel(const struct query *query, struct reply *reply)
{
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return false;
    /* The reply is queued before send() returns. */
    bool answered =
        send(fd, query, sizeof *query, 0) >= 0 && recv(fd, reply, sizeof *reply, MSG_DONTWAIT) >= 0;
    int saved = errno;
    close(fd);
    errno = saved;
    return answered;
}

bool peer_user(int connection, uid_t *user)
{
    struct query query = {.header = {sizeof query, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST}};
    struct reply reply = {0};
    if (!describe_client(connection, &query.body) || !ask_kernel(&query, &reply))
        return false;
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
        errno = -reply.failure.error;
        return false;
    }
    /* A socket that was closed has no inode, and shows as root's. For one that has gone altogether
     * the kernel offers whichever listens on its port, which has no destination. */
    if (!reply.socket.idiag_inode || reply.socket.id.idiag_dport != query.body.id.idiag_dport) {
        errno = ENOTCONN;
        return false;
    }
    *user = reply.socket.idiag_uid;
    return true;
}
