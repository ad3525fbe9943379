/* Usage: reader SOCKET agree|lifetimes|survive
 * Checks shared counters against the kernel's own accounts of the thread. */
#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "counters/work.h"

#define EVENTS "task-clock,context-switches"
#define SLACK_NS (NS_PER_MS / 2)

static const char *path;
static struct ownperf_counters *shared, *own;

/* The thread's CPU clock leaves out what a hypervisor takes, and a perf event does not. */
struct accounts {
    uint64_t least_ns, most_ns, switches, sleeps;
};

struct reading {
    struct accounts before, after;
    uint64_t values[2];
    int flags;
};

static struct accounts accounts_now(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return (struct accounts){clock_read(CLOCK_THREAD_CPUTIME_ID), value_of(own, 0),
                             usage.ru_nvcsw + usage.ru_nivcsw, usage.ru_nvcsw};
}

static struct reading take(void)
{
    struct reading reading = {.before = accounts_now()};
    uint64_t start = clock_now();
    errno = EDOM;
    reading.flags = ownperf_counters_read(shared, reading.values);
    CHECK(reading.flags >= 0 && errno == EDOM);
    uint64_t took = clock_now() - start;
    reading.after = accounts_now();
    /* It may meet a kernel lock, but never waits for a leader. */
    CHECK(reading.after.sleeps == reading.before.sleeps || took < 2 * NS_PER_S);
    return reading;
}

/* Totals never go back, and a stretch that ends with no flag is right. */
static void check_stretch(const struct reading *from, const struct reading *to)
{
    CHECK(to->values[0] >= from->values[0] && to->values[1] >= from->values[1]);
    if (to->flags)
        return;
    CHECK(!(from->flags & OWNPERF_STALE));
    double least =
        MIN(to->before.least_ns - from->after.least_ns, to->before.most_ns - from->after.most_ns);
    double most =
        MAX(to->after.least_ns - from->before.least_ns, to->after.most_ns - from->before.most_ns);
    CHECK_BETWEEN(to->values[0] - from->values[0], least * 0.98 - SLACK_NS, most * 1.02 + SLACK_NS);
    CHECK_BETWEEN(to->values[1] - from->values[1], to->before.switches - from->after.switches,
                  to->after.switches - from->before.switches);
}

static void await_leader(struct ownperf_counters *counters)
{
    for (int tries = 0; !ownperf_counters_connected(counters); usleep(1000))
        if (++tries == 20000)
            FAIL("%s", ownperf_error());
}

static struct ownperf_counters *attach(const char *events)
{
    struct ownperf_counters *counters;
    uint64_t values[OWNPERF_EVENTS_MAX];
    OK(ownperf_counters_attach(path, events, NULL, &counters));
    await_leader(counters);
    ownperf_counters_read(counters, values);
    return counters;
}

static void *work_and_check(void *unused)
{
    uint64_t seed = 7;
    await_leader(shared);
    struct reading first = take(), from = first;
    CHECK(first.values[0] <= first.after.most_ns + first.after.least_ns + SLACK_NS);
    for (int i = 0; i < 20; i++) {
        spin(check_random(&seed) % (4 * NS_PER_MS));
        usleep(i % 2 * 2000);
        struct reading to = take();
        CHECK_EQ(to.flags, 0);
        check_stretch(&from, &to);
        from = to;
    }
    check_stretch(&first, &from);
    return unused;
}

static uint64_t kernels_delay(void)
{
    unsigned long long delay = 0;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    CHECK(file && fscanf(file, "%*u %llu", &delay) == 1 && !fclose(file));
    return delay;
}

/* Flagged reads are passed over: they come of a switch that the kernel did not show. */
static void read_delay(struct ownperf_counters *counters, uint64_t *ours, uint64_t *kernels)
{
    for (int tries = 0; tries < 100; tries++, usleep(100)) {
        *kernels = kernels_delay();
        if (!ownperf_counters_read(counters, ours) && kernels_delay() == *kernels)
            return;
    }
    FAIL("every read of the delay is flagged");
}

