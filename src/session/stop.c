/* The ways in which a recording ends: ownperf_recording_stop(), exit() and fork(). */
#include <sys/socket.h>

#include "agent/trace/protocol.h"
#include "os/fork.h"
#include "session/go_profiles.h"
#include "session/recorder.h"
#include "sources/trace/source.h"

/* The recording that has this process's tracepoints. */
static struct ownperf_recording *_Atomic tracing_self;
static _Atomic uint64_t ending_thread; /* the process and thread that are ending it, or 0 */

/* The recordings that the program has a handle of. */
static LIST_HEAD(, ownperf_recording) handles;
static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread bool locked_for_fork;
static __thread pid_t forking;
static pid_t forked_by; /* this process's first parent */

static void before_fork(void)
{
    /* The caller may be a handler that has interrupted the lock's holder. */
    locked_for_fork = fork_lock_within(&handles_lock, 2);
    forking = getpid();
}

static void after_fork(void)
{
    if (locked_for_fork)
        pthread_mutex_unlock(&handles_lock);
}

static void after_fork_in_child(void)
{
    struct ownperf_recording *r;
    if (locked_for_fork)
        LIST_FOREACH (r, &handles, link)
            recorder_close_in_child(r);
    LIST_INIT(&handles);
    forked_by = forking;
    handles_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor(FORK_ORDER_LIBRARY))) static void follow_forks(void)
{
    fork_follow(before_fork, after_fork, after_fork_in_child);
}

void recorder_list(struct ownperf_recording *r)
{
    pthread_mutex_lock(&handles_lock);
    LIST_INSERT_HEAD(&handles, r, link);
    r->is_listed = true;
    pthread_mutex_unlock(&handles_lock);
}

static void unlist(struct ownperf_recording *r)
{
    if (!r->is_listed)
        return;
    pthread_mutex_lock(&handles_lock);
    LIST_REMOVE(r, link);
    pthread_mutex_unlock(&handles_lock);
}

static void close_own_descriptors(struct ownperf_recording *r)
{
    scope_close(&r->process_fd);
    scope_close(&r->wake_fd);
    r->process_fd = r->wake_fd = -1;
}

void recorder_close_in_child(struct ownperf_recording *r)
{
    checked_fd_close(&r->ended_reader);
    if (!worker_close_in_child(&r->worker))
        return;
    sources_close_in_child(&r->sources);
    providers_close_in_child(r->collector);
    checked_fd_close(&r->ended_writer);
    if (r->link_to_writer)
        writer_link_hang_up(r->link_to_writer);
    close_own_descriptors(r);
}

int recorder_trace_self(struct ownperf_recording *r)
{
    int signal = r->request.options.snapshot_signal;
    int err = signal ? snapshot_signal_start(signal, NULL) : 0;
    if (err)
        return err;
    r->handles_signal = signal;
    err = ownperf_private_trace_join(r->request.trace_folder);
    r->traces_self = !err;
    if (!err)
        tracing_self = r;
    return err;
}

/* Lets exit() and a stop in another thread take turns. Unlike a mutex it is free in a forked child.
 * False if the caller has the turn already, as when a signal handler exits. */
static bool take_turn(void)
{
    uint64_t own = map_pair(getpid(), gettid()), holder = 0;
    while (!atomic_compare_exchange_strong(&ending_thread, &holder, own)) {
        if (holder == own)
            return false;
        if (holder >> 32 == own >> 32) {
            usleep(1000);
            holder = 0;
        }
    }
    return true;
}

static int end_and_close_sources(void *recording)
{
    struct ownperf_recording *r = recording;
    recorder_end(r);
    if (r->link_to_writer)
        writer_link_hang_up(r->link_to_writer);
    if (!r->lost_descriptors)
        sources_close(&r->sources);
    return 0;
}

/* Whether this forked process has taken the starter's place, as a daemon does: both that and its
 * own parent have gone. A parent outside the PID namespace has no ID here. */
static bool has_taken_over(const struct ownperf_recording *r)
{
    if (!r->link_to_writer || getppid() == forked_by || getppid() == 0)
        return false;
    return writer_link_starter_has_left(r->link_to_writer) || proc_has_ended(r->recorder);
}

