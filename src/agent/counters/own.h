/* The source of a handle whose threads each open their own perf events. */
#pragma once

#include "agent/counters/accounting.h"
#include "agent/counters/handle.h"
#include "agent/counters/on_cpu.h"
#include "agent/counters/plan.h"

struct own_counters {
    struct ownperf_counters base;
    uint64_t flags;
    /* A bit per event. Each is read in one of three ways, which the header of the same name
     * describes: plan.h, on_cpu.h or accounting.h. */
    uint32_t planned, on_cpu_events, accounted;
    uint32_t mapped; /* planned events whose counter may be open to user space */
    size_t core_count;
    struct pmu cores[PMU_CORES_MAX]; /* the kinds of core */
    struct tick_rate ticks;
    struct named_event *events;
    struct plan plan;
};

extern const struct counters_source own_source;

size_t own_thread_size(const struct plan *plan);

/* libownperf calls this when it is loaded. */
OWNPERF_API void ownperf_private_counters_vendor(const struct vendor_names *vendor);
