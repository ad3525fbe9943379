/* How long the machine's CPUs have been busy and idle.
 *
 * The kernel times idleness exactly, but counts other states at its ticks, which miss most short
 * bursts. So busy time is taken to be all that is neither idle nor stolen by a hypervisor. */
#pragma once

#include <stdint.h>

/* Nanoseconds, summed over the CPUs. A zeroed one starts at its first update. */
struct machine_clock {
    uint64_t busy, system, idle; /* `system` is a part of `busy`. They never go back. */

    uint64_t read_at, capacity; /* the time that online CPUs have had */
    struct machine_reading {
        uint64_t user, idle, stolen;
    } first;
};

/* Returns a negative errno value without a message. */
int machine_clock_update(struct machine_clock *clock);
