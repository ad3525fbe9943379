/* A CPU-time timer for every thread that /proc lists. */
#include <sys/syscall.h>

#include "agent/builtin/state.h"
#include "agent/channel/sample.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/sys.h"

enum {
    FIRST_ENTRY = 2, /* the position after "." and ".." */
    SCAN_SHARE = 50, /* scanning takes at most one part in this many of the time */
};

#define REVIEW_INTERVAL (200 * NS_PER_MS)

static void tell(struct builtin_sampler *r, enum record_type type, uint32_t tid,
                 enum unsampled reason)
{
    struct task_record *record = ring_reserve(&r->news, sizeof *record);
    if (!record) {
        channel_drop(&r->samples);
        return;
    }
    *record = (struct task_record){.pid = r->pid, .tid = tid, .unsampled = reason};
    ring_commit(&r->news, &record->header, type, clock_now(), sizeof *record);
}

static void stop_timer(struct timed_thread *thread)
{
    if (thread->timer >= 0)
        syscall(SYS_timer_delete, thread->timer);
    thread->timer = -1;
}

static void start_timer(struct builtin_sampler *r, struct timed_thread *thread)
{
    if (r->system_time_only)
        thread->timer = sample_tick_timer_start(thread->tid, BUILTIN_SIGNAL, r->slot);
    else
        thread->timer =
            sample_timer_start(thread->tid, BUILTIN_SIGNAL, r->slot, r->paced ? 0 : r->period);
    /* The other cause is that the thread has ended. */
    if (thread->timer < 0 && errno != EINVAL && !thread->refused) {
        thread->refused = true;
        tell(r, RECORD_UNSAMPLED, thread->tid, UNSAMPLED_NO_TIMER);
    }
}

/* Even a timer that never fires would keep the tick going on a nohz_full core. */
static void review(struct builtin_sampler *r, struct timed_thread *thread)
{
    if (!r->period || r->is_ours(thread->tid) ||
        !sample_limits_allow(thread->tid, r->names, r->limits_cpus ? &r->cpus : NULL))
        stop_timer(thread);
    else if (thread->timer < 0)
        start_timer(r, thread);
}

static int compare_threads(const void *left, const void *right)
{
    const struct timed_thread *a = left, *b = right;
    return (a->tid > b->tid) - (a->tid < b->tid);
}

static void add(struct builtin_sampler *r, uint32_t tid)
{
    struct timers *t = &r->timers;
    if (t->count == t->room) {
        struct timed_thread *larger = reallocarray(t->threads, 2 * t->room + 32, sizeof *larger);
        if (!larger) {
            tell(r, RECORD_UNSAMPLED, tid, UNSAMPLED_NO_TIMER);
            return;
        }
        t->threads = larger;
        t->room = 2 * t->room + 32;
    }
    t->threads[t->count] = (struct timed_thread){tid, -1, .seen = true};
    review(r, &t->threads[t->count++]);
}

static void sweep(struct builtin_sampler *r)
{
    struct timers *t = &r->timers;
    size_t kept = 0;
    if (t->count)
        qsort(t->threads, t->count, sizeof *t->threads, compare_threads);
    for (size_t i = 0; i < t->count; i++) {
        struct timed_thread thread = t->threads[i];
        /* A listing may repeat an entry while threads end. */
        bool repeated = kept && t->threads[kept - 1].tid == thread.tid;
        if (thread.seen && !repeated) {
            thread.seen = false;
            t->threads[kept++] = thread;
            continue;
        }
        stop_timer(&thread);
        if (!repeated)
            tell(r, RECORD_THREAD_EXIT, thread.tid, SAMPLED);
    }
    t->count = kept;
}

static uint32_t tid_of(const struct dirent64 *entry)
{
    return strtoul(entry->d_name, NULL, 10);
}

