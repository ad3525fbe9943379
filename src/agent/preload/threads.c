/* A CPU-time timer for every thread, and the sample that its signal takes. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <threads.h>

#include "agent/preload/limits.h"
#include "agent/preload/preload.h"
#include "os/clock.h"

enum {
    /* Room that samples leave in a ring for the records that must not be lost. */
    RING_RESERVE = 8 << 10,
    /* How many threads' memory is mapped at once. Mappings are limited in number too. */
    THREADS_PER_MAPPING = 8,
    THREAD_BYTES = 256, /* for the struct below */
};

/* Lies just above the thread's signal stack. */
struct thread {
    LIST_ENTRY(thread) link; /* in `threads` or `spares` */
    void *(*run)(void *);
    void *argument;
    size_t stack_size; /* 0: unknown */
    struct stack_bounds bounds;
    struct system_time system_time;
    pid_t tid;
    int timer; /* the kernel's id, or -1 */
    _Atomic bool awaits_pokes;
    bool was_paused;
    bool is_suspended;
    struct itimerspec on_resuming; /* what the timer had left */
    bool resumes_pokes;
    int exit_rounds;
    bool sampled;
    _Atomic bool is_ending; /* a sample now would follow the news of its exit */
};
_Static_assert(sizeof(struct thread) <= THREAD_BYTES, "it has that much room");

static HANDLER_TLS struct thread *self;
static pthread_key_t exit_key;
/* For these two lists, `unused` and channel_grow(). */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, thread) threads, spares;
static struct {
    char *start;
    size_t bytes;
} unused;                             /* of the latest mapping for threads */
static _Atomic unsigned thread_count; /* with those that are being created */
static bool has_tried_large_ring;

/* One at a time, since each costs a page fault. */
static void add_spare(void)
{
    size_t stride = signal_stack_size() + THREAD_BYTES, size = THREADS_PER_MAPPING * stride;
    if (!unused.bytes) {
        char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        if (memory == MAP_FAILED)
            return;
        /* Under mlockall() it would use up the program's allowance. */
        munlock(memory, size);
        unused.start = memory;
        unused.bytes = size;
    }
    LIST_INSERT_HEAD(&spares, (struct thread *)(unused.start + unused.bytes - THREAD_BYTES), link);
    unused.bytes -= stride;
}

static struct thread *thread_new(void)
{
    pthread_mutex_lock(&lock);
    if (LIST_EMPTY(&spares))
        add_spare();
    struct thread *thread = LIST_FIRST(&spares);
    if (thread) {
        LIST_REMOVE(thread, link);
        *thread = (struct thread){0};
        thread_count++;
    }
    pthread_mutex_unlock(&lock);
    return thread;
}

static void thread_free(struct thread *thread)
{
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&spares, thread, link);
    thread_count--;
    pthread_mutex_unlock(&lock);
}

bool threads_only_one(void)
{
    return self && thread_count == 1;
}

/* Returns whether that is a change. */
static bool await_pokes(struct thread *thread, bool on)
{
    if (atomic_exchange(&thread->awaits_pokes, on) == on)
        return false;
    *channel_paced_count(process.channel.session, thread->tid) += on ? 1 : -1;
    return true;
}

void threads_pause(bool paused)
{
    struct thread *thread = process.paced && process.pid == getpid() ? self : NULL;
    if (thread && paused)
        thread->was_paused = await_pokes(thread, false);
    else if (thread && thread->was_paused && process.sampling)
        await_pokes(thread, true);
}

static void hold_timer(struct thread *thread)
{
    thread->resumes_pokes = await_pokes(thread, false);
    if (thread->timer >= 0)
        syscall(SYS_timer_settime, thread->timer, 0, &(struct itimerspec){0}, &thread->on_resuming);
}

void threads_suspend(void)
{
    KEEP_ERRNO;
    if (!self || self->is_suspended)
        return;
    self->is_suspended = true;
    hold_timer(self);
}

