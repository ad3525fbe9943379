/* The perf engine: a ring for each CPU, and inherited perf events that feed it with samples and
 * with news of processes, threads and mappings. This is the state that the folder's files share. */
#pragma once

#include "sources/perf/commands.h"
#include "sources/perf/group.h"
#include "sources/perf/python.h"
#include "sources/perf/short_tasks.h"
#include "sources/perf/trigger.h"
#include "sources/perf_events.h"
#include "sources/stack_holes.h"

/* A struct record_id, and the weight. */
#define PERF_SAMPLE_FIELDS \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_PERIOD)

struct perf_cpu {
    struct record_queue queue;
    struct perf_source *perf;
    struct perf_ring *ring;
    /* The ring was full up to this position, so news of mappings may be missing after it. */
    uint64_t gap_at;
    uint64_t cgroup_event_id; /* 0: it has none */
    /* The event by which the BPF program writes, or 0; and the copy that it has just written, which
     * is for the next record if that is a sample of this thread. */
    uint64_t python_event_id;
    uint32_t python_tid;
    VEC(uint8_t) python_copy;
};

/* Its source's `events` follow the tasks, and sample them unless `short_tasks`, `chosen` or
 * `group` do. */
struct perf_source {
    struct source source;
    struct trigger trigger;
    struct perf_event_attr attr;
    struct perf_rings rings;
    VEC(struct perf_cpu) cpus; /* one for each ring */
    struct duplicate_filter duplicates;

    /* Tiny rings that wake the collector at each exec and exit of a command, so that /proc is read
     * while the process is there. */
    struct perf_rings doorbells;
    struct perf_events doorbell_events;

    /* If only threads of certain names are sampled. */
    VEC(struct chosen_thread *) chosen;
    struct map chosen_by_tid;

    struct group group;
    struct short_tasks short_tasks;
    struct python_sampling python;
    struct commands commands;
    struct stack_holes holes;
    uint64_t timing_reviewed; /* the settling of coverage that was last acted on */
    uint64_t interval;        /* until the next pass */
    bool first_exec_seen;

    /* What has been missed, and is made up for from /proc. */
    uint64_t lost; /* records, as reported so far */
    bool throttled, missed_mappings, missed_exits;
    bool has_unfollowed;    /* processes, whose exit no record will tell */
    uint64_t next_search;   /* for threads whose exit was missed */
    VEC(uint32_t) gone;     /* those that the search before this pass has found */
    bool missed_cpu_time;   /* a process has gone before its clock was read */
    uint64_t stolen_before; /* by a hypervisor, when the recording began */
};

extern const struct source_type perf_source;

static inline bool perf_follows_group(const struct perf_source *perf)
{
    return perf->source.request->target.kind == TARGET_GROUP;
}

/* On a busy machine new programs start all the time, and waking for each would be most of the cost.
 */
static inline bool perf_watches_all_day(const struct perf_source *perf)
{
    const struct ownperf_recording_options *options = &perf->source.request->options;
    return perf_follows_group(perf) && options->flags & OWNPERF_RECORDING_METRICS;
}

/* source.c */

/* The size that each ring should have, if all together may take `budget`. */
uint64_t perf_choose_ring_size(const struct ownperf_recording_options *options, int cpus,
                               uint64_t budget);

/* Add the threads and mappings that a running process has now. Records report only what is new. */
void perf_read_running_process(struct collector *c, struct process *process);

/* For an event that writes only samples. False if nothing is sampled on this CPU. */
bool perf_sampler_attr(const struct perf_source *perf, int cpu, struct perf_event_attr *attr);

/* pass.c */
void perf_begin_pass(struct source *self, struct collector *c);
void perf_gather(struct source *self, struct collector *c);
uint64_t perf_end_pass(struct source *self, struct collector *c);

/* chosen_threads.c */
/* Open and close events as threads' names come to match, or cease to. */
void chosen_threads_update(struct perf_source *perf, struct collector *c);
void chosen_threads_close(struct perf_source *perf);

/* records.c */
uint64_t perf_take_record(struct record_queue *queue, struct collector *c);
/* As perf_thread_of(), but a group adopts a process that it does not know. */
struct thread *perf_find_thread(struct perf_source *perf, struct collector *c, uint32_t pid,
                                uint32_t tid);
/* `cpu` is -1 if its end was not seen. */
void perf_end_thread(struct perf_source *perf, struct collector *c, int cpu, uint32_t tid);
void perf_report_lost(struct perf_source *perf, struct collector *c, uint64_t count);
