/* Usage: puppet threads COUNT | region DIR
 *
 * Makes real system calls, getpgid(RUN), and plays the CPU for each: the trace shows that run,
 * around the call's real time. `region` traces only the middle of its main thread, with the
 * library. */
#include <ownperf/ownperf.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pt/cpu.h"
#include "support/check.h"

enum {
    MARGIN_TICKS = 10000,
    THREADS_MAX = 1000,
};

static pthread_barrier_t all_started, all_done;

static uint64_t ticks_after_margin(void)
{
    uint64_t first = ownperf_inline_ticks(), last = first;
    while (last - first < MARGIN_TICKS)
        last = ownperf_inline_ticks();
    return last;
}

static void make_calls(struct fake_event *event)
{
    struct cpu cpu = {.event = event, .has_real_time = true};
    for (int i = 0; i < CALL_RUNS; i++) {
        cpu.tsc = ticks_after_margin();
        ticks_after_margin();
        syscall(SYS_getpgid, i);
        uint64_t end = ticks_after_margin();
        cpu_enter(&cpu, &runs[i]);
        cpu.tsc = end;
        cpu_execute(&cpu, &runs[i], 0, runs[i].count, 0);
    }
    pt_free_encoder(cpu.encoder);
}

static void wait_for_event(void)
{
    struct fake_event *event = NULL;
    for (int tries = 0; !event || !__atomic_load_n(&event->enabled, __ATOMIC_ACQUIRE); tries++) {
        if (tries == 15 && getenv("PUPPET_GIVES_UP"))
            return;
        CHECK(tries < 5000);
        usleep(20000);
        event = event ?: fake_find(gettid());
    }
}

static void *work(void *unused)
{
    pthread_barrier_wait(&all_started);
    make_calls(fake_find(gettid()));
    pthread_barrier_wait(&all_done);
    return unused;
}

/* Threads are met in the order of their birth, so once the last has its buffer, all have. */
static void *announce(void *unused)
{
    wait_for_event();
    return work(unused);
}

static void run_threads(int count)
{
    static pthread_t threads[THREADS_MAX];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    CHECK(count > 0 && count <= THREADS_MAX);
    pthread_barrier_init(&all_started, NULL, count);
    pthread_barrier_init(&all_done, NULL, count);
    for (int i = 0; i < count; i++)
        CHECK(!pthread_create(&threads[i], &small,
                              i + 1 < count || getenv("PUPPET_NO_WAIT") ? work : announce, NULL));
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void run_region(const char *directory)
{
    struct ownperf_recording *recording;
    struct ownperf_recording_options options = {sizeof options, .syscalls = "getpgid",
                                                .kernel_trace_shift = 5};
    pthread_t before, during;
    pthread_barrier_init(&all_started, NULL, 3);
    pthread_barrier_init(&all_done, NULL, 3);
    CHECK(!pthread_create(&before, NULL, work, NULL));
    make_calls(NULL);
    umask(0); /* so that any user can open the stand-in's files */
    if (ownperf_kernel_trace_start(directory, &options, &recording))
        FAIL("%s", ownperf_error());
    CHECK(!pthread_create(&during, NULL, work, NULL));
    if (getenv("PUPPET_DROPS_ROOT"))
        CHECK(!setgid(65534) && !setuid(65534));
    work(NULL);
    if (ownperf_recording_stop(recording))
        FAIL("%s", ownperf_error());
    make_calls(NULL);
    pthread_join(before, NULL);
    pthread_join(during, NULL);
    printf("%d\n", gettid());
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    runs_load();
    if (!strcmp(argv[1], "region"))
        run_region(argv[2]);
    else
        run_threads((int)strtol(argv[2], NULL, 10));
    return 0;
}
