#include "sources/pt/capture.h"

#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/scope.h"
#include "os/clock.h"
#include "recording/pt_files.h"
#include "sources/pt/budget.h"
#include "sources/pt/buffer.h"
#include "sources/pt/kernel_copy.h"
#include "sources/pt/pmu.h"

#define CLOCK_INTERVAL (100 * NS_PER_MS)

enum {
    SPARE_DESCRIPTORS = 16
};

struct traced_thread {
    uint32_t pid, tid;
    bool waits_for_room;
    struct pt_buffer buffer; /* open if `trace` is set */
};

struct pt_capture {
    struct pt_pmu pmu;
    struct kernel_copy kernel;
    struct pt_budget budget;
    unsigned shift; /* 0: as fits */
    const struct pt_store *store;
    int epoll;
    bool shared_descriptors, begun, room_was_freed;
    uint32_t last_id;
    uint64_t clock_noted;
    uint64_t stored, disk_limit; /* of trace, in bytes */
    VEC(struct traced_thread) threads;
    struct map place_by_tid; /* counting from 1 */
};

int pt_capture_open(const struct ownperf_recording_options *options, const struct pt_store *store,
                    bool shared_descriptors, struct pt_capture **capture)
{
    struct pt_capture *c = calloc(1, sizeof *c);
    if (!c)
        return fail_memory();
    c->shift = options->kernel_trace_shift;
    c->budget.limit = options->kernel_trace_memory;
    c->store = store;
    c->shared_descriptors = shared_descriptors;
    c->kernel.core = c->kernel.text = -1;
    c->epoll = epoll_create1(EPOLL_CLOEXEC);
    int err = c->epoll < 0 ? fail_errno("cannot capture Intel PT")
                           : pt_pmu_read(&c->pmu) ?: kernel_copy_open(&c->kernel);
    if (err)
        pt_capture_close(take_ptr(c));
    *capture = c;
    return err;
}

int pt_capture_fd(const struct pt_capture *c)
{
    return c->epoll;
}

static void note_clocks(struct pt_capture *c, struct output *out, uint64_t least_interval)
{
    struct calibration_point now = pt_read_clocks();
    if (now.time - c->clock_noted < least_interval)
        return;
    EMIT(out, EVENT_PT_CLOCK, .pt_clock = {now.tick, now.time});
    c->clock_noted = now.time;
}

static void begin(struct pt_capture *c, struct output *out)
{
    c->begun = true;
    c->budget = pt_budget_new(c->budget.limit); /* now that the other rings have their share */
    c->disk_limit = pt_disk_limit(c->store->folder, c->budget.limit);
    c->pmu.facts.pt.memory_bytes = c->budget.limit;
    output_emit(out, &c->pmu.facts);
    note_clocks(c, out, 0);
    output_failed(out,
                  pt_files_create(c->store->folder) ?: kernel_copy_save(&c->kernel, c->store, out));
    note_clocks(c, out, 0);
}

/* Descriptors are given out lowest first, so a high one means that few are left. */
static bool leaves_descriptors(const struct pt_capture *c, int fd)
{
    struct rlimit files = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    return (rlim_t)fd + SPARE_DESCRIPTORS < files.rlim_cur / (c->shared_descriptors ? 2 : 1);
}

/* The limits on memory are shared with other programs, so only trying tells what fits. */
static int open_largest(struct pt_capture *c, struct traced_thread *t, size_t threads)
{
    for (unsigned shift = c->shift ?: pt_budget_shift(&c->budget, threads);; shift--) {
        if (c->budget.used + pt_buffer_cost(shift) > c->budget.limit)
            return -EDQUOT;
        int err = pt_buffer_open(&t->buffer, c->pmu.attr, (pid_t)t->tid, shift);
        if (err == -ENOBUFS)
            c->budget.lockable = c->budget.used + pt_buffer_cost(shift);
        if ((err != -ENOBUFS && err != -ENOMEM) || c->shift ||
            shift == OWNPERF_KERNEL_TRACE_SHIFT_MIN)
            return err;
    }
}

static int start_tracing(struct pt_capture *c, struct output *out, struct traced_thread *t,
                         size_t threads)
{
    struct pt_buffer *b = &t->buffer;
    int err = c->stored >= c->disk_limit ? -EFBIG : open_largest(c, t, threads);
    if (err)
        return err;
    /* By edge, since the event of a thread that has ended stays ready. */
    struct epoll_event wanted = {.events = EPOLLIN | EPOLLET};
    err = !leaves_descriptors(c, b->records.fd)                        ? -EMFILE
          : epoll_ctl(c->epoll, EPOLL_CTL_ADD, b->records.fd, &wanted) ? -errno
                                                                       : pt_buffer_enable(b);
    if (err) {
        pt_buffer_close(b);
        return err;
    }
    b->id = ++c->last_id;
    c->budget.used += pt_buffer_cost(b->shift);
    c->budget.buffers++;
    EMIT(out, EVENT_PT_BUFFER,
         .pt_buffer = {b->id, t->pid, t->tid, b->shift, pt_read_clocks().time});
    return 0;
}

