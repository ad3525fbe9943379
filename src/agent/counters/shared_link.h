/* The protocol of shared counters. The "leader" is the process that owns the host's counters, and a
 * "reader" is a thread that reads its own totals from a slot (shared_slot.h) of the leader's.
 *
 * A connection carries one request and one reply. A reader then keeps it open, and has its slot for
 * that long. */
#pragma once

#include <linux/futex.h>
#include <linux/types.h>
#include <ownperf/shared.h>
#include <sys/un.h>

#include "agent/counters/shared_events.h"
#include "agent/counters/shared_slot.h"

#define SHARED_MAGIC 0x6f776e70
enum {
    SHARED_VERSION = 1,
    SHARED_SCOPES = 1 + OWNPERF_SHARED_CGROUPS_MAX, /* the host, then the cgroups */
    SHARED_CGROUP_NAME_MAX = 512,
    SHARED_PATH_MAX = 100 /* leaves the leader room for a suffix */
};

/* In a sealed memfd. Only `owner` ever changes. */
struct shared_header {
    uint32_t owner; /* a robust futex of the leader's thread, which the kernel marks at its end */
    uint32_t event_count, scope_count;
    uint32_t delay_lags; /* the kernel does not show a wait until the slice after it ends */
    uint64_t identity;
    struct shared_event events[OWNPERF_EVENTS_MAX + 1];
    char cgroups[SHARED_SCOPES][SHARED_CGROUP_NAME_MAX];
};

static inline bool shared_leader_lives(const struct shared_header *header)
{
    return __atomic_load_n(&header->owner, __ATOMIC_RELAXED) & FUTEX_TID_MASK;
}

/* Every version starts its messages with `magic` and `version`. */
struct shared_request {
    uint32_t magic, version;
    enum {
        ASK_EVENTS = 1,
        ASK_SLOT,
        ASK_TOTALS
    } kind;
    int32_t thread; /* as the caller's PID namespace numbers it */
    int32_t cpu;    /* where it runs */
};

/* Comes with the header's descriptor, and for a slot with that of the user's array. */
struct shared_reply {
    uint32_t magic, version;
    int32_t error; /* a negative errno value */
    uint32_t slot;
    uint64_t ticket;
};

/* Follows the reply to ASK_TOTALS, in the same message. */
struct shared_totals {
    uint64_t elapsed_ns;
    struct shared_scope {
        uint64_t totals[SHARED_VALUES];
        uint64_t missed_switches, counter_gaps, stale;
    } scopes[SHARED_SCOPES];
};

/* A reader's end. Starts as SHARED_NO_LINK. */
struct shared_link {
    int fd;
    uint64_t inode; /* tells whether `fd` is still ours */
    struct shared_reply reply;
    const struct shared_header *header;
    const struct shared_slot *slot;
};
#define SHARED_NO_LINK ((struct shared_link){.fd = -1})

const char *shared_default_path(void);

/* The path is made absolute, so that it outlasts a chdir(). NULL means the default. */
int shared_address(const char *path, struct sockaddr_un *address);

/* The next four return a negative errno value and set no message. They may change errno, and are no
 * cancellation points. Signals: safe. */

/* Connect and send the request. Never waits. */
int shared_link_ask(struct shared_link *link, const struct sockaddr_un *address, int kind);

/* Take the reply and map its memory, or return -EAGAIN. `totals` may be NULL. Never waits. */
int shared_link_take(struct shared_link *link, struct shared_totals *totals);

/* Both of those, waiting for up to `ms`. After -EAGAIN with an open link, the reply may yet come.
 */
int shared_link_call(struct shared_link *link, const struct sockaddr_un *address, int kind, int ms,
                     struct shared_totals *totals);

/* A forked child has none of the mappings. */
void shared_link_close(struct shared_link *link, bool mapped);

/* The leader's end: send a reply with up to two descriptors. `totals` may be NULL. Never waits. */
bool shared_link_answer(int fd, struct shared_reply reply, const struct shared_totals *totals,
                        const int *fds, size_t fd_count);

/* Set the message for a reader's failure. Returns -ENOTCONN if no leader answers. */
int shared_link_explain(const struct sockaddr_un *address, int code);
