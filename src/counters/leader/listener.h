/* The leader's socket, and the lock beside it that keeps a second leader out. */
#pragma once

#include <ownperf/shared.h>
#include <sys/types.h>
#include <sys/un.h>

/* Starts as NO_LISTENER. */
struct listener {
    int fd, lock;
    gid_t group;
    mode_t mode;
    char path[sizeof(struct sockaddr_un)]; /* as it was given */
    struct sockaddr_un address;            /* with the absolute path */
    char lock_path[sizeof(struct sockaddr_un) + 8];
};
#define NO_LISTENER ((struct listener){.fd = -1, .lock = -1})

/* Check the path, the group and the mode. Changes nothing. */
int listener_choose(struct listener *listener, const char *path,
                    const struct ownperf_leader_options *options);

/* Become the only leader of that path. */
int listener_claim(struct listener *listener);

/* The socket appears at once, listening and with its group and mode. */
int listener_open(struct listener *listener);
void listener_close(struct listener *listener);
