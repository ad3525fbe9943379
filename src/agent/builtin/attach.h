/* How a recorder reaches a program that runs with OWNPERF_ATTACH=1.
 *
 * It connects to an abstract socket that is named for the process, sends one request, and gets one
 * reply. What it asked for lasts until it shuts the connection down, or dies; the program then
 * closes its end. Meanwhile each byte that it sends makes the sampler scan, and is sent back. */
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "agent/channel/protocol.h"
#include "base/error.h"
#include "os/procfs.h"

#define ATTACH_VARIABLE "OWNPERF_ATTACH"

/* With a descriptor for a struct builtin_memory, or else with a folder. */
struct attach_request {
    uint64_t magic; /* CHANNEL_MAGIC */
    char trace_folder[CHANNEL_PATH_MAX];
};

struct attach_reply {
    int32_t error; /* 0, or a negative errno value */
    char message[ERROR_TEXT_MAX];
};

/* A request as sendmsg() and recvmsg() want it. */
struct attach_message {
    struct attach_request request;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header;
};

static inline void attach_message_init(struct attach_message *m)
{
    *m = (struct attach_message){.part = {&m->request, sizeof m->request},
                                 .header = {.msg_iov = &m->part,
                                            .msg_iovlen = 1,
                                            .msg_control = m->control,
                                            .msg_controllen = sizeof m->control}};
}

/* For a process in the caller's PID namespace. Returns the address's length. */
static inline socklen_t attach_address(pid_t pid, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "ownperf-attach-%" PRIu64 "-%d", proc_own_pid_namespace(), pid);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}