void threads_resume(void)
{
    KEEP_ERRNO;
    if (process.pid != getpid())
        return;
    self->is_suspended = false;
    if (self->resumes_pokes && process.sampling)
        await_pokes(self, true);
    if (self->timer >= 0)
        syscall(SYS_timer_settime, self->timer, 0, &self->on_resuming, NULL);
}

bool threads_is_suspended(void)
{
    return self && self->is_suspended;
}

static void create_timer(struct thread *thread)
{
    const struct channel_control *session = process.channel.session;
    if (session->system_time_only) {
        uint64_t now = sample_system_time(thread->tid);
        thread->system_time = (struct system_time){.seen = now, .charged = now};
        thread->timer = sample_tick_timer_start(thread->tid, process.signal, &threads);
    } else {
        thread->timer = sample_timer_start(thread->tid, process.signal, &threads, session->period);
    }
    if (thread->timer < 0)
        process_report_unsampled(thread->tid, UNSAMPLED_NO_TIMER);
}

static void start_timer(struct thread *thread)
{
    if (process.paced)
        await_pokes(thread, true);
    else
        create_timer(thread);
    if (thread->is_suspended)
        hold_timer(thread);
}

static void stop_timer(struct thread *thread)
{
    thread->resumes_pokes = false;
    await_pokes(thread, false);
    if (thread->timer >= 0)
        syscall(SYS_timer_delete, thread->timer);
    thread->timer = -1;
}

static void enlist(struct thread *thread)
{
    thread->tid = gettid();
    thread->timer = -1;
    thread->sampled = false;
    thread->awaits_pokes = false;

    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&threads, thread, link);
    struct channel *channel = &process.channel;
    if (process.sampling && thread_count > channel->ring_count &&
        channel->ring_count < channel->session->rings_max)
        channel_grow(channel, channel->session->ring_bytes);
    if (process.sampling && limits_allow_thread(thread->tid))
        start_timer(thread);
    pthread_mutex_unlock(&lock);
}

/* One that is not yet enlisted will look for itself. */
void threads_review(pid_t tid)
{
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    pthread_mutex_lock(&lock);
    struct thread *thread = LIST_FIRST(&threads);
    for (tid = tid ?: gettid(); thread && thread->tid != tid;)
        thread = LIST_NEXT(thread, link);
    if (thread && !limits_allow_thread(tid))
        stop_timer(thread);
    else if (thread && thread->timer < 0 && process.sampling)
        start_timer(thread);
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancellation, NULL);
}

static void thread_begin(struct thread *thread)
{
    self = thread;
    thread->timer = -1;
    pthread_setspecific(exit_key, thread);
    signal_stack_adopt((char *)thread - signal_stack_size());
    signals_unblock();
    enlist(thread);
}

static bool is_timed(const struct thread *thread)
{
    return thread->timer >= 0 || thread->awaits_pokes || thread->resumes_pokes;
}

/* The collector charges a thread's CPU time to it even where no sample covers that time. */
static void report_exit(const struct thread *thread)
{
    struct task_record task = {.pid = process.pid, .tid = thread->tid};
    if (thread->is_suspended)
        process_report_unsampled(thread->tid, UNSAMPLED_BLOCKED);
    if (!thread->sampled) {
        if (!is_timed(thread))
            return;
        /* If the rings are full, nothing is lost: the time stays with the process. */
        struct channel_ring *ring = channel_claim(&process.channel, thread->tid, RING_RESERVE / 4);
        if (!ring)
            return;
        channel_release(ring);
    }
    if (is_timed(thread)) {
        task.cpu_time = clock_read(clock_of_thread(thread->tid));
        task.start_routine = (uintptr_t)thread->run;
    }
    if (thread == self)
        prctl(PR_GET_NAME, task.name);
    if (task.start_routine)
        libraries_announce_now();
    channel_send(&process.channel, RECORD_THREAD_EXIT, &task, NULL);
}

