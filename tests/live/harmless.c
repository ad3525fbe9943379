/* What a profile must leave as it was. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "live.h"

KEEP static void work(double ms)
{
    BURN(ms);
}

static void finish(struct ownperf_profile *p, const char *function, double ms)
{
    OK(ownperf_profile_stop(p));
    /* A wall-clock profile adds the time in line for a CPU. */
    CHECK_ABOUT(flags ? (double)stats_of(p).weight / 1e6 : ms_in(p, function), ms);
    ownperf_profile_free(p);
}

static _Atomic int caught[NSIG];

static void count_signal(int number)
{
    caught[number]++;
}

/* The program has a handler for every signal, then resets them all, as daemons do. */
static void signals(void)
{
    static char small[16 << 10];
    CHECK(!sigaltstack(&(stack_t){small, .ss_size = sizeof small}, NULL));
    struct ownperf_profile *p = start_at(NULL, 0);
    for (int i = 1; i < NSIG; i++)
        signal(i, count_signal);
    CHECK(!setitimer(ITIMER_PROF, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL));
    double burnt = 0;
    while (burnt < 100 || !caught[SIGPROF]) {
        work(50);
        burnt += 50;
    }
    CHECK(!setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL));
    for (int i = 1; i < NSIG; i++) {
        CHECK(i == SIGPROF || !caught[i]);
        signal(i, SIG_DFL);
    }

    /* glibc has every thread take part, by the signal that the timer engine shares with it. */
    CHECK(!setresgid(getgid(), getgid(), getgid()));
    for (int i = 0; i < 50; i++) {
        work(2);
        CHECK_EQ(poll(NULL, 0, 1), 0);
    }
    finish(p, "work", burnt + 100);
}

static int await(pid_t pid)
{
    int status;
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    return status;
}

KEEP static void in_child(double ms)
{
    BURN(ms);
}

static bool holds_engine_descriptors(void)
{
    for (int fd = 3; fd < 256; fd++) {
        char path[32], target[64] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "anon_inode"))
            return true;
    }
    return false;
}

static void forks(void)
{
    int descriptors = count_entries("/proc/self/fd");
    struct ownperf_profile *p = start_at(NULL, 0);
    poll(NULL, 0, 50);
    pid_t pid = fork();
    if (!pid) {
        /* The collector may have been reading a file. */
        CHECK(count_entries("/proc/self/fd") <= descriptors + 2);
        CHECK(!holds_engine_descriptors());
        CHECK_EQ(ownperf_profile_stop(p), -ECHILD);
        ownperf_profile_free(p);
        p = start_at(NULL, 0);
        in_child(150);
        finish(p, "in_child", 150);
        exit(0);
    }
    CHECK_EQ(await(pid), 0);
    work(150);
    OK(ownperf_profile_stop(p));
    CHECK(ms_in(p, "in_child") == 0);
    CHECK_ABOUT((double)stats_of(p).cpu_time / 1e6, 150);
    finish(p, "work", 150);
}

static struct ownperf_profile *first_profile;
static struct ownperf_counters *first_counters;

static uint64_t own_cpu_ms(void)
{
    uint64_t ns;
    CHECK(ownperf_counters_read(first_counters, &ns) >= 0);
    return ns / 1000000;
}

/* As another thread might, at the worst moment. */
static void use_for_the_first_time(void)
{
    first_profile = start_at(NULL, 0);
    OK(ownperf_counters_open("task-clock", NULL, &first_counters));
    own_cpu_ms();
    work(200);
}

static void first_use_during_fork(void)
{
    CHECK(!pthread_atfork(use_for_the_first_time, NULL, NULL));
    pid_t pid = fork();
    if (!pid) {
        alarm(60);
        CHECK(own_cpu_ms() < 100);
        struct ownperf_profile *p = start_at(NULL, 0);
        in_child(150);
        finish(p, "in_child", 150);
        _exit(0);
    }
    CHECK_EQ(await(pid), 0);
    finish(first_profile, "work", 200);
    ownperf_counters_close(first_counters);
}

static void drop(void *context, struct ownperf_profile *p)
{
    (void)context;
    ownperf_profile_free(p);
}

static void exits(void)
{
    struct ownperf_profile *p;
    struct ownperf_profile_options o = {sizeof o, .engine = engine, .period = 10000000,
                                        .deliver = drop};
    OK(ownperf_profile_start(NULL, &o, &p));
    work(30);
    fputs("flushed", stdout);
    exit(7);
}

