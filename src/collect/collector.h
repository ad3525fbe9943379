/* The collector, which turns what sources capture into events with named stacks.
 *
 * A source sets the time and then hands over one record, and does so in order of time. A record of
 * a process, a thread or a mapping goes to tasks.h, and a sample comes here. */
#pragma once

#include "collect/frames.h"
#include "collect/outer_frames.h"
#include "collect/provider.h"
#include "collect/stacks.h"

struct collector {
    /* These outlast collector_reset(). */
    const struct system *system; /* may be replaced before collector_begin() */
    struct providers providers;
    struct unwind_cache cache;

    struct output out;
    uint64_t began;
    uint32_t rate;        /* of sampling, in Hz; or 0 */
    uint64_t period;      /* the weight of a sample, or 0 if that varies */
    uint64_t last_weight; /* of the latest sample */
    struct tasks tasks;
    struct frames frames;
    struct stacks stacks;
    struct outer_frames *outer; /* malloc'ed when a stack first outruns its copy */

    /* Of the sample being handled. */
    struct unwound unwound;
    struct unwind_place places[UNWIND_FRAMES_MAX]; /* only where they are asked for */
    uint32_t stack[STACK_FRAMES_MAX];              /* outermost first */
};

/* A copy of a thread's Python frames, from cpython_accept(). A zeroed one is none. */
struct python_frames {
    const void *bytes;
    size_t size;
};

/* What a source has copied from a thread at one moment. */
struct capture {
    struct thread *thread;
    uint64_t weight;
    const uint64_t *registers; /* NULL: nothing is known of user mode */
    struct stack_copy stack;
    const uint64_t *kernel; /* perf's call chain, innermost first; its user part may follow */
    size_t kernel_count;
    bool requested; /* by ownperf_sample_now(), whose own frame is left out */
    struct python_frames python;
};

/* One for the live system, with no frame providers. NULL when out of memory. */
struct collector *collector_new(void);
void collector_free(struct collector *collector);

/* Make it ready for another recording. It keeps the files that it has read. */
void collector_reset(struct collector *collector);

/* Emit the first events. */
void collector_begin(struct collector *collector, struct consumer *consumer, struct event *begin);

/* Sampling goes on at the rate and period of this EVENT_BEGIN, which is not emitted. */
void collector_set_rate(struct collector *collector, const struct event *begin);

/* The present, which for the live system is later than the record being handled. */
static inline uint64_t collector_now(const struct collector *collector)
{
    return SYSTEM_ASK(collector->system, now) ?: collector->out.time;
}

/* Times never go back: a record that comes late takes the time of the one before. */
static inline void collector_set_time(struct collector *collector, uint64_t time)
{
    if (time >= collector->providers.due)
        providers_catch_up(collector, time);
    if (time > collector->out.time)
        collector->out.time = time;
}

/* Walk the capture's native frames into collector->unwound. `places` may be NULL. */
void collector_unwind(struct collector *collector, const struct capture *capture,
                      struct unwind_place *places);

/* The number of its stack, which is defined if new. The second reads only the kernel's part. */
uint32_t collector_stack(struct collector *collector, const struct capture *capture);
uint32_t collector_kernel_stack(struct collector *collector, const struct capture *capture);

/* The same for a capture that has only perf's call chain, whose user part is then taken as it
 * stands. `is_cut` says that the chain was longer. */
uint32_t collector_chain_stack(struct collector *collector, const struct capture *capture,
                               bool is_cut);

/* Emit the capture as a sample. */
void collector_sample(struct collector *collector, const struct capture *capture);

/* Have every module, function, frame and stack defined again, under a new number, before it is
 * next used. */
void collector_forget(struct collector *collector);
