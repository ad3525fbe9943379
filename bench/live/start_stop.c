/* Usage: start-stop timer|perf ROUNDS
 * With 8 threads, prints the median nanoseconds of: the bare system calls that the only profile
 * needs; starting, stopping and freeing it; and the same beside one that keeps running. */
#include <dirent.h>
#include <fcntl.h>
#include <ownperf/profile.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "agent/sampler/thread_table.h"
#include "os/clock.h"
#include "os/sys.h"

enum {
    THREADS = 8,
    CPUS_MAX = 256,
    ROUNDS_MAX = 1000,
    PERF_RING = 4 << 20, /* as the engines choose at the default rate */
    TIMER_RINGS = 3 << 20,
};

static bool with_perf;
static int cpus, wake, tids[64], tid_count;

static void *park(void *unused)
{
    pause();
    return unused;
}

static void *await_stop(void *unused)
{
    poll(&(struct pollfd){wake, .events = POLLIN}, 1, -1);
    return unused;
}

static void list_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    tid_count = 0;
    for (struct dirent *entry; tasks && (entry = readdir(tasks));)
        if (entry->d_name[0] != '.' && tid_count < THREADS)
            tids[tid_count++] = (int)strtol(entry->d_name, NULL, 10);
    if (!tasks || closedir(tasks))
        exit(1);
}

/* A collector's thread, and the CPU time at both ends. */
static void run_collector(void)
{
    pthread_t thread;
    struct rusage usage;
    wake = eventfd(0, 0);
    getrusage(RUSAGE_SELF, &usage);
    pthread_create(&thread, NULL, await_stop, NULL);
    eventfd_write(wake, 1);
    pthread_join(thread, NULL);
    getrusage(RUSAGE_SELF, &usage);
    close(wake);
}

static void bare_timer(void)
{
    const struct timer_setting setting = {THREAD_CLOCK_EXACT, NS_PER_MS, SIGURG};
    struct sampled_thread threads[THREADS];
    int count = tid_count;
    char *rings = mmap(NULL, TIMER_RINGS, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *rings = 1;
    for (int i = 0; i < count; i++) {
        threads[i] = (struct sampled_thread){.tid = tids[i], .timer = -1};
        thread_create_timer(&threads[i], &setting);
    }
    run_collector();
    for (int i = 0; i < count; i++)
        thread_delete_timer(&threads[i]);
    munmap(rings, TIMER_RINGS);
}

static void read_maps(void)
{
    char text[4096];
    int fd = open("/proc/self/maps", O_RDONLY);
    while (read(fd, text, sizeof text) > 0)
        ;
    close(fd);
}

static void bare_perf(void)
{
    int fds[CPUS_MAX * (THREADS + 1)], count = 0, rings_made = 0;
    void *rings[CPUS_MAX];
    struct perf_event_attr attr = {PERF_TYPE_SOFTWARE, sizeof attr, .exclude_kernel = 1};
    for (; rings_made < cpus; rings_made++) {
        attr.config = PERF_COUNT_SW_DUMMY;
        attr.sample_period = attr.inherit = attr.mmap = attr.comm = attr.task = 0;
        int ring = fds[count++] = sys_perf_event_open(&attr, 0, rings_made, -1);
        rings[rings_made] =
            mmap(NULL, PERF_RING + getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, ring, 0);
        attr.config = PERF_COUNT_SW_TASK_CLOCK;
        attr.sample_period = NS_PER_MS;
        attr.inherit = attr.mmap = attr.comm = attr.task = 1;
        for (int i = 0; i < tid_count; i++)
            if (ioctl(fds[count++] = sys_perf_event_open(&attr, tids[i], rings_made, -1),
                      PERF_EVENT_IOC_SET_OUTPUT, ring))
                exit(1);
    }
    read_maps();
    run_collector();
    while (rings_made--)
        munmap(rings[rings_made], PERF_RING + getpagesize());
    while (count--)
        close(fds[count]);
}

static void bare(void)
{
    list_threads();
    with_perf ? bare_perf() : bare_timer();
}

static struct ownperf_profile *start(void)
{
    struct ownperf_profile *profile;
    struct ownperf_profile_options options = {
        sizeof options, .engine = with_perf ? OWNPERF_ENGINE_PERF : OWNPERF_ENGINE_TIMER};
    if (ownperf_profile_start("bench", &options, &profile))
        exit(1);
    return profile;
}

static void ours(void)
{
    struct ownperf_profile *profile = start();
    if (ownperf_profile_stop(profile))
        exit(1);
    ownperf_profile_free(profile);
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static uint64_t time_of(void (*action)(void))
{
    uint64_t before = clock_now();
    action();
    return clock_now() - before;
}

int main(int argc, char **argv)
{
    static uint64_t times[3][ROUNDS_MAX];
    pthread_t thread;
    long rounds = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
    if (rounds < 1 || rounds > ROUNDS_MAX || cpus > CPUS_MAX)
        return 2;
    with_perf = !strcmp(argv[1], "perf");
    for (int i = 1; i < THREADS; i++)
        pthread_create(&thread, NULL, park, NULL);

    for (int i = 0; i < rounds; i++) {
        times[0][i] = time_of(bare);
        times[1][i] = time_of(ours);
    }
    struct ownperf_profile *anchor = start();
    for (int i = 0; i < rounds; i++)
        times[2][i] = time_of(ours);
    ownperf_profile_free(anchor);
    for (int i = 0; i < 3; i++) {
        qsort(times[i], rounds, sizeof **times, compare);
        printf("%llu ", (unsigned long long)times[i][rounds / 2]);
    }
    return 0;
}
