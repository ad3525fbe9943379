/* Waiting for a recording whose program has just ended.
 *
 * A program that records itself has a writer process, which outlives a crash or _exit() by a moment
 * to write what is left. Whoever then opens or replaces the recording would find it unfinished. So
 * the writer listens on an abstract socket named for the directory. It hangs up at once while the
 * program runs, and else when the recording is whole. */
#pragma once

#include <inttypes.h>
#include <poll.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/scope.h"

enum {
    WRITER_PATIENCE_MS = 10000
};

/* Returns the address's length. */
static inline socklen_t writer_address(const struct stat *directory, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "ownperf-writer-%" PRIx64 "-%" PRIx64, (uint64_t)directory->st_dev,
                          (uint64_t)directory->st_ino);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

/* It cannot fail: without the wait, the recording is merely seen as one that is still being made.
 */
static inline void await_writer(const char *path)
{
    struct stat directory;
    struct sockaddr_un address;
    struct ucred peer;
    if (stat(path, &directory))
        return;
    socklen_t length = writer_address(&directory, &address);
    scoped_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, length) ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}))
        return;
    /* Anyone can take such a name. */
    if (peer.uid == 0 || peer.uid == directory.st_uid)
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, .events = POLLIN}, 1, WRITER_PATIENCE_MS));
}
