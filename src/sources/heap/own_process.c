/* Reading the messages about the recording's own heap: see own_host.h. */
#include "base/scope.h"
#include "sources/heap/own_host.h"
#include "sources/heap/source.h"

#define PASS_INTERVAL_MIN NS_PER_MS
#define PASS_INTERVAL_MAX (20 * NS_PER_MS)

/* One of the rings, and its oldest record. */
struct own_queue {
    struct record_queue queue;
    struct source_set *set;
    const struct channel_ring *ring;
    struct record header;
    const void *record;
    bool was_busy; /* when this pass began */
};

static uint64_t advance(struct own_queue *q)
{
    bool has_record = ring_peek(&q->ring->ring, &q->header, &q->record) == RING_RECORD;
    return has_record ? q->header.time : NEVER;
}

static uint64_t take(struct record_queue *queue, struct collector *c)
{
    struct own_queue *q = (struct own_queue *)queue;
    const struct recording_request *request = q->set->request;
    struct process *process = tasks_process(&c->tasks, request->target.roots.at[0]);
    if (process)
        extensions_take(q->set, process, q->record, q->header.size, request->engine != ENGINE_PERF);
    ring_consume(&q->ring->ring, &q->header);
    return advance(q);
}

int own_heap_open(struct heap_source *s)
{
    const struct channel *channel;
    if (!s->source.request->options.rate)
        return fail(EINVAL, "a recording of the program's own heap needs a rate too");
    scoped_free struct own_queue *queues = calloc(OWN_HOST_RINGS, sizeof *queues);
    int err = queues ? own_host_open(&channel) : fail_memory();
    if (err)
        return err;
    for (size_t i = 0; i < OWN_HOST_RINGS; i++)
        queues[i] = (struct own_queue){{take}, s->source.set, .ring = &channel->rings[i]};
    s->own = take_ptr(queues);
    return 0;
}

void own_heap_gather(struct heap_source *s)
{
    struct source *self = &s->source;
    extensions_count_drops(self->set, self->request->target.roots.at[0], s->own->ring->segment);
    for (struct own_queue *q = s->own; q < s->own + OWN_HOST_RINGS; q++) {
        q->was_busy = ring_used(&q->ring->ring) > q->ring->ring.size / 16;
        source_offer(self, &q->queue, advance(q));
    }
}

uint64_t own_heap_end_pass(struct heap_source *s)
{
    for (size_t i = 0; i < OWN_HOST_RINGS; i++)
        if (s->own[i].was_busy)
            return PASS_INTERVAL_MIN;
    return PASS_INTERVAL_MAX;
}
