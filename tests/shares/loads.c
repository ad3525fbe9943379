/* Usage: loads SCENARIO [ARGUMENT...]    Programs that measure their own shares of CPU time, and
 * print them in milliseconds as JSON. Built with WITH_OWNPERF it has spans and can profile itself.
 */
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef WITH_OWNPERF
#include <ownperf/ownperf.h>
#endif

#include "../programs/burn.h"

#define NAMED __attribute__((noinline, used))

static void require(int holds, const char *what)
{
    if (holds)
        return;
    perror(what);
    exit(1);
}

/* Returns how long it really took. */
static inline __attribute__((always_inline)) double burn(double ms)
{
    double start = cpu_ms();
    BURN(ms);
    return cpu_ms() - start;
}

static NAMED void compute(double ms)
{
    burn(ms);
}

static NAMED void read_random(double ms)
{
    static char buffer[1 << 16];
    int fd = open("/dev/urandom", O_RDONLY);
    for (double end = cpu_ms() + ms; cpu_ms() < end;)
        require(read(fd, buffer, sizeof buffer) > 0, "read");
    close(fd);
}

static NAMED void touch_pages(double ms)
{
    enum {
        SIZE = 1 << 20
    };
    for (double end = cpu_ms() + ms; cpu_ms() < end;) {
        volatile char *memory =
            mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(memory != MAP_FAILED, "mmap");
        for (size_t i = 0; i < SIZE; i += 4096)
            memory[i] = 1;
        munmap((void *)memory, SIZE);
    }
}

static void run_thread(void *(*run)(void *))
{
    pthread_t thread;
    require(!pthread_create(&thread, NULL, run, NULL), "pthread_create");
    pthread_join(thread, NULL);
}

/* Half in system calls, a fifth in page faults, and the rest in user mode. */
static void *mostly_in_kernel(void *unused)
{
    prctl(PR_SET_NAME, "worker");
    for (int i = 0; i < 4; i++) {
        read_random(100);
        touch_pages(40);
        compute(60);
    }
    return unused;
}

/* In microseconds: all that the threads of a name have used, and the part in burn(). */
static struct {
    _Atomic long all, burnt;
} light, heavy;

/* It lives longer than the other kind, and uses less. */
static NAMED void *light_task(void *unused)
{
    prctl(PR_SET_NAME, "light");
    light.burnt += (long)(1000 * burn(0.2));
    usleep(500);
    light.all += (long)(1000 * cpu_ms());
    return unused;
}

static NAMED void *heavy_task(void *unused)
{
    prctl(PR_SET_NAME, "heavy");
    heavy.burnt += (long)(1000 * burn(0.6));
    heavy.all += (long)(1000 * cpu_ms());
    return unused;
}

static void start_short_threads(int rounds)
{
    for (int i = 0; i < rounds; i++) {
        pthread_t threads[4];
        for (int k = 0; k < 4; k++)
            require(!pthread_create(&threads[k], NULL, k % 2 ? light_task : heavy_task, NULL),
                    "pthread_create");
        for (int k = 0; k < 4; k++)
            pthread_join(threads[k], NULL);
    }
}

static void short_threads(int rounds)
{
    start_short_threads(rounds);
    compute(200);
    printf("{\"light\": %ld, \"light_burnt\": %ld, \"heavy\": %ld, \"heavy_burnt\": %ld}\n",
           light.all / 1000, light.burnt / 1000, heavy.all / 1000, heavy.burnt / 1000);
}

/* `program` is a copy of this one under another name. */
static void short_processes(char *program)
{
    for (int i = 0; i < 500; i++) {
        pid_t pid;
        require(
            !posix_spawn(&pid, program, NULL, NULL, (char *[]){program, "brief", NULL}, environ),
            "posix_spawn");
        waitpid(pid, NULL, 0);
    }
    compute(300);
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    printf("{\"children\": %ld, \"main\": %f}\n",
           (children.ru_utime.tv_sec + children.ru_stime.tv_sec) * 1000 +
               (children.ru_utime.tv_usec + children.ru_stime.tv_usec) / 1000,
           cpu_ms());
}

static void print_cgroups(const char *when)
{
    char line[1024];
    FILE *file = fopen("/proc/self/cgroup", "r");
    require(file != NULL, "fopen");
    while (fgets(line, sizeof line, file))
        printf("%s %s", when, line);
    fclose(file);
    fflush(stdout);
}

static void await_move(void)
{
    char text[4096] = "";
    for (int i = 0; i < 2000 && !strstr(text, "/ownperf-"); i++) {
        start_short_threads(1);
        int fd = open("/proc/self/cgroup", O_RDONLY);
        require(read(fd, memset(text, 0, sizeof text), sizeof text - 1) > 0, "read");
        close(fd);
    }
}

