/* The lives of handles and of threads' parts in them, through thread exit and fork. */
#include "agent/counters/handle.h"

#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/options.h"
#include "os/fork.h"

__thread char *ownperf_inline_table __attribute__((tls_model("initial-exec")));
static __thread bool thread_ended;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ownperf_counters *handles[OWNPERF_COUNTERS_MAX];
static pthread_key_t exit_key;
static int hook_error;

int counters_lock(void)
{
    int state = cancellation_defer();
    pthread_mutex_lock(&lock);
    return state;
}

void counters_unlock(const int *state)
{
    pthread_mutex_unlock(&lock);
    cancellation_restore(state);
}

/* With the lock held. `forked` means in the child's fork handler. A child made without those
 * handlers may since have reused the descriptors' numbers, so there they are left alone. */
static void release(struct counters_thread *thread, bool forked)
{
    struct ownperf_counters *counters = thread->counters;
    thread->table->threads[counters->index] = NULL;
    OWNPERF_BARRIER();
    for (size_t i = 0; i < counters->head.count; i++)
        thread->slots[i] = (struct ownperf_inline_slot){0};
    if (forked || thread->process == getpid())
        counters->source->stop(thread, !forked);
    regions_leave(thread);
    LIST_REMOVE(thread, link);
    free(thread);
}

static void release_all(struct ownperf_counters *counters, bool forked)
{
    for (struct counters_thread *next, *thread = LIST_FIRST(&counters->threads); thread;
         thread = next) {
        next = LIST_NEXT(thread, link);
        release(thread, forked);
    }
}

static void at_thread_exit(void *value)
{
    /* Wait a round, so that the program's own destructors can still read. */
    struct counters_table *table = value;
    if (!table->exit_rounds++ && !pthread_setspecific(exit_key, table))
        return;

    thread_ended = true;
    ownperf_inline_table = NULL;
    COUNTERS_LOCKED;
    for (size_t i = 0; i < OWNPERF_COUNTERS_MAX; i++)
        if (table->threads[i])
            release(table->threads[i], false);
    munmap(table, sizeof *table);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    DEFER_CANCELLATION;
    for (size_t i = 0; i < OWNPERF_COUNTERS_MAX; i++)
        if (handles[i]) {
            release_all(handles[i], true);
            regions_clear(handles[i]);
        }
    after_fork();
}

__attribute__((constructor(FORK_ORDER_CORE))) static void follow_forks(void)
{
    hook_error = fork_follow(before_fork, after_fork, after_fork_in_child);
}

/* A key that cannot be had now may be free at the next call. */
static int install_hooks(void)
{
    static bool has_key;
    if (hook_error || has_key)
        return hook_error;
    int code = pthread_key_create(&exit_key, at_thread_exit);
    has_key = !code;
    return code;
}

int counters_register(struct ownperf_counters *counters)
{
    COUNTERS_LOCKED;
    int code = install_hooks();
    if (code)
        return fail(code, "cannot watch for thread exit and fork: %s", strerror(code));

    for (size_t i = 0; i < OWNPERF_COUNTERS_MAX; i++)
        if (!handles[i]) {
            handles[i] = counters;
            counters->index = i;
            counters->head.offset = i * sizeof((struct counters_table *)0)->slots[0];
            return 0;
        }
    return fail(E2BIG, "%d counters handles are open, which is the limit. One serves every thread.",
                OWNPERF_COUNTERS_MAX);
}

void ownperf_counters_close(struct ownperf_counters *counters)
{
    if (!counters)
        return;
    COUNTERS_LOCKED;
    release_all(counters, false);
    regions_free(counters);
    handles[counters->index] = NULL;
    counters->source->free(counters);
}

static int make_table(void)
{
    if (thread_ended)
        return fail(ESRCH, "this thread is exiting, and its counters have been released");
    size_t size = sizeof(struct counters_table);
    void *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED)
        return fail_memory();
    /* A child inherits no perf pages. Zeros keep it off them even if no fork handler runs. */
    madvise(table, size, MADV_WIPEONFORK);
    if (pthread_setspecific(exit_key, table)) {
        munmap(table, size);
        return fail_memory();
    }
    ownperf_inline_table = table;
    return 0;
}

int ownperf_counters_prepare(struct ownperf_counters *counters)
{
    if (counters_this_thread(counters))
        return 0;
    DEFER_CANCELLATION;
    int err = ownperf_inline_table ? 0 : make_table();
    if (err)
        return err;
    scoped_free struct counters_thread *thread = calloc(1, counters->thread_size);
    if (!thread)
        return fail_memory();

    struct counters_table *table = (struct counters_table *)ownperf_inline_table;
    *thread = (struct counters_thread){.counters = counters,
                                       .slots = table->slots[counters->index],
                                       .table = table,
                                       .process = getpid(),
                                       .id = gettid()};
    /* Touch both pages now, or the first read would count a fault of its own. */
    memset(thread->slots, 0, sizeof table->slots[0]);
    table->threads[counters->index] = NULL;
    if ((err = counters->source->start(thread)))
        return err;

    COUNTERS_LOCKED;
    LIST_INSERT_HEAD(&counters->threads, thread, link);
    table->threads[counters->index] = take_ptr(thread);
    return 0;
}

bool ownperf_counters_connected(struct ownperf_counters *counters)
{
    const struct counters_source *source = counters->source;
    return !ownperf_counters_prepare(counters) &&
           !(source->check && source->check(counters_this_thread(counters)));
}

int counters_take_options(struct ownperf_counters_options *options,
                          const struct ownperf_counters_options *given)
{
    const uint64_t both = OWNPERF_COUNTERS_NO_SYSTEM_CALLS | OWNPERF_COUNTERS_SYSTEM_CALLS;
    int err = options_copy(options, sizeof *options, given);
    if (!err)
        err = options_check_flags(options->flags, both);
    if (!err && options->flags == both)
        return fail(EINVAL, "the flags both ask for system calls and refuse them: set one");
    return err;
}

size_t ownperf_counters_count(const struct ownperf_counters *counters)
{
    return counters->head.count;
}

static int check(struct ownperf_counters *counters, size_t event)
{
    if (event >= counters->head.count)
        return fail(EINVAL, "there is no event %zu: the handle has %zu, numbered from 0", event,
                    counters->head.count);
    return ownperf_counters_prepare(counters);
}

int ownperf_counters_describe(struct ownperf_counters *counters, size_t event,
                              struct ownperf_event_info *info)
{
    int err = check(counters, event);
    if (err)
        return err;
    struct ownperf_event_info ours =
        counters->source->describe(counters_this_thread(counters), event);
    return options_fill(info, &ours, sizeof ours);
}

/* Signals: safe once the thread is prepared, which is why the message has no numbers. */
static __attribute__((noinline)) int prepare_to_read(struct ownperf_counters *counters,
                                                     size_t event)
{
    if (event < counters->head.count)
        return ownperf_counters_prepare(counters);
    error_set_constant("the handle has no such event: they are numbered from 0, and "
                       "ownperf_counters_count() says how many there are");
    return -EINVAL;
}

int ownperf_inline_missed(struct ownperf_counters *counters, size_t first, size_t count,
                          uint64_t *values)
{
    if (OWNPERF_UNLIKELY(!counters_this_thread(counters) || first >= counters->head.count)) {
        int err = prepare_to_read(counters, first);
        if (err)
            return err;
    }
    return counters->source->read(counters_this_thread(counters), first, count, values);
}
