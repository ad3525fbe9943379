/* The functions that take the place of glibc's for mutexes, read-write locks and semaphores.
 *
 * Each returns what glibc's would. They read the fields that say what kind a lock is and who owns
 * it, whose places are fixed by the ABI. Only take_plain_mutex() writes to one. */
#include <dlfcn.h>
#include <semaphore.h>
#include <string.h>

#include "agent/preload/locks/locks.h"

#define INTERPOSER __attribute__((visibility("default")))
#define SLOW_PATH static __attribute__((noinline, cold))

/* The originals */

#define MUTEX_FUNCTIONS(X)   \
    X(pthread_mutex_lock)    \
    X(pthread_mutex_trylock) \
    X(pthread_mutex_unlock)  \
    X(pthread_mutex_init)

#define REAL_FUNCTIONS(X)         \
    MUTEX_FUNCTIONS(X)            \
    X(pthread_mutex_destroy)      \
    X(pthread_mutex_timedlock)    \
    X(pthread_mutex_clocklock)    \
    X(pthread_cond_wait)          \
    X(pthread_cond_timedwait)     \
    X(pthread_cond_clockwait)     \
    X(pthread_rwlock_init)        \
    X(pthread_rwlock_destroy)     \
    X(pthread_rwlock_rdlock)      \
    X(pthread_rwlock_tryrdlock)   \
    X(pthread_rwlock_timedrdlock) \
    X(pthread_rwlock_clockrdlock) \
    X(pthread_rwlock_wrlock)      \
    X(pthread_rwlock_trywrlock)   \
    X(pthread_rwlock_timedwrlock) \
    X(pthread_rwlock_clockwrlock) \
    X(pthread_rwlock_unlock)      \
    X(sem_init)                   \
    X(sem_destroy)                \
    X(sem_wait)                   \
    X(sem_trywait)                \
    X(sem_timedwait)              \
    X(sem_clockwait)              \
    X(sem_post)

#define DECLARE(name) __typeof__(name) *(name);
static struct {
    REAL_FUNCTIONS(DECLARE)
} real;
static bool has_originals;
static bool originals_are_glibcs; /* and not those of a further interposer */

/* glibc has it from 2.32. */
extern char __libc_single_threaded __attribute__((weak));
static const char never = 0, *is_single_threaded = &never;

static int do_nothing(void)
{
    return 0;
}

__attribute__((constructor, cold)) void locks_find_originals(void)
{
    KEEP_ERRNO;
    if (has_originals)
        return;
    has_originals = true;
    /* The first dlsym() may allocate, and the allocator may use mutexes. */
#define STAND_IN(name) real.name = (void *)do_nothing;
    MUTEX_FUNCTIONS(STAND_IN)
#define FIND(name) real.name = dlsym(RTLD_NEXT, #name);
    REAL_FUNCTIONS(FIND)
    /* Where glibc also has older condition variables, dlsym() may give those. */
#define FIND_NEWER(name) real.name = dlvsym(RTLD_NEXT, #name, "GLIBC_2.3.2");
#if defined(__x86_64__)
    FIND_NEWER(pthread_cond_wait)
    FIND_NEWER(pthread_cond_timedwait)
#endif
    if (&__libc_single_threaded)
        is_single_threaded = &__libc_single_threaded;
    Dl_info library;
    originals_are_glibcs =
        dladdr((void *)real.pthread_mutex_lock, &library) &&
        (strstr(library.dli_fname, "/libc.so.6") || strstr(library.dli_fname, "/libpthread.so.0"));
}

/* For where `locks_host` may be NULL. */
#define REAL(name) (has_originals ? (void)0 : locks_find_originals(), real.name)

/* Where the thread took its locks. A function that ends by releasing one may have left its frame by
 * then, and this lets the collector put it back. It also tells who holds a semaphore. */

enum {
    TAKEN_MAX = 16
};

struct taken {
    const void *lock;
    struct call_site site;
};

/* A stack that wraps round. A call that fails or a release out of order leaves an entry behind,
 * which does no harm. */
static HANDLER_TLS struct {
    struct taken at[TAKEN_MAX];
    size_t top;
} taken_locks;

static inline struct taken *push_taken(const void *lock, struct call_site site)
{
    taken_locks.top = (taken_locks.top + 1) % TAKEN_MAX;
    struct taken *entry = &taken_locks.at[taken_locks.top];
    *entry = (struct taken){lock, site};
    return entry;
}

