/* Usage: contend SCENARIO    Threads that wait for locks in known ways. A holder lets go only once
 * its waiters are asleep, so each scenario has the same waits however busy the machine is. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/check.h"

#if __has_attribute(noipa)
#define KEEP __attribute__((noipa))
#else
#define KEEP __attribute__((noinline))
#endif
#define NO_TAIL_CALL __asm__ volatile("")

struct waiter {
    pthread_t thread;
    _Atomic int tid;
    int (*take)(void *lock);
    void *lock;
    int result;
};

static struct timespec after(clockid_t clock, long milliseconds)
{
    struct timespec t;
    clock_gettime(clock, &t);
    t.tv_nsec += milliseconds % 1000 * 1000000;
    return (struct timespec){t.tv_sec + milliseconds / 1000 + t.tv_nsec / 1000000000,
                             t.tv_nsec % 1000000000};
}

/* Until it sleeps on a futex within `size` bytes of `lock`. */
static void await_sleep(int tid, const void *lock, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/syscall", tid);
    for (;; usleep(200)) {
        long number = -1;
        unsigned long address = 0;
        FILE *file = fopen(path, "r");
        CHECK(file);
        int count = fscanf(file, "%ld %lx", &number, &address);
        fclose(file);
        if (count == 2 && number == SYS_futex && address - (uintptr_t)lock < size)
            return;
    }
}

static void *run_waiter(void *argument)
{
    struct waiter *w = argument;
    pthread_setname_np(pthread_self(), "waiter");
    w->tid = gettid();
    w->result = w->take(w->lock);
    return NULL;
}

static void start(struct waiter *w, int (*take)(void *), void *lock)
{
    *w = (struct waiter){.take = take, .lock = lock};
    CHECK_EQ(pthread_create(&w->thread, NULL, run_waiter, w), 0);
}

static void start_and_await(struct waiter *w, int (*take)(void *), void *lock)
{
    start(w, take, lock);
    while (!w->tid)
        usleep(200);
    await_sleep(w->tid, lock, sizeof(pthread_rwlock_t));
}

static int finish(struct waiter *w)
{
    CHECK_EQ(pthread_join(w->thread, NULL), 0);
    return w->result;
}

KEEP static void write_out(int milliseconds)
{
    usleep(1000 * milliseconds);
    NO_TAIL_CALL;
}

KEEP static int want_mutex(void *mutex)
{
    int result = pthread_mutex_lock(mutex);
    if (result == 0)
        CHECK_EQ(pthread_mutex_unlock(mutex), 0);
    return result;
}

KEEP static int want_to_read(void *rwlock)
{
    int result = pthread_rwlock_rdlock(rwlock);
    CHECK(result || pthread_rwlock_unlock(rwlock) == 0);
    return result;
}

KEEP static int want_to_write(void *rwlock)
{
    int result = pthread_rwlock_wrlock(rwlock);
    CHECK(result || pthread_rwlock_unlock(rwlock) == 0);
    return result;
}

KEEP static int want_semaphore(void *semaphore)
{
    CHECK(sem_wait(semaphore) == 0 && sem_post(semaphore) == 0);
    return 0;
}

KEEP static int want_work(void *semaphore)
{
    return sem_wait(semaphore) ? errno : 0;
}

KEEP static int want_briefly(void *mutex)
{
    struct timespec deadline = after(CLOCK_MONOTONIC, 20);
    int result = pthread_mutex_clocklock(mutex, CLOCK_MONOTONIC, &deadline);
    NO_TAIL_CALL;
    return result;
}

/* It ends in a tail call, so its frame is gone when the mutex is released. */
KEEP static void hold_mutex(pthread_mutex_t *mutex, struct waiter *waiters, int count,
                            int (*take)(void *))
{
    pthread_mutex_lock(mutex);
    for (int i = 0; i < count; i++)
        start_and_await(&waiters[i], take, mutex);
    write_out(30);
    /* These must not make it forget where the first was taken. */
    static pthread_mutex_t inner[100];
    for (int i = 0; i < 100; i++)
        want_mutex(&inner[i]);
    pthread_mutex_unlock(mutex);
}

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

KEEP static int pass_on(void *mutex)
{
    pthread_mutex_lock(mutex);
    write_out(10);
    return pthread_mutex_unlock(mutex);
}

