/* Usage: rate WAY HZ MS    Prints the rate at which a way of pacing ticks, when each tick works for
 * a tenth of the period. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "collect/sampler.h"
#include "os/clock.h"

static uint64_t period, ticks, first, last;

static void tick(void)
{
    last = clock_now();
    first = ticks++ ? first : last;
    while (clock_now() < last + period / 10)
        continue;
}

static void on_tick(struct sampler_job *job, const struct sampler_tick *unused)
{
    (void)job, (void)unused;
    tick();
}

static void rest(uint64_t time)
{
    struct timespec length = clock_timespec(time);
    nanosleep(&length, NULL);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    uint32_t rate = atoi(argv[2]);
    uint64_t length = atoi(argv[3]) * NS_PER_MS, end = clock_now() + length;
    period = NS_PER_S / rate;

    if (!strcmp(argv[1], "ours")) {
        struct sampler sampler = {0};
        struct sampler_job job = {on_tick};
        if (sampler_add(&sampler, &job, rate))
            return 1;
        rest(length);
        sampler_remove(&sampler, &job);
    }
    for (bool subtracts = !strcmp(argv[1], "less-elapsed"); clock_now() < end;) {
        tick();
        uint64_t elapsed = subtracts ? clock_now() - last : 0;
        rest(elapsed < period ? period - elapsed : 0);
    }
    printf("%f\n", (double)(ticks - 1) * 1e9 / (double)(last - first));
    return 0;
}