/* A signal that is pending at exec would end the new program. */
static void execs(void)
{
    char left[24];
    long count = strtol(arguments[0], NULL, 10);
    if (!count)
        return;
    snprintf(left, sizeof left, "%ld", count - 1);
    start_at(NULL, 0);
    work(5);
    execl("/proc/self/exe", "harmless", engine_name, "exec", left, NULL);
    FAIL("exec: %s", strerror(errno));
}

KEEP static void in_fiber(void)
{
    BURN(150);
}

/* Its stack ends at a hole in the address space. */
static void *run_fiber(void *unused)
{
    static ucontext_t fiber, back;
    size_t page = 64 << 10;
    char *memory = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!mprotect(memory + page, page, PROT_READ | PROT_WRITE) && !getcontext(&fiber));
    fiber.uc_stack = (stack_t){memory + 2 * page - (24 << 10), .ss_size = 24 << 10};
    fiber.uc_link = &back;
    makecontext(&fiber, in_fiber, 0);
    CHECK(!swapcontext(&back, &fiber));
    work(150);
    return unused;
}

static void fibers(void)
{
    pthread_t thread;
    struct ownperf_profile *p = start_at(NULL, 0);
    CHECK(!pthread_create(&thread, NULL, run_fiber, NULL) && !pthread_join(thread, NULL));
    OK(ownperf_profile_stop(p));
    CHECK_ABOUT(ms_in(p, "in_fiber"), 150);
    finish(p, "run_fiber", 150);
}

static void *start_and_leave(void *profile)
{
    *(struct ownperf_profile **)profile = start_at(NULL, 0);
    return NULL;
}

static void starter_ends(void)
{
    pthread_t thread;
    struct ownperf_profile *p;
    CHECK(!pthread_create(&thread, NULL, start_and_leave, &p) && !pthread_join(thread, NULL));
    double before = clock_ms(CLOCK_PROCESS_CPUTIME_ID);
    poll(NULL, 0, 300);
    CHECK(clock_ms(CLOCK_PROCESS_CPUTIME_ID) - before < 150);
    work(100);
    finish(p, "work", 100);
}

static void run_plugin(const char *path, double ms)
{
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    ((void (*)(double))dlsym(library, "run"))(ms);
    dlclose(library);
}

#define CALLER(name)                                   \
    KEEP static void name(const char *path, double ms) \
    {                                                  \
        run_plugin(path, ms);                          \
        NO_TAIL_CALL;                                  \
    }
CALLER(calls_red)
CALLER(calls_blue)

/* Two libraries take turns at one address, first slowly and then faster than they are looked for.
 */
static void libraries(void)
{
    struct ownperf_profile *p = start_at(NULL, 0);
    for (int i = 0; i < 50; i++) {
        calls_red(arguments[0], i ? 3 : 250);
        poll(NULL, 0, i ? 0 : 120);
        calls_blue(arguments[1], i ? 3 : 250);
    }
    OK(ownperf_profile_stop(p));
    OK(ownperf_profile_save(p, "out.folded"));
    ownperf_profile_free(p);
}

/* Some rounds also read a file's tables, so the best one counts. */
static void forks_take_no_memory(void)
{
    struct ownperf_profile *p = start_at(NULL, 1);
    long least = LONG_MAX, before = 0;
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < 100; i++) {
            pid_t pid = fork();
            if (!pid)
                _exit(0);
            CHECK_EQ(await(pid), 0);
        }
        /* Its end makes the collector catch up. */
        struct ownperf_profile *other = start_at(NULL, 1);
        OK(ownperf_profile_stop(other));
        ownperf_profile_free(other);
        long now = (long)mallinfo2().uordblks;
        least = round && now - before < least ? now - before : least;
        before = now;
    }
    if (least > 10000)
        FAIL("a hundred forks took %ld bytes", least);
    ownperf_profile_free(p);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"signals", signals},
        {"fork", forks},
        {"forks-take-no-memory", forks_take_no_memory},
        {"exit", exits},
        {"exec", execs},
        {"fibers", fibers},
        {"starter-ends", starter_ends},
        {"libraries", libraries},
        {"first-use-during-fork", first_use_during_fork},
        {0},
    };
    return run_scenario(argc, argv, scenarios);
}
