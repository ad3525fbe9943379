/* Usage: sleepers WATCHER WAKES MS    What it costs to watch 1,000 sleeping threads at 100 Hz.
 *
 * WATCHER is clocks (read each thread's CPU clock once a tick), perf or timer (a wall-clock profile
 * of itself), or parent (`ownperf record`). WAKES of the threads wake each second, in turn. Prints
 * the watcher's CPU time for a tick in microseconds, and how many other threads ran. */
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/clock.h"

enum {
    THREADS = 1000,
    RATE = 100,
    SETTLE_MS = 600,
};

static struct sleeper {
    sem_t wake;
    uint64_t cpu;
    clockid_t clock;
    bool was_woken;
} sleepers[THREADS];

static void *sleep_on(void *wake)
{
    for (;;)
        sem_wait(wake);
    return NULL;
}

static void sleep_until(uint64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL))
        continue;
}

static void *read_clocks(void *unused)
{
    for (uint64_t deadline = clock_read(CLOCK_MONOTONIC);; sleep_until(deadline += NS_PER_S / RATE))
        for (size_t i = 0; i < THREADS; i++)
            clock_read(sleepers[i].clock);
    return unused;
}

static bool start_sleepers(void)
{
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    for (struct sleeper *s = sleepers; s < sleepers + THREADS; s++) {
        pthread_t thread;
        if (sem_init(&s->wake, 0, 0) || pthread_create(&thread, &small, sleep_on, &s->wake) ||
            pthread_getcpuclockid(thread, &s->clock))
            return false;
    }
    return true;
}

static bool start_watcher(const char *watcher)
{
    pthread_t thread;
    struct ownperf_profile *profile;
    struct ownperf_profile_options options = {sizeof options, OWNPERF_PROFILE_WALL, .rate = RATE};
    options.engine = strcmp(watcher, "perf") ? OWNPERF_ENGINE_TIMER : OWNPERF_ENGINE_PERF;
    if (!strcmp(watcher, "clocks"))
        return !pthread_create(&thread, NULL, read_clocks, NULL);
    return !strcmp(watcher, "parent") || !ownperf_profile_start("", &options, &profile);
}

/* Of all but the program's own threads. *ran counts those that ran without being woken by us. */
static uint64_t watcher_time(bool is_parent, int *ran)
{
    clockid_t parent;
    uint64_t own = 0;
    *ran = 0;
    for (struct sleeper *s = sleepers; s < sleepers + THREADS; s++) {
        uint64_t cpu = clock_read(s->clock);
        *ran += cpu != s->cpu && !s->was_woken;
        own += s->cpu = cpu;
    }
    if (is_parent && clock_getcpuclockid(getppid(), &parent) == 0)
        return clock_read(parent);
    own += clock_read(CLOCK_THREAD_CPUTIME_ID);
    return clock_read(CLOCK_PROCESS_CPUTIME_ID) - own;
}

int main(int argc, char **argv)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (argc != 4 || !start_sleepers() || !start_watcher(argv[1])) {
        fprintf(stderr, "cannot start: %s\n", ownperf_error());
        return 1;
    }
    sleep_until(clock_read(CLOCK_MONOTONIC) + SETTLE_MS * NS_PER_MS);

    int ran;
    bool is_parent = !strcmp(argv[1], "parent");
    uint64_t wakes = atoi(argv[2]), length = atoi(argv[3]) * NS_PER_MS;
    uint64_t before = watcher_time(is_parent, &ran), begun = clock_read(CLOCK_MONOTONIC);
    for (uint64_t i = 0; i < wakes * length / NS_PER_S; i++) {
        struct sleeper *s = &sleepers[i * 377 % THREADS];
        sleep_until(begun + i * NS_PER_S / wakes);
        s->was_woken = true;
        sem_post(&s->wake);
    }
    sleep_until(begun + length);
    double cost = (double)(watcher_time(is_parent, &ran) - before);
    double ticks = (double)(clock_read(CLOCK_MONOTONIC) - begun) * RATE / 1e9;
    printf("%f %d\n", cost / ticks / 1e3, ran);
    fflush(stdout);
    _exit(0);
}
