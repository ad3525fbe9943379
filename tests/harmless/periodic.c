/* Usage: periodic in-step|out-of-step|short-threads MILLISECONDS
 * Work that a sampler which is driven by the kernel's tick finds hard to see. */
#include <pthread.h>
#include <string.h>

#include "programs/burn.h"
#include "support/check.h"

static KEEP void spin_until(double ms)
{
    while (clock_ms(CLOCK_MONOTONIC) < ms)
        for (int i = 0; i < 2000; i++)
            __asm__ volatile("");
}

static KEEP void first_part(double end)
{
    spin_until(end);
    NO_TAIL_CALL;
}

static KEEP void second_part(double end)
{
    spin_until(end);
    NO_TAIL_CALL;
}

/* The coarse clock moves at the tick, which is thus in the middle of each second part. */
static void cycle(double ticks, double total_ms)
{
    struct timespec resolution;
    clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
    double period = ticks * (double)resolution.tv_nsec / 1e6;
    double coarse = clock_ms(CLOCK_MONOTONIC_COARSE);
    while (clock_ms(CLOCK_MONOTONIC_COARSE) == coarse)
        ;
    double start = clock_ms(CLOCK_MONOTONIC) + period / 4;
    for (int i = 0; i * period < total_ms; i++) {
        first_part(start + (i + 0.5) * period);
        second_part(start + (i + 1) * period);
    }
}

static KEEP void *short_thread(void *unused)
{
    for (double end = cpu_ms() + 0.5; cpu_ms() < end;)
        ;
    return unused;
}

static KEEP void long_work(double ms)
{
    BURN(ms);
}

static void short_threads(double total_ms)
{
    for (int i = 0; i < total_ms; i++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, short_thread, NULL), 0);
        pthread_join(thread, NULL);
    }
    long_work(total_ms / 2);
}

int main(int argc, char **argv)
{
    CHECK_EQ(argc, 3);
    if (strcmp(argv[1], "short-threads") == 0)
        short_threads(atof(argv[2]));
    else
        cycle(strcmp(argv[1], "in-step") == 0 ? 1 : 0.618, atof(argv[2]));
    return 0;
}
