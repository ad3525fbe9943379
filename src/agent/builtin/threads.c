/* Finding the process's threads in /proc, and giving each a timer.
 *
 * New threads are found within 2 ms while they keep appearing, and within 50 ms otherwise. */
#include "agent/builtin/state.h"
#include "base/error.h"
#include "os/clock.h"
#include "os/procfs.h"

enum {
    FIRST_ENTRY = 2,    /* the position in a folder after "." and ".." */
    LISTING_SHARE = 50, /* listing takes at most one part in this many of the time */
    FIRST_LISTING_TRIES = 8,
};

/* How soon a change of a thread's name or CPUs is noticed. */
#define REVIEW_INTERVAL (200 * NS_PER_MS)

struct thread {
    struct sampled_thread entry; /* first, so that the table's pointer is also ours */
    bool is_listed;              /* in the listing that is under way */
    bool lacks_timer;            /* and the collector has been told */
};

static void report(struct builtin_sampler *builtin, enum record_type type, uint32_t tid,
                   enum unsampled reason)
{
    const struct ring *ring = &builtin->threads.ring;
    struct task_record *record = ring_reserve(ring, sizeof *record);
    if (!record) {
        channel_drop(&builtin->sampler.channel);
        return;
    }
    *record = (struct task_record){.pid = builtin->sampler.pid, .tid = tid, .unsampled = reason};
    ring_commit(ring, &record->header, type, clock_now(), sizeof *record);
}

/* See that the thread has a timer just if it should be sampled. */
static void review(struct builtin_sampler *builtin, struct thread *thread)
{
    const struct sampler *sampler = &builtin->sampler;
    uint32_t tid = thread->entry.tid;
    if (!sampler->period || builtin->is_ours(tid) || !sampler_allows_thread(sampler, tid)) {
        thread_delete_timer(&thread->entry);
        return;
    }
    if (thread->entry.timer >= 0 || sampler_start_timer(sampler, &thread->entry))
        return;
    bool has_ended = errno == EINVAL;
    if (!has_ended && !thread->lacks_timer) {
        thread->lacks_timer = true;
        report(builtin, RECORD_UNSAMPLED, tid, UNSAMPLED_NO_TIMER);
    }
}

static int note_listed(void *context, uint32_t tid)
{
    struct builtin_sampler *builtin = context;
    struct thread_table *table = &builtin->sampler.threads;
    builtin->threads.newest = tid;
    struct thread *thread = (struct thread *)thread_table_find(table, tid);
    if (!thread) {
        thread = calloc(1, sizeof *thread);
        if (!thread) {
            report(builtin, RECORD_UNSAMPLED, tid, UNSAMPLED_NO_TIMER);
            return 0;
        }
        thread_table_add(table, &thread->entry, tid);
        review(builtin, thread);
    }
    thread->is_listed = true;
    return 0;
}

static int list_from(struct builtin_sampler *builtin, size_t first, proc_visit_fn *visit,
                     void *context)
{
    int folder = builtin->threads.folder.fd;
    if (lseek(folder, FIRST_ENTRY + (off_t)first, SEEK_SET) < 0)
        return -errno;
    return proc_visit_folder(folder, visit, context);
}

/* Make the table agree with /proc. Returns whether any thread was new. */
static bool update_table(struct builtin_sampler *builtin)
{
    struct thread_table *table = &builtin->sampler.threads;
    size_t known = table->count;
    bool is_complete = list_from(builtin, 0, note_listed, builtin) == 0;
    bool has_found_new = table->count > known;

    EACH_THREAD (entry, table) {
        struct thread *thread = (struct thread *)entry;
        if (thread->is_listed || !is_complete) {
            thread->is_listed = false;
            continue;
        }
        thread_table_remove(table, entry);
        report(builtin, RECORD_THREAD_EXIT, entry->tid, SAMPLED);
        free(thread);
    }
    return has_found_new;
}

/* Takes one thread, and ends the listing at a second. */
static int take_only_thread(void *context, uint32_t tid)
{
    uint32_t *only = context;
    if (*only)
        return 1;
    *only = tid;
    return 0;
}

/* Threads are listed oldest first. So nothing has changed if the list still ends with the same
 * thread, at the same position. */
static bool list_has_changed(struct builtin_sampler *builtin)
{
    uint32_t last = 0;
    size_t count = builtin->sampler.threads.count;
    return !count || list_from(builtin, count - 1, take_only_thread, &last) ||
           last != builtin->threads.newest;
}

bool threads_poll(struct builtin_sampler *builtin)
{
    struct thread_poll *poll = &builtin->threads;
    struct thread_table *table = &builtin->sampler.threads;
    uint64_t now = clock_now();
    if ((builtin->sampler.names || builtin->sampler.limits_cpus) && now >= poll->next_review) {
        pthread_mutex_lock(&table->lock);
        EACH_THREAD (entry, table)
            review(builtin, (struct thread *)entry);
        pthread_mutex_unlock(&table->lock);
        poll->next_review = now + REVIEW_INTERVAL;
    }
    if (now < poll->next_listing || checked_fd_get(&poll->folder) < 0 || !list_has_changed(builtin))
        return false;

    uint64_t before = clock_read(CLOCK_THREAD_CPUTIME_ID);
    pthread_mutex_lock(&table->lock);
    bool has_found_new = update_table(builtin);
    pthread_mutex_unlock(&table->lock);
    poll->next_listing = now + LISTING_SHARE * (clock_read(CLOCK_THREAD_CPUTIME_ID) - before);
    return has_found_new;
}

/* A timer that is set to a time long past fires at once. */
void ownperf_private_builtin_interrupt(struct builtin_sampler *builtin, uint32_t tid)
{
    struct thread_table *table = &builtin->sampler.threads;
    if (!builtin->sampler.paced || pthread_mutex_trylock(&table->lock))
        return;
    const struct sampled_thread *thread = thread_table_find(table, tid);
    if (thread)
        thread_set_timer(thread, TIMER_ABSTIME, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    pthread_mutex_unlock(&table->lock);
}

int threads_start(struct builtin_sampler *builtin)
{
    int fd = proc_open(PROC_SELF, PROC_WHOLE, "task");
    if (fd >= 0 && !checked_fd_take(&builtin->threads.folder, fd))
        fd = -errno;
    if (fd < 0)
        return fail(-fd, "the timer engine cannot list the threads in /proc/self/task: %s",
                    strerror(-fd));

    /* The listing must have the caller, though it can skip a thread while others end. */
    for (int tries = 0; tries < FIRST_LISTING_TRIES; tries++) {
        update_table(builtin);
        if (thread_table_find(&builtin->sampler.threads, gettid())) {
            /* The collector's first drain follows at once, and need not list them again. */
            builtin->threads.next_listing = clock_now() + NS_PER_MS;
            return 0;
        }
    }
    return fail(ENOTSUP, "the timer engine cannot list the threads: /proc is that of another PID "
                         "namespace. Mount a new one.");
}

void threads_stop(struct builtin_sampler *builtin)
{
    struct thread_table *table = &builtin->sampler.threads;
    EACH_THREAD (entry, table) {
        thread_table_remove(table, entry);
        free(entry);
    }
    checked_fd_close(&builtin->threads.folder);
}
