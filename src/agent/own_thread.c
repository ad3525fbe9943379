#include "agent/own_thread.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

#include "agent/privileges.h"
#include "agent/signal_safety.h"
#include "base/error.h"
#include "os/clock.h"
#include "os/cpus.h"
#include "os/descriptors.h"

/* The IDs of our threads. Any beyond these are mistaken for the program's. */
static _Atomic uint32_t tids[32];
static _Atomic uint64_t time_of_ended;

struct job {
    void *(*run)(void *);
    void *argument;
    bool *has_own_table; /* NULL: it shares its creator's */
    int kept_fd;
    bool has_copy;
    sem_t *entered; /* or NULL */
    struct own_cpus cpus;
};

/* The CPUs as this thread's creator read them. A thread that may share the program's descriptor
 * table must not open the files itself. */
static __thread const struct own_cpus *given_cpus;

static bool replace_tid(uint32_t old, uint32_t new)
{
    for (size_t i = 0; i < COUNT_OF(tids); i++)
        if (atomic_compare_exchange_strong(&tids[i], &(uint32_t){old}, new))
            return true;
    return false;
}

static void *run_job(void *argument)
{
    struct job job = *(struct job *)argument;
    free(argument);
    given_cpus = job.has_own_table ? NULL : &job.cpus;
    ownperf_private_privileges_enter();
    if (job.entered)
        sem_post(job.entered);
    if (job.has_own_table &&
        (*job.has_own_table = descriptors_keep_apart(job.has_copy, job.kept_fd)))
        ownperf_private_privileges_keep_file();
    void *result = job.run(job.argument);
    given_cpus = NULL;
    ownperf_private_privileges_leave();
    if (replace_tid(gettid(), 0))
        time_of_ended += clock_read(CLOCK_THREAD_CPUTIME_ID);
    return result;
}

static void await(sem_t *entered)
{
    DEFER_CANCELLATION;
    TEMP_FAILURE_RETRY(sem_wait(entered));
}

static int create(pthread_t *thread, struct job *job)
{
    if (job->has_own_table)
        return descriptors_start_thread(thread, run_job, job, &job->has_copy);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run_job, job);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int own_thread_start_apart(pthread_t *thread, void *(*run)(void *), void *argument, int kept_fd,
                           bool *has_own_table)
{
    struct job *job = malloc(sizeof *job);
    if (!job)
        return fail_memory();
    sem_t entered;
    sem_init(&entered, 0, 0);
    bool waits = !has_own_table && ownperf_private_privileges_held();
    *job = (struct job){run, argument, has_own_table, kept_fd, .entered = waits ? &entered : NULL};
    if (!has_own_table)
        job->cpus = own_thread_cpus();

    int error = create(thread, job);
    if (error)
        free(job);
    else if (waits)
        await(&entered);
    sem_destroy(&entered);
    return error ? fail(error, "cannot start a thread: %s", strerror(error)) : 0;
}

int own_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    return own_thread_start_apart(thread, run, argument, -1, NULL);
}

static struct own_cpus read_cpus(void)
{
    struct own_cpus cpus;
    cpus_online(&cpus.online);
    cpus_for_housekeeping(&cpus.housekeeping);
    return cpus;
}

/* Cached, because reading them takes longer than starting a thread does. */
struct own_cpus own_thread_cpus(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct own_cpus known;
    static uint64_t expiry;
    /* A fork may have left it taken. */
    if (pthread_mutex_trylock(&lock))
        return read_cpus();
    if (clock_now() >= expiry) {
        known = read_cpus();
        expiry = clock_now() + NS_PER_S;
    }
    struct own_cpus cpus = known;
    pthread_mutex_unlock(&lock);
    return cpus;
}

void own_thread_announce(const char *name)
{
    pthread_setname_np(pthread_self(), name);
    replace_tid(0, gettid());
}

void own_thread_move(const char *name)
{
    struct own_cpus cpus = given_cpus ? *given_cpus : own_thread_cpus();
    cpus_do_housekeeping(name, &cpus.housekeeping);
}

void own_thread_settle(const char *name)
{
    if (!own_thread_is(gettid()))
        replace_tid(0, gettid());
    own_thread_move(name);
    /* It needs little CPU, but an equal share with hundreds of busy threads is less still. */
    setpriority(PRIO_PROCESS, 0, -15);
}

bool own_thread_is(uint32_t tid)
{
    for (size_t i = 0; i < COUNT_OF(tids); i++)
        if (atomic_load_explicit(&tids[i], memory_order_relaxed) == tid)
            return true;
    return false;
}

uint64_t own_threads_cpu_time(void)
{
    uint64_t sum = time_of_ended;
    for (size_t i = 0; i < COUNT_OF(tids); i++) {
        uint32_t tid = tids[i];
        sum += tid ? clock_read(clock_of_thread(tid)) : 0;
    }
    return sum;
}

void own_threads_forget(void)
{
    for (size_t i = 0; i < COUNT_OF(tids); i++)
        tids[i] = 0;
    time_of_ended = 0;
}