static void queue(void)
{
    struct waiter waiters[4];
    hold_mutex(&table_lock, waiters, 4, pass_on);
    for (int i = 0; i < 4; i++)
        CHECK_EQ(finish(&waiters[i]), 0);
}

KEEP static pthread_mutex_t *make_mutex(int type, int protocol, bool is_robust)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutexattr_setrobust(&attributes, is_robust);
    pthread_mutex_t *mutex = malloc(sizeof *mutex);
    CHECK_EQ(pthread_mutex_init(mutex, &attributes), 0);
    return mutex;
}

static struct {
    long before;
    pthread_rwlock_t lock;
} cache = {.lock = PTHREAD_RWLOCK_INITIALIZER};
static sem_t permit, work;
static pthread_mutex_t timed_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t monitor_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool has_changed;

KEEP static void hold_rwlock(bool writes)
{
    struct waiter w;
    (writes ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&cache.lock);
    start_and_await(&w, writes ? want_to_read : want_to_write, &cache.lock);
    write_out(10);
    pthread_rwlock_unlock(&cache.lock);
    CHECK_EQ(finish(&w), 0);
}

KEEP static void hold_semaphore(void)
{
    struct waiter w;
    sem_wait(&permit);
    start_and_await(&w, want_semaphore, &permit);
    write_out(10);
    static sem_t inner[100];
    for (int i = 0; i < 100; i++) {
        sem_init(&inner[i], 0, 1);
        want_semaphore(&inner[i]);
    }
    sem_post(&permit);
    finish(&w);
}

KEEP static void outlast_timeout(void)
{
    struct waiter w;
    pthread_mutex_lock(&timed_lock);
    start(&w, want_briefly, &timed_lock);
    CHECK_EQ(finish(&w), ETIMEDOUT);
    pthread_mutex_unlock(&timed_lock);
}

KEEP static int change(void *mutex)
{
    pthread_mutex_lock(mutex);
    has_changed = true;
    pthread_mutex_unlock(mutex);
    return pthread_cond_signal(&changed);
}

static void await_change(pthread_mutex_t *mutex)
{
    while (!has_changed)
        pthread_cond_wait(&changed, mutex);
    has_changed = false;
    pthread_mutex_unlock(mutex);
}

KEEP static void hold_then_sleep(void)
{
    struct waiter w;
    pthread_mutex_lock(&monitor_lock);
    start_and_await(&w, change, &monitor_lock);
    write_out(10);
    await_change(&monitor_lock);
    finish(&w);
}

KEEP static int idle(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&idle_lock);
    await_change(&idle_lock);
    return 0;
}

static void kinds(void)
{
    struct waiter w;
    hold_rwlock(true);
    hold_rwlock(false);
    sem_init(&permit, 0, 1);
    hold_semaphore();
    outlast_timeout();
    hold_then_sleep();
    hold_mutex(make_mutex(PTHREAD_MUTEX_NORMAL, PTHREAD_PRIO_NONE, false), &w, 1, want_mutex);
    finish(&w);

    /* Neither of these is contention. */
    sem_init(&work, 0, 0);
    start_and_await(&w, want_work, &work);
    sem_post(&work);
    finish(&w);
    start_and_await(&w, idle, &changed);
    change(&idle_lock);
    finish(&w);
}

