/* The source that records who woke whom, from the scheduler's tracepoint. That takes privilege, and
 * without it the source declines.
 *
 * Its events follow the target's threads alone, so they see the wake-ups that happen while one of
 * those runs, in its own code or in an interrupt. Some kernels also hand a wake-up to the events of
 * the thread that is woken, so it may come twice, or from a stranger. Only the first for each wait
 * of one of the target's threads is kept, and only the target's threads are named as wakers.
 *
 * It is wanted with both tracepoints and waits, for a command or running processes, unless threads
 * are chosen. An interrupt is never put down to the thread that it interrupted. The recording ends
 * a moment later for it, once the kernel has released the tracepoint. */
#include <stdio.h>

#include "base/scope.h"
#include "os/perf_access.h"
#include "os/sys.h"
#include "sources/perf_events.h"
#include "sources/tracefs_mount.h"

/* Unlike sched_wakeup, it always fires where the waker runs. */
#define TRACEPOINT "sched/sched_waking"

enum {
    RING_BYTES = 512 << 10, /* some 7,000 records */
    /* Every tracepoint's data begins with a u16 type and a u8 of flags. These three flags say that
     * a hard, a soft or a non-maskable interrupt was being served. */
    FLAGS_OFFSET = 2,
    IN_INTERRUPT = 0x08 | 0x10 | 0x40,
};

struct wakeup_ring {
    struct record_queue queue;
    struct wakeup_source *source;
    struct perf_ring *ring;
};

struct wakeup_source {
    struct source source;
    struct perf_event_attr attr;
    size_t tid_offset; /* of the woken thread's, in the tracepoint's data */
    struct perf_rings rings;
    VEC(struct wakeup_ring) queues;
    struct map blocked_since; /* by thread, until its wake-up */
};

/* Wake-ups explain spans' waits. A thread that the options leave in peace must not pay for them. */
static bool is_wanted(const struct recording_request *request)
{
    enum target_kind kind = request->target.kind;
    return request->engine == ENGINE_PERF && request->writes && request->options.tracepoints &&
           request->options.flags & OWNPERF_RECORDING_WALL && !request->options.threads &&
           (kind == TARGET_COMMAND || kind == TARGET_PROCESSES);
}

static void on_waking(struct wakeup_source *w, struct collector *c, struct cursor *in)
{
    struct record_id running = {0};
    cursor_copy(in, &running, offsetof(struct record_id, id));
    uint32_t size = cursor_read(in, uint32_t), tid;
    const uint8_t *data = cursor_take(in, size);
    if (in->overrun || size < w->tid_offset + sizeof tid)
        return;
    memcpy(&tid, data + w->tid_offset, sizeof tid);

    uint64_t since = map_get(&w->blocked_since, tid);
    struct thread *woken = tasks_find_thread(&c->tasks, tid);
    if (!since || !woken)
        return;
    map_remove(&w->blocked_since, tid);

    bool by_interrupt = data[FLAGS_OFFSET] & IN_INTERRUPT;
    struct thread *waker = by_interrupt ? NULL : tasks_find_thread(&c->tasks, running.tid);
    if (waker && tasks_is_ours(waker))
        waker = NULL;
    if (waker)
        tasks_announce(&c->tasks, waker);
    tasks_announce(&c->tasks, woken);
    EMIT(&c->out, EVENT_WAKEUP,
         .wakeup = {tid, waker ? waker->tid : 0, by_interrupt, c->out.time - since});
}

static uint64_t take(struct record_queue *queue, struct collector *c)
{
    struct wakeup_ring *r = (struct wakeup_ring *)queue;
    size_t size = perf_ring_header(r->ring)->size;
    struct cursor in = cursor_over(perf_ring_record(r->ring, size, r->source->rings.scratch), size);
    struct perf_event_header header = cursor_read(&in, struct perf_event_header);
    if (header.type == PERF_RECORD_SAMPLE) {
        on_waking(r->source, c, &in);
    } else if (header.type == PERF_RECORD_LOST) {
        cursor_take(&in, sizeof(uint64_t));
        EMIT(
            &c->out, EVENT_LOST,
            .lost = {"the ring of wake-ups was full", cursor_read(&in, uint64_t), LOSS_OF_DETAILS});
    }
    perf_ring_consume(r->ring, size);
    return perf_ring_next_time(r->ring);
}

