/* The timer engine for a process that is running already: the caller, or one that lets us attach.
 * Its half in the program is agent/builtin/, and its records are those of the preloaded sampler. */
#include <fcntl.h>
#include <sys/mman.h>

#include "agent/builtin/sampler.h"
#include "agent/channel/channel.h"
#include "agent/channel/sample.h"
#include "agent/own_thread.h"
#include "base/scope.h"
#include "sources/timer/attachment.h"
#include "sources/timer/engine.h"
#include "sources/wall/paced.h"

/* A thread is not sampled until it is found, and where one has appeared more often follow. */
#define SEARCH_MIN (2 * NS_PER_MS)
#define SEARCH_MAX (50 * NS_PER_MS)
/* How long a program that does not answer can hold the clock back. */
#define HORIZON_PATIENCE (500 * NS_PER_MS)

struct resident_engine {
    struct timer_engine timer;
    struct guest guest;
    struct builtin_memory *memory;
    size_t bytes;

    struct builtin_sampler *resident; /* in the caller */
    struct attachment attachment;
    uint64_t ended_at; /* when the attached program hung up */
    bool end_told;

    uint32_t changes;
    uint64_t search_interval;
};

static uint64_t take_records(struct resident_engine *e, struct collector *c, bool all)
{
    uint64_t now = clock_now(), horizon = e->memory->horizon;
    /* An engine that leads knows the program's code without being told. */
    if (all || horizon > now || e->timer.engine.leader)
        horizon = now;
    else if (!e->resident && now - horizon > HORIZON_PATIENCE)
        horizon = now - HORIZON_PATIENCE;
    uint64_t wait = timer_take_records(&e->timer, c, horizon);
    tasks_look_for_code(&c->tasks);
    return wait;
}

/* Had it exited, the recording would have ended by now. */
static void tell_of_hang_up(struct resident_engine *e, struct collector *c)
{
    e->ended_at = e->ended_at ?: clock_now();
    if (e->end_told || clock_now() - e->ended_at < HORIZON_PATIENCE)
        return;
    e->end_told = true;
    EMIT(&c->out, EVENT_UNSAMPLED,
         .unsampled = {e->guest.pid, 0, "it began another program, or its first thread ended"});
}

static uint64_t drain(struct engine *self, struct collector *c)
{
    struct resident_engine *e = (struct resident_engine *)self;
    if (e->resident)
        ownperf_private_builtin_scan(e->resident);
    else
        attachment_tend(&e->attachment);
    uint64_t wait = take_records(e, c, e->attachment.ended);
    if (e->attachment.ended)
        tell_of_hang_up(e, c);

    uint32_t changes = e->memory->changes;
    uint64_t search = changes == e->changes ? e->search_interval * 3 / 2 : SEARCH_MIN;
    e->changes = changes;
    e->search_interval = search < SEARCH_MAX ? search : SEARCH_MAX;
    return e->search_interval < wait ? e->search_interval : wait;
}

static void start(struct engine *self, struct collector *c)
{
    (void)self, (void)c;
}

static void stop_sampling(struct resident_engine *e)
{
    ownperf_private_builtin_stop(take_ptr(e->resident));
    attachment_close(&e->attachment);
}

static void stop(struct engine *self, struct collector *c)
{
    stop_sampling((struct resident_engine *)self);
    take_records((struct resident_engine *)self, c, true);
}

static void close_engine(struct engine *self)
{
    struct resident_engine *e = (struct resident_engine *)self;
    stop_sampling(e);
    if (e->memory)
        munmap(e->memory, e->bytes);
    vec_free(&e->timer.host.guests);
    vec_free(&e->timer.sources);
    free(e);
}

static void forsake(struct engine *self)
{
    struct resident_engine *e = (struct resident_engine *)self;
    if (e->resident)
        ownperf_private_builtin_close_in_child(e->resident);
}

static void poke(struct engine *self, uint32_t pid, uint32_t tid)
{
    struct resident_engine *e = (struct resident_engine *)self;
    if (e->resident)
        ownperf_private_builtin_interrupt(e->resident, tid);
    else if (pid == e->guest.pid)
        paced_poke_attached(e->attachment.fd, tid);
}

/* Pages are taken only as they are written to. `fd` is -1 for the caller's own memory. */
static int map_memory(struct resident_engine *e, const struct engine_request *request, int fd)
{
    uint32_t ring_bytes = timer_ring_bytes(&request->options);
    uint32_t rings = BUILTIN_RING_SAMPLES + timer_ring_count(request);
    rings = rings < CHANNEL_RINGS_MAX ? rings : CHANNEL_RINGS_MAX;
    e->bytes = builtin_bytes(rings, ring_bytes);
    if (fd >= 0 && !channel_file_may_reach(e->bytes))
        return fail(EFBIG, "cannot share memory with the program: see `ulimit -f`");
    if (fd >= 0 && (ftruncate(fd, (off_t)e->bytes) ||
                    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
        return fail_errno("cannot share memory with the program");
    void *memory = mmap(NULL, e->bytes, PROT_READ | PROT_WRITE,
                        fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return fail_errno("cannot map the sampler's rings");
    /* After a fork the handler would otherwise fault on every page. */
    madvise(e->memory = memory, e->bytes, MADV_DONTFORK);
    madvise(memory, e->bytes, MADV_NOHUGEPAGE);

    e->timer.host.session = &e->memory->control;
    timer_configure(&e->timer, request);
    if (!request->options.stack_bytes)
        e->memory->control.stack_bytes = e->timer.engine.begin.begin.stack_bytes =
            SAMPLE_STACK_WHOLE;
    e->memory->control.rings_max = rings;
    e->memory->control.magic = CHANNEL_MAGIC;
    e->guest.pid = request->pid;
    e->guest.first = &e->memory->segments[BUILTIN_RING_SAMPLES];
    for (; e->guest.ring_count < rings; e->guest.ring_count++)
        e->guest.rings[e->guest.ring_count] =
            builtin_ring(e->memory, e->guest.ring_count, ring_bytes);
    return vec_push(&e->timer.host.guests, &e->guest);
}

static int set_up(struct resident_engine *e, const struct engine_request *request)
{
    if (request->pid == getpid())
        return map_memory(e, request, -1)
                   ?: ownperf_private_builtin_start(e->memory, e->bytes, own_thread_is,
                                                    &e->resident);
    scoped_fd int fd = memfd_create("ownperf-samples", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return fail_errno("cannot share memory with the program");
    return map_memory(e, request, fd) ?: attachment_open(&e->attachment, request->pid, fd, NULL);
}

int resident_engine_open(const struct engine_request *request, struct engine **engine)
{
    struct resident_engine *e = calloc(1, sizeof *e);
    if (!e)
        return fail_memory();
    e->timer.engine = (struct engine){.start = start,
                                      .drain = drain,
                                      .stop = stop,
                                      .close = close_engine,
                                      .forsake = forsake,
                                      .poke = poke};
    e->attachment.fd = -1;
    e->search_interval = SEARCH_MIN;
    int err = set_up(e, request);
    if (err)
        close_engine(&e->timer.engine);
    else
        *engine = &e->timer.engine;
    return err;
}