static inline void pop_taken(const void *lock)
{
    if (taken_locks.at[taken_locks.top].lock == lock)
        taken_locks.top = (taken_locks.top - 1) % TAKEN_MAX;
}

/* Zeroes if the thread is not known to have taken it. */
static struct call_site taken_at(const void *lock)
{
    for (size_t i = 0; i < TAKEN_MAX; i++) {
        const struct taken *entry = &taken_locks.at[(taken_locks.top - i) % TAKEN_MAX];
        if (entry->lock == lock)
            return entry->site;
    }
    return (struct call_site){0};
}

/* These are a set instead, since a thread may take a semaphore many times and never post it. */
static HANDLER_TLS struct {
    struct taken at[TAKEN_MAX];
    size_t evictions;
} taken_semaphores;

static struct taken *find_semaphore(const sem_t *semaphore)
{
    for (size_t i = 0; i < TAKEN_MAX; i++)
        if (taken_semaphores.at[i].lock == semaphore)
            return &taken_semaphores.at[i];
    return NULL;
}

static void note_semaphore(const sem_t *semaphore, struct call_site site)
{
    struct taken *entry = find_semaphore(semaphore) ?: find_semaphore(NULL);
    if (!entry)
        entry = &taken_semaphores.at[taken_semaphores.evictions++ % TAKEN_MAX];
    *entry = (struct taken){semaphore, site};
}

/* For a call with a timeout. glibc may refuse a bad one even if the lock is free, so such a call is
 * left to it. */
static bool is_valid(clockid_t clock, const struct timespec *deadline)
{
    return (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) && deadline &&
           (uint64_t)deadline->tv_nsec < NS_PER_S;
}

/* Mutexes */

/* Of a mutex's `__kind`. */
enum {
    MUTEX_TYPE_MASK = 3,
    MUTEX_ROBUST = 16,
    MUTEX_SHARED = 128,
    MUTEX_NO_ELISION = 512, /* what an explicit PTHREAD_MUTEX_NORMAL adds */
};

static unsigned mutex_flags(const pthread_mutex_t *mutex)
{
    return LOCK_MUTEX | (mutex->__data.__kind & MUTEX_SHARED ? LOCK_IS_SHARED : 0);
}

/* pthread_mutex_trylock() leaves a robust mutex locked when it reports ENOTRECOVERABLE, so that the
 * next caller would hang. A deadline that has passed has no such fault. */
SLOW_PATH int try_robust_mutex(pthread_mutex_t *mutex)
{
    int result = real.pthread_mutex_timedlock(mutex, &(struct timespec){0});
    return result == ETIMEDOUT ? EBUSY : result;
}

static inline int try_mutex(pthread_mutex_t *mutex)
{
    if (mutex->__data.__kind & MUTEX_ROBUST)
        return try_robust_mutex(mutex);
    return real.pthread_mutex_trylock(mutex);
}

static int block_on_mutex(const struct contended_call *call)
{
    if (!call->deadline)
        return real.pthread_mutex_lock(call->lock);
    if (call->clock == CLOCK_REALTIME)
        return real.pthread_mutex_timedlock(call->lock, call->deadline);
    return real.pthread_mutex_clocklock(call->lock, call->clock, call->deadline);
}

static int block_on_mutex_until(void *mutex, const struct timespec *deadline)
{
    return real.pthread_mutex_timedlock(mutex, deadline);
}

static int wait_for_mutex(pthread_mutex_t *mutex, const struct call_site *site, clockid_t clock,
                          const struct timespec *deadline)
{
    uint32_t owner = __atomic_load_n(&mutex->__data.__owner, __ATOMIC_RELAXED);
    return locks_wait(
        &(struct contended_call){mutex, mutex_flags(mutex), owner, *site, block_on_mutex,
                                 deadline ? NULL : block_on_mutex_until, clock, deadline});
}

/* A "plain" mutex is of the default kind, as nearly all are. glibc's trylock takes much longer over
 * one than its lock does, so we take it ourselves, by the same steps: the futex word goes from 0 to
 * 1, and then the owner and the number of users are set. A thread does so only once it has seen
 * glibc leave just that state, which also tells it its ID. With lock elision it never does. */

HANDLER_TLS int locks_owner_id;

/* For a mutex that glibc has just given to this thread. */
static void learn_owner_id(const pthread_mutex_t *mutex)
{
    const struct __pthread_mutex_s *fields = &mutex->__data;
    if (originals_are_glibcs && !fields->__kind && fields->__lock == 1 && fields->__nusers == 1)
        locks_owner_id = fields->__owner;
}