KEEP static void hold_across_fork(pthread_mutex_t *mutex)
{
    int status;
    pthread_mutex_lock(mutex);
    pid_t child = fork();
    if (child == 0)
        exit(want_mutex(mutex));
    await_sleep(child, mutex, sizeof *mutex);
    write_out(10);
    pthread_mutex_unlock(mutex);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

KEEP static void shared(void)
{
    pthread_mutex_t *mutex =
        mmap(NULL, sizeof *mutex, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    CHECK_EQ(pthread_mutex_init(mutex, &attributes), 0);
    hold_across_fork(mutex);
}

static void stuck(void)
{
    static struct waiter w;
    pthread_mutex_lock(&table_lock);
    start_and_await(&w, want_mutex, &table_lock);
    write_out(30);
}

/* Far more waits than are recorded one by one: two threads take turns, and each lets go only when
 * the other sleeps. The last turn is a long one. */
enum {
    TURNS = 3000
};
static _Atomic int turn, players[2];

KEEP static void long_turn(void)
{
    write_out(50);
    pthread_mutex_unlock(&table_lock);
    NO_TAIL_CALL;
}

KEEP static int take_turns(void *number)
{
    int me = (int)(intptr_t)number;
    players[me] = gettid();
    for (int i = me; i <= TURNS; i += 2) {
        while (turn < i)
            sched_yield();
        pthread_mutex_lock(&table_lock);
        /* glibc's mark for a lock with a sleeper, which it also leaves after a wait. */
        table_lock.__data.__lock = 1;
        turn = i + 1;
        while (i < TURNS && __atomic_load_n(&table_lock.__data.__lock, __ATOMIC_RELAXED) != 2)
            sched_yield();
        if (i == TURNS - 1)
            long_turn();
        else
            pthread_mutex_unlock(&table_lock);
    }
    return 0;
}

static void hot(void)
{
    struct waiter w;
    start(&w, take_turns, (void *)1);
    take_turns(NULL);
    finish(&w);
}

/* The rest checks that calls give what they do without ownperf. */

static int lock_and_exit(void *mutex)
{
    return pthread_mutex_lock(mutex);
}

static void check_mutex(int type, int protocol, bool is_robust)
{
    struct waiter w;
    struct timespec past = {0}, bad = {.tv_nsec = -1};
    pthread_mutex_t *mutex = make_mutex(type, protocol, is_robust);
    errno = EDOM;
    CHECK_EQ(pthread_mutex_clocklock(mutex, CLOCK_THREAD_CPUTIME_ID, &past), EINVAL);
    CHECK_EQ(pthread_mutex_timedlock(mutex, &bad), 0);
    if (type == PTHREAD_MUTEX_RECURSIVE)
        CHECK(pthread_mutex_lock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0);
    else if (type == PTHREAD_MUTEX_ERRORCHECK)
        CHECK_EQ(pthread_mutex_lock(mutex), EDEADLK);
    else
        CHECK_EQ(pthread_mutex_timedlock(mutex, &past), ETIMEDOUT);
    CHECK_EQ(errno, EDOM);
    start_and_await(&w, want_mutex, mutex);
    CHECK_EQ(pthread_mutex_unlock(mutex), 0);
    CHECK_EQ(finish(&w), 0);
    if (type != PTHREAD_MUTEX_NORMAL)
        CHECK_EQ(pthread_mutex_unlock(mutex), EPERM);
    if (!is_robust)
        return;

    for (int is_repaired = 1; is_repaired >= 0; is_repaired--) {
        start(&w, lock_and_exit, mutex);
        CHECK_EQ(finish(&w), 0);
        CHECK_EQ(pthread_mutex_lock(mutex), EOWNERDEAD);
        CHECK(!is_repaired || pthread_mutex_consistent(mutex) == 0);
        CHECK_EQ(pthread_mutex_unlock(mutex), 0);
    }
    for (int i = 0; i < 2; i++)
        CHECK_EQ(pthread_mutex_lock(mutex), ENOTRECOVERABLE);
}

static void check_rwlock(void)
{
    struct timespec past = {0}, bad = {.tv_nsec = 1000000000};
    CHECK_EQ(pthread_rwlock_timedrdlock(&cache.lock, &bad), EINVAL);
    CHECK_EQ(pthread_rwlock_timedrdlock(&cache.lock, &past), 0);
    CHECK_EQ(pthread_rwlock_clockwrlock(&cache.lock, CLOCK_MONOTONIC, &past), ETIMEDOUT);
    CHECK_EQ(pthread_rwlock_unlock(&cache.lock), 0);
    CHECK_EQ(pthread_rwlock_wrlock(&cache.lock), 0);
    CHECK_EQ(pthread_rwlock_wrlock(&cache.lock), EDEADLK);
    CHECK_EQ(pthread_rwlock_rdlock(&cache.lock), EDEADLK);
    CHECK_EQ(pthread_rwlock_unlock(&cache.lock), 0);
}

static void do_nothing(int number)
{
    (void)number;
}

static void post_work(int number)
{
    (void)number;
    sem_post(&work);
}

static int cancel_self_and_take(void *semaphore)
{
    pthread_cancel(pthread_self());
    return sem_wait(semaphore);
}

static void check_semaphore(void)
{
    struct waiter w;
    struct timespec past = {0}, bad = {.tv_nsec = -1};
    void *returned;
    sem_init(&work, 0, 1);
    CHECK(sem_timedwait(&work, &bad) == -1 && errno == EINVAL);
    start(&w, cancel_self_and_take, &work);
    CHECK(pthread_join(w.thread, &returned) == 0 && returned == PTHREAD_CANCELED);
    errno = EDOM;
    CHECK(sem_wait(&work) == 0 && errno == EDOM);
    CHECK(sem_trywait(&work) == -1 && errno == EAGAIN);
    CHECK(sem_timedwait(&work, &past) == -1 && errno == ETIMEDOUT);

    start_and_await(&w, want_work, &work);
    pthread_cancel(w.thread);
    CHECK(pthread_join(w.thread, &returned) == 0 && returned == PTHREAD_CANCELED);

    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    start_and_await(&w, want_work, &work);
    pthread_kill(w.thread, SIGUSR1);
    CHECK_EQ(finish(&w), EINTR);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = post_work, .sa_flags = SA_RESTART}, NULL);
    start_and_await(&w, want_work, &work);
    pthread_kill(w.thread, SIGUSR1);
    CHECK_EQ(finish(&w), 0);
}

