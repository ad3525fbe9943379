/* The timer engine for a process that is running already: the caller, or one that lets us attach.
 * Its half in the program is agent/builtin/. That intercepts no calls, so before each pass it is
 * asked to scan for new threads and libraries. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "agent/builtin/sampler.h"
#include "agent/channel/channel.h"
#include "agent/own_thread.h"
#include "base/scope.h"
#include "sources/attachment.h"
#include "sources/timer/source.h"

/* A thread is not sampled until it is found, and where one has appeared more often follow. */
#define SCAN_INTERVAL_MIN (2 * NS_PER_MS)
#define SCAN_INTERVAL_MAX (50 * NS_PER_MS)
/* How long a program that does not answer can hold the horizon back. */
#define HORIZON_PATIENCE (500 * NS_PER_MS)

struct builtin_source {
    struct timer_source timer;
    struct channel_reader reader;
    struct builtin_memory *memory;
    size_t bytes;

    /* The first is for the caller, and the second for another process. */
    struct builtin_sampler *sampler;
    struct attachment attachment;
    uint64_t hung_up_at; /* when that process did */
    bool is_hang_up_reported;

    uint32_t changes; /* that the scans have found */
    uint64_t scan_interval;
};

static void begin_pass(struct source *self, struct collector *c)
{
    (void)c;
    struct builtin_source *s = (struct builtin_source *)self;
    if (s->sampler)
        ownperf_private_builtin_scan(s->sampler);
    else if (!self->set->is_stopping)
        attachment_request_scan(&s->attachment);
}

/* Samples after the last scan may lie in code that it has yet to report, so they wait. Beside
 * the perf engine the code is known anyway. */
static void gather(struct source *self, struct collector *c)
{
    struct builtin_source *s = (struct builtin_source *)self;
    struct source_set *set = self->set;
    uint64_t scanned = s->memory->horizon;
    if (scanned < set->horizon && !set->is_stopping && !s->attachment.ended &&
        !s->timer.is_secondary) {
        bool is_overdue = !s->sampler && set->horizon - scanned > HORIZON_PATIENCE;
        set->horizon = is_overdue ? set->horizon - HORIZON_PATIENCE : scanned;
    }
    timer_gather(self, c);
}

/* Had it exited, the recording would have ended by now. */
static void report_hang_up(struct builtin_source *s, struct collector *c)
{
    s->hung_up_at = s->hung_up_at ?: clock_now();
    if (s->is_hang_up_reported || clock_now() - s->hung_up_at < HORIZON_PATIENCE)
        return;
    s->is_hang_up_reported = true;
    EMIT(&c->out, EVENT_UNSAMPLED,
         .unsampled = {s->reader.pid, 0, "it began another program, or its first thread ended"});
}

static uint64_t end_pass(struct source *self, struct collector *c)
{
    struct builtin_source *s = (struct builtin_source *)self;
    uint64_t wait = timer_end_pass(self, c);
    tasks_look_for_code(&c->tasks);
    if (s->attachment.ended && !self->set->is_stopping)
        report_hang_up(s, c);

    uint32_t changes = s->memory->changes;
    uint64_t interval = changes == s->changes ? s->scan_interval * 3 / 2 : SCAN_INTERVAL_MIN;
    s->changes = changes;
    s->scan_interval = MIN(interval, SCAN_INTERVAL_MAX);
    return MIN(s->scan_interval, wait);
}

static void request_sample(struct source *self, uint32_t pid, uint32_t tid)
{
    struct builtin_source *s = (struct builtin_source *)self;
    if (s->sampler)
        ownperf_private_builtin_interrupt(s->sampler, tid);
    else if (pid == s->reader.pid)
        attachment_request_sample(&s->attachment, tid);
}

static bool is_wanted(const struct recording_request *request)
{
    return target_was_running(&request->target) && timer_is_wanted(request);
}

/* Pages are taken only as they are written to. `fd` is -1 for the caller's own memory. */
static int map_memory(struct builtin_source *s, int fd)
{
    const struct recording_request *request = s->timer.source.request;
    uint32_t ring_bytes = timer_ring_bytes(&request->options);
    uint32_t rings = MIN(BUILTIN_RING_SAMPLES + timer_ring_count(request), CHANNEL_RINGS_MAX);
    s->bytes = builtin_bytes(rings, ring_bytes);
    if (fd >= 0 && !channel_file_may_reach(s->bytes))
        return fail(EFBIG, "cannot share memory with the program: see `ulimit -f`");
    if (fd >= 0 && (ftruncate(fd, (off_t)s->bytes) ||
                    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
        return fail_errno("cannot share memory with the program");
    void *memory = mmap(NULL, s->bytes, PROT_READ | PROT_WRITE,
                        fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return fail_errno("cannot map the sampler's rings");
    s->memory = memory;
    /* After a fork the handler would otherwise fault on every page. */
    madvise(memory, s->bytes, MADV_DONTFORK);
    madvise(memory, s->bytes, MADV_NOHUGEPAGE);

    s->timer.folder.control = &s->memory->control;
    timer_configure(&s->timer);
    s->memory->control.rings_max = rings;
    s->memory->control.magic = CHANNEL_MAGIC;
    s->reader.pid = s->timer.source.pid;
    s->reader.first = &s->memory->segments[BUILTIN_RING_SAMPLES];
    s->reader.ring_count = rings;
    for (uint32_t i = 0; i < rings; i++)
        s->reader.rings[i] = builtin_ring(s->memory, i, ring_bytes);
    return vec_push(&s->timer.folder.readers, &s->reader);
}

static int start_in_caller(struct builtin_source *s)
{
    int err = map_memory(s, -1);
    return err ?: ownperf_private_builtin_start(s->memory, s->bytes, own_thread_is, &s->sampler);
}

static int start_in_other(struct builtin_source *s)
{
    scoped_fd int fd = memfd_create("ownperf-samples", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return fail_errno("cannot share memory with the program");
    int err = map_memory(s, fd);
    return err ?: attachment_open(&s->attachment, s->timer.source.pid, fd, NULL);
}

/* Fails with -ECONNREFUSED for a process that does not run with OWNPERF_ATTACH=1. */
static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct builtin_source *s = (struct builtin_source *)self;
    s->timer.is_secondary = self->request->engine != ENGINE_TIMER;
    s->attachment.fd = -1;
    s->scan_interval = SCAN_INTERVAL_MIN;
    int err = self->pid == getpid() ? start_in_caller(s) : start_in_other(s);
    return timer_finish_opening(&s->timer, err);
}

static void halt(struct source *self)
{
    ownperf_private_builtin_stop(take_ptr(((struct builtin_source *)self)->sampler));
}

static void disable(struct source *self)
{
    halt(self);
    attachment_close(&((struct builtin_source *)self)->attachment);
}

static void close_source(struct source *self)
{
    struct builtin_source *s = (struct builtin_source *)self;
    disable(self);
    if (s->memory)
        munmap(s->memory, s->bytes);
    vec_free(&s->timer.folder.readers);
    vec_free(&s->timer.queues);
}

static void close_in_child(struct source *self)
{
    struct builtin_source *s = (struct builtin_source *)self;
    if (s->sampler)
        ownperf_private_builtin_close_in_child(s->sampler);
}

const struct source_type builtin_timer_source = {
    .size = sizeof(struct builtin_source),
    .per_root = true,
    .is_wanted = is_wanted,
    .open = open_source,
    .begin_pass = begin_pass,
    .gather = gather,
    .end_pass = end_pass,
    .request_sample = request_sample,
    .disable = disable,
    .halt = halt,
    .close = close_source,
    .close_in_child = close_in_child,
};
