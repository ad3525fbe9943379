/* Sharing recordings among profiles.
 *
 * A slower profile gets one sample from a random place in each of its periods. When the highest
 * rate changes, the engine is opened again, which leaves a gap as long as a first start. The
 * symbols that were read stay in memory for the next profile, up to 8 MB.
 *
 * The default engine is perf only if a descriptor for each thread on each CPU comes to at most a
 * quarter of the limit. Time in the kernel is one frame, [kernel], since naming its functions would
 * add 100 ms to the start. A profile's CPU time leaves out the collector's thread and child
 * processes. fork() waits for a start or a stop that is under way. */
#include "session/live/own_recordings.h"

#include "agent/own_thread.h"
#include "base/scope.h"
#include "os/fork.h"

struct shared {
    LIST_ENTRY(shared) link;
    struct ownperf_recording *recording;
    struct ownperf_recording_options wanted;
    unsigned profiles;
    char event[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* taken before a recording's */
static LIST_HEAD(, shared) all;
static struct recorder_cache cache;
static __thread bool locked_for_fork;

static void before_fork(void)
{
    /* The caller may be a handler that has interrupted the lock's holder. */
    locked_for_fork = fork_lock_within(&lock, 2);
}

static void after_fork(void)
{
    if (locked_for_fork)
        pthread_mutex_unlock(&lock);
}

/* The recordings' threads may have been at work, so their memory is left as it is. */
static void restart_in_child(void)
{
    struct shared *shared;
    if (locked_for_fork)
        LIST_FOREACH (shared, &all, link)
            recorder_close_in_child(shared->recording);
    else
        cache = (struct recorder_cache){0};
    cache.names.read_at = 0;
    LIST_INIT(&all);
    own_threads_forget();
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor(FORK_ORDER_LIBRARY))) static void follow_forks(void)
{
    fork_follow(before_fork, after_fork, restart_in_child);
}

static bool fits(const struct shared *shared, const struct ownperf_recording_options *o)
{
    const struct ownperf_recording_options *has = &shared->wanted;
    return has->engine == o->engine && has->flags == o->flags &&
           has->heap_interval == o->heap_interval && has->stack_bytes == o->stack_bytes &&
           !strcmp(shared->event, o->event ?: "");
}

struct joining {
    struct ownperf_recording *recording;
    struct subscriber *subscriber;
};

static int join_running(void *argument)
{
    struct ownperf_recording *r = ((struct joining *)argument)->recording;
    struct subscriber *subscriber = ((struct joining *)argument)->subscriber;
    bool faster = !r->ended && subscriber->rate > (uint32_t)r->request.options.rate;
    int err = faster ? recorder_change_rate(r, (int32_t)subscriber->rate) : 0;
    return err ?: recorder_join(r, subscriber);
}

static int join_new(const struct ownperf_recording_options *options, struct subscriber *subscriber,
                    struct shared **result)
{
    const char *event = options->event ?: "";
    scoped_free struct shared *shared = calloc(1, sizeof *shared + strlen(event) + 1);
    if (!shared)
        return fail_memory();
    shared->wanted = *options;
    strcpy(shared->event, event);
    shared->wanted.event = options->event ? shared->event : NULL;

    int err = recorder_start_for_profiles(&shared->wanted, &cache, subscriber, &shared->recording);
    if (err)
        return err;
    LIST_INSERT_HEAD(&all, shared, link);
    *result = take_ptr(shared);
    return 0;
}

static int join_any(const struct ownperf_recording_options *options, struct subscriber *subscriber,
                    struct shared **result)
{
    LIST_FOREACH (*result, &all, link) {
        struct ownperf_recording *r = (*result)->recording;
        if (!fits(*result, options))
            continue;
        /* One that has failed stays until its profiles are stopped. */
        int err = recorder_call(r, join_running, &(struct joining){r, subscriber});
        if (err != -ESRCH)
            return err;
    }
    return join_new(options, subscriber, result);
}

int own_recordings_join(const struct ownperf_recording_options *options,
                        struct subscriber *subscriber, struct ownperf_recording **recording)
{
    struct shared *shared;
    pthread_mutex_lock(&lock);
    int err = join_any(options, subscriber, &shared);
    if (!err) {
        shared->profiles++;
        *recording = shared->recording;
    }
    pthread_mutex_unlock(&lock);
    return err;
}

static int leave_others(void *argument)
{
    struct ownperf_recording *r = ((struct joining *)argument)->recording;
    recorder_leave(r, ((struct joining *)argument)->subscriber);
    uint32_t rate = 0;
    const struct subscriber *subscriber;
    LIST_FOREACH (subscriber, &r->fanout.subscribers, link)
        rate = subscriber->rate > rate ? subscriber->rate : rate;
    if (rate && rate < (uint32_t)r->request.options.rate)
        recorder_change_rate(r, (int32_t)rate);
    return 0;
}

void own_recordings_leave(struct ownperf_recording *recording, struct subscriber *subscriber)
{
    pthread_mutex_lock(&lock);
    struct shared *shared = LIST_FIRST(&all);
    while (shared->recording != recording)
        shared = LIST_NEXT(shared, link);
    if (--shared->profiles) {
        recorder_call(recording, leave_others, &(struct joining){recording, subscriber});
    } else {
        LIST_REMOVE(shared, link);
        recording->cache = &cache;
        ownperf_recording_stop(recording);
        free(shared);
    }
    pthread_mutex_unlock(&lock);
}
