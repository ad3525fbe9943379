/* A kernel with the PMUs of the tree at $SYSFS_PATH. An event is a file in memory: its first page
 * is the event's page, and what follows is what read(2) will give. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FAKE_COUNTERS = 4,   /* per group */
    FAKE_INDEX = 0x1234, /* of no real counter, so that rdpmc faults on every machine */
    FAKE_METRICS_INDEX = 0x1235
};

struct fake_event {
    struct perf_event_attr attr;
    struct perf_event_mmap_page *page;
    int leader, members;
    uint64_t count, enabled, running, id;
};

extern bool fake_refuses_pmu_in_config;
extern bool fake_needs_exclude_guest; /* as the PMU of Apple's CPUs does */
extern uint32_t fake_running_type;    /* the PMU that the thread is on, or 0 for any */

/* The open event with this config. */
struct fake_event *fake_find(uint32_t type, uint64_t config);

/* Make the events' fields what read(2) gives from now on. Returns the reads since the last call. */
size_t fake_publish(void);