static bool lacks_room(int code)
{
    return code == -EDQUOT || code == -ENOBUFS || code == -ENOMEM || code == -EMFILE ||
           code == -ENFILE;
}

static const char *explain(int code)
{
    switch (-code) {
    case EDQUOT:
        return "the buffer did not fit --kernel-trace-memory";
    case EFBIG:
        return "the trace had reached its limit on disk, which is half of the free space, or 4 GiB "
               "unless --kernel-trace-memory is raised";
    case ENOBUFS:
        return "the buffer did not fit the memlock limit; see `ulimit -l`";
    case ENOMEM:
        return "the kernel had no memory for the buffer";
    case EMFILE:
    case ENFILE:
        return "too few descriptors were left; see `ulimit -n`";
    case ESRCH:
        return "the thread ended before its buffer could open";
    case EBUSY:
        return "another program was using Intel PT or LBR";
    default:
        return "the kernel refused Intel PT for the thread";
    }
}

void pt_capture_add(struct pt_capture *c, struct output *out, uint32_t pid, uint32_t tid,
                    size_t threads)
{
    if (!c->begun)
        begin(c, out);
    pt_capture_remove(c, out, tid);
    if (out->error || output_failed(out, vec_push(&c->threads, (struct traced_thread){pid, tid})) ||
        output_failed(out, map_put(&c->place_by_tid, tid, c->threads.count)))
        return;
    int err = start_tracing(c, out, vec_last(&c->threads), threads);
    vec_last(&c->threads)->waits_for_room = lacks_room(err);
    if (err)
        EMIT(out, EVENT_PT_UNTRACED, .pt_untraced = {pid, tid, explain(err)});
}

static void stop_tracing(struct pt_capture *c, struct output *out, struct traced_thread *t)
{
    if (!t->buffer.trace)
        return;
    pt_buffer_finish(&t->buffer, &(struct pt_sink){c->store, out, &c->stored});
    c->budget.used -= pt_buffer_cost(t->buffer.shift);
    c->budget.buffers--;
    c->room_was_freed = true;
    /* Closing would not do it while a forked child has the descriptor too. */
    epoll_ctl(c->epoll, EPOLL_CTL_DEL, t->buffer.records.fd, NULL);
    pt_buffer_close(&t->buffer);
}

void pt_capture_remove(struct pt_capture *c, struct output *out, uint32_t tid)
{
    size_t place = map_get(&c->place_by_tid, tid);
    if (!place)
        return;
    struct traced_thread *t = &c->threads.at[place - 1];
    stop_tracing(c, out, t);
    *t = c->threads.at[--c->threads.count];
    output_failed(out, map_put(&c->place_by_tid, t->tid, place));
    map_remove(&c->place_by_tid, tid);
}

static void admit_waiting(struct pt_capture *c, struct output *out)
{
    c->room_was_freed = false;
    vec_each (t, &c->threads)
        if (t->waits_for_room &&
            (t->waits_for_room = lacks_room(start_tracing(c, out, t, c->threads.count))))
            return;
}

/* The rest of the recording goes on. */
static void stop_at_disk_limit(struct pt_capture *c, struct output *out)
{
    vec_each (t, &c->threads) {
        if (!t->buffer.trace)
            continue;
        stop_tracing(c, out, t);
        EMIT(out, EVENT_PT_UNTRACED, .pt_untraced = {t->pid, t->tid, explain(-EFBIG)});
    }
}

void pt_capture_drain(struct pt_capture *c, struct output *out)
{
    /* Any poll of an event resets it, that of the epoll descriptor too. So this only empties the
     * list, and the buffers themselves say which have news. */
    struct epoll_event ready[64];
    while (epoll_wait(c->epoll, ready, COUNT_OF(ready), 0) == COUNT_OF(ready))
        continue;

    bool any = false;
    vec_each (t, &c->threads)
        if (t->buffer.trace && pt_buffer_has_news(&t->buffer)) {
            pt_buffer_drain(&t->buffer, &(struct pt_sink){c->store, out, &c->stored});
            any = true;
        }
    if (any)
        note_clocks(c, out, CLOCK_INTERVAL);
    if (c->stored >= c->disk_limit)
        stop_at_disk_limit(c, out);
    else if (c->room_was_freed)
        admit_waiting(c, out);
}

void pt_capture_stop(struct pt_capture *c, struct output *out)
{
    vec_each (t, &c->threads)
        stop_tracing(c, out, t);
    if (!c->begun || out->error)
        return;
    note_clocks(c, out, 0);
    output_failed(out, kernel_copy_finish(&c->kernel, c->store, out));
}

void pt_capture_close(struct pt_capture *c)
{
    if (!c)
        return;
    vec_each (t, &c->threads)
        if (t->buffer.trace)
            pt_buffer_close(&t->buffer);
    kernel_copy_close(&c->kernel);
    scope_close(&c->epoll);
    vec_free(&c->threads);
    map_free(&c->place_by_tid);
    free(c);
}
