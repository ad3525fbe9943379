/* An event's name, what it encodes to, and whether the kernel will count it. */
#pragma once

#include <ownperf/counters.h>

#include "agent/counters/pmu.h"
#include "base/error.h"

/* A software event of our own, which only a leader of shared counters has. */
#define DELAY_NAME "run-queue-delay"
#define DELAY_CONFIG UINT64_MAX

enum {
    EVENT_NAME_MAX = 256,
    SW_CGROUP_SWITCHES = 11 /* in the kernel's headers since 5.13 */
};

/* The event on one PMU. `attr` has its size, type, configs and exclude_* bits, and nothing else. */
struct encoding {
    struct perf_event_attr attr;
    struct pmu pmu; /* zeroed for a software event */
};

struct named_event {
    char name[EVENT_NAME_MAX];
    char unit[32];
    double scale;
    unsigned braces; /* events from one pair of braces share a number above 0 */
    bool modes_given;
    bool narrowed;   /* event_probe() had to leave the kernel out */
    bool some_cores; /* a hybrid machine has cores on which it does not count */
    size_t count;    /* above 1 only on a hybrid machine */
    struct encoding on[PMU_CORES_MAX];
};

/* Names that only libownperf knows. */
struct vendor_names {
    /* Adds encodings with event_add(). Adds none and returns 0 if the name is unknown. */
    int (*encode)(const char *name, struct named_event *event);
    int (*visit)(int (*visit)(const char *name, const char *description, void *), void *context);
    /* A sentence on why vendor names are not to be had, or "". */
    const char *(*absence)(void);
};

/* Fail with `cannot count "NAME": ...`. */
#define EVENT_FAILURE "cannot count \"%s\": "
#define fail_event(event, code, format, ...) \
    fail(code, EVENT_FAILURE format, (event)->name, ##__VA_ARGS__)

/* One event. `vendor` may be NULL. Reads sysfs, and opens no event. */
int event_parse(const char *text, const struct vendor_names *vendor, struct named_event *event);

/* A list, as a malloc'ed array. */
int event_parse_list(const char *text, const struct vendor_names *vendor,
                     struct named_event **events, size_t *count);

/* Append an encoding. `pmu` may be NULL. */
struct perf_event_attr *event_add(struct named_event *event, const struct pmu *pmu, uint32_t type,
                                  uint64_t config);

/* Apply the text between the slashes of PMU/TERMS/ to the event's last encoding. */
int event_apply_terms(struct named_event *event, const char *terms);

/* Fails with -ENODATA or -EINVAL if the event's modes leave nothing to count. */
int event_check_modes(const struct named_event *event);

/* Check that each encoding opens on the calling thread. An event with no modifier is narrowed to
 * user mode if the kernel insists. An event that could only read 0 fails with -ENODATA. */
int event_probe(struct named_event *event);

/* Set the message for a perf_event_open() of the event that failed with `code`, a negative errno
 * value. Returns the value to pass on, which is -EACCES for every kind of denial. */
int event_explain(const struct named_event *event, int code);

/* Fill what does not depend on how the event is read. */
struct ownperf_event_info event_describe(const struct named_event *event);

/* Open and close it on the calling thread. Sets no message. */
int encoding_try(const struct encoding *encoding);

/* Intel's "slots", and the top-down metrics that can only be in a group which it leads. */
bool encoding_is_slots(const struct encoding *encoding);
bool encoding_is_metric(const struct encoding *encoding);

enum {
    TOPDOWN_SLOTS = 0x400
};

static inline bool event_is_software(const struct named_event *event, uint64_t config)
{
    return event->on[0].attr.type == PERF_TYPE_SOFTWARE && event->on[0].attr.config == config;
}

static inline bool event_is_clock(const struct named_event *event)
{
    return event_is_software(event, PERF_COUNT_SW_TASK_CLOCK) ||
           event_is_software(event, PERF_COUNT_SW_CPU_CLOCK);
}

static inline bool event_is_switches(const struct named_event *event)
{
    return event_is_software(event, PERF_COUNT_SW_CONTEXT_SWITCHES);
}

static inline bool event_is_delay(const struct named_event *event)
{
    return event_is_software(event, DELAY_CONFIG);
}