/* Its child says where it is once its input has ended. */
static void leave_a_daemon(void)
{
    print_cgroups("before");
    await_move();
    print_cgroups("during");
    if (fork())
        return;
    while (getchar() != EOF)
        continue;
    print_cgroups("after");
}

static void move_itself(const char *procs)
{
    await_move();
    int fd = open(procs, O_WRONLY);
    require(write(fd, "0", 1) == 1, procs);
    compute(600);
    print_cgroups("after");
}

static NAMED void do_job(const char *name, double ms)
{
    prctl(PR_SET_NAME, name);
#ifdef WITH_OWNPERF
    OWNPERF_SPAN("job", name);
#endif
    burn(ms);
}

static void *takes_names(void *unused)
{
    for (int i = 0; i < 2; i++) {
        do_job("parse", 300);
        do_job("store", 100);
    }
    prctl(PR_SET_NAME, "idle");
    return unused;
}

#ifdef WITH_OWNPERF
static double wall_ms(void)
{
    return clock_ms(CLOCK_MONOTONIC);
}

static NAMED void wait_outside(int us)
{
    usleep(us);
    NO_TAIL_CALL;
}

static NAMED void wait_inside(int us)
{
    usleep(us);
    NO_TAIL_CALL;
}

/* Most of its sleeps are shorter than a tick of the sampler thread. */
static void wait_round_spans(void)
{
    double outside = 0, inside = 0;
    for (int i = 0; i < 600; i++) {
        double start = wall_ms();
        wait_outside(i % 10 ? 500 : 3000);
        outside += wall_ms() - start;
        {
            OWNPERF_SPAN("busy");
            compute(0.05);
        }
        OWNPERF_SPAN("sleepy");
        start = wall_ms();
        wait_inside(i % 100 ? 200 : 20000);
        inside += wall_ms() - start;
    }
    printf("{\"outside\": %f, \"inside\": %f}\n", outside, inside);
}

static void profile_itself(const char *path)
{
    /* With small samples, the ring outlasts a stall of the collector. */
    struct ownperf_profile_options options = {sizeof options, .stack_bytes = 8 << 10};
    struct ownperf_profile *profile;
    compute(50);
    require(!ownperf_profile_start("own", &options, &profile), "ownperf_profile_start");
    mostly_in_kernel(NULL);
    require(!ownperf_profile_stop(profile) && !ownperf_profile_save(profile, path), "saving");
    ownperf_profile_free(profile);
}

static struct ownperf_profile *start_with_perf_alone(void)
{
    struct ownperf_profile_options options = {sizeof options, .engine = OWNPERF_ENGINE_PERF};
    struct ownperf_profile *profile;
    require(!ownperf_profile_start("own", &options, &profile), "ownperf_profile_start");
    return profile;
}

static void stop_and_report(struct ownperf_profile *profile, const char *path)
{
    struct ownperf_report_options options = {sizeof options, .flags = OWNPERF_REPORT_JSON};
    FILE *out = fopen(path, "w");
    require(out && !ownperf_profile_stop(profile) &&
                !ownperf_profile_report(profile, &options, out),
            path);
    fclose(out);
    ownperf_profile_free(profile);
}

/* The inner one begins while samples of the outer one are still in the rings. */
static void nest_profiles(void)
{
    struct ownperf_profile *outer = start_with_perf_alone();
    read_random(100);
    compute(40);
    struct ownperf_profile *inner = start_with_perf_alone();
    read_random(100);
    compute(100);
    stop_and_report(inner, "inner.json");
    stop_and_report(outer, "outer.json");
}
#endif

int main(int argc, char **argv)
{
    const char *scenario = argc > 1 ? argv[1] : "";
    if (!strcmp(scenario, "kernel"))
        run_thread(mostly_in_kernel);
    else if (!strcmp(scenario, "threads"))
        short_threads(argc > 2 ? atoi(argv[2]) : 400);
    else if (!strcmp(scenario, "processes"))
        short_processes(argv[2]);
    else if (!strcmp(scenario, "brief"))
        compute(0.4);
    else if (!strcmp(scenario, "daemon"))
        leave_a_daemon();
    else if (!strcmp(scenario, "moves"))
        move_itself(argv[2]);
    else if (!strcmp(scenario, "names"))
        run_thread(takes_names);
#ifdef WITH_OWNPERF
    else if (!strcmp(scenario, "waits"))
        wait_round_spans();
    else if (!strcmp(scenario, "own"))
        profile_itself(argv[2]);
    else if (!strcmp(scenario, "nested"))
        nest_profiles();
#endif
    else
        return 2;
    return 0;
}
