/* The events that the kernel keeps count of anyway, with or without perf events. */
#pragma once

#include <sys/resource.h>

#include "agent/counters/event.h"

struct kernel_usage {
    uint64_t cpu_ns, switches, minor_faults, major_faults;
};

/* Leaves the CPU time alone, which the clocks give more finely. */
static inline void accounting_take_usage(struct kernel_usage *usage, const struct rusage *rusage)
{
    usage->switches = rusage->ru_nvcsw + rusage->ru_nivcsw;
    usage->minor_faults = rusage->ru_minflt;
    usage->major_faults = rusage->ru_majflt;
}

static inline bool accounting_knows(const struct named_event *event)
{
    return event_is_clock(event) || event_is_switches(event) ||
           event_is_software(event, PERF_COUNT_SW_PAGE_FAULTS) ||
           event_is_software(event, PERF_COUNT_SW_PAGE_FAULTS_MIN) ||
           event_is_software(event, PERF_COUNT_SW_PAGE_FAULTS_MAJ);
}

/* getrusage() does not tell a fault in user mode from one in the kernel. */
static inline bool accounting_covers(const struct named_event *event)
{
    struct ownperf_event_info info = event_describe(event);
    return accounting_knows(event) && info.user && info.kernel;
}

static inline uint64_t accounting_value(const struct kernel_usage *usage,
                                        const struct named_event *event)
{
    switch (event->on[0].attr.config) {
    case PERF_COUNT_SW_CONTEXT_SWITCHES:
        return usage->switches;
    case PERF_COUNT_SW_PAGE_FAULTS:
        return usage->minor_faults + usage->major_faults;
    case PERF_COUNT_SW_PAGE_FAULTS_MIN:
        return usage->minor_faults;
    case PERF_COUNT_SW_PAGE_FAULTS_MAJ:
        return usage->major_faults;
    default:
        return usage->cpu_ns;
    }
}

/* event_probe(), except that a denied event is no failure if the kernel's accounting covers it. */
static inline int accounting_probe(struct named_event *event, bool *accounted)
{
    int err = event_probe(event);
    *accounted = err == -EACCES && accounting_covers(event);
    return *accounted ? 0 : err;
}
