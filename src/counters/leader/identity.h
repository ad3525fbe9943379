/* Finding the thread that a request means. A reader in another PID namespace knows its threads by
 * other IDs than the leader does. */
#pragma once

#include <sys/socket.h>

#include "base/map.h"

/* Starts zeroed. Remembers one process, since its threads tend to come together. */
struct identities {
    pid_t process;
    struct map ours; /* by their number; map_pair(1, ours) marks a thread as read */
};

/* Our number for the thread that `peer` calls `thread`. 0 unless it is a thread of that process
 * and runs as that user. */
pid_t identity_find(struct identities *known, const struct ucred *peer, pid_t thread);
