/* The timer engine for processes that are running already: the caller, or those that let us attach.
 * Its half in the program is agent/builtin/. That intercepts no calls, so before each pass it is
 * asked to scan for new threads and libraries. */
#include "sources/timer/builtin.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "agent/channel/channel.h"
#include "agent/own_thread.h"
#include "base/scope.h"

/* A thread or process is not sampled until it is found, and where one has appeared more often
 * follow. Each scan wakes every member, so many members are scanned less often. */
#define SCAN_INTERVAL_MIN (2 * NS_PER_MS)
#define SCAN_INTERVAL_MAX (50 * NS_PER_MS)
#define SCAN_INTERVAL_PER_MEMBER NS_PER_MS
/* How long a program that does not answer can hold the horizon back. */
#define HORIZON_PATIENCE (500 * NS_PER_MS)

/* Members */

int member_add(struct builtin_source *s, uint32_t pid)
{
    struct member *m = malloc(sizeof *m);
    if (!m || vec_push(&s->members, m)) {
        free(m);
        return fail_memory();
    }
    *m = (struct member){pid, .attachment.fd = -1};
    return 0;
}

static int add_reader(struct builtin_source *s, struct member *m, uint32_t rings,
                      uint32_t ring_bytes)
{
    scoped_free struct channel_reader *reader = calloc(1, sizeof *reader);
    if (!reader || vec_push(&s->timer.folder.readers, reader))
        return fail_memory();
    reader->pid = m->pid;
    reader->first = &m->memory->segments[BUILTIN_RING_SAMPLES];
    reader->ring_count = rings;
    for (uint32_t i = 0; i < rings; i++)
        reader->rings[i] = builtin_ring(m->memory, i, ring_bytes);
    m->reader = take_ptr(reader);
    return 0;
}

