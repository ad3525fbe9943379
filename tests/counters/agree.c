/* Usage: agree on-cpu|read|accounting
 * CPU time, switches and faults take the named path and agree with the kernel's own figures. */
#include <sys/resource.h>

#include "counters/work.h"

enum {
    CLOCK,
    SWITCHES,
    FAULTS,
    MINOR,
    EVENTS
};

static struct ownperf_counters *counters, *reference;

static void ask_kernel(uint64_t *values)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    values[CLOCK] = value_of(reference, 0);
    values[SWITCHES] = usage.ru_nvcsw + usage.ru_nivcsw;
    values[FAULTS] = usage.ru_minflt + usage.ru_majflt;
    values[MINOR] = usage.ru_minflt;
}

/* Our reading lies between two of the kernel's, however the thread is scheduled meanwhile. */
struct bracket {
    uint64_t before[EVENTS], ours[EVENTS], after[EVENTS];
};

static void take(struct bracket *bracket)
{
    ask_kernel(bracket->before);
    OK(ownperf_counters_read(counters, bracket->ours));
    ask_kernel(bracket->after);
}

static void check_stretch(uint64_t *seed)
{
    struct bracket start = {0}, end = {0};
    take(&start);
    size_t pages = 1 + check_random(seed) % 50;
    fault_pages(pages);
    for (uint64_t naps = check_random(seed) % 4; naps; naps--)
        usleep(300);
    spin(check_random(seed) % (3 * NS_PER_MS));
    take(&end);

    CHECK(end.ours[FAULTS] - start.ours[FAULTS] >= pages);
    for (int i = 0; i < EVENTS; i++) {
        double slack = i == CLOCK ? 10000 : 0;
        CHECK_BETWEEN(end.ours[i] - start.ours[i],
                      (double)end.before[i] - (double)start.after[i] - slack,
                      (double)end.after[i] - (double)start.before[i] + slack);
    }
}

/* task-clock includes what a hypervisor steals and the thread's CPU clock does not. So that clock
 * gives only the lower bound, and the kernel's task-clock the upper one. */
static void check_long_stretch(void)
{
    uint64_t before = value_of(reference, 0);
    uint64_t start = value_of(counters, CLOCK), last = start;
    uint64_t clock = clock_read(CLOCK_THREAD_CPUTIME_ID);
    while (last - start < 30 * NS_PER_MS) {
        uint64_t value = value_of(counters, CLOCK);
        CHECK(value >= last);
        last = value;
        known_loop(200);
    }
    double least = 0.9 * (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - clock);
    double most = 1.01 * (double)(value_of(reference, 0) - before);
    CHECK_BETWEEN(last - start, least, most);
}

/* Opening events rewrites the page that is watched, though there is no switch. */
static void check_other_events_are_no_switches(void)
{
    struct bracket start, end;
    take(&start);
    for (int i = 0; i < 20; i++)
        ownperf_counters_close(open_counters("page-faults"));
    take(&end);
    CHECK(end.ours[SWITCHES] - start.ours[SWITCHES] <=
          end.after[SWITCHES] - start.before[SWITCHES]);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    enum ownperf_path path = !strcmp(argv[1], "on-cpu") ? OWNPERF_PATH_ON_CPU
                             : !strcmp(argv[1], "read") ? OWNPERF_PATH_READ
                                                        : OWNPERF_PATH_ACCOUNTING;
    reference = open_with("task-clock", OWNPERF_COUNTERS_SYSTEM_CALLS);
    counters = open_with("task-clock,context-switches,page-faults,minor-faults",
                         path == OWNPERF_PATH_READ ? OWNPERF_COUNTERS_SYSTEM_CALLS : 0);
    CHECK_EQ(info_of(counters, CLOCK).path, path);
    CHECK(path == OWNPERF_PATH_READ || info_of(counters, SWITCHES).path == path);
    CHECK_EQ(info_of(counters, FAULTS).path,
             path == OWNPERF_PATH_ON_CPU ? OWNPERF_PATH_READ : path);

    uint64_t seed = 1;
    for (int i = 0; i < 40; i++)
        check_stretch(&seed);
    check_long_stretch();
    check_other_events_are_no_switches();
    return 0;
}
