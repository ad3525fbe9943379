/* The perf engine on a group: a cgroup, or the whole machine.
 *
 * Each CPU has two events that follow the group, whatever the number of its threads. One reports
 * processes, threads and mappings. The other samples, and its period runs on from task to task, so
 * short tasks get their fair share.
 *
 * No record says that a process has moved into or out of a cgroup. One that has come is "adopted",
 * from /proc, at its first record. Those that have left are looked for now and then. */
#pragma once

#include "collect/collector.h"
#include "os/perf_ring.h"
#include "sources/perf/cgroup_labels.h"

struct perf_source;

/* A zeroed one is ready. */
struct group {
    struct perf_events samplers;
    bool samples_name_cgroup; /* since Linux 5.7 */
    struct cgroup_labels labels;
    struct map idle_chains; /* by the hash of an idle task's call chain: what it was doing */
    uint64_t next_search;   /* for processes that have left */
};

/* Once the rings are open. Sampling waits for group_start(). */
int group_open(struct perf_source *perf);
void group_start(struct perf_source *perf, struct collector *c);

/* Add the process, unless it is known. */
void group_adopt(struct collector *c, uint32_t pid);

/* `cgroup` is the ID that the sample gives, or 0. */
void group_take_sample(struct perf_source *perf, struct collector *c, const struct record_id *who,
                       int cpu, uint64_t cgroup, struct capture *capture);

void group_end_pass(struct perf_source *perf, const struct collector *c);
void group_close(struct group *group);
