/* Giving each tracing thread a ring.
 *
 * A thread's first event may be in a signal handler, so this makes only system calls, under a lock
 * that is only ever held with signals blocked. Nothing runs when a thread exits: a new thread asks
 * the kernel which owners have ended. A ring stays mapped for as long as its owner lives.
 *
 * A ring takes a 16th more than its size, for signal handlers that interrupt an event. A thread
 * that jumps out of such a handler goes on in that smaller buffer. When memory is short a thread
 * gets a smaller ring, and with none its events are dropped and counted, as is an event that is
 * larger than a chunk. There can be 4,096 rings of threads that began tracing after a change of
 * user or root. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "agent/channel/channel.h"
#include "agent/trace/tracer.h"

enum {
    RINGS_MAX = 8192
};

static struct mapping {
    struct ring_file *file; /* NULL: unused */
    size_t bytes;
    pid_t owner;
} mappings[RINGS_MAX];
static size_t mapping_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__thread struct ownperf_inline_ring *ownperf_inline_own_ring
    __attribute__((tls_model("initial-exec")));

#define EACH_MAPPING(m)                                                          \
    for (struct mapping * (m) = mappings; (m) < mappings + mapping_count; (m)++) \
        if ((m)->file)

struct rings_guard rings_lock(void)
{
    struct rings_guard guard = {.error = errno};
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &guard.mask);
    guard.cancellation = cancellation_defer();
    pthread_mutex_lock(&lock);
    return guard;
}

void rings_unlock(const struct rings_guard *guard)
{
    pthread_mutex_unlock(&lock);
    cancellation_restore(&guard->cancellation);
    pthread_sigmask(SIG_SETMASK, &guard->mask, NULL);
    errno = guard->error;
}

void rings_close_all(void)
{
    EACH_MAPPING (m)
        ring_file_close(m->file);
}

static void unmap(struct mapping *m)
{
    munmap(take_ptr(m->file), m->bytes);
}

static bool is_own(const struct mapping *m)
{
    return (void *)m->file == ownperf_inline_own_ring;
}

/* The fork may have come from a handler that interrupted an event. So the thread's own ring is
 * replaced by private zeros, in which that event can finish. */
void rings_forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    /* A parent outside the PID namespace has no ID here. */
    tracer.pid_is_foreign |= tracer.control && getppid() == 0;
    EACH_MAPPING (m) {
        m->owner = gettid();
        if (is_own(m) &&
            mmap(m->file, m->bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED)
            continue;
        if (is_own(m))
            ownperf_inline_own_ring = NULL;
        unmap(m);
    }
}

/* A ring whose owner has ended, with at most this many chunks unread. */
static struct mapping *find_abandoned(unsigned most_full)
{
    pid_t pid = getpid(), tid = gettid();
    EACH_MAPPING (m) {
        bool current = m->file->generation == tracer.generation;
        if (is_own(m) || (current && chunks_full(&m->file->lanes[0]) > most_full))
            continue;
        /* A current ring under our own ID is from an earlier thread that had it. */
        bool has_ended = current && m->owner == tid;
        if (!has_ended && (tgkill(pid, m->owner, 0) == 0 || errno != ESRCH))
            continue;
        if (current)
            return m;
        unmap(m);
    }
    return NULL;
}

/* The thread's ring from an earlier recording if that has room, and else an unused entry. */
static struct mapping *find_place(size_t bytes)
{
    EACH_MAPPING (m)
        if (is_own(m) && m->bytes >= bytes)
            return m;
    for (size_t i = 0; i < mapping_count; i++)
        if (!mappings[i].file)
            return &mappings[i];
    return mapping_count < RINGS_MAX ? &mappings[mapping_count++] : NULL;
}

/* Take every page fault now. It writes, since on some CPUs even a populated page faults when it is
 * first dirtied. */
static void touch(void *memory, size_t bytes)
{
    for (size_t at = 0, page = getpagesize(); at < bytes; at += page)
        __atomic_fetch_or((char *)memory + at, 0, __ATOMIC_RELAXED);
}

/* With the space reserved, a full file system cannot fault the program. NULL and errno on failure.
 */
static void *map_new_file(void *address, size_t bytes)
{
    char name[16];
    if (!channel_file_may_reach(bytes)) {
        errno = EFBIG;
        return NULL;
    }
    ring_file_name(name, tracer.control->rings++);
    scoped_fd int fd = tracer_open_file(name, O_CREAT);
    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) ||
        TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, (off_t)bytes)))
        return NULL;
    void *file = mmap(address, bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_POPULATE | (address ? MAP_FIXED : 0), fd, 0);
    return file == MAP_FAILED ? NULL : file;
}

