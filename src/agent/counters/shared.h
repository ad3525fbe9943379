/* The source of a handle whose threads read a leader's memory. Each thread has a connection and
 * mappings of its own, so threads never wait for each other, and the library needs no thread. */
#pragma once

#include "agent/counters/handle.h"
#include "agent/counters/shared_link.h"

enum {
    SHARED_WAIT_MS = 250 /* for a leader's answer, in attach and prepare */
};

struct shared_counters {
    struct ownperf_counters base;
    struct sockaddr_un address;
    struct named_event *events;
    /* When a thread finds no leader, the others do not look until `absent_until`. */
    uint64_t absent_until;
};

extern const struct counters_source shared_source;
extern const size_t shared_thread_size;

/* How far a hardware register has come since `start`, which was `ns` ago. The kernel keeps it below
 * 2^48 and counting up, so a fall or a leap means that it was reloaded or given to another event.
 * It also seems to fall on a CPU that hides a system-wide counter, where rdpmc gives 0. */
static inline bool shared_register_advance(uint64_t start, uint64_t now, uint64_t ns,
                                           uint64_t *advance)
{
    const uint64_t mask = (UINT64_C(1) << 48) - 1, most_per_ns = 64, slack_ns = 10000;
    *advance = (now & mask) - (start & mask);
    return *advance <= mask && *advance / most_per_ns <= ns + slack_ns;
}