void threads_report_exit(void)
{
    /* The caller may be a handler that has interrupted the lock's holder. */
    if (pthread_mutex_trylock(&lock))
        return;
    for (struct thread *thread = LIST_FIRST(&threads); thread; thread = LIST_NEXT(thread, link))
        report_exit(thread);
    pthread_mutex_unlock(&lock);
}

static void thread_end(void *argument)
{
    KEEP_ERRNO;
    struct thread *thread = argument;
    /* Come back in the next round, after the program's own destructors. */
    if (thread->exit_rounds++ == 0 && pthread_setspecific(exit_key, thread) == 0)
        return;
    if (seccomp_look_and_confine() || process.pid != getpid())
        return;
    thread->is_ending = true;
    if (process.sampling)
        report_exit(thread);
    self = NULL;
    pthread_mutex_lock(&lock);
    stop_timer(thread);
    LIST_REMOVE(thread, link);
    pthread_mutex_unlock(&lock);
    signal_stack_abandon();
    thread_free(thread);
}

static void begin_only_thread(struct stack_bounds bounds)
{
    struct thread *thread = thread_new();
    if (!thread) {
        process_report_unsampled(process.pid, UNSAMPLED_NO_MEMORY);
        return;
    }
    thread->bounds = bounds;
    thread_begin(thread);
}

void threads_start(void)
{
    if (process.sampling && pthread_key_create(&exit_key, thread_end) == 0)
        begin_only_thread(gettid() == process.pid ? sample_first_thread_bounds()
                                                  : (struct stack_bounds){0});
}

void threads_restart_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&threads);
    LIST_INIT(&spares); /* another thread may have been changing it */
    unused.bytes = 0;
    thread_count = self != NULL;
    has_tried_large_ring = false;
    if (self) {
        self->run = NULL;
        enlist(self);
    } else if (process.sampling) {
        begin_only_thread((struct stack_bounds){0});
    }
}

static void stop_timers(bool restart)
{
    /* The caller may be a handler that has interrupted the lock's holder. */
    struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + NS_PER_S);
    bool locked = pthread_mutex_timedlock(&lock, &deadline) == 0;
    for (struct thread *thread = LIST_FIRST(&threads); thread; thread = LIST_NEXT(thread, link)) {
        bool was_timed = is_timed(thread);
        stop_timer(thread);
        if (restart && was_timed)
            start_timer(thread);
    }
    if (locked)
        pthread_mutex_unlock(&lock);
}

void threads_stop_timers(void)
{
    stop_timers(false);
}

void threads_change_signal(void)
{
    stop_timers(true);
}

static __attribute__((noinline)) void prepare_new_thread(struct thread *thread, uintptr_t frame)
{
    /* glibc puts the thread's descriptor in the last pages of its stack, and just two frames of
     * its own above ours. */
    uintptr_t descriptor = (uintptr_t)pthread_self();
    if (thread->stack_size && descriptor - frame < thread->stack_size)
        thread->bounds =
            (struct stack_bounds){descriptor + 8192 - thread->stack_size,
                                  frame + 1024 < descriptor ? frame + 1024 : descriptor};

    KEEP_ERRNO;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    if (!seccomp_confines())
        thread_begin(thread);
    pthread_setcancelstate(cancellation, NULL);
}

/* Ends with a tail call, so that it is in no stack. */
static void *run_thread(void *argument)
{
    struct thread *thread = argument;
    prepare_new_thread(thread, (uintptr_t)__builtin_frame_address(0));
    return thread->run(thread->argument);
}

static size_t stack_size_of(const pthread_attr_t *attributes)
{
    size_t size = 0;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(attributes ?: &defaults, &size);
    pthread_attr_destroy(&defaults);
    return size;
}

