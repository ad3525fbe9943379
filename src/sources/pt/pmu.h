/* The intel_pt PMU: whether it can be used, how to set it, and what decoding must know of it. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

#include "events/event.h"

#define PT_UNTRIED "live capture has not been run on hardware"

struct pt_pmu {
    struct perf_event_attr attr; /* for one thread's kernel code, disabled */
    struct event facts;          /* an EVENT_PT, but for the budget */
};

/* Fails with -ENODEV where the CPU has none. */
int pt_pmu_read(struct pt_pmu *pmu);

/* Try all that capturing needs. The message is the cause alone, and *remedy the way out. */
int pt_check(const char **remedy);
