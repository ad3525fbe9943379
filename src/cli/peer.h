/* Which user is at the other end of a TCP connection within this host. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* False with errno set if the kernel does not say, or the other end has been closed. */
bool peer_user(int connection, uid_t *user);