/* Other forked processes need not wait for the writer, since they leave one that will. */
static void leave_at_exit(struct ownperf_recording *r)
{
    bool is_starter = r->recorder == getpid();
    bool waits = r->link_to_writer && (is_starter || has_taken_over(r));
    if (waits)
        writer_link_leave(r->link_to_writer);
    if (is_starter)
        worker_call(&r->worker, end_and_close_sources, r);
    if (waits)
        writer_link_await(r->link_to_writer);
}

/* A library's destructors run after those of the program, whose events are thus kept. */
__attribute__((destructor)) static void finish_at_exit(void)
{
    if (!take_turn())
        return;
    struct ownperf_recording *r = atomic_exchange(&tracing_self, NULL);
    if (r)
        leave_at_exit(r);
    ending_thread = 0;
}

static int dismantle(void *recording)
{
    struct ownperf_recording *r = recording;
    end_and_close_sources(r);
    int err = r->collector ? recorder_outcome(r) : 0;
    fanout_free(&r->fanout);
    go_profiles_free(r);
    checked_fd_close(&r->ended_writer);
    if (r->lost_descriptors)
        return err; /* the rest cannot be freed without closing them */

    if (r->cache && !r->cache->collector) {
        collector_reset(r->collector);
        *r->cache = (struct recorder_cache){take_ptr(r->collector), r->names};
    }
    collector_free(r->collector);
    writer_close(r->request.writer);
    target_free(&r->request.target);
    metrics_free(r->metrics);
    close_own_descriptors(r);
    return err;
}

void recorder_release(struct ownperf_recording *r)
{
    if (--r->users)
        return;
    worker_stop(&r->worker, NULL, NULL);
    if (!r->lost_descriptors)
        free(r);
}

static int stop_here(struct ownperf_recording *r)
{
    unlist(r);
    /* Profiles that are taken from it still need the worker. */
    int err = (r->users > 1 ? worker_call : worker_stop)(&r->worker, dismantle, r);
    checked_fd_close(&r->ended_reader);
    return err;
}

/* The writer process goes on with the tracepoints. */
static void end_worker(void *recording)
{
    struct ownperf_recording *r = recording;
    if (r->recorder != getpid() || !take_turn())
        return;
    stop_here(r);
    ending_thread = 0;
}

void recorder_detach(struct ownperf_recording *r)
{
    pthread_key_t at_thread_exit;
    checked_fd_close(&r->ended_reader);
    if (r->link_to_writer && pthread_key_create(&at_thread_exit, end_worker) == 0)
        pthread_setspecific(at_thread_exit, r);
}

int ownperf_recording_stop(struct ownperf_recording *r)
{
    bool is_starter = r && r->recorder == getpid();
    if (!r || (!is_starter && !has_taken_over(r)))
        return 0;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    bool has_turn = r->traces_self && take_turn();
    if (atomic_compare_exchange_strong(&tracing_self, &(struct ownperf_recording *){r}, NULL))
        ownperf_private_trace_leave();
    if (r->handles_signal)
        snapshot_signal_stop();

    struct output failure = {0};
    if (r->link_to_writer)
        writer_link_ask_to_stop(r->link_to_writer);
    if (is_starter)
        output_failed(&failure, stop_here(r));
    if (r->link_to_writer) {
        output_failed(&failure, writer_link_await(r->link_to_writer));
        writer_link_free(take_ptr(r->link_to_writer));
    }
    if (has_turn)
        ending_thread = 0;
    /* In a forked child the rest may have been in the middle of a change, and is left as it is. */
    if (is_starter)
        recorder_release(r);
    pthread_setcancelstate(cancellation, NULL);
    return failure.error ? fail(-failure.error, "%s", failure.message) : 0;
}

int recorder_open_end_signal(struct ownperf_recording *r)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail_errno("cannot start recording");
    bool has_reader = checked_fd_take(&r->ended_reader, ends[0]);
    if (!checked_fd_take(&r->ended_writer, ends[1]) || !has_reader)
        return fail_errno("cannot start recording");
    r->worker.kept_fd = ends[1];
    return 0;
}

void recorder_signal_end(const struct ownperf_recording *r)
{
    int fd = checked_fd_get(&r->ended_writer);
    if (fd >= 0)
        shutdown(fd, SHUT_WR);
}

int ownperf_recording_fd(const struct ownperf_recording *recording)
{
    int fd = checked_fd_get(&recording->ended_reader);
    return fd >= 0 ? fd : fail(EBADF, "the program has closed the recording's descriptor");
}