STAND_IN int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *),
                            void *argument)
{
    KEEP_ERRNO;
    descriptors_note_only_thread(false);
    bool wanted = process.sampling && !process_told_to_stop() && !seccomp_look_and_confine() &&
                  process.pid == getpid();
    struct thread *thread = wanted ? thread_new() : NULL;
    if (wanted && !thread)
        process_report_unsampled(0, UNSAMPLED_NO_MEMORY);
    if (!thread)
        return real()->pthread_create(id, attributes, run, argument);

    thread->run = run;
    thread->argument = argument;
    thread->stack_size = stack_size_of(attributes);
    int error = real()->pthread_create(id, attributes, run_thread, thread);
    if (error)
        thread_free(thread);
    return error;
}

/* glibc's own does not go through pthread_create(). An int comes back in the same register as
 * a pointer, which is all that thrd_join() relies on. */
STAND_IN int thrd_create(thrd_t *id, thrd_start_t run, void *argument)
{
    int error = pthread_create(id, NULL, (void *(*)(void *))(void (*)(void))run, argument);
    return !error ? thrd_success : error == ENOMEM ? thrd_nomem : thrd_error;
}

bool threads_own_signal(const siginfo_t *info)
{
    if (process.paced)
        return info->si_code == SI_QUEUE && info->si_value.sival_int == PACED_VALUE;
    return info->si_code == SI_TIMER && info->si_value.sival_ptr == &threads;
}

/* Most programs never need one, so it is added at the first deep stack. */
static void add_large_ring(void)
{
    if (has_tried_large_ring || pthread_mutex_trylock(&lock))
        return;
    size_t bytes = 8 * (size_t)process.channel.session->ring_bytes;
    if (!has_tried_large_ring)
        channel_grow(&process.channel, bytes < RING_BYTES_MAX ? bytes : RING_BYTES_MAX);
    has_tried_large_ring = true;
    pthread_mutex_unlock(&lock);
}

/* A deep stack is copied whole only while that leaves room for some short copies. */
static struct channel_ring *claim_ring(struct sample *sample, size_t size)
{
    struct channel *channel = &process.channel;
    struct channel_ring *ring = NULL;
    if (sample->stack_bytes > SAMPLE_STACK_SHORT) {
        add_large_ring();
        ring = channel_claim(channel, sample->tid, size + (size_t)4 * SAMPLE_STACK_SHORT);
    }
    return ring ?: channel_claim(channel, sample->tid, sample_shorten(sample) + RING_RESERVE);
}

/* Signals: the handler itself, with all others blocked. */
void threads_sample(const siginfo_t *info, const ucontext_t *context)
{
    struct thread *thread = self;
    struct channel *channel = &process.channel;
    if (!thread || thread->is_ending || !process.sampling)
        return;
    if (process.paced && !thread->awaits_pokes)
        return;
    if (process_told_to_stop()) {
        await_pokes(thread, false);
        if (thread->timer >= 0)
            syscall(SYS_timer_settime, thread->timer, 0, &(struct itimerspec){0}, NULL);
        return;
    }
    channel->rings[0].segment->signalled_tid = thread->tid;

    const struct channel_control *session = channel->session;
    struct sample sample = {.tid = thread->tid, .red_zone = RED_ZONE_BYTES};
    if (session->system_time_only)
        sample.periods = sample_system_periods(&thread->system_time, sample.tid, session->period);
    else
        sample.periods = sample_periods(info, process.paced);
    if ((session->system_time_only && !sample.periods) || !limits_allow_this_cpu())
        return;
    if (seccomp_look_and_confine())
        return;

    sample.clock = thread->system_time.clock;
    prctl(PR_GET_NAME, sample.name);
    size_t size = sample_prepare(&sample, context, &thread->bounds, session->stack_bytes);
    struct channel_ring *ring = claim_ring(&sample, size);
    if (ring && libraries_announce(&ring->ring) && sample_write(&sample, &ring->ring))
        thread->sampled = true;
    else
        channel_drop(channel);
    if (ring)
        channel_release(ring);
}