static bool can_open_files(void)
{
    scoped_fd int fd = tracer_open_file(TRACE_FILE, 0);
    return fd >= 0;
}

static bool take_from_budget(size_t bytes, uint32_t share)
{
    uint64_t left = tracer.control->memory_left;
    while (left / share >= bytes)
        if (atomic_compare_exchange_weak(&tracer.control->memory_left, &left, left - bytes))
            return true;
    return false;
}

static int make_ring(uint32_t ring_bytes, uint32_t share, struct mapping **made)
{
    struct trace_control *control = tracer.control;
    size_t bytes = ring_file_bytes(ring_bytes);
    struct mapping *m = find_place(bytes);
    if (!m || !take_from_budget(bytes, share))
        return EDQUOT;

    uint32_t slot;
    bool is_pooled = !can_open_files();
    void *file = is_pooled ? sparse_slot(m->file, bytes, &slot) : map_new_file(m->file, bytes);
    if (!file) {
        control->memory_left += bytes;
        return errno;
    }
    touch(file, bytes);
    if (!m->file)
        m->bytes = bytes;
    OWNPERF_BARRIER(); /* for a fork by another thread */
    m->file = file;

    for (int lane = 0; lane < LANES; lane++)
        m->file->lanes[lane].layout = lane_layout(ring_bytes, lane);
    m->file->ring_bytes = ring_bytes;
    m->file->pid = getpid();
    m->file->generation = tracer.generation;
    m->file->pid_is_foreign = tracer.pid_is_foreign;
    m->file->magic = TRACE_MAGIC;
    if (is_pooled) {
        control->slots[slot] = SLOT_READY;
        control->slots_made_ready++;
    }
    *made = m;
    return 0;
}

/* A smaller ring is better than none. */
static int make_largest_ring(struct mapping **made)
{
    for (uint32_t bytes = tracer.control->ring_bytes;;) {
        int error = make_ring(bytes, bytes > TRACE_RING_MIN ? tracer.control->ring_share : 1, made);
        if (bytes <= TRACE_RING_MIN ||
            (error != EDQUOT && error != ENOSPC && error != EFBIG && error != ENOMEM))
            return error;
        bytes = bytes / 2 > TRACE_RING_MIN ? bytes / 2 & -TRACE_RING_MIN : TRACE_RING_MIN;
    }
}

/* tgkill() reports a thread as gone only after it has left the kernel's lists, under locks that
 * order all its writes before ours. TSan cannot see that, so it is told. The caller holds the lock.
 */
static void follow_last_owner(__attribute__((unused)) struct mapping *m)
{
#ifdef __SANITIZE_THREAD__
    void __tsan_acquire(void *), __tsan_release(void *);
    static pthread_key_t at_end;
    static bool has_key;
    has_key = has_key || !pthread_key_create(&at_end, __tsan_release);
    if (has_key)
        pthread_setspecific(at_end, m);
    __tsan_acquire(m);
#endif
}

static void take_over(struct mapping *m)
{
    follow_last_owner(m);
    struct ring_owner owner = {.tid = m->owner = gettid()};
    prctl(PR_GET_NAME, owner.name);
    for (int lane = 0; lane < LANES; lane++)
        chunks_take_over(&m->file->lanes[lane], &owner, ownperf_inline_now());
    touch(tracer.control, sizeof *tracer.control);
    ownperf_inline_own_ring = &m->file->lanes[0].hot;
}

int rings_claim(void)
{
    RINGS_LOCKED();
    const struct ring_file *own = (struct ring_file *)ownperf_inline_own_ring;
    if (!tracer_recording() || (own && own->generation == tracer.generation))
        return 0;
    /* An interrupted event is still being written to the old ring, which must stay as it is. */
    if (own && (own->lanes[0].hot.busy || own->lanes[1].hot.busy))
        ownperf_inline_own_ring = NULL;

    struct mapping *m = find_abandoned(tracer.control->overwrite ? CHUNKS_MAX : 1);
    int error = m ? 0 : make_largest_ring(&m);
    if (error && !(m = find_abandoned(CHUNKS_MAX))) {
        tracer.control->ring_error = error == EDQUOT ? 0 : error;
        return error;
    }
    take_over(m);
    return 0;
}
