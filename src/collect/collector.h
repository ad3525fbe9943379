/* What an engine feeds: it sets the time, then hands over one record at a time, in order. */
#pragma once

#include "collect/frames.h"
#include "collect/outer_frames.h"
#include "collect/provider.h"
#include "collect/providers/runtimes.h"
#include "collect/sampler.h"
#include "collect/stacks.h"

struct collector {
    struct output out;
    struct sampler sampler;
    struct tasks tasks;
    struct frames frames;
    struct stacks stacks;
    struct unwind_cache cache;
    struct unwound unwound;
    struct outer_frames *outer; /* malloc'ed when a stack first outruns its copy */
    uint32_t stack[STACK_FRAMES_MAX];
    uint64_t last_weight;
    struct runtimes runtimes;
    struct unwind_place places[UNWIND_FRAMES_MAX]; /* only of stacks with an interpreter */
};

/* What every engine yields. */
struct capture {
    struct thread *thread;
    uint64_t weight;
    const uint64_t *registers; /* NULL: nothing is known of user mode */
    struct stack_copy stack;
    const uint64_t *kernel; /* perf's call chain, innermost first; its user part may follow */
    size_t kernel_count;
    bool requested; /* by ownperf_sample_now(), whose own frame is left out */
};

struct collector *collector_new(void);
void collector_free(struct collector *collector);

/* Make it as new, but for the files that it has read. */
void collector_reset(struct collector *collector);

/* Emit the first events. */
void collector_begin(struct collector *collector, struct consumer *consumer, struct event *begin);

/* Sampling goes on at the rate and period of this EVENT_BEGIN, which is not emitted. */
void collector_set_rate(struct collector *collector, const struct event *begin);

/* Times never go back: a record that comes late takes the time of the one before. */
static inline void collector_set_time(struct collector *collector, uint64_t time)
{
    if (collector->tasks.coverage.engine_knows_threads)
        collector->tasks.reported = REPORTS_THREADS | REPORTS_MAPPINGS;
    struct interleaved *other = collector->tasks.interleaved;
    if (other && other->due <= time)
        other->catch_up(other, time);
    if (time >= collector->runtimes.due)
        runtimes_catch_up(collector, time);
    if (time > collector->out.time)
        collector->out.time = time;
}

/* The number of its stack, which is defined if new. The second reads only the kernel's part. */
uint32_t collector_stack(struct collector *collector, const struct capture *capture);
uint32_t collector_kernel_stack(struct collector *collector, const struct capture *capture);

void collector_sample(struct collector *collector, const struct capture *capture);

/* Have every module, function, frame and stack defined again, under a new number, before it is
 * next used. */
void collector_forget(struct collector *collector);
