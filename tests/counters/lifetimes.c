/* A thread's events start at its first read, and end with the thread, the handle or a fork. */
#include <sys/syscall.h>

#include "counters/work.h"

#define EVENTS "task-clock,page-faults,context-switches"

static struct ownperf_counters *counters;
static pthread_barrier_t barrier;
static pthread_key_t late_key;

static int resources(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(folder && maps);
    while (readdir(folder))
        count++;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += !!strstr(line, "perf_event");
    closedir(folder);
    fclose(maps);
    return count;
}

static void *counts_its_own(void *unused)
{
    uint64_t values[3];
    OK(ownperf_counters_read(counters, values));
    CHECK(values[1] < 50);
    fault_pages(100);
    OK(ownperf_counters_read(counters, values));
    CHECK_BETWEEN(values[1], 100, 150);
    return unused;
}

static void read_while_exiting(void *unused)
{
    (void)unused;
    CHECK(value_of(counters, 1) >= 100);
}

static void *has_a_destructor(void *unused)
{
    pthread_setspecific(late_key, &late_key);
    return counts_its_own(unused);
}

static void *outlives_the_handle(void *unused)
{
    counts_its_own(NULL);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return counts_its_own(unused);
}

static void *is_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    ownperf_counters_close(open_counters(EVENTS));
    counts_its_own(NULL);
    pthread_testcancel();
    return unused;
}

static void check_threads(void)
{
    int before = resources();
    uint64_t faults = value_of(counters, 1);
    for (int i = 0; i < 20; i++)
        run_thread(counts_its_own, NULL);
    CHECK(value_of(counters, 1) - faults < 500);
    pthread_key_create(&late_key, read_while_exiting);
    run_thread(has_a_destructor, NULL);
    run_thread(is_cancelled, NULL);
    CHECK_EQ(resources(), before);
}

static void check_fork(int with_no_handle)
{
    fault_pages(1000);
    pid_t child = fork();
    if (!child) {
        CHECK_EQ(resources(), with_no_handle);
        counts_its_own(NULL);
        ownperf_counters_close(counters);
        _exit(0);
    }
    check_child(child);

    /* No fork handler runs in this one. */
    child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (!child) {
        counts_its_own(NULL);
        ownperf_counters_close(counters);
        _exit(0);
    }
    check_child(child);
    CHECK(value_of(counters, 1) >= 1000);
}

static void check_close_releases_other_threads(int with_no_handle)
{
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    CHECK(!pthread_create(&thread, NULL, outlives_the_handle, NULL));
    pthread_barrier_wait(&barrier);
    ownperf_counters_close(counters);
    CHECK_EQ(resources(), with_no_handle);
    counters = open_counters("context-switches,minor-faults,task-clock");
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
    ownperf_counters_close(counters);
}

static void check_handle_limit(void)
{
    struct ownperf_counters *all[OWNPERF_COUNTERS_MAX];
    for (int i = 0; i < OWNPERF_COUNTERS_MAX; i++)
        all[i] = open_counters("page-faults");
    check_refused("page-faults", E2BIG, "limit");
    fault_pages(100);
    for (int i = 0; i < OWNPERF_COUNTERS_MAX; i++) {
        CHECK(value_of(all[i], 0) >= 100);
        ownperf_counters_close(all[i]);
    }
}

int main(void)
{
    int with_no_handle = resources();
    counters = open_counters(EVENTS);
    check_threads();
    check_fork(with_no_handle);
    check_close_releases_other_threads(with_no_handle);
    check_handle_limit();
    CHECK_EQ(resources(), with_no_handle);
    return 0;
}