static pthread_key_t key;

static void lock_in_destructor(void *mutex)
{
    CHECK_EQ(want_mutex(mutex), 0);
}

static int lock_while_exiting(void *mutex)
{
    return pthread_setspecific(key, mutex);
}

static void check_exiting_and_forking(void)
{
    struct waiter w;
    int status;
    pthread_key_create(&key, lock_in_destructor);
    pthread_mutex_lock(&table_lock);
    start_and_await(&w, lock_while_exiting, &table_lock);
    pid_t child = fork();
    if (child == 0)
        _exit(pthread_mutex_unlock(&table_lock) || want_mutex(&table_lock));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    pthread_mutex_unlock(&table_lock);
    CHECK_EQ(finish(&w), 0);
}

/* The interposer takes a mutex of the default kind by itself, from a thread's second time on. */
static int check_default_mutex(void *unused)
{
    (void)unused;
    for (int i = 0; i < 3; i++) {
        pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, by_glibc = PTHREAD_MUTEX_INITIALIZER;
        CHECK(pthread_mutex_lock(&mutex) == 0 && pthread_mutex_trylock(&by_glibc) == 0);
        CHECK(!memcmp(mutex.__size, by_glibc.__size, sizeof mutex));
        CHECK(pthread_mutex_unlock(&mutex) == 0 && pthread_mutex_unlock(&by_glibc) == 0);
        CHECK_EQ(pthread_mutex_destroy(&mutex), 0);
    }
    return 0;
}

static void check_default_mutex_everywhere(void)
{
    struct waiter w;
    int status;
    check_default_mutex(NULL);
    pid_t child = fork();
    if (child == 0)
        _exit(check_default_mutex(NULL));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    start(&w, check_default_mutex, NULL);
    finish(&w);
}

static long total;

static int add_and_allocate(void *mutex)
{
    for (int i = 0; i < 50000; i++) {
        pthread_mutex_lock(mutex);
        void *volatile block = malloc(1 + i % 4096);
        total++;
        free(block);
        pthread_mutex_unlock(mutex);
    }
    return 0;
}

static void results(void)
{
    static const int types[] = {PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_RECURSIVE,
                                PTHREAD_MUTEX_ERRORCHECK};
    check_default_mutex_everywhere();
    for (int i = 0; i < 12; i++)
        check_mutex(types[i % 3], i / 3 % 2 ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE, i / 6);
    check_rwlock();
    check_semaphore();
    check_exiting_and_forking();

    struct waiter waiters[4];
    for (int i = 0; i < 4; i++)
        start(&waiters[i], add_and_allocate, &table_lock);
    for (int i = 0; i < 4; i++)
        finish(&waiters[i]);
    CHECK_EQ(total, 200000);
}

/* This runs before any library's constructor. */
static void lock_early(void)
{
    CHECK_EQ(want_mutex(&table_lock), 0);
}
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = lock_early;

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"queue", queue}, {"kinds", kinds}, {"shared", shared},
                     {"stuck", stuck}, {"hot", hot},     {"results", results}};
    for (size_t i = 0; argc > 1 && i < sizeof scenarios / sizeof *scenarios; i++) {
        if (!strcmp(argv[1], scenarios[i].name)) {
            scenarios[i].run();
            return 0;
        }
    }
    FAIL("no such scenario");
}
