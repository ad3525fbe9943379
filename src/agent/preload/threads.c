/* Following each thread from its start to its end, and taking its samples.
 *
 * A thread is "timed" while something will interrupt it. That is its timer or, under the paced
 * engine, the collector, which signals those threads that count themselves in the control block. */
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <threads.h>

#include "agent/preload/preload.h"
#include "os/clock.h"

enum {
    /* How many threads' memory is mapped at once. Mappings are limited in number too. */
    THREADS_PER_MAPPING = 8,
    THREAD_BYTES = 256, /* for the struct below */
    /* A thread without samples reports its end only if a ring has this much room. */
    EXIT_REPORT_ROOM = 2 << 10,
    /* See begin_own_samples(). */
    FEW_THREADS = 8,
    BUSY_ONE_PART_IN = 4,  /* of the time, a busy thread runs */
    DEEP_BYTES = 24 << 10, /* less than the kernel copies by default */
    COPIED_AT_EACH_PERIOD_MAX = 256 << 10,
};

#define BUSY_MEASURED_OVER (25 * NS_PER_MS) /* of CPU time */

/* Lies just above the thread's signal stack. */
struct thread {
    struct sampled_thread entry; /* first, so that the table's pointer is also ours */
    struct thread *next_free;
    void *(*run)(void *);
    void *argument;
    size_t stack_size; /* 0: unknown */
    struct stack_bounds bounds;
    struct system_time system_time;

    _Atomic bool is_paced;       /* it is counted in the control block */
    bool was_paced_before_pause; /* see threads_pause() */

    /* See threads_suspend(). */
    bool is_suspended, is_paced_on_resuming;
    struct itimerspec times_on_resuming;

    /* See begin_own_samples(). */
    void *_Atomic own_event;
    _Atomic bool takes_own_samples, has_tried_own_event;
    bool is_deep, keeps_to_ticks;                 /* see measure_depth() */
    uint64_t measured_since, clock_when_measured; /* see has_been_busy() */

    bool has_samples, has_signal_stack;
    int exit_rounds;
    _Atomic bool is_ending; /* a sample now would follow the record of its exit */
};
_Static_assert(sizeof(struct thread) <= THREAD_BYTES, "it has that much room");

static HANDLER_TLS struct thread *self;
static pthread_key_t exit_key;
static _Atomic unsigned thread_count; /* with those that are being created */

/* Memory for threads. It needs the table's lock. */
static struct {
    struct thread *free_list;
    char *unused; /* the part of the latest mapping that no thread has had */
    size_t unused_bytes;
} pool;

static struct thread *take_from_pool(void)
{
    struct thread *thread = pool.free_list;
    if (thread) {
        pool.free_list = thread->next_free;
        return thread;
    }

    size_t stride = signal_stack_size() + THREAD_BYTES, size = THREADS_PER_MAPPING * stride;
    if (!pool.unused_bytes) {
        char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        if (memory == MAP_FAILED)
            return NULL;
        /* Under mlockall() it would use up the program's allowance. */
        munlock(memory, size);
        pool.unused = memory;
        pool.unused_bytes = size;
    }
    thread = (struct thread *)(pool.unused + pool.unused_bytes - THREAD_BYTES);
    pool.unused_bytes -= stride;
    return thread;
}

static struct thread *thread_new(void)
{
    pthread_mutex_lock(&sampler.threads.lock);
    struct thread *thread = take_from_pool();
    if (thread) {
        *thread = (struct thread){.entry.timer = -1};
        thread_count++;
    }
    pthread_mutex_unlock(&sampler.threads.lock);
    return thread;
}

static void thread_free(struct thread *thread)
{
    pthread_mutex_lock(&sampler.threads.lock);
    thread->next_free = pool.free_list;
    pool.free_list = thread;
    thread_count--;
    pthread_mutex_unlock(&sampler.threads.lock);
}