static void *agree_in_thread(void *unused)
{
    struct ownperf_counters *delay = attach("Run-Queue-Delay");
    uint64_t ours[2], kernels[2];
    read_delay(delay, &ours[0], &kernels[0]);
    work_and_check(NULL);
    read_delay(delay, &ours[1], &kernels[1]);
    CHECK(kernels[1] > kernels[0]);
    CHECK_EQ(ours[1] - ours[0], kernels[1] - kernels[0]);
    ownperf_counters_close(delay);
    return work_and_check(unused); /* The other handle has kept the slot. */
}

/* Threads that share one CPU, so that they wait for it. */
static void agree(void)
{
    pthread_t threads[4];
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(!sched_setaffinity(0, sizeof one, &one));
    for (int i = 0; i < 4; i++)
        CHECK(!pthread_create(&threads[i], NULL, agree_in_thread, NULL));
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    CHECK_EQ(info_of(shared, 0).path, OWNPERF_PATH_SHARED);
}

static volatile uint64_t handled;

static void read_in_handler(int number)
{
    static uint64_t last;
    uint64_t value;
    if (ownperf_counters_read_one(shared, 0, &value) < 0 || value < last)
        _exit(number);
    last = value;
    handled++;
}

static size_t count_mappings(void)
{
    char line[512];
    size_t count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "bpf-map") || strstr(line, "ownperf-leader");
    fclose(maps);
    return count;
}

static void *only_connect(void *unused)
{
    await_leader(shared);
    return unused;
}

/* The leader allows fewer threads than come and go here. */
static void lifetimes(void)
{
    work_and_check(NULL);
    size_t mappings = count_mappings();
    int lowest_free = dup(0);
    close(lowest_free);
    for (int i = 0; i < 50; i++)
        run_thread(only_connect, NULL);
    CHECK_EQ(count_mappings(), mappings);
    CHECK_EQ(dup(0), lowest_free);

    pid_t child = fork();
    if (!child) {
        CHECK_EQ(count_mappings(), 0);
        work_and_check(NULL);
        _exit(0);
    }
    check_child(child);
    work_and_check(NULL);

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = read_in_handler}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
    for (uint64_t last = 0, value; handled < 2000; last = value)
        CHECK((value = value_of(shared, 0)) >= last);
}

/* Reads without pause. Input says that a leader has started ('+'), is about to end ('!') or has
 * ended ('-'). Each is echoed once the reads show it. */
static void survive(void)
{
    struct reading from = take();
    bool awaited = false, up = false;
    for (unsigned exact = 0, turn = 0;; turn++) {
        char news = 0;
        if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) && read(0, &news, 1) != 1)
            return;
        spin(turn % 4 ? 10000 : 2 * NS_PER_MS);
        if (turn % 8 == 1)
            usleep(1500);
        struct reading to = take();
        check_stretch(&from, &to);
        from = to;
        exact = to.flags ? 0 : exact + 1;

        /* An unchanged count of switches must not pass for a dead leader. */
        CHECK(!up || !to.flags);
        if (news == '-')
            CHECK(to.flags == (OWNPERF_GAP | OWNPERF_STALE) && !ownperf_counters_connected(shared));
        awaited |= news == '+';
        up &= news != '!';
        if (awaited && exact >= 4) {
            awaited = false;
            up = true;
            news = '+';
        } else if (news == '+') {
            news = 0;
        }
        CHECK(!news || write(1, &news, 1) == 1);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    path = argv[1];
    own = open_with("task-clock", OWNPERF_COUNTERS_SYSTEM_CALLS);
    OK(ownperf_counters_attach(path, EVENTS, NULL, &shared));
    OK(ownperf_counters_prepare(shared));
    (!strcmp(argv[2], "agree") ? agree : !strcmp(argv[2], "lifetimes") ? lifetimes : survive)();
    return 0;
}