static inline bool take_plain_mutex(pthread_mutex_t *mutex, int owner)
{
    struct __pthread_mutex_s *fields = &mutex->__data;
    int unlocked = 0;
    if (*is_single_threaded && !fields->__lock)
        fields->__lock = 1;
    else if (!__atomic_compare_exchange_n(&fields->__lock, &unlocked, 1, false, __ATOMIC_ACQUIRE,
                                          __ATOMIC_RELAXED))
        return false;
    fields->__owner = owner;
    fields->__nusers++;
    return true;
}

/* This and the next are only for tail calls, so that their call sites are the program's. */
static __attribute__((noinline)) int wait_for_plain_mutex(pthread_mutex_t *mutex)
{
    return wait_for_mutex(mutex, &push_taken(mutex, CALL_SITE())->site, 0, NULL);
}

static __attribute__((noinline)) int lock_any_mutex(pthread_mutex_t *mutex)
{
    if (!locks_host)
        return REAL(pthread_mutex_lock)(mutex);
    struct taken *taken = push_taken(mutex, CALL_SITE());
    int result = try_mutex(mutex);
    if (result == 0 && !locks_owner_id)
        learn_owner_id(mutex);
    return result == EBUSY ? wait_for_mutex(mutex, &taken->site, 0, NULL) : result;
}

INTERPOSER int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    int owner = locks_owner_id;
    if (__builtin_expect(!owner || mutex->__data.__kind & ~MUTEX_NO_ELISION, 0))
        return lock_any_mutex(mutex);
    if (__builtin_expect(!take_plain_mutex(mutex, owner), 0))
        return wait_for_plain_mutex(mutex);
    push_taken(mutex, CALL_SITE());
    return 0;
}

static int lock_mutex_until(pthread_mutex_t *mutex, struct call_site site, clockid_t clock,
                            const struct timespec *deadline)
{
    push_taken(mutex, site);
    int result = try_mutex(mutex);
    return result == EBUSY ? wait_for_mutex(mutex, &site, clock, deadline) : result;
}

INTERPOSER int pthread_mutex_timedlock(pthread_mutex_t *mutex, const struct timespec *deadline)
{
    if (!locks_host || !is_valid(CLOCK_REALTIME, deadline))
        return REAL(pthread_mutex_timedlock)(mutex, deadline);
    return lock_mutex_until(mutex, CALL_SITE(), CLOCK_REALTIME, deadline);
}

INTERPOSER int pthread_mutex_clocklock(pthread_mutex_t *mutex, clockid_t clock,
                                       const struct timespec *deadline)
{
    if (!locks_host || !is_valid(clock, deadline))
        return REAL(pthread_mutex_clocklock)(mutex, clock, deadline);
    return lock_mutex_until(mutex, CALL_SITE(), clock, deadline);
}

static bool note_mutex_release(const pthread_mutex_t *mutex)
{
    bool is_recursive = (mutex->__data.__kind & MUTEX_TYPE_MASK) == PTHREAD_MUTEX_RECURSIVE;
    if (is_recursive && mutex->__data.__count > 1)
        return false;
    return locks_note_release(mutex, mutex_flags(mutex));
}

/* Only for a tail call, so that its call site is the program's. */
SLOW_PATH int release_watched_mutex(pthread_mutex_t *mutex)
{
    struct call_site taken = taken_at(mutex);
    pop_taken(mutex);
    bool is_noted = note_mutex_release(mutex);
    int result = REAL(pthread_mutex_unlock)(mutex);
    if (is_noted)
        locks_send_release_stack(mutex, &CALL_SITE(), taken);
    return result;
}

INTERPOSER int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    if (lock_may_be_watched(mutex) || !has_originals)
        return release_watched_mutex(mutex);
    pop_taken(mutex);
    return real.pthread_mutex_unlock(mutex);
}

INTERPOSER int pthread_mutex_init(pthread_mutex_t *mutex, const pthread_mutexattr_t *attributes)
{
    origins_add(mutex, (uintptr_t)__builtin_return_address(0));
    return REAL(pthread_mutex_init)(mutex, attributes);
}

INTERPOSER int pthread_mutex_destroy(pthread_mutex_t *mutex)
{
    origins_remove(mutex);
    return REAL(pthread_mutex_destroy)(mutex);
}