bool threads_only_one(void)
{
    return self && thread_count == 1;
}

uint32_t threads_describe_self(struct stack_bounds *bounds)
{
    struct thread *thread = self;
    *bounds = thread ? thread->bounds : (struct stack_bounds){0};
    return thread && thread->entry.tid ? thread->entry.tid : (uint32_t)gettid();
}

/* Extensions need the bounds of each thread's stack, even where no timer runs. */
static bool follows_threads(void)
{
    return process.sampling || (process.extensions && sampler.channel.ring_count);
}

/* Returns whether that is a change. */
static bool set_paced(struct thread *thread, bool on)
{
    if (atomic_exchange(&thread->is_paced, on) == on)
        return false;
    *channel_paced_count(sampler.channel.control, thread->entry.tid) += on ? 1 : -1;
    return true;
}

void threads_pause(bool paused)
{
    if (!sampler.paced || !process_is_ours() || !self)
        return;
    if (paused)
        self->was_paced_before_pause = set_paced(self, false);
    else if (self->was_paced_before_pause && process.sampling)
        set_paced(self, true);
}

static _Atomic bool has_opened_events; /* some thread has, at any time */

static bool wants_own_event(const struct thread *thread)
{
    return (sampler.has_python || thread->is_deep) && sampler.system_time_only &&
           !thread->has_tried_own_event && thread->entry.timer >= 0 && !thread->is_suspended;
}

/* Once the collector has said that a stack of the process outran the kernel's copy, each thread
 * looks whether its own is one that may. */
static void measure_depth(struct thread *thread, const ucontext_t *context)
{
    struct sample sample = {0};
    sample_prepare(&sample, context, &thread->bounds, sampler.stack_bytes);
    if (sample.in_bounds && sample.stack_bytes > DEEP_BYTES)
        thread->is_deep = true;
    /* To copy so much at every period would cost more than the further samples are worth. */
    if (sample.stack_bytes > COPIED_AT_EACH_PERIOD_MAX) {
        thread->keeps_to_ticks = true;
        own_event_close(atomic_exchange(&thread->own_event, NULL));
    }
}

/* A thread samples its user time itself if it runs Python or has a deep stack. An event of its own
 * costs microseconds at each context switch, and every thread that waits for the GIL wakes 200
 * times a second. So among many threads only a busy one gets an event. The others sample at the
 * ticks, as does one whose event cannot be opened.
 *
 * For the calling thread, with the table's lock, so that the signal cannot change meanwhile. */
static void begin_own_samples(struct thread *thread, bool is_busy)
{
    if (!wants_own_event(thread))
        return;
    if ((is_busy || thread_count <= FEW_THREADS) && !thread->keeps_to_ticks) {
        has_opened_events = thread->has_tried_own_event = true;
        thread->own_event = own_event_open(thread->entry.tid);
    }
    if (!atomic_exchange(&thread->takes_own_samples, true))
        channel_send(&sampler.channel, RECORD_OWN_EVENT,
                     &(struct task_record){.pid = sampler.pid, .tid = thread->entry.tid}, NULL);
}

/* If the thread's timer goes on, its next signal begins them again. */
static void end_own_samples(struct thread *thread)
{
    thread->takes_own_samples = false;
    own_event_close(atomic_exchange(&thread->own_event, NULL));
    thread->has_tried_own_event = false;
}

/* At a tick. It is false until there has been enough CPU time to judge by. */
static bool has_been_busy(struct thread *thread)
{
    uint64_t used = thread->system_time.clock - thread->clock_when_measured;
    if (thread->measured_since && used < BUSY_MEASURED_OVER)
        return false;
    uint64_t now = clock_now(), since = thread->measured_since;
    thread->measured_since = now;
    thread->clock_when_measured = thread->system_time.clock;
    return since && now - since < BUSY_ONE_PART_IN * used;
}

