/* Usage: shared-cost SOCKET OWNPERF
 * For each line "MEASURE ARGUMENT..." of input, prints the figures of one round. */
#include <math.h>
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/scope.h"
#include "os/clock.h"

#define OK(call) ((call) ? fprintf(stderr, "%s: %s\n", #call, ownperf_error()), exit(1) : (void)0)

enum {
    THREADS_MAX = 1000
};

static char *path, *command;

static struct ownperf_leader *lead(const char *events)
{
    struct ownperf_leader *leader;
    OK(ownperf_leader_start(path, events, NULL, &leader));
    return leader;
}

static void join(struct ownperf_counters *counters)
{
    uint64_t values[OWNPERF_EVENTS_MAX];
    while (!ownperf_counters_connected(counters))
        usleep(1000);
    ownperf_counters_read(counters, values);
}

/* Nanoseconds for a shared read, and for read(2) on a private task-clock event. */
static void time_reads(void)
{
    struct ownperf_leader *leader = lead("task-clock");
    struct ownperf_counters *counters;
    struct perf_event_attr attr = {
        .size = sizeof attr, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK};
    scoped_fd int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    OK(ownperf_counters_attach(path, "task-clock", NULL, &counters));
    join(counters);
    for (int side = 0; side < 2; side++) {
        uint64_t start = clock_now(), value, reads = side ? 10000 : 400000;
        for (uint64_t i = 0; i < reads; i++)
            OK(side ? read(fd, &value, sizeof value) < 0
                    : ownperf_counters_read(counters, &value) < 0);
        printf("%f ", (double)(clock_now() - start) / (double)reads);
    }
    ownperf_counters_close(counters);
    ownperf_leader_stop(leader);
}

/* Threads on one CPU, of which the first `active` pass a turn round. The rest only hold counters.
 */
static struct {
    struct ownperf_counters *counters, *of_sleepers;
    size_t active;
    bool over;
    sem_t ready, turns[THREADS_MAX];
} ring;

static void *pass_turns(void *own_turn)
{
    sem_t *next = &ring.turns[((sem_t *)own_turn - ring.turns + 1) % ring.active];
    if (ring.counters)
        join(ring.counters);
    sem_post(&ring.ready);
    while (!sem_wait(own_turn) && !ring.over)
        sem_post(next);
    return NULL;
}

static void *sleep_attached(void *own_turn)
{
    for (sem_post(&ring.ready); !sem_wait(own_turn) && !ring.over; sem_post(&ring.ready))
        join(ring.of_sleepers);
    return NULL;
}

static long switches(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* Nanoseconds per switch: the quickest of several stretches, since other work only adds. */
static double time_laps(void)
{
    double best = INFINITY;
    for (int stretch = 0; stretch < 12; stretch++) {
        long before = switches();
        uint64_t start = clock_now();
        for (size_t lap = 0; lap < 2000 / ring.active; lap++) {
            sem_post(&ring.turns[1]);
            sem_wait(&ring.turns[0]);
        }
        uint64_t ns = clock_now() - start;
        double each = (double)ns / (double)(switches() - before);
        best = MIN(best, each);
    }
    return best;
}

/* Pairs of timings, without and with the sleepers as readers, close enough to share any drift. */
static void time_with_sleepers(const char *events, size_t threads)
{
    for (int pair = 0; pair < 21; pair++) {
        printf("%f ", time_laps());
        OK(ownperf_counters_attach(path, events, NULL, &ring.of_sleepers));
        for (size_t i = ring.active; i < threads; i++)
            OK(sem_post(&ring.turns[i]) || sem_wait(&ring.ready));
        printf("%f ", time_laps());
        ownperf_counters_close(ring.of_sleepers);
        usleep(50000); /* for the leader to free their slots */
    }
}

static void time_switches(const char *kind, const char *events, size_t threads, size_t active)
{
    static pthread_t ids[THREADS_MAX];
    struct ownperf_leader *leader = strcmp(kind, "shared") ? NULL : lead(events);
    struct ownperf_counters_options plain = {sizeof plain, OWNPERF_COUNTERS_SYSTEM_CALLS};
    memset(&ring, 0, sizeof ring);
    ring.active = active;
    if (strcmp(kind, "none") != 0) {
        OK(leader ? ownperf_counters_attach(path, events, NULL, &ring.counters)
                  : ownperf_counters_open(events, &plain, &ring.counters));
        join(ring.counters);
    }
    sem_init(&ring.ready, 0, 0);
    for (size_t i = 0; i < threads; i++) {
        sem_init(&ring.turns[i], 0, 0);
        OK(i && (pthread_create(&ids[i], NULL, i < active ? pass_turns : sleep_attached,
                                &ring.turns[i]) ||
                 sem_wait(&ring.ready)));
    }
    if (threads > active)
        time_with_sleepers(events, threads);
    else
        printf("%f", time_laps());
    ring.over = true;
    for (size_t i = 1; i < threads; i++)
        OK(sem_post(&ring.turns[i]) || pthread_join(ids[i], NULL));
    ownperf_counters_close(ring.counters);
    ownperf_leader_stop(leader);
}

static void time_switches_on_one_cpu(const char *kind, const char *events, size_t threads,
                                     size_t active)
{
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    OK(sched_getaffinity(0, sizeof all, &all) || sched_setaffinity(0, sizeof one, &one));
    /* A wakeup then preempts nobody, so each turn is one switch. */
    OK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    time_switches(kind, events, threads, active);
    OK(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) ||
       sched_setaffinity(0, sizeof all, &all));
}

