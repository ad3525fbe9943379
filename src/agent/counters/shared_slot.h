/* What the leader's BPF program keeps for one thread. Compiled for BPF too, so the includer
 * supplies the kernel's integer types. Moving a field needs a new SHARED_VERSION. */
#pragma once

/* The places of values, in a slot and in a cgroup's totals. */
enum {
    VALUE_CLOCK,
    VALUE_SWITCHES,
    VALUE_DELAY,
    VALUE_COUNTERS, /* the first perf event */
    SHARED_COUNTERS = 16,
    SHARED_VALUES = VALUE_COUNTERS + SHARED_COUNTERS
};

/* A thread that registers while it runs is counted from the middle of a slice, when `runtime` is up
 * to a tick behind. If the end of that slice is missed, the CPU time gains that much. */
enum {
    OPENING_EXACT,
    OPENING_RUNS,
    OPENING_MISSED
};

/* The program writes it on the thread's own CPU, at a switch or in an interrupt, and always changes
 * `sequence`. So the thread reads it with compiler barriers alone. Totals start anywhere. */
struct shared_slot {
    __u64 ticket; /* names the registration; 0 once that has ended */
    __u32 sequence;
    __u32 running; /* 0 while the thread runs means that its switch-in was missed */
    __u64 since;   /* the latest switch-in, in the host's CLOCK_MONOTONIC */
    __u64 runtime; /* the kernel's CPU clock for the thread, as of the totals */
    __u32 gaps;    /* rises when a slice is lost to the perf events */
    __u32 working; /* a bit per perf event that counted at the switch-in */
    __u32 epoch;   /* the CPU's, at the switch-in */
    __u32 opening; /* OPENING_* */
    __u64 totals[SHARED_VALUES];

    struct shared_start {
        __u64 count;
        __u64 raw;   /* the hardware register at `count` */
        __u64 index; /* that register as an event's page names it, or 0 */
    } starts[SHARED_COUNTERS];
} __attribute__((aligned(1024))); /* never across two pages */