static void suspend_timing(struct thread *thread)
{
    end_own_samples(thread);
    thread->is_paced_on_resuming = set_paced(thread, false);
    thread_set_timer(&thread->entry, 0, &(struct itimerspec){0}, &thread->times_on_resuming);
}

void threads_suspend(void)
{
    KEEP_ERRNO;
    if (!self || self->is_suspended)
        return;
    self->is_suspended = true;
    suspend_timing(self);
}

void threads_resume(void)
{
    KEEP_ERRNO;
    if (!process_is_ours())
        return;
    self->is_suspended = false;
    if (self->is_paced_on_resuming && process.sampling)
        set_paced(self, true);
    thread_set_timer(&self->entry, 0, &self->times_on_resuming, NULL);
}

bool threads_is_suspended(void)
{
    return self && self->is_suspended;
}

static bool is_timed(const struct thread *thread)
{
    return thread->entry.timer >= 0 || thread->is_paced || thread->is_paced_on_resuming;
}

static void start_timing(struct thread *thread)
{
    if (sampler.system_time_only)
        thread->system_time = sampler_system_time_now(thread->entry.tid);
    if (sampler.paced)
        set_paced(thread, true);
    else if (!sampler_start_timer(&sampler, &thread->entry))
        process_report_unsampled((pid_t)thread->entry.tid, UNSAMPLED_NO_TIMER);
    if (thread->is_suspended)
        suspend_timing(thread);
}

static void stop_timing(struct thread *thread)
{
    thread->is_paced_on_resuming = false;
    set_paced(thread, false);
    thread_delete_timer(&thread->entry);
    end_own_samples(thread);
}

static void stop_all(bool restart)
{
    /* The caller may be a handler that has interrupted the lock's holder. */
    struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + NS_PER_S);
    bool is_locked = pthread_mutex_timedlock(&sampler.threads.lock, &deadline) == 0;
    EACH_THREAD (entry, &sampler.threads) {
        struct thread *thread = (struct thread *)entry;
        bool was_timed = is_timed(thread);
        stop_timing(thread);
        if (restart && was_timed)
            start_timing(thread);
    }
    if (is_locked)
        pthread_mutex_unlock(&sampler.threads.lock);
}

void threads_stop_timers(void)
{
    stop_all(false);
}

void threads_change_signal(void)
{
    stop_all(true);
}

/* See that the thread is timed just if its name and CPUs are among those to sample. */
static void review(void *argument)
{
    struct thread *thread = argument;
    if (!sampler_allows_thread(&sampler, thread->entry.tid))
        stop_timing(thread);
    else if (thread->entry.timer < 0 && process.sampling)
        start_timing(thread);
}

void threads_review(pid_t tid)
{
    KEEP_ERRNO;
    bool is_limited = sampler.names || sampler.limits_cpus;
    if (!is_limited || !process.sampling || seccomp_confines() || !process_is_ours())
        return;

    DEFER_CANCELLATION;
    pid_t caller = gettid();
    pthread_mutex_lock(&sampler.threads.lock);
    /* One that is not yet in the table will be reviewed when it is added. */
    struct sampled_thread *thread = thread_table_find(&sampler.threads, tid ?: caller);
    if (thread && sampler.names && thread->tid != (uint32_t)caller)
        run_with_own_descriptors(review, thread); /* to read its name from /proc */
    else if (thread)
        review(thread);
    pthread_mutex_unlock(&sampler.threads.lock);
}

/* A thread's CPU clock is made from its ID, which glibc gives no other way to. */
static pid_t tid_of(pthread_t thread)
{
    clockid_t clock;
    return pthread_getcpuclockid(thread, &clock) ? -1 : ~(clock >> 3);
}

INTERPOSER int pthread_setname_np(pthread_t thread, const char *name)
{
    pid_t tid = tid_of(thread);
    int error = real()->pthread_setname_np(thread, name);
    if (!error)
        threads_review(tid);
    return error;
}