/* Half a second of reading, with a sleep after each `burst_us`. Prints the error of each event
 * against private counters, and the share of flagged reads, in percent. */
static void compare(size_t burst_us)
{
    const char *events = "task-clock,context-switches";
    struct ownperf_leader *leader = lead(events);
    struct ownperf_counters *both[2];
    uint64_t first[2][2], last[2][2], reads = 0, flagged = 0;
    OK(ownperf_counters_attach(path, events, NULL, &both[0]) ||
       ownperf_counters_open(events, NULL, &both[1]));
    for (int side = 0; side < 2; side++)
        join(both[side]);
    for (int side = 0; side < 2; side++)
        ownperf_counters_read(both[side], first[side]);
    for (uint64_t end = clock_now() + NS_PER_S / 2; clock_now() < end; usleep(100))
        for (uint64_t pause = clock_now() + burst_us * 1000; clock_now() < pause; reads++)
            flagged += ownperf_counters_read(both[0], last[0]) != 0;
    for (int side = 0; side < 2; side++)
        ownperf_counters_read(both[side], last[side]);
    for (int i = 0; i < 2; i++)
        printf("%f ",
               100 * fabs((double)(last[0][i] - first[0][i]) / (double)(last[1][i] - first[1][i]) -
                          1));
    printf("%f", 100 * (double)flagged / (double)reads);
    for (int side = 0; side < 2; side++)
        ownperf_counters_close(both[side]);
    ownperf_leader_stop(leader);
}

/* Milliseconds from starting the command to a read with no flag. Then the leader is killed. */
static double time_leader(struct ownperf_counters *counters)
{
    char *arguments[] = {command, "share", "-e", "task-clock,cs,faults", "--socket", path, NULL};
    pid_t leader;
    uint64_t start = clock_now(), value;
    OK(posix_spawn(&leader, command, NULL, NULL, arguments, environ));
    while (ownperf_counters_read(counters, &value)) {
        OK(waitpid(leader, NULL, WNOHANG));
        usleep(100);
    }
    uint64_t ns = clock_now() - start;
    kill(leader, SIGKILL);
    waitpid(leader, NULL, 0);
    return (double)ns / 1e6;
}

/* For a leader that starts as soon as another has been killed. */
static void time_return(void)
{
    struct ownperf_counters *counters;
    OK(ownperf_counters_attach(path, "task-clock", NULL, &counters));
    time_leader(counters);
    printf("%f", time_leader(counters));
    ownperf_counters_close(counters);
}

int main(int argc, char **argv)
{
    struct rlimit files;
    OK(argc != 3 || getrlimit(RLIMIT_NOFILE, &files) ||
       setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}));
    path = argv[1];
    command = argv[2];
    for (char line[256]; fgets(line, sizeof line, stdin); puts(""), fflush(stdout)) {
        char kind[16], events[128];
        size_t number, active;
        if (sscanf(line, "switch %15s %127s %zu %zu", kind, events, &number, &active) == 4)
            time_switches_on_one_cpu(kind, events, number, active);
        else if (sscanf(line, "compare %zu", &number) == 1)
            compare(number);
        else
            (strcmp(line, "read\n") ? time_return : time_reads)();
    }
    return 0;
}