static int read_tracepoint(struct wakeup_source *w, uint64_t *id)
{
    scoped(tracefs_mount_close) struct tracefs_mount mount = {0};
    char path[512], format[2048];
    int err = tracefs_mount_open(&mount, TRACEPOINT, id);
    if (err)
        return err;
    snprintf(path, sizeof path, "%s/events/" TRACEPOINT "/format", mount.path);
    ssize_t size = sys_read_file(path, format, sizeof format);
    if (size < 0)
        return (int)size;

    static const char before_offset[] = "pid_t pid;\toffset:";
    const char *field = strstr(format, before_offset);
    w->tid_offset = field ? strtoul(field + strlen(before_offset), NULL, 10) : 0;
    return w->tid_offset > FLAGS_OFFSET ? 0 : -ENOTSUP;
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct wakeup_source *w = (struct wakeup_source *)self;
    uint64_t id = 0;
    int err = perf_probe(true);
    if (!err)
        err = read_tracepoint(w, &id);
    if (!err)
        err = perf_rings_open(&w->rings, &self->request->cpus, RING_BYTES, RING_BYTES / 4, true);
    if (err)
        return SOURCE_DECLINES;

    w->attr = perf_attr_for(&self->request->target, PERF_TYPE_TRACEPOINT, id);
    w->attr.exclude_kernel = 0;
    w->attr.sample_id_all = 1;
    w->attr.sample_period = 1;
    w->attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_RAW;
    vec_each (ring, &w->rings) {
        ring->lacks_ids = true;
        if (vec_push(&w->queues, (struct wakeup_ring){{take}, w, ring}))
            return fail_memory();
    }
    return perf_wake_on_rings(self, &w->rings);
}

/* The recording is worth having without wake-ups, so a refusal here costs the thread nothing else.
 */
static int attach_thread(struct source *self, pid_t tid)
{
    struct wakeup_source *w = (struct wakeup_source *)self;
    perf_rings_feed(&w->rings, &w->attr, tid, &self->events);
    return 0;
}

static void gather(struct source *self, struct collector *c)
{
    (void)c;
    vec_each (r, &((struct wakeup_source *)self)->queues) {
        r->ring->head = perf_ring_head(r->ring);
        source_offer(self, &r->queue, perf_ring_next_time(r->ring));
    }
}

static void switched(struct source *self, struct collector *c, struct thread *thread, int cpu,
                     enum run_state state)
{
    (void)cpu;
    struct map *blocked_since = &((struct wakeup_source *)self)->blocked_since;
    if (state != RUN_BLOCKED)
        map_remove(blocked_since, thread->tid);
    else if (!map_get(blocked_since, thread->tid))
        output_failed(&c->out, map_put(blocked_since, thread->tid, c->out.time));
}

static void thread_ended(struct source *self, struct collector *c, struct thread *thread, int cpu)
{
    switched(self, c, thread, cpu, RUN_ENDED);
}

static void records_lost(struct source *self, struct collector *c)
{
    (void)c;
    map_clear(&((struct wakeup_source *)self)->blocked_since);
}

static void close_source(struct source *self)
{
    struct wakeup_source *w = (struct wakeup_source *)self;
    perf_rings_close(&w->rings);
    vec_free(&w->queues);
    map_free(&w->blocked_since);
}

static void close_in_child(struct source *self)
{
    perf_rings_close_in_child(&((struct wakeup_source *)self)->rings);
}

const struct source_type wakeup_source = {
    .size = sizeof(struct wakeup_source),
    .is_wanted = is_wanted,
    .open = open_source,
    .attach_thread = attach_thread,
    .gather = gather,
    .thread_ended = thread_ended,
    .switched = switched,
    .records_lost = records_lost,
    .close = close_source,
    .close_in_child = close_in_child,
};
