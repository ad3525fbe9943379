/* Naming something that is running already, to record it or to count it. */
#ifndef OWNPERF_TARGET_H
#define OWNPERF_TARGET_H

#include <stddef.h>
#include <stdint.h>

enum {
    /* Everything that runs on this machine, the kernel's threads and interrupts too. */
    OWNPERF_TARGET_MACHINE = 1,
    /* With `processes`: leave out their descendants, both running and future ones. */
    OWNPERF_TARGET_NO_CHILDREN = 2,
};

/* Set exactly one of `processes`, `cgroup` and OWNPERF_TARGET_MACHINE. The last two need root,
 * CAP_PERFMON, or a kernel.perf_event_paranoid of 0 or less. */
struct ownperf_target {
    size_t size;
    uint64_t flags;
    /* Process IDs and names, with commas between. Their descendants belong to the target too. A
     * name must match one process, or only one and descendants of it. */
    const char *processes;
    /* A cgroup with all those below it: its folder, or its name as in /proc/PID/cgroup. */
    const char *cgroup;
};

#endif