INTERPOSER int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *cpus)
{
    pid_t tid = tid_of(thread);
    int error = real()->pthread_setaffinity_np(thread, size, cpus);
    if (!error)
        threads_review(tid);
    return error;
}

static void add_self_to_table(void)
{
    struct channel *channel = &sampler.channel;
    self->has_samples = false;
    self->is_paced = false;
    self->own_event = NULL; /* a forked child does not inherit it */
    self->takes_own_samples = self->has_tried_own_event = false;
    self->is_deep = self->keeps_to_ticks = false;
    self->measured_since = 0;

    pthread_mutex_lock(&sampler.threads.lock);
    thread_table_add(&sampler.threads, &self->entry, gettid());
    /* A sample may interrupt a message, which has a ring claimed. */
    unsigned writers = thread_count + (process.sampling && process.extensions);
    if (follows_threads() && writers > channel->ring_count &&
        channel->ring_count < channel->control->rings_max)
        channel_grow(channel, channel->control->ring_bytes);
    if (process.sampling)
        review(self);
    begin_own_samples(self, false);
    pthread_mutex_unlock(&sampler.threads.lock);
}

static void thread_begin(struct thread *thread)
{
    self = thread;
    pthread_setspecific(exit_key, thread);
    thread->has_signal_stack = process.sampling;
    if (thread->has_signal_stack)
        signal_stack_adopt((char *)thread - signal_stack_size());
    signals_unblock();
    add_self_to_table();
}

/* The collector charges a thread's CPU time to it even where no sample covers that time. */
static void report_exit(const struct thread *thread)
{
    struct task_record task = {.pid = sampler.pid, .tid = thread->entry.tid};
    if (thread->is_suspended)
        process_report_unsampled((pid_t)task.tid, UNSAMPLED_BLOCKED);
    if (!thread->has_samples) {
        if (!is_timed(thread))
            return;
        /* If the rings are full, nothing is lost: the time stays with the process. */
        struct channel_ring *ring = channel_claim(&sampler.channel, task.tid, EXIT_REPORT_ROOM);
        if (!ring)
            return;
        channel_release(ring);
    }
    if (is_timed(thread)) {
        task.cpu_time = clock_read(clock_of_thread(task.tid));
        task.start_routine = (uintptr_t)thread->run;
    }
    if (thread == self)
        prctl(PR_GET_NAME, task.name);
    if (task.start_routine)
        libraries_announce_now();
    channel_send(&sampler.channel, RECORD_THREAD_EXIT, &task, NULL);
}

void threads_report_exit(void)
{
    /* The caller may be a handler that has interrupted the lock's holder. */
    if (pthread_mutex_trylock(&sampler.threads.lock))
        return;
    EACH_THREAD (entry, &sampler.threads)
        report_exit((struct thread *)entry);
    pthread_mutex_unlock(&sampler.threads.lock);
}

static void thread_end(void *argument)
{
    KEEP_ERRNO;
    struct thread *thread = argument;
    /* Come back in the next round, after the program's own destructors. */
    if (thread->exit_rounds++ == 0 && pthread_setspecific(exit_key, thread) == 0)
        return;
    if (!process_may_work())
        return;
    thread->is_ending = true;
    if (process.sampling)
        report_exit(thread);
    self = NULL;
    pthread_mutex_lock(&sampler.threads.lock);
    stop_timing(thread);
    thread_table_remove(&sampler.threads, &thread->entry);
    pthread_mutex_unlock(&sampler.threads.lock);
    if (thread->has_signal_stack)
        signal_stack_abandon();
    thread_free(thread);
}

static void begin_only_thread(struct stack_bounds bounds)
{
    struct thread *thread = thread_new();
    if (!thread) {
        process_report_unsampled((pid_t)sampler.pid, UNSAMPLED_NO_MEMORY);
        return;
    }
    thread->bounds = bounds;
    thread_begin(thread);
}