/* Condition variables. Waiting on one is no contention, but it does release the mutex. The call
 * returns with the mutex held again, so this is the one stack that is copied under its lock. */

static void release_by_waiting(const pthread_mutex_t *mutex, struct call_site site)
{
    if (lock_may_be_watched(mutex) && note_mutex_release(mutex))
        locks_send_release_stack(mutex, &site, taken_at(mutex));
}

INTERPOSER int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    release_by_waiting(mutex, CALL_SITE());
    return REAL(pthread_cond_wait)(condition, mutex);
}

INTERPOSER int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                      const struct timespec *deadline)
{
    release_by_waiting(mutex, CALL_SITE());
    return REAL(pthread_cond_timedwait)(condition, mutex, deadline);
}

INTERPOSER int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                      clockid_t clock, const struct timespec *deadline)
{
    release_by_waiting(mutex, CALL_SITE());
    return REAL(pthread_cond_clockwait)(condition, mutex, clock, deadline);
}

/* Read-write locks */

static unsigned rwlock_flags(const pthread_rwlock_t *rwlock)
{
    return LOCK_RWLOCK | (rwlock->__data.__shared ? LOCK_IS_SHARED : 0);
}

static int block_to_read(const struct contended_call *call)
{
    if (!call->deadline)
        return real.pthread_rwlock_rdlock(call->lock);
    return real.pthread_rwlock_clockrdlock(call->lock, call->clock, call->deadline);
}

static int block_to_write(const struct contended_call *call)
{
    if (!call->deadline)
        return real.pthread_rwlock_wrlock(call->lock);
    return real.pthread_rwlock_clockwrlock(call->lock, call->clock, call->deadline);
}

static int block_to_read_until(void *rwlock, const struct timespec *deadline)
{
    return real.pthread_rwlock_timedrdlock(rwlock, deadline);
}

static int block_to_write_until(void *rwlock, const struct timespec *deadline)
{
    return real.pthread_rwlock_timedwrlock(rwlock, deadline);
}

static inline int take_rwlock(pthread_rwlock_t *rwlock, bool writes, struct call_site site,
                              clockid_t clock, const struct timespec *deadline)
{
    push_taken(rwlock, site);
    int result = (writes ? real.pthread_rwlock_trywrlock : real.pthread_rwlock_tryrdlock)(rwlock);
    if (result != EBUSY)
        return result;
    uint32_t owner = __atomic_load_n(&rwlock->__data.__cur_writer, __ATOMIC_RELAXED);
    struct contended_call call = {
        rwlock,         rwlock_flags(rwlock), owner, site, writes ? block_to_write : block_to_read,
        .clock = clock, .deadline = deadline};
    if (!deadline)
        call.block_until = writes ? block_to_write_until : block_to_read_until;
    return locks_wait(&call);
}

