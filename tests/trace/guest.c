/* Usage: guest pmu|isolated   For the arm64 guest: guest-trace.sh. */
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "os/clock.h"
#include "support/check.h"

static void execute(uint64_t instructions)
{
    __asm__ volatile("1: subs %0, %0, #2\n b.ne 1b" : "+r"(instructions) : : "cc");
}

static void count_instructions(void)
{
    struct ownperf_counters *c;
    CHECK(!ownperf_counters_open("instructions:u", NULL, &c));
    for (int i = 0; i < 2; i++) {
        OWNPERF_TRACE_COUNTERS("total", c);
        OWNPERF_SPAN_COUNTERS("loop", c);
        execute(4000000);
    }
}

static long timer_interrupts(void)
{
    char line[256];
    long count = -1;
    FILE *file = fopen("/proc/interrupts", "r");
    while (fgets(line, sizeof line, file))
        if (strstr(line, "arch_timer")) {
            char *at = strchr(line, ':') + 1;
            strtol(at, &at, 10);
            count = strtol(at, NULL, 10);
        }
    fclose(file);
    return count;
}

/* Prints the fewest of a few tries, since now and then a kernel thread visits even this core. */
static void trace_on_isolated_core(void)
{
    cpu_set_t isolated;
    CPU_ZERO(&isolated);
    CPU_SET(1, &isolated);
    pthread_setname_np(pthread_self(), "poller");
    CHECK(!sched_setaffinity(0, sizeof isolated, &isolated) && !ownperf_trace_prepare());
    long fewest = 1000000;
    for (int tries = 0; tries < 8 && fewest; tries++) {
        long before = timer_interrupts();
        for (uint64_t end = clock_now() + 300 * NS_PER_MS; clock_now() < end; execute(2000))
            OWNPERF_TRACE("poll", tries);
        long count = timer_interrupts() - before;
        fewest = count < fewest ? count : fewest;
    }
    printf("%ld\n", fewest);
}

int main(int argc, char **argv)
{
    (strcmp(argv[argc - 1], "pmu") ? trace_on_isolated_core : count_instructions)();
    return 0;
}
