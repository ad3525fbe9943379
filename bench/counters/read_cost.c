/* For each line "CONTENDER [EVENTS]" of input, prints the nanoseconds that one read takes, or "nan"
 * if that cannot run here. Only the contender being timed has events open. */
#include <math.h>
#include <ownperf/ownperf.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#ifdef HAVE_PAPI
#include <papi.h>
#endif

#include "base/scope.h"
#include "os/clock.h"

/* Times whole batches for 10 ms. Every contender stores its result in `values`. */
#define TIMED(failed)                                            \
    ({                                                           \
        uint64_t start = clock_now(), end, reads = 0;            \
        do {                                                     \
            for (int i = 0; i < 1000; i++) {                     \
                if (failed)                                      \
                    exit(1);                                     \
                __asm__ volatile("" : : "r"(values) : "memory"); \
            }                                                    \
            reads += 1000;                                       \
        } while ((end = clock_now()) - start < 10 * NS_PER_MS);  \
        (double)(end - start) / (double)reads;                   \
    })

static uint64_t values[OWNPERF_EVENTS_MAX];

static double ticks(const char *events)
{
    (void)events;
    return TIMED((values[0] = ownperf_inline_ticks(), false));
}

static double cpu_clock(const char *events)
{
    (void)events;
    return TIMED(!(values[0] = clock_read(CLOCK_THREAD_CPUTIME_ID)));
}

static void close_counters(struct ownperf_counters **counters)
{
    ownperf_counters_close(*counters);
}

static bool open_counters(const char *events, struct ownperf_counters **counters)
{
    return !ownperf_counters_open(events, NULL, counters) && !ownperf_counters_prepare(*counters);
}

static double ours(const char *events)
{
    scoped(close_counters) struct ownperf_counters *handle;
    if (!open_counters(events, &handle))
        return NAN;
    struct ownperf_counters *counters = handle;
    return TIMED(ownperf_counters_read(counters, values) < 0);
}

static double ours_one(const char *events)
{
    scoped(close_counters) struct ownperf_counters *handle;
    if (!open_counters(events, &handle))
        return NAN;
    struct ownperf_counters *counters = handle;
    return TIMED(ownperf_counters_read_one(counters, 0, values) < 0);
}

static double ours_ordered(const char *events)
{
    scoped(close_counters) struct ownperf_counters *counters;
    return open_counters(events, &counters)
               ? TIMED(ownperf_counters_read_ordered(counters, values) < 0)
               : NAN;
}

static double ours_region(const char *events)
{
    scoped(close_counters) struct ownperf_counters *counters;
    struct ownperf_region *region;
    if (!open_counters(events, &counters) || ownperf_region_get(counters, "empty", &region))
        return NAN;
    return TIMED(ownperf_region_begin(region) < 0 || ownperf_region_end(region) < 0);
}

static int open_bare(struct perf_event_attr attr, int leader)
{
    attr.size = sizeof attr;
    attr.exclude_kernel = attr.exclude_hv = 1;
    return (int)syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0);
}

/* `events` has a digit per software event: its config. The format is the library's. */
static double bare_read(const char *events)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                  PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_FORMAT_ID};
    if (strlen(events) > 1)
        attr.read_format |= PERF_FORMAT_GROUP;
    int fds[8] = {-1}, count = 0;
    for (; events[count] && count < 8; count++) {
        attr.config = events[count] - '0';
        if ((fds[count] = open_bare(attr, fds[0])) < 0)
            return NAN;
    }
    double ns = TIMED(read(fds[0], values, sizeof values) < 0);
    while (count--)
        close(fds[count]);
    return ns;
}

static double bare_counter(const char *events)
{
    (void)events;
    struct perf_event_attr attr = {.config = PERF_COUNT_HW_INSTRUCTIONS};
#ifdef __aarch64__
    attr.config1 = 2; /* the rdpmc term */
#endif
    scoped_fd int fd = open_bare(attr, -1);
    struct perf_event_mmap_page *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return NAN;
    uint32_t index = page->index;
    double ns = index ? TIMED((values[0] = ownperf_inline_pmc(index), false)) : NAN;
    munmap(page, getpagesize());
    return ns;
}

static double papi(const char *events)
{
    double ns = NAN;
#ifdef HAVE_PAPI
    int set = PAPI_NULL;
    long long *into = (long long *)values;
    if (!PAPI_is_initialized())
        PAPI_library_init(PAPI_VER_CURRENT);
    if (!PAPI_create_eventset(&set) && !PAPI_add_named_event(set, events) && !PAPI_start(set)) {
        ns = TIMED(PAPI_read(set, into));
        PAPI_stop(set, into);
    }
    PAPI_cleanup_eventset(set);
    PAPI_destroy_eventset(&set);
#endif
    (void)events;
    return ns;
}

int main(void)
{
    static const struct {
        const char *name;
        double (*time)(const char *events);
    } contenders[] = {{"ticks", ticks},    {"cpu-clock", cpu_clock},  {"ours", ours},
                      {"one", ours_one},   {"ordered", ours_ordered}, {"region", ours_region},
                      {"read", bare_read}, {"counter", bare_counter}, {"papi", papi}};
    for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        char name[32] = "", events[200] = "";
        sscanf(line, "%31s %199s", name, events);
        double ns = NAN;
        for (size_t i = 0; i < COUNT_OF(contenders); i++)
            if (!strcmp(name, contenders[i].name))
                ns = contenders[i].time(events);
        printf("%f\n", ns);
    }
    return 0;
}
