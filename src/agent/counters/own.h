/* The source of a handle whose threads each open their own perf events. */
#pragma once

#include "agent/counters/accounting.h"
#include "agent/counters/handle.h"
#include "agent/counters/on_cpu.h"
#include "agent/counters/plan.h"

struct own_counters {
    struct ownperf_counters base;
    uint64_t flags;
    /* A bit per event. Each is in one of the first three. */
    uint32_t planned, watched, accounted;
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
