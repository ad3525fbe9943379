/* The samples that a program asks for, and the stacks that its callback hands over. */
#include <sys/param.h>

#include "collect/providers/runtime.h"
#include "os/clock.h"

enum {
    HANDED_FRAMES_MAX = 4 << 20 /* at one tick */
};

uint64_t requests_due(struct runtime *r)
{
    bool missed = false;
    const struct record *header = r->reader ? request_peek(r->reader, &missed) : NULL;
    r->incoming_torn |= missed;
    /* A sample that is taken late has lost its labels. */
    if (r->reader && r->reader->lacked_memory)
        output_failed(&r->collector->out, fail_memory());
    /* A time that has not come yet is wild, and must not hold up the rest. */
    uint64_t polled = r->collector->runtimes.polled;
    return !header                                               ? UINT64_MAX
           : header->time > polled && header->time > clock_now() ? 0
                                                                 : header->time;
}

static struct thread *thread_for(struct runtime *r, uint32_t tid)
{
    struct process *process = r->process;
    if (r->reader->pid == process->pid || process->pid >= PID_LIMIT)
        return tid && tid < PID_LIMIT ? tasks_thread(&r->collector->tasks, process,
                                                     process->pid / PID_LIMIT * PID_LIMIT + tid)
                                      : NULL;
    struct thread *thread;
    LIST_FOREACH (thread, &process->threads, link)
        if (tid && told_tid(r, thread) == tid)
            break;
    return thread;
}

static void count_sample(struct runtime *r, uint32_t number)
{
    if ((int32_t)(number - r->samples) <= 0)
        return;
    runtime_lose(r, LOST_SAMPLES, number - r->samples - 1);
    r->samples = number;
}

static void on_sample(struct runtime *r, struct cursor *in)
{
    struct collector *c = r->collector;
    struct sample_record head = cursor_read(in, struct sample_record);
    struct capture capture = {
        .weight = c->runtimes.period ?: c->last_weight ?: 1,
        .registers = head.registers,
        .stack = {head.registers[REGISTER_SP], cursor_take(in, head.stack_bytes), head.stack_bytes},
        .requested = true,
    };
    if (in->overrun || head.header.time < c->runtimes.earliest.time)
        return;
    count_sample(r, head.periods);
    if (!(capture.thread = thread_for(r, head.tid))) {
        runtime_lose(r, LOST_SAMPLES, 1);
        return;
    }
    if (!r->process->code.mappings.count)
        tasks_read_maps(&c->tasks, r->process, c->out.time);
    if (!capture.thread->announced)
        proc_thread_name(r->process->pid, capture.thread->tid, capture.thread->name);
    r->was_sampled = true;
    collector_sample(c, &capture);
}

static int on_frames(struct handed *h, struct cursor *in)
{
    struct frames_record head = cursor_read(in, struct frames_record);
    const void *frames = cursor_take(in, head.count * sizeof *head.frames);
    if (in->overrun || h->frames.count + head.count > HANDED_FRAMES_MAX)
        return 0;
    struct handed_segment segment = {head.entry, h->frames.count, head.count,
                                     map_get(&h->latest_by_tid, head.tid)};
    int err = vec_reserve(&h->frames, h->frames.count + head.count)
                  ?: vec_push(&h->segments, segment) ?: map_put(&h->latest_by_tid, head.tid, h->segments.count);
    if (err)
        return err;
    memcpy(h->frames.at + h->frames.count, frames, head.count * sizeof *head.frames);
    h->frames.count += head.count;
    return 0;
}

static void on_tick(struct runtime *r, uint64_t time)
{
    struct handed spent = r->handed;
    r->handed = r->incoming;
    r->handed.time = time;
    if (r->incoming_torn)
        map_clear(&r->handed.latest_by_tid);
    r->incoming = spent;
    r->incoming.segments.count = r->incoming.frames.count = r->incoming_torn = 0;
    map_clear(&r->incoming.latest_by_tid);
}

void requests_take(struct runtime *r)
{
    const struct record *header = (const struct record *)r->reader->request.at;
    struct cursor in = cursor_over(header, header->size);
    if (header->type == RECORD_SAMPLE)
        on_sample(r, &in);
    else if (header->type == REQUEST_FRAMES)
        output_failed(&r->collector->out, on_frames(&r->incoming, &in));
    else if (header->type == REQUEST_TICK)
        on_tick(r, header->time);
    else if (header->type == REQUEST_REFUSED &&
             header->time >= r->collector->runtimes.earliest.time)
        runtime_lose(r, LOST_FRAMES, 1);
    request_done(r->reader);
}

void handed_free(struct handed *h)
{
    vec_free(&h->segments);
    vec_free(&h->frames);
    map_free(&h->latest_by_tid);
}

/* The collector could not start the thread again, so it stays when the callback is removed. */
enum {
    IDLE_RATE = 1
};

/* Dated back to halfway from the last tick, so that samples take the nearest. */
static void tick(struct sampler_job *self, const struct sampler_tick *now)
{
    (void)self;
    ownperf_private_runtime_tick(now->time - now->elapsed / 2);
}

void runtimes_start_callback(struct runtimes *all)
{
    if (!all->wake || !ownperf_private_runtime_has_callback() ||
        atomic_exchange(&all->callback_is_claimed, true))
        return;
    all->callback_job.tick = tick;
    all->callback_rate = IDLE_RATE;
    all->callback_error = sampler_add(&all->callback_sampler, &all->callback_job, IDLE_RATE);
    all->callback_is_started = true;
    all->wake(all->wake_context);
}

void requests_follow_callback(struct collector *c, uint32_t rate)
{
    struct runtimes *all = &c->runtimes;
    rate = rate ?: IDLE_RATE;
    if (!all->callback_is_started || rate == all->callback_rate)
        return;
    if (all->callback_error) {
        int error = -all->callback_error;
        output_failed(&c->out, fail(error, "cannot start a thread: %s", strerror(error)));
        return;
    }
    sampler_withdraw(&all->callback_sampler, &all->callback_job);
    sampler_add(&all->callback_sampler, &all->callback_job, rate);
    all->callback_rate = rate;
}