/* Returns whether any thread was new. */
static bool scan(struct builtin_sampler *r)
{
    struct timers *t = &r->timers;
    _Alignas(struct dirent64) char buffer[4096];
    size_t known = t->count;
    ssize_t size = lseek(t->folder.fd, FIRST_ENTRY, SEEK_SET);
    while (size > 0 && (size = getdents64(t->folder.fd, buffer, sizeof buffer)) > 0)
        for (char *at = buffer; at < buffer + size; at += ((struct dirent64 *)at)->d_reclen) {
            struct timed_thread key = {t->newest = tid_of((struct dirent64 *)at)};
            struct timed_thread *thread =
                known ? bsearch(&key, t->threads, known, sizeof key, compare_threads) : NULL;
            if (thread)
                thread->seen = true;
            else
                add(r, key.tid);
        }
    bool found = t->count > known;
    sweep(r);
    return found;
}

/* Threads are listed oldest first, so a look at the end of the list tells. */
static bool list_has_changed(const struct timers *t)
{
    _Alignas(struct dirent64) char buffer[sizeof(struct dirent64)];
    const struct dirent64 *entry = (struct dirent64 *)buffer;
    ssize_t size = lseek(t->folder.fd, FIRST_ENTRY + (off_t)t->count - 1, SEEK_SET) < 0
                       ? 0
                       : getdents64(t->folder.fd, buffer, sizeof buffer);
    return size <= 0 || size != entry->d_reclen || tid_of(entry) != t->newest;
}

bool timers_tend(struct builtin_sampler *r)
{
    struct timers *t = &r->timers;
    uint64_t now = clock_now();
    if ((r->names || r->limits_cpus) && now >= t->next_review) {
        pthread_mutex_lock(&t->lock);
        for (size_t i = 0; i < t->count; i++)
            review(r, &t->threads[i]);
        pthread_mutex_unlock(&t->lock);
        t->next_review = now + REVIEW_INTERVAL;
    }
    if (now < t->next_scan || checked_fd_get(&t->folder) < 0 || !list_has_changed(t))
        return false;

    uint64_t before = clock_read(CLOCK_THREAD_CPUTIME_ID);
    pthread_mutex_lock(&t->lock);
    bool found = scan(r);
    pthread_mutex_unlock(&t->lock);
    t->next_scan = now + SCAN_SHARE * (clock_read(CLOCK_THREAD_CPUTIME_ID) - before);
    return found;
}

/* A timer that is set to a time long past fires at once. */
void ownperf_private_builtin_interrupt(struct builtin_sampler *r, uint32_t tid)
{
    struct timers *t = &r->timers;
    if (!r->paced || pthread_mutex_trylock(&t->lock))
        return;
    const struct timed_thread key = {tid}, *thread = bsearch(&key, t->threads, t->count, sizeof key,
                                                             compare_threads);
    if (thread && thread->timer >= 0)
        syscall(SYS_timer_settime, thread->timer, TIMER_ABSTIME,
                &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    pthread_mutex_unlock(&t->lock);
}

int timers_start(struct builtin_sampler *r)
{
    struct timers *t = &r->timers;
    int fd = sys_open("/proc/self/task");
    if (fd >= 0 && !checked_fd_take(&t->folder, fd))
        fd = -errno;
    if (fd < 0)
        return fail(-fd, "the timer engine cannot list the threads in /proc/self/task: %s",
                    strerror(-fd));
    /* A listing may also skip an entry while threads end. */
    struct timed_thread caller = {gettid()};
    for (int tries = 0; tries < 8; tries++) {
        scan(r);
        if (t->count && bsearch(&caller, t->threads, t->count, sizeof caller, compare_threads))
            return 0;
    }
    return fail(ENOTSUP, "the timer engine cannot list the threads: /proc is that of another PID "
                         "namespace. Mount a new one.");
}

void timers_stop(struct builtin_sampler *r)
{
    struct timers *t = &r->timers;
    for (size_t i = 0; i < t->count; i++)
        stop_timer(&t->threads[i]);
    free(t->threads);
    checked_fd_close(&t->folder);
    *t = (struct timers){0};
}
