/* The perf engine on a group: a cgroup, or the whole machine.
 *
 * Each CPU has two events that follow the group, whatever the number of its threads. One reports
 * processes, threads and mappings. The other samples, and its period runs on from task to task, so
 * short tasks get their fair share.
 *
 * A process whose fork was not seen is "adopted" at its first record, which is to read it from
 * /proc. It may have been there from the start, or have moved into the cgroup. No record tells of
 * one that moves out, so those are looked for now and then. */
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
    VEC(uint32_t) unread;   /* the processes that were there at the start */
    size_t next_unread;
};

/* Once the rings are open. Sampling waits for group_start(). */
int group_open(struct perf_source *perf);
void group_start(struct perf_source *perf, struct collector *c);

/* Add the process, unless it is known. */
void group_adopt(struct collector *c, uint32_t pid);

/* `cgroup` is the ID that the sample gives, or 0. */
void group_take_sample(struct perf_source *perf, struct collector *c, const struct record_id *who,
                       int cpu, uint64_t cgroup, struct capture *capture);

/* Returns how many nanoseconds may go by before the next pass. */
uint64_t group_end_pass(struct perf_source *perf, struct collector *c);

void group_close(struct group *group);