void threads_start(void)
{
    if (!follows_threads() || pthread_key_create(&exit_key, thread_end))
        return;
    bool is_first_thread = (uint32_t)gettid() == sampler.pid;
    begin_only_thread(is_first_thread ? sampler_first_thread_bounds() : (struct stack_bounds){0});
}

void threads_restart_in_child(void)
{
    /* Another thread may have been changing either. */
    sampler.threads = (struct thread_table){.lock = PTHREAD_MUTEX_INITIALIZER};
    pool.free_list = NULL;
    pool.unused_bytes = 0;

    thread_count = self != NULL;
    if (self) {
        self->run = NULL;
        add_self_to_table();
    } else if (follows_threads()) {
        begin_only_thread((struct stack_bounds){0});
    }
}

static __attribute__((noinline)) void prepare_new_thread(struct thread *thread, uintptr_t frame)
{
    KEEP_ERRNO;
    DEFER_CANCELLATION;
    /* glibc puts the thread's descriptor in the last pages of its stack, and just two frames of
     * its own above ours. */
    uintptr_t descriptor = (uintptr_t)pthread_self();
    if (thread->stack_size && descriptor - frame < thread->stack_size)
        thread->bounds = (struct stack_bounds){descriptor + 8192 - thread->stack_size,
                                               MIN(frame + 1024, descriptor)};
    if (!seccomp_confines())
        thread_begin(thread);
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

INTERPOSER int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *),
                              void *argument)
{
    KEEP_ERRNO;
    descriptors_note_only_thread(false);
    bool is_wanted = follows_threads() && !process_must_stop() && process_may_work();
    struct thread *thread = is_wanted ? thread_new() : NULL;
    if (is_wanted && !thread)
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
INTERPOSER int thrd_create(thrd_t *id, thrd_start_t run, void *argument)
{
    int error = pthread_create(id, NULL, (void *(*)(void *))(void (*)(void))run, argument);
    if (error)
        return error == ENOMEM ? thrd_nomem : thrd_error;
    return thrd_success;
}

static void take_sample(struct thread *thread, const siginfo_t *info, const ucontext_t *context)
{
    if (thread->is_ending || !process.sampling || (sampler.paced && !thread->is_paced))
        return;
    if (process_must_stop()) {
        set_paced(thread, false);
        thread_set_timer(&thread->entry, 0, &(struct itimerspec){0}, NULL);
        end_own_samples(thread);
        return;
    }

    struct sample sample = {
        .tid = thread->entry.tid, .red_zone = RED_ZONE_BYTES, .is_own = info->si_code == POLL_IN};
    sampler.channel.rings[0].segment->signalled_tid = sample.tid;
    thread->system_time.takes_user_ticks = thread->takes_own_samples && !thread->own_event;
    if (sampler_weigh(&sampler, &sample, info, &thread->system_time) && !seccomp_confines_now() &&
        sampler_write(&sampler, &sample, context, &thread->bounds, sample.tid))
        thread->has_samples = true;

    if (sampler.channel.rings[0].segment->outruns_copy && !seccomp_confines_now())
        measure_depth(thread, context);
    if (wants_own_event(thread) && !seccomp_confines_now() &&
        pthread_mutex_trylock(&sampler.threads.lock) == 0) {
        begin_own_samples(thread, has_been_busy(thread));
        pthread_mutex_unlock(&sampler.threads.lock);
    }
}

static bool is_our_signal(const siginfo_t *info)
{
    if (sampler.paced)
        return info->si_code == SI_QUEUE && info->si_value.sival_int == PACED_VALUE;
    if (info->si_code == POLL_IN)
        return has_opened_events;
    return info->si_code == SI_TIMER && info->si_value.sival_ptr == &sampler;
}

bool threads_take_signal(const siginfo_t *info, const ucontext_t *context)
{
    if (!is_our_signal(info))
        return false;
    if (self)
        take_sample(self, info, context);
    return true;
}