#define RWLOCK_INTERPOSERS(rd_or_wr, writes)                                                       \
    INTERPOSER int pthread_rwlock_##rd_or_wr##lock(pthread_rwlock_t *rwlock)                       \
    {                                                                                              \
        if (!locks_host)                                                                           \
            return REAL(pthread_rwlock_##rd_or_wr##lock)(rwlock);                                  \
        return take_rwlock(rwlock, writes, CALL_SITE(), 0, NULL);                                  \
    }                                                                                              \
    INTERPOSER int pthread_rwlock_timed##rd_or_wr##lock(pthread_rwlock_t *rwlock,                  \
                                                        const struct timespec *deadline)           \
    {                                                                                              \
        if (!locks_host || !is_valid(CLOCK_REALTIME, deadline))                                    \
            return REAL(pthread_rwlock_timed##rd_or_wr##lock)(rwlock, deadline);                   \
        return take_rwlock(rwlock, writes, CALL_SITE(), CLOCK_REALTIME, deadline);                 \
    }                                                                                              \
    INTERPOSER int pthread_rwlock_clock##rd_or_wr##lock(pthread_rwlock_t *rwlock, clockid_t clock, \
                                                        const struct timespec *deadline)           \
    {                                                                                              \
        if (!locks_host || !is_valid(clock, deadline))                                             \
            return REAL(pthread_rwlock_clock##rd_or_wr##lock)(rwlock, clock, deadline);            \
        return take_rwlock(rwlock, writes, CALL_SITE(), clock, deadline);                          \
    }

RWLOCK_INTERPOSERS(rd, false)
RWLOCK_INTERPOSERS(wr, true)

INTERPOSER int pthread_rwlock_unlock(pthread_rwlock_t *rwlock)
{
    bool is_noted = lock_may_be_watched(rwlock) && locks_note_release(rwlock, rwlock_flags(rwlock));
    struct call_site taken = is_noted ? taken_at(rwlock) : (struct call_site){0};
    pop_taken(rwlock);
    int result = REAL(pthread_rwlock_unlock)(rwlock);
    if (is_noted)
        locks_send_release_stack(rwlock, &CALL_SITE(), taken);
    return result;
}

INTERPOSER int pthread_rwlock_init(pthread_rwlock_t *rwlock, const pthread_rwlockattr_t *attributes)
{
    origins_add(rwlock, (uintptr_t)__builtin_return_address(0));
    return REAL(pthread_rwlock_init)(rwlock, attributes);
}

INTERPOSER int pthread_rwlock_destroy(pthread_rwlock_t *rwlock)
{
    origins_remove(rwlock);
    return REAL(pthread_rwlock_destroy)(rwlock);
}

/* Semaphores */

static unsigned semaphore_sharing(const sem_t *semaphore)
{
    /* A 64-bit count comes first, and then the flag for its futex. */
    int futex_flag;
    __builtin_memcpy(&futex_flag, semaphore->__size + sizeof(uint64_t), sizeof futex_flag);
    return futex_flag ? LOCK_IS_SHARED : 0;
}

static int block_on_semaphore(const struct contended_call *call)
{
    int failed = call->deadline ? real.sem_clockwait(call->lock, call->clock, call->deadline)
                                : real.sem_wait(call->lock);
    return failed ? errno : 0;
}

/* It has no `block_until`: a signal handler ends a timed wait even under SA_RESTART. */
static int take_semaphore(sem_t *semaphore, struct call_site site, clockid_t clock,
                          const struct timespec *deadline)
{
    int errno_before = errno, result = 0;
    if (real.sem_trywait(semaphore))
        result = locks_wait(&(struct contended_call){
            semaphore, LOCK_SEMAPHORE | semaphore_sharing(semaphore), 0, site, block_on_semaphore,
            .clock = clock, .deadline = deadline});
    errno = result ?: errno_before;
    if (result)
        return -1;
    note_semaphore(semaphore, site);
    return 0;
}

INTERPOSER int sem_wait(sem_t *semaphore)
{
    if (!locks_host)
        return REAL(sem_wait)(semaphore);
    pthread_testcancel();
    return take_semaphore(semaphore, CALL_SITE(), 0, NULL);
}

INTERPOSER int sem_timedwait(sem_t *semaphore, const struct timespec *deadline)
{
    if (!locks_host || !is_valid(CLOCK_REALTIME, deadline))
        return REAL(sem_timedwait)(semaphore, deadline);
    pthread_testcancel();
    return take_semaphore(semaphore, CALL_SITE(), CLOCK_REALTIME, deadline);
}

/* Unlike the two above, glibc's acts on a cancellation only if it has to wait. */
INTERPOSER int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline)
{
    if (!locks_host || !is_valid(clock, deadline))
        return REAL(sem_clockwait)(semaphore, clock, deadline);
    return take_semaphore(semaphore, CALL_SITE(), clock, deadline);
}

INTERPOSER int sem_trywait(sem_t *semaphore)
{
    int result = REAL(sem_trywait)(semaphore);
    if (result == 0)
        note_semaphore(semaphore, CALL_SITE());
    return result;
}

INTERPOSER int sem_post(sem_t *semaphore)
{
    struct taken *entry = find_semaphore(semaphore);
    struct call_site taken = entry ? entry->site : (struct call_site){0};
    if (entry)
        entry->lock = NULL;
    unsigned kind = entry ? LOCK_SEMAPHORE : LOCK_SIGNAL;
    if (!lock_may_be_watched(semaphore) ||
        !locks_note_release(semaphore, kind | semaphore_sharing(semaphore)))
        return REAL(sem_post)(semaphore);
    int result = REAL(sem_post)(semaphore);
    locks_send_release_stack(semaphore, &CALL_SITE(), taken);
    return result;
}

INTERPOSER int sem_init(sem_t *semaphore, int is_shared, unsigned value)
{
    origins_add(semaphore, (uintptr_t)__builtin_return_address(0));
    return REAL(sem_init)(semaphore, is_shared, value);
}

INTERPOSER int sem_destroy(sem_t *semaphore)
{
    origins_remove(semaphore);
    return REAL(sem_destroy)(semaphore);
}