/* Pages are taken only as they are written to. `fd` is -1 for the caller's own memory. */
static int map_memory(struct builtin_source *s, struct member *m, int fd)
{
    const struct recording_request *request = s->timer.source.request;
    uint32_t ring_bytes = timer_ring_bytes(&request->options);
    uint32_t rings = MIN(BUILTIN_RING_SAMPLES + timer_ring_count(request), CHANNEL_RINGS_MAX);
    m->bytes = builtin_bytes(rings, ring_bytes);
    if (fd >= 0 && !channel_file_may_reach(m->bytes))
        return fail(EFBIG, "cannot share memory with the program: see `ulimit -f`");
    if (fd >= 0 && (ftruncate(fd, (off_t)m->bytes) ||
                    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
        return fail_errno("cannot share memory with the program");
    void *memory = mmap(NULL, m->bytes, PROT_READ | PROT_WRITE,
                        fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return fail_errno("cannot map the sampler's rings");
    m->memory = memory;
    /* After a fork the handler would otherwise fault on every page. */
    madvise(memory, m->bytes, MADV_DONTFORK);
    madvise(memory, m->bytes, MADV_NOHUGEPAGE);

    s->timer.folder.control = &m->memory->control;
    timer_configure(&s->timer);
    s->timer.folder.control = NULL; /* each member has its own */
    m->memory->control.rings_max = rings;
    m->memory->control.magic = CHANNEL_MAGIC;
    m->memory->horizon = clock_now();
    return add_reader(s, m, rings, ring_bytes);
}

static int start_in_caller(struct builtin_source *s, struct member *m)
{
    int err = map_memory(s, m, -1);
    return err ?: ownperf_private_builtin_start(m->memory, m->bytes, own_thread_is, &m->sampler);
}

static int offer_memory(struct builtin_source *s, struct member *m)
{
    scoped_fd int fd = memfd_create("ownperf-samples", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return fail_errno("cannot share memory with the program");
    int err = map_memory(s, m, fd);
    return err ?: attachment_ask(&m->attachment, fd, NULL);
}

static int start_in_other(struct builtin_source *s, struct member *m, int milliseconds)
{
    if (m->state == MEMBER_UNREACHED) {
        int err = attachment_connect(&m->attachment, (pid_t)m->pid);
        if (err)
            return err;
        m->state = MEMBER_CONNECTED;
    }
    if (m->state == MEMBER_CONNECTED) {
        int err = attachment_take_reply(&m->attachment, milliseconds);
        if (!err)
            err = offer_memory(s, m);
        if (err)
            return err;
        m->state = MEMBER_ASKED;
    }
    return attachment_take_reply(&m->attachment, milliseconds);
}

int member_reach(struct builtin_source *s, struct member *m, int milliseconds)
{
    bool is_caller = m->pid == (uint32_t)getpid();
    int err = is_caller ? start_in_caller(s, m) : start_in_other(s, m, milliseconds);
    if (!err) {
        m->state = MEMBER_SAMPLED;
        pthread_mutex_lock(&s->lock);
        err = map_put(&s->sampled, m->pid, (uintptr_t)m);
        pthread_mutex_unlock(&s->lock);
    }
    if (err && err != -ETIMEDOUT)
        member_release(s, m);
    return err && !is_caller ? attachment_explain((pid_t)m->pid, err) : err;
}

static void stop_sampling(struct builtin_source *s, struct member *m)
{
    pthread_mutex_lock(&s->lock);
    map_remove(&s->sampled, m->pid);
    pthread_mutex_unlock(&s->lock);
    ownperf_private_builtin_stop(take_ptr(m->sampler));
    /* One that has yet to answer has nothing to stop, and may not answer this either. */
    if (m->state == MEMBER_SAMPLED)
        attachment_close(&m->attachment);
    else
        attachment_abandon(&m->attachment);
}

void member_release(struct builtin_source *s, struct member *m)
{
    struct channel_folder *folder = &s->timer.folder;
    stop_sampling(s, m);
    for (size_t i = folder->readers.count; i--;)
        if (folder->readers.at[i] == m->reader)
            folder->readers.at[i] = folder->readers.at[--folder->readers.count];
    free(take_ptr(m->reader));
    if (m->memory)
        munmap(take_ptr(m->memory), m->bytes);
    m->state = MEMBER_UNREACHED;
    m->hung_up_at = m->changes = 0;
}

void member_remove(struct builtin_source *s, size_t index)
{
    member_release(s, s->members.at[index]);
    free(s->members.at[index]);
    s->members.at[index] = s->members.at[--s->members.count];
}

/* Passes */

static void begin_pass(struct source *self, struct collector *c)
{
    (void)c;
    vec_each (each, &((struct builtin_source *)self)->members) {
        struct member *m = *each;
        if (m->sampler)
            ownperf_private_builtin_scan(m->sampler);
        else if (m->state == MEMBER_SAMPLED && !self->set->is_stopping)
            attachment_request_scan(&m->attachment);
        if (m->attachment.ended && !m->hung_up_at)
            m->hung_up_at = clock_now();
    }
}

/* Samples after a member's last scan may lie in code that it has yet to report, so they wait.
 * Beside the perf engine the code is known anyway. */
static void gather(struct source *self, struct collector *c)
{
    struct builtin_source *s = (struct builtin_source *)self;
    struct source_set *set = self->set;
    const uint64_t wanted = set->horizon;
    vec_each (each, &s->members) {
        const struct member *m = *each;
        if (!m->memory || m->hung_up_at || set->is_stopping || s->timer.is_secondary)
            continue;
        uint64_t scanned = m->memory->horizon;
        bool is_overdue = !m->sampler && scanned < wanted && wanted - scanned > HORIZON_PATIENCE;
        set->horizon = MIN(set->horizon, is_overdue ? wanted - HORIZON_PATIENCE : scanned);
    }
    timer_gather(self, c);
}

/* Beside the perf engine, that follows the processes. */
static bool follows_descendants(const struct builtin_source *s)
{
    return s->timer.source.request->target.kind == TARGET_PROCESSES && !s->timer.is_secondary;
}

static uint64_t end_pass(struct source *self, struct collector *c)
{
    struct builtin_source *s = (struct builtin_source *)self;
    uint64_t wait = timer_end_pass(self, c);
    tasks_look_for_code(&c->tasks);

    bool has_changed = follows_descendants(s) && descendants_follow(s, c);
    vec_each (each, &s->members) {
        struct member *m = *each;
        uint32_t changes = m->memory ? m->memory->changes : 0;
        has_changed |= changes != m->changes;
        m->changes = changes;
    }
    uint64_t least = MAX(SCAN_INTERVAL_MIN, s->sampled.count * SCAN_INTERVAL_PER_MEMBER);
    s->scan_interval = MIN(has_changed ? least : s->scan_interval * 3 / 2, SCAN_INTERVAL_MAX);
    return MIN(s->scan_interval, wait);
}

static void request_sample(struct source *self, uint32_t pid, uint32_t tid)
{
    struct builtin_source *s = (struct builtin_source *)self;
    pthread_mutex_lock(&s->lock);
    const struct member *m = (const struct member *)map_get(&s->sampled, pid);
    if (m && m->sampler)
        ownperf_private_builtin_interrupt(m->sampler, tid);
    else if (m)
        attachment_request_sample(&m->attachment, tid);
    pthread_mutex_unlock(&s->lock);
}

/* Opening and closing */

static bool is_wanted(const struct recording_request *request)
{
    const struct target *target = &request->target;
    return target_was_running(target) && target->roots.count && timer_is_wanted(request);
}

/* Of many roots, some may not let us in. This fails only if none does, as the first did. */
static int reach_roots(struct builtin_source *s)
{
    struct source_set *set = s->timer.source.set;
    struct output first_failure = {0};
    vec_each (pid, &set->request->target.roots) {
        int err = member_add(s, *pid);
        if (err)
            return err;
        struct member *m = *vec_last(&s->members);
        err = member_reach(s, m, ATTACHMENT_ANSWER_MS);
        if (err == -ENOMEM)
            return err;
        if (!output_failed(&first_failure, err))
            continue;
        member_release(s, m);
        if (!s->timer.is_secondary && !proc_has_ended(*pid) && vec_push(&set->unreached, *pid))
            return fail_memory();
    }
    if (!s->sampled.count)
        return fail(-first_failure.error, "%s", first_failure.message);
    return 0;
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct builtin_source *s = (struct builtin_source *)self;
    pthread_mutex_init(&s->lock, NULL);
    s->timer.is_secondary = self->request->engine != ENGINE_TIMER;
    s->scan_interval = SCAN_INTERVAL_MIN;
    int err = reach_roots(s);
    if (!err && follows_descendants(s))
        descendants_start(s);
    return timer_finish_opening(&s->timer, err);
}

static void halt(struct source *self)
{
    struct builtin_source *s = (struct builtin_source *)self;
    pthread_mutex_lock(&s->lock);
    map_clear(&s->sampled);
    pthread_mutex_unlock(&s->lock);
    vec_each (m, &s->members)
        ownperf_private_builtin_stop(take_ptr((*m)->sampler));
}

static void disable(struct source *self)
{
    struct builtin_source *s = (struct builtin_source *)self;
    vec_each (m, &s->members)
        stop_sampling(s, *m);
}

static void close_source(struct source *self)
{
    struct builtin_source *s = (struct builtin_source *)self;
    while (s->members.count)
        member_remove(s, s->members.count - 1);
    lockstep_end_watch(&s->timer.lockstep);
    vec_free(&s->members);
    map_free(&s->sampled);
    pthread_mutex_destroy(&s->lock);
    vec_free(&s->timer.folder.readers);
    vec_free(&s->timer.queues);
}

static void close_in_child(struct source *self)
{
    struct builtin_source *s = (struct builtin_source *)self;
    lockstep_end_watch(&s->timer.lockstep);
    vec_each (m, &s->members)
        if ((*m)->sampler)
            ownperf_private_builtin_close_in_child((*m)->sampler);
}

const struct source_type builtin_timer_source = {
    .size = sizeof(struct builtin_source),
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
