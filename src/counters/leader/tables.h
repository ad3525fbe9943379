/* What the leader and its BPF program share. Readers see none of it. */
#pragma once

#include "agent/counters/shared_slot.h"

enum {
    LEADER_USERS = 256,
    LEADER_SCOPES = 64,
    LEADER_CGROUP_DEPTH = 32 /* how far below a chosen cgroup its descendants are followed */
};

/* Fixed before the program is loaded, so that the verifier drops what is not needed. */
struct settings {
    __u32 counters; /* perf events on each CPU */
    __u32 cgroups;
    __u32 nested; /* the leader is not in the host's PID namespace */
};

/* Where a thread's slot is. The key is its process's ID << 32 | its own, as the leader sees them.
 */
struct assignment {
    __u64 ticket;
    __u32 user, slot;
};

/* Only its own CPU writes this, except for `quiet` and `registers`. */
struct cpu_state {
    __u64 since;     /* everything up to here is in `scopes` */
    __u64 cgroup;    /* the kernel's struct cgroup of `task` */
    __u32 task;      /* the host's ID of the thread that was switched in; 0 when idle */
    __u32 working;   /* a bit per perf event whose latest read succeeded */
    __u32 epoch;     /* rises when `working` changes */
    __u32 quiet;     /* the CPU is isolated, so the leader does not interrupt it for totals */
    __u32 scope;     /* of `task`, on a quiet CPU */
    __u32 registers; /* a bit per perf event that readers can follow with rdpmc */
    __u64 counts[SHARED_COUNTERS];
    __u64 events[SHARED_COUNTERS]; /* the kernel's struct perf_event, for `registers` */

    /* A slice goes to its nearest chosen cgroup, or else to 0. The leader adds them up. */
    struct cpu_scope {
        __u64 totals[SHARED_VALUES];
        __u64 missed_switches, counter_gaps;
    } scopes[LEADER_SCOPES];
} __attribute__((aligned(128)));

/* What the leader has the program do, since only it can write slots and read the kernel. */
enum command {
    COMMAND_LOCATE, /* note the leader's PID namespace. Returns KERNEL_* bits */
    COMMAND_SETTLE, /* bring this CPU's totals up to now, and start a thread that has just come */
    COMMAND_RETIRE, /* key, ticket, user << 32 | slot */
    COMMAND_FOLLOW  /* CPU, perf event, its descriptor */
};

enum {
    KERNEL_HAS_DELAY = 1,
    KERNEL_HAS_QUEUE_CLOCK = 2
};
