/* Usage: sampled cost|memory|many none|gperftools|timer|perf LIBRARY
 * cost:   the median of the longest gap in each kernel tick, and the other threads' CPU time for
 *         each tick, in nanoseconds. The timer engine and gperftools both sample at every tick.
 * memory: the anonymous memory that a running profile adds, without rings, in bytes.
 * many:   the same after 100, 1,100, 2,100 and 3,100 profiles. */
#include <dlfcn.h>
#include <ownperf/profile.h>
#include <stdlib.h>
#include <string.h>

#include "os/clock.h"
#include "profiler/descend.h"

enum {
    TICKS_MAX = 4096
};

static const char *who;
static void *library;
static struct ownperf_profile *profile;

#define OURS(function) ((__typeof__(function) *)dlsym(library, #function))

static void start(void)
{
    struct ownperf_profile_options options = {sizeof options, .rate = 1000,
                                              .engine = strcmp(who, "perf") ? OWNPERF_ENGINE_TIMER
                                                                            : OWNPERF_ENGINE_PERF};
    if (!strcmp(who, "gperftools")
            ? !((int (*)(const char *))dlsym(library, "ProfilerStart"))("gperftools.data")
            : library && OURS(ownperf_profile_start)("bench", &options, &profile))
        exit(1);
}

static void stop(void)
{
    if (!strcmp(who, "gperftools"))
        ((void (*)(void))dlsym(library, "ProfilerStop"))();
    else if (library && OURS(ownperf_profile_stop)(profile))
        exit(1);
    if (profile)
        OURS(ownperf_profile_free)(profile);
}

static uint64_t gaps[TICKS_MAX], tick, ticks;

static void spin(void)
{
    uint64_t last = clock_now(), now;
    for (uint64_t i = 0; i < ticks; i++) {
        gaps[i] = 0;
        for (uint64_t end = last + tick; last < end; last = now)
            if ((now = clock_now()) - last > gaps[i])
                gaps[i] = now - last;
    }
}

static void spin_for(uint64_t nanoseconds)
{
    ticks = (nanoseconds + tick - 1) / tick;
    descend(30, spin);
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double others_time(void)
{
    double own = (double)clock_read(CLOCK_THREAD_CPUTIME_ID);
    return (double)clock_read(CLOCK_PROCESS_CPUTIME_ID) - own;
}

static void cost(void)
{
    start();
    spin_for(500 * NS_PER_MS);
    double before = others_time();
    spin_for(NS_PER_S);
    double others = others_time() - before;
    stop();
    qsort(gaps, ticks, sizeof *gaps, compare);
    printf("%llu %.0f\n", (unsigned long long)gaps[ticks / 2], others / (double)ticks);
}

/* The rings are the only memory that a fork does not copy. */
static long anonymous_bytes(void)
{
    long sum = 0, kilobytes = 0;
    FILE *maps = fopen("/proc/self/smaps", "r");
    for (char line[4096]; maps && fgets(line, sizeof line, maps);)
        if (!strncmp(line, "Anonymous:", 10))
            kilobytes = strtol(line + 10, NULL, 10);
        else if (!strncmp(line, "VmFlags:", 8) && !strstr(line, " dc"))
            sum += kilobytes;
    if (maps)
        fclose(maps);
    return sum * 1024;
}

static void many(long before)
{
    for (int i = 1; i <= 3100; i++) {
        start();
        spin_for(tick);
        stop();
        if (i % 1000 == 100)
            printf("%ld ", anonymous_bytes() - before);
    }
}

int main(int argc, char **argv)
{
    struct timespec resolution;
    if (argc != 4 || clock_getres(CLOCK_MONOTONIC_COARSE, &resolution))
        return 2;
    tick = resolution.tv_nsec;
    who = argv[2];
    long before = anonymous_bytes();
    if (strcmp(who, "none") != 0 && !(library = dlopen(argv[3], RTLD_NOW)))
        return 1;

    if (!strcmp(argv[1], "cost")) {
        cost();
    } else if (!strcmp(argv[1], "many")) {
        many(before);
    } else {
        start();
        spin_for(500 * NS_PER_MS);
        printf("%ld\n", anonymous_bytes() - before);
        stop();
    }
    return 0;
}
