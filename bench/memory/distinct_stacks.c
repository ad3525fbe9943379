/* Usage: distinct-stacks SAMPLES
 *
 * Profiles itself while nearly every sample has a stack of its own, and reports the profile. Prints
 * the number of samples, and the process's peak resident memory in KiB. */
#include <inttypes.h>
#include <ownperf/ownperf.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

enum {
    RATE = 10000,
    DEPTH = 41,
    BRANCHES = 8,
};

static unsigned short seed[3];
static volatile unsigned long work;

/* Each case is a call site of its own, and so another frame. */
// NOLINTNEXTLINE(misc-no-recursion)
__attribute__((noinline)) static void descend(int depth)
{
#define BRANCH(n)           \
    case n:                 \
        work += (n);        \
        descend(depth - 1); \
        work ^= (n) + 1;    \
        break;

    switch (depth ? nrand48(seed) % BRANCHES : -1) {
        BRANCH(0) BRANCH(1) BRANCH(2) BRANCH(3) BRANCH(4) BRANCH(5) BRANCH(6) BRANCH(7);
    default:
        for (int i = 0; i < 20000; i++)
            work++;
    }
}

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int measure(double samples)
{
    struct ownperf_profile_options options = {sizeof options, .rate = RATE};
    struct ownperf_profile_info info = {.size = sizeof info};
    struct ownperf_profile *profile;
    FILE *nowhere = fopen("/dev/null", "we");
    if (!nowhere || ownperf_profile_start(NULL, &options, &profile))
        return -1;
    while (thread_seconds() < samples / RATE)
        descend(DEPTH - 1);
    if (ownperf_profile_stop(profile) || ownperf_profile_report(profile, NULL, nowhere) ||
        ownperf_profile_describe(profile, &info))
        return -1;

    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%" PRIu64 " %ld\n", info.samples, usage.ru_maxrss);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc == 2 && measure(strtod(argv[1], NULL)) == 0)
        return 0;
    fprintf(stderr, "%s\n", argc == 2 ? ownperf_error() : "usage: distinct-stacks SAMPLES");
    return 1;
}
