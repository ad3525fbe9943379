/* The perf engine's state, shared by its set-up and its reading of records. */
#pragma once

#include "base/cursor.h"
#include "base/patterns.h"
#include "collect/engine.h"
#include "sources/perf/commands.h"
#include "sources/perf/short_tasks.h"
#include "sources/perf/trigger.h"
#include "sources/syscalls/perf_calls.h"

/* A struct record_id, and the weight. */
#define PERF_SAMPLE_FIELDS \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_PERIOD)

struct perf_cpu {
    struct perf_ring ring;
    /* Woken by every exec and exit, so that /proc is read while the process is there. */
    struct perf_ring doorbell;
    /* The ring was full up to this position, so news of mappings may be missing after it. */
    uint64_t gap_at;
    uint64_t cgroup_event_id; /* 0: it has none */
};

/* A ring that has records to take. */
struct perf_lane {
    uint64_t time; /* of the first */
    uint32_t cpu;  /* its index */
    bool of_calls;
};

/* See holes.c. */
struct perf_holes {
    unsigned refusals;         /* in a row */
    bool has_sleepers_to_read; /* perhaps */
    uint64_t rest_until;       /* when the reads so far will have been paid for */
    uint64_t watched_since;    /* the last birth of a thread, or stack that ended at a hole */
};

struct perf_engine {
    struct engine engine;
    struct engine_request request;
    struct trigger trigger;
    struct perf_event_attr attr;

    VEC(struct perf_cpu) cpus;
    VEC(int) events; /* that follow the tasks, and sample them unless `short_tasks` does */
    VEC(int) doorbell_events;
    VEC(uint32_t) left_out; /* threads */

    /* A thread born during attaching can have both an inherited event and its own. */
    struct map event_by_thread_and_cpu;
    bool may_count_twice; /* there was such a thread */
    /* If only threads of certain names are sampled. */
    struct patterns *threads;
    VEC(struct chosen_thread *) chosen;
    struct map chosen_by_tid;

    struct short_tasks short_tasks;
    uint64_t switches_valid_from; /* for threads' CPU times */
    uint64_t timing_reviewed;     /* the settling of coverage that was last acted on */

    struct engine *system_timer; /* NULL: none. See system_time.h. */
    struct engine_leader leader;
    uint64_t gathered_at; /* `merge` has every record from before this time */

    struct perf_calls *calls; /* NULL: they are not traced */
    struct perf_observers observers;
    VEC(struct perf_lane) merge; /* a heap, with room for every ring */
    bool is_of_self, is_stopping;

    struct commands commands;
    bool first_exec_seen, throttled, missed_mappings, missed_exits;
    bool has_unfollowed;  /* processes, whose exit no record will tell */
    uint64_t next_search; /* for threads whose exit was missed */
    struct perf_holes holes;
    uint64_t lost;
    bool missed_cpu_time;   /* a process has gone before its clock was read */
    uint64_t stolen_before; /* by a hypervisor, when the recording began */
    uint64_t interval;      /* until the next drain */
    _Alignas(8) uint8_t scratch[1 << 16];
};

/* For an event that writes samples alone. False if there is nothing to sample on this CPU. */
bool perf_sampler_attr(const struct perf_engine *perf, int cpu, struct perf_event_attr *attr);

/* An event that samples one thread alone. Returns the descriptor, or a negative errno value without
 * a message: -ENODEV if there is nothing to sample on this CPU. */
int perf_open_for_thread(const struct perf_engine *perf, pid_t tid, const struct perf_ring *ring);

/* All that these events could not write, or 0 where the kernel does not say. */
uint64_t perf_count_lost(const struct perf_engine *perf, const int *events, size_t count);

/* threads.c */
uint64_t perf_threads_drain(struct engine *self, struct collector *collector);
/* Close the events of the threads that have not been seen since the last call. */
void perf_threads_forget(struct perf_engine *perf);

/* running_time.c */
void perf_offer_running_time(struct perf_engine *perf, struct tasks *tasks);

/* drain.c */
uint64_t perf_drain(struct engine *self, struct collector *collector);
void perf_catch_up(struct engine_leader *leader, struct collector *collector, uint64_t time);

/* holes.c sees to it that untouched pages do not go on cutting stacks short. The sample is the one
 * that was just unwound. The drain returns how long the rings may be left. */
void perf_fill_hole(struct perf_engine *perf, const struct collector *c,
                    const struct capture *capture);
void perf_holes_see_birth(struct perf_engine *perf, const struct collector *c,
                          const struct thread *thread);
uint64_t perf_holes_drain(struct perf_engine *perf, struct collector *c);

/* records.c */
void perf_take_record(struct perf_engine *perf, struct collector *c, struct perf_cpu *cpu);
/* `cpu` is -1 if its end was not seen. */
void perf_end_thread(struct perf_engine *perf, struct collector *c, int cpu, uint32_t tid);
/* Finds or adds. NULL when out of memory. */
struct thread *perf_thread_of(struct perf_engine *perf, struct collector *c, uint32_t pid,
                              uint32_t tid);
bool perf_is_own_thread(const struct perf_engine *perf, const struct thread *thread);
/* `source` is 0 for the event that samples, and else 1 + a call_source. */
bool perf_is_duplicate(struct perf_engine *perf, struct collector *c, uint32_t tid, int cpu,
                       uint32_t source, uint64_t id);
/* Take a sample's user registers and stack into `capture`. False if they make no sense. */
bool perf_read_user(struct cursor *in, uint64_t registers[REGISTER_COUNT], struct capture *capture);
void perf_tell_of_switch(struct perf_engine *perf, struct collector *c, int cpu, uint16_t misc,
                         const struct record_id *who);
void perf_report_lost(struct perf_engine *perf, struct collector *collector, uint64_t count);
