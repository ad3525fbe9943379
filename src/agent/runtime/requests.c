/* Samples that the program asks for, and the stacks that a runtime's callback hands over. */
#include <ownperf/recording.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "agent/channel/sample.h"
#include "agent/runtime/runtime.h"
#include "base/error.h"
#include "os/clock.h"

/* In the timer engine's preloaded library, if that is there. */
OWNPERF_API __attribute__((weak)) void ownperf_private_announce_libraries(void);

static struct ring ring; /* needs the lock */

/* Held while the callback runs, and taken before the other. */
static pthread_mutex_t callback_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void (*_Atomic frames_callback)(void *context);
static void *callback_context;
static __thread uint64_t tick_time; /* 0 outside the callback */

/* Drop the oldest records until there is room. Returns 1 if nobody would read the new one. */
static int make_room(size_t bytes)
{
    int err = runtime_file_open();
    if (err || !runtime_may_have_readers())
        return err ?: 1;
    if (!ring.data)
        ring = (struct ring){&runtime_file->requests,
                             runtime_file_map(REQUESTS_OFFSET, REQUESTS_BYTES), REQUESTS_BYTES};
    if (!ring.data)
        return fail_errno("cannot map the memory that shares samples with a profiler");

    while (!ring_reserve(&ring, bytes)) {
        struct record header;
        const void *oldest;
        if (ring_peek(&ring, &header, &oldest) == RING_RECORD)
            ring_consume(&ring, &header);
        else
            ring.control->tail = ring.control->head;
    }
    atomic_thread_fence(memory_order_release); /* pairs with the one in the collector's peek() */
    return 0;
}

static const struct stack_bounds *own_stack(void)
{
    static __thread struct stack_bounds bounds;
    pthread_attr_t attributes;
    if (bounds.top || pthread_getattr_np(pthread_self(), &attributes))
        return &bounds;
    void *bottom;
    size_t size;
    if (pthread_attr_getstack(&attributes, &bottom, &size) == 0)
        bounds = (struct stack_bounds){(uintptr_t)bottom, (uintptr_t)bottom + size};
    pthread_attr_destroy(&attributes);
    return &bounds;
}

/* The collector leaves out the innermost frame, so it must be the only one of ours. */
__attribute__((noinline)) int ownperf_sample_now(void)
{
    if (!runtime_may_have_readers())
        return 0;
    if (ownperf_private_announce_libraries)
        ownperf_private_announce_libraries();
    ucontext_t context = {0};
    if (getcontext(&context))
        return fail(ENOTSUP, "ownperf_sample_now() needs glibc's getcontext()");
    struct sample sample = {.tid = gettid()};
    size_t bytes = sample_prepare(&sample, &context, own_stack(), OWNPERF_STACK_BYTES_MAX);

    RUNTIME_LOCKED();
    int result = make_room(bytes);
    if (result)
        return result < 0 ? result : 0;
    runtime_mark_thread();
    sample.periods = ++runtime_file->samples;
    sample_write(&sample, &ring);
    return 0;
}

static void write_bare(enum request_record type, uint64_t time)
{
    RUNTIME_LOCKED();
    if (make_room(sizeof(struct record)) == 0)
        ring_commit(&ring, ring_reserve(&ring, sizeof(struct record)), type, time,
                    sizeof(struct record));
}

/* The kernel does the copying, since the runtime may have got the address from a running thread.
 * Where a sandbox forbids that, the address is believed. */
static bool copy_frames(void *to, const struct ownperf_frame *from, size_t size)
{
    ssize_t copied = process_vm_readv(gettid(), &(struct iovec){to, size}, 1,
                                      &(struct iovec){(void *)from, size}, 1, 0);
    if (copied < 0 && errno != EFAULT && from)
        return memcpy(to, from, size);
    return copied == (ssize_t)size;
}

/* Not inline, since a function that makes no call may keep its locals below the stack pointer,
 * where no sample copies them. */
struct ownperf_frames *ownperf_frames_begin(void *storage, uint32_t capacity, const void *caller)
{
    struct ownperf_frames *frames = storage;
    frames->mark = 0;
    frames->caller = caller;
    frames->at = (struct ownperf_frame *)(frames + 1);
    frames->depth = 0;
    frames->capacity = capacity;
    frames->mark = (uintptr_t)frames ^ OWNPERF_FRAMES_MARK;
    return frames;
}

static int write_frames(pid_t tid, const void *entry, const struct ownperf_frame *frames,
                        size_t count)
{
    if (tid <= 0 || count > OWNPERF_FRAMES_MAX)
        return fail(EINVAL, "thread %d cannot have %zu frames: the most is %d", tid, count,
                    OWNPERF_FRAMES_MAX);
    RUNTIME_LOCKED();
    size_t bytes = sizeof(struct frames_record) + count * sizeof *frames;
    int result = count ? make_room(bytes) : 1;
    if (result)
        return result < 0 ? result : 0;

    struct frames_record *record = ring_reserve(&ring, bytes);
    *record = (struct frames_record){.entry = (uintptr_t)entry, tid, count};
    if (!copy_frames(record->frames, frames, count * sizeof *frames))
        return fail(EFAULT, "cannot read %zu frames at %p", count, (const void *)frames);
    ring_commit(&ring, &record->header, REQUEST_FRAMES, tick_time, bytes);
    return 0;
}

int ownperf_frames_hand_over(pid_t tid, const void *entry, const struct ownperf_frame *frames,
                             size_t count)
{
    if (!tick_time)
        return fail(EPERM, "only the callback of ownperf_frames_set_callback() hands over frames");
    int err = write_frames(tid, entry, frames, count);
    if (err)
        write_bare(REQUEST_REFUSED, tick_time);
    return err;
}

void ownperf_frames_set_callback(void (*callback)(void *context), void *context)
{
    pthread_mutex_lock(&callback_lock);
    if (frames_callback && runtime_file)
        write_bare(REQUEST_TICK, clock_now());
    callback_context = context;
    frames_callback = callback;
    pthread_mutex_unlock(&callback_lock);
    RUNTIME_LOCKED();
    runtime_notify_subscribers();
}

bool ownperf_private_runtime_has_callback(void)
{
    return frames_callback;
}

void ownperf_private_runtime_tick(uint64_t time)
{
    pthread_mutex_lock(&callback_lock);
    if (frames_callback) {
        tick_time = time;
        frames_callback(callback_context);
        tick_time = 0;
        write_bare(REQUEST_TICK, time);
    }
    pthread_mutex_unlock(&callback_lock);
}

void requests_forget_in_child(void)
{
    if (ring.data)
        munmap(ring.data, ring.size);
    ring.data = NULL;
    callback_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}
