/* The PMUs (performance monitoring units) in sysfs: their types, CPUs, formats and named events. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PMU_NAME_MAX = 64,
    PMU_CPUS_MAX = 256,
    PMU_CORES_MAX = 4 /* kinds of core in one machine */
};

struct pmu {
    char name[PMU_NAME_MAX];
    char cpus[PMU_CPUS_MAX]; /* a list such as "0-15,32", or "" for all */
    uint32_t type;
    bool core;        /* it is a CPU's own */
    bool system_wide; /* it cannot follow a thread */
};

/* Each visit stops at, and returns, the first result other than 0. They go by name. */
typedef int name_visitor(const char *name, void *context);
int pmu_visit(name_visitor *visit, void *context);
int pmu_visit_events(const char *pmu, name_visitor *visit, void *context);
int pmu_visit_formats(const char *pmu, name_visitor *visit, void *context);

/* Names match in any letter case. None of these sets a message. */
bool pmu_find(const char *name, struct pmu *pmu);

/* The CPUs' own PMUs, by type: none in most VMs, several on a hybrid machine. */
size_t pmu_cores(struct pmu cores[PMU_CORES_MAX]);

/* Read events/NAME followed by `suffix`, which may be "", ".scale" or ".unit". */
bool pmu_read_event(const struct pmu *pmu, const char *name, const char *suffix, char *text,
                    size_t size);

/* Put `value` in the bits that format/TERM names. Returns -ENOENT if there is no such term, and
 * -ERANGE if the value does not fit. */
int pmu_set_term(const struct pmu *pmu, const char *term, uint64_t value,
                 struct perf_event_attr *attr);
