/* The samples that a program asks for, and the stacks that its callback hands over. */
#include "collect/providers/runtime_api/runtime.h"

enum {
    HANDED_FRAMES_MAX = 4 << 20, /* at one tick */
    /* The collector could not start the callback's thread again. So the thread stays when the
     * callback is removed, and ticks at this rate. */
    IDLE_RATE = 1,
};

uint64_t requests_due(struct runtime *r)
{
    struct collector *c = runtime_collector(r);
    const struct record *header = runtime_reader_peek_request(r->reader, &r->incoming_has_gaps);
    /* It cannot wait for another try, since a sample that is taken late has lost its labels. */
    if (r->reader->lacked_memory)
        output_failed(&c->out, fail_memory());
    if (!header)
        return UINT64_MAX;
    /* A time that has not come yet is corrupt, and must not hold up the requests behind it. */
    bool is_in_future = header->time > runtime_api_of(r)->polled && header->time > collector_now(c);
    return is_in_future ? 0 : header->time;
}

/* `tid` is in the program's PID namespace. NULL if no such thread is known. */
static struct thread *find_thread(struct runtime *r, uint32_t tid)
{
    struct process *process = r->follower.process;
    if (!tid || tid >= ID_LIMIT)
        return NULL;
    if (r->reader->pid == process->pid || process->pid >= ID_LIMIT)
        return tasks_thread(&process->collector->tasks, process,
                            process->pid / ID_LIMIT * ID_LIMIT + tid);
    struct thread *thread;
    LIST_FOREACH (thread, &process->threads, link)
        if (runtime_inner_tid(r, thread) == tid)
            break;
    return thread;
}

static void count_missed_samples(struct runtime *r, uint32_t number)
{
    if ((int32_t)(number - r->last_sample) <= 0)
        return;
    runtime_lose(r, LOST_SAMPLES, number - r->last_sample - 1);
    r->last_sample = number;
}

static void on_sample(struct runtime *r, struct cursor *in)
{
    struct collector *c = runtime_collector(r);
    struct process *process = r->follower.process;
    struct sample_record head = cursor_read(in, struct sample_record);
    struct capture capture = {
        .weight = c->period ?: c->last_weight ?: 1,
        .registers = head.registers,
        .stack = {head.registers[REGISTER_SP], cursor_take(in, head.stack_bytes), head.stack_bytes},
        .requested = true,
    };
    if (in->overrun || head.header.time < c->began)
        return;
    count_missed_samples(r, head.periods);
    if (!(capture.thread = find_thread(r, head.tid))) {
        runtime_lose(r, LOST_SAMPLES, 1);
        return;
    }
    if (!process->code.mappings.count)
        tasks_read_maps(&c->tasks, process, c->out.time);
    if (!capture.thread->announced)
        SYSTEM_ASK(c->system, thread_name, process->pid, capture.thread->tid, capture.thread->name);
    r->was_sampled = true;
    collector_sample(c, &capture);
}

static int on_frames(struct handed_stacks *h, struct cursor *in)
{
    struct frames_record head = cursor_read(in, struct frames_record);
    const void *frames = cursor_take(in, head.count * sizeof *head.frames);
    if (in->overrun || h->frames.count + head.count > HANDED_FRAMES_MAX)
        return 0;
    struct handed_segment segment = {head.entry, h->frames.count, head.count,
                                     map_get(&h->latest_by_tid, head.tid)};
    if (vec_reserve(&h->frames, h->frames.count + head.count) || vec_push(&h->segments, segment))
        return fail_memory();
    memcpy(h->frames.at + h->frames.count, frames, head.count * sizeof *head.frames);
    h->frames.count += head.count;
    return map_put(&h->latest_by_tid, head.tid, h->segments.count);
}

/* All of a tick's stacks have come. They take the place of the last tick's, unless some are lost.
 */
static void on_tick(struct runtime *r, uint64_t time)
{
    struct handed_stacks outdated = r->handed;
    r->handed = r->incoming;
    r->handed.time = time;
    if (r->incoming_has_gaps)
        map_clear(&r->handed.latest_by_tid);

    r->incoming = outdated;
    r->incoming.segments.count = r->incoming.frames.count = 0;
    r->incoming_has_gaps = false;
    map_clear(&r->incoming.latest_by_tid);
}

void requests_take(struct runtime *r)
{
    struct collector *c = runtime_collector(r);
    const struct record *header = (const struct record *)r->reader->request.at;
    struct cursor in = cursor_over(header, header->size);
    if (header->type == RECORD_SAMPLE)
        on_sample(r, &in);
    else if (header->type == REQUEST_FRAMES)
        output_failed(&c->out, on_frames(&r->incoming, &in));
    else if (header->type == REQUEST_TICK)
        on_tick(r, header->time);
    else if (header->type == REQUEST_REFUSED && header->time >= c->began)
        runtime_lose(r, LOST_FRAMES, 1);
    runtime_reader_pop_request(r->reader);
}

static void free_stacks(struct handed_stacks *h)
{
    vec_free(&h->segments);
    vec_free(&h->frames);
    map_free(&h->latest_by_tid);
}

void requests_free(struct runtime *r)
{
    free_stacks(&r->handed);
    free_stacks(&r->incoming);
}

/* The stacks are dated back to halfway from the last tick, so that samples take the nearest. */
static void tick(struct sampler_job *self, const struct sampler_tick *now)
{
    (void)self;
    ownperf_private_runtime_tick(now->time - now->elapsed / 2);
}

void callback_start(struct provider *self)
{
    struct runtime_api *api = (struct runtime_api *)self;
    if (!api->wake || !ownperf_private_runtime_has_callback() ||
        atomic_exchange(&api->callback_is_claimed, true))
        return;
    api->callback_job.tick = tick;
    api->callback_rate = IDLE_RATE;
    api->callback_error = sampler_add(&api->callback_sampler, &api->callback_job, IDLE_RATE);
    api->callback_is_started = true;
    api->wake(api->wake_context);
}

void callback_set_rate(struct runtime_api *api, uint32_t rate)
{
    rate = rate ?: IDLE_RATE;
    if (!api->callback_is_started || rate == api->callback_rate)
        return;
    if (api->callback_error) {
        int error = -api->callback_error;
        output_failed(&api->provider.collector->out,
                      fail(error, "cannot start a thread: %s", strerror(error)));
        return;
    }
    sampler_withdraw(&api->callback_sampler, &api->callback_job);
    sampler_add(&api->callback_sampler, &api->callback_job, rate);
    api->callback_rate = rate;
}
