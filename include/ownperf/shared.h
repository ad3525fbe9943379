/* Shared counters: one leader owns a host's counters, and credits them to threads and cgroups at
 * each context switch. In libownperf. Threads read theirs through ownperf_counters_attach(). */
#ifndef OWNPERF_SHARED_H
#define OWNPERF_SHARED_H

#include <ownperf/counters.h>

enum {
    OWNPERF_SHARED_COUNTERS_MAX = 16, /* events other than CPU time and context switches */
    OWNPERF_SHARED_CGROUPS_MAX = 63,
    OWNPERF_SHARED_THREADS_MAX = 65536 /* the most that `threads_per_user` can be */
};

struct ownperf_leader_options {
    size_t size;
    const char *group; /* of the socket, by name or number. Default: "ownperf", if there is one */
    /* Version 2 cgroups to keep totals for, each with its descendants, and then NULL. A name is a
     * directory, or a path as /proc/PID/cgroup gives it. */
    const char *const *cgroups;
    unsigned mode;             /* of the socket. Default: 0660, or 0600 with no group */
    unsigned threads_per_user; /* default: 2048 */
};

struct ownperf_leader;

/* Count `events` on every CPU, and serve readers at `socket_path` (NULL for OWNPERF_SOCKET) from a
 * thread of its own. That keeps its descriptors, one for each reading thread, in a table of its
 * own, so the program may close all of the process's. Fails with
 * -EADDRINUSE (the socket has a leader), -EACCES (no CAP_BPF and CAP_PERFMON), -EOPNOTSUPP (no BPF
 * or BTF in the kernel, or built without libbpf), or as ownperf_counters_open() does. */
OWNPERF_API int ownperf_leader_start(const char *socket_path, const char *events,
                                     const struct ownperf_leader_options *options,
                                     struct ownperf_leader **leader);

/* The socket's path: the one given, or the default that was chosen. It lasts as long as the leader.
 */
OWNPERF_API const char *ownperf_leader_socket(const struct ownperf_leader *leader);

/* Tell the readers, remove the socket and free the leader. Takes up to 100 ms. */
OWNPERF_API void ownperf_leader_stop(struct ownperf_leader *leader);

/* One event's total since the leader started. */
struct ownperf_shared_total {
    size_t size;
    const char *cgroup; /* as the leader was given it, or NULL for the host */
    size_t event;       /* its place in the list */
    const struct ownperf_event_info *info;
    uint64_t total;
    uint64_t gaps;    /* rises whenever some time is not counted, or may be credited wrongly */
    uint64_t leader;  /* changes when another leader takes over, whose totals start from 0 */
    uint64_t elapsed; /* since the leader started */
    int flags;        /* OWNPERF_GAP unless `gaps` is 0; OWNPERF_STALE */
};

/* Ask the leader for its totals of `events` (NULL for all), and visit them: the host's, then each
 * cgroup's. Needs no privilege, and waits up to 2 s. With no leader it fails with -ENOTCONN, and
 * otherwise as ownperf_counters_attach() does. */
OWNPERF_API int ownperf_shared_visit(const char *socket_path, const char *events,
                                     int (*visit)(void *context,
                                                  const struct ownperf_shared_total *),
                                     void *context);

#endif
