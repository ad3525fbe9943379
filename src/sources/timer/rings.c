/* Sizing the timer engine's rings, and reading them. */
#include <sys/param.h>

#include "agent/channel/sample.h"
#include "os/perf_access.h"
#include "sources/timer/source.h"

#define INTERVAL_MAX (50 * NS_PER_MS)

/* One who names the perf engine or an event gets perf events alone. */
bool timer_is_wanted(const struct recording_request *request)
{
    const struct ownperf_recording_options *o = &request->options;
    if (request->engine != ENGINE_PERF)
        return request->engine == ENGINE_TIMER;
    return o->engine == OWNPERF_ENGINE_AUTO && o->rate && !o->event &&
           !request->target.only_thread && sample_may_time_kernel() &&
           (request->leaves_kernel_to_timer || perf_probe(true)) && !perf_probe(false);
}

static uint64_t longest_interval(const struct ownperf_recording_options *options)
{
    return options->flags & OWNPERF_RECORDING_METRICS ? ALWAYS_ON_INTERVAL : INTERVAL_MAX;
}

uint32_t timer_ring_count(const struct recording_request *request)
{
    return CPU_COUNT(&request->cpus) + 2;
}

/* Enough for the longest interval, should the stacks suddenly be half as deep as allowed. */
uint32_t timer_ring_bytes(const struct ownperf_recording_options *options)
{
    uint64_t rate = options->rate;
    if (options->engine != OWNPERF_ENGINE_PACED)
        rate = MIN(rate, timer_tick_rate());
    uint64_t stack_bytes = options->stack_bytes ?: OWNPERF_STACK_BYTES_MAX;
    uint32_t bytes = TIMER_RING_MIN;
    while (bytes < rate * stack_bytes * longest_interval(options) / NS_PER_S / 2 &&
           bytes < RING_BYTES_MAX)
        bytes *= 2;
    return bytes;
}

void timer_configure(struct timer_source *timer)
{
    const struct recording_request *request = timer->source.request;
    const struct ownperf_recording_options *options = &request->options;
    struct channel_control *control = timer->folder.control;
    control->period = timer->period = options->rate ? NS_PER_S / options->rate : 0;
    control->stack_bytes = options->stack_bytes ?: SAMPLE_STACK_WHOLE;
    control->rings_max = timer_ring_count(request);
    control->ring_bytes = timer_ring_bytes(options);
    control->cpus = request->cpus;
    control->limits_cpus = timer->limits_cpus = options->cpus;
    control->paced = timer->paced = options->engine == OWNPERF_ENGINE_PACED;
    control->system_time_only = timer->is_secondary;
    strcpy(control->threads, options->threads ?: "");
    timer->longest = longest_interval(options);
    timer->interval = timer->longest / 4;
}

int timer_finish_opening(struct timer_source *timer, int err)
{
    const struct ownperf_recording_options *options = &timer->source.request->options;
    struct event *begin = &timer->source.set->begin;
    /* Without a secondary, system time is a row of its thread. */
    if (err)
        return timer->is_secondary ? SOURCE_DECLINES : err;
    begin->begin.samples_system_time = timer->paced || sample_may_time_kernel();
    if (timer->is_secondary)
        return 0;
    begin->begin.engine = timer->paced ? "paced" : "timer";
    begin->begin.rate = options->rate;
    begin->begin.period = timer->period;
    begin->begin.stack_bytes = options->stack_bytes ?: SAMPLE_STACK_WHOLE;
    return 0;
}

/* Look at the ring's oldest record. Returns its time, or NEVER if there is none for this pass. */
static uint64_t advance(struct timer_queue *q, struct collector *c)
{
    uint64_t horizon = q->timer->source.set->horizon;
    enum ring_state state = ring_peek(q->ring, &q->header, &q->record);
    if (state == RING_RECORD && q->header.time > horizon && q->header.time > clock_now())
        state = RING_CORRUPT;
    if (state == RING_CORRUPT && !q->reader->done) {
        q->reader->done = true;
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {q->reader->pid, 0, "it overwrote the sampler's memory"});
    }
    return state == RING_RECORD && q->header.time <= horizon ? q->header.time : NEVER;
}

static uint64_t take(struct record_queue *queue, struct collector *c)
{
    struct timer_queue *q = (struct timer_queue *)queue;
    timer_take_record(q->timer, c, q);
    ring_consume(q->ring, &q->header);
    return advance(q, c);
}

void timer_gather(struct source *self, struct collector *c)
{
    struct timer_source *timer = (struct timer_source *)self;
    timer->fullest = timer->queues.count = 0;
    vec_each (reader, &timer->folder.readers)
        for (uint32_t i = 0; i < (*reader)->ring_count; i++) {
            struct timer_queue q = {{take}, timer, *reader, .ring = &(*reader)->rings[i]};
            if (advance(&q, c) == NEVER)
                continue;
            uint64_t fullness = 256 * ring_used(q.ring) / q.ring->size;
            timer->fullest = MAX(timer->fullest, fullness);
            output_failed(&c->out, vec_push(&timer->queues, q));
        }
    /* Only now, since the array may have moved. */
    vec_each (q, &timer->queues)
        source_offer(self, &q->queue, q->header.time);
}

static void count_drops(struct timer_source *timer, struct collector *c)
{
    uint64_t count = 0;
    vec_each (entry, &timer->folder.readers) {
        struct channel_reader *reader = *entry;
        uint64_t dropped = reader->first ? reader->first->dropped : 0;
        count += dropped > reader->dropped ? dropped - reader->dropped : 0;
        reader->dropped = dropped;
    }
    if (count)
        EMIT(&c->out, EVENT_LOST,
             .lost = {"the program's ring was full, or it was loading a library", count});
}

/* The sampler in the program can copy far more of a stack than perf events, so it takes over the
 * threads that need that. A segment passes from process to process, so the flag is cleared too. */
static void ask_for_deep_stacks(struct timer_source *timer, const struct collector *c)
{
    /* At a higher rate the copies would cost too much. */
    if (!timer->is_secondary || timer->source.request->options.stack_bytes ||
        timer->period < NS_PER_MS / 2)
        return;
    vec_each (reader, &timer->folder.readers) {
        const struct process *process = tasks_process(&c->tasks, (*reader)->pid);
        if ((*reader)->first)
            (*reader)->first->outruns_copy = process && process->outruns_copy;
    }
}

uint64_t timer_end_pass(struct source *self, struct collector *c)
{
    struct timer_source *timer = (struct timer_source *)self;
    count_drops(timer, c);
    if (c->tasks.any_outran_copy)
        ask_for_deep_stacks(timer, c);

    /* Aim to find the fullest ring a quarter full. */
    uint64_t interval =
        timer->fullest > 64 ? timer->interval * 64 / timer->fullest : timer->interval * 9 / 8;
    timer->interval = MAX(MIN(interval, timer->longest), TIMER_INTERVAL_MIN);
    uint64_t next_look = lockstep_look(&timer->lockstep, &c->out);
    return MIN(next_look, timer->interval);
}
