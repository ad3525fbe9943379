/* Usage: emit SCENE [NUMBER...]   Each scene prints how many events it emitted. */
#include <dlfcn.h>
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "support/check.h"

#ifdef LINKS_RECORDER
/* As ownperf.pc's flags do, this keeps the linker from dropping libownperf. */
__attribute__((used)) static __typeof__(ownperf_recording_stop) *const keep =
    ownperf_recording_stop;
#endif

static long numbers[4];
static _Atomic long *emitted; /* shared with children */

static void count(long from, long to)
{
    for (long n = from; n < to; n++)
        OWNPERF_TRACE("count", n);
    *emitted += to - from;
}

static void *count_thread(void *unused)
{
    pthread_setname_np(pthread_self(), "counter");
    count(0, numbers[1]);
    return unused;
}

static void wave(void)
{
    pthread_t threads[256];
    for (long i = 0; i < numbers[0]; i++)
        CHECK(!pthread_create(&threads[i], NULL, count_thread, NULL));
    for (long i = 0; i < numbers[0]; i++)
        pthread_join(threads[i], NULL);
}

/* THREADS EVENTS WAVES FORKS */
static void crowd(void)
{
    count(0, 10);
    for (long i = 0; i < numbers[3] && fork(); i++)
        ;
    count(10, 20);
    for (long i = 0; i < numbers[2]; i++)
        wave();
    while (wait(NULL) > 0)
        ;
}

/* EVENTS SIGNAL */
static void die(void)
{
    OWNPERF_SPAN("doomed");
    count(0, numbers[0]);
    signal(SIGSEGV, SIG_DFL); /* and not a sanitizer's handler */
    raise((int)numbers[1]);
}

static void handle(int number, void (*handler)(int))
{
    CHECK(!sigaction(number, &(struct sigaction){.sa_handler = handler}, NULL));
}

static volatile long handled;

static void on_alarm(int number)
{
    long n = handled++;
    OWNPERF_TRACE("handler", n, number);
}

/* SIGNALS. The thread's first event is in the handler. */
static void signals(void)
{
    handle(SIGALRM, on_alarm);
    raise(SIGALRM);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
    long n = 0;
    while (handled < numbers[0] && n < 300000)
        OWNPERF_TRACE("count", OWNPERF_NAMED(n, n++));
    signal(SIGALRM, SIG_IGN);
    *emitted += n + handled;
}

static char *guarded;

static void on_fault(int number)
{
    OWNPERF_TRACE("handler", number);
    mprotect(guarded, 4096, PROT_READ);
}

/* A handler that is sure to interrupt an event. */
static void nested(void)
{
    guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    handle(SIGSEGV, on_fault);
    OWNPERF_TRACE("outer", ownperf_blob(guarded, 2));
    OWNPERF_TRACE("after");
}

static void plugins(void)
{
    for (int round = 0; round < 20; round++) {
        const char *name = round % 2 ? "libplugin-c.so" : "libplugin-cpp.so";
        void *plugin = dlopen(name, RTLD_NOW);
        CHECK(plugin);
        ((void (*)(int))dlsym(plugin, "plugin_call"))(round);
        CHECK_EQ(ownperf_trace_enable("plugin.*"), 1);
        dlclose(plugin);
        CHECK(!dlopen(name, RTLD_NOW | RTLD_NOLOAD));
        CHECK_EQ(ownperf_trace_enable("plugin.*"), 0);
    }
}

/* MILLISECONDS. Each event lies between two readings of the samples' clock. */
static void clocks(void)
{
    for (long i = 0; i < numbers[0]; i++) {
        OWNPERF_TRACE("before", OWNPERF_NAMED(raw, clock_now()));
        usleep(1000);
    }
    OWNPERF_TRACE("before", OWNPERF_NAMED(raw, clock_now()));
}

/* The sizes differ, so that the compiler keeps two functions. */
#define BURN(name)                                             \
    static __attribute__((noinline)) void name(long rounds)    \
    {                                                          \
        for (long i = 0; i < rounds + (long)sizeof #name; i++) \
            OWNPERF_BARRIER();                                 \
    }
BURN(burn_inside)
BURN(burn_out)

/* ROUNDS */
static void spans(void)
{
    struct ownperf_counters *c;
    CHECK(!ownperf_counters_open("task-clock,page-faults", NULL, &c));
    for (long round = 0; round < numbers[0]; round++) {
        {
            OWNPERF_SPAN_COUNTERS("work", c, round);
            OWNPERF_SPAN("burn");
            burn_inside(100000);
        }
        burn_out(100000);
    }
    for (int i = 0; i < 3; i++) {
        OWNPERF_SPAN_COUNTERS("sleep", c);
        usleep(20000);
        OWNPERF_TRACE_COUNTERS("totals", c, i);
    }
    OWNPERF_SPAN_COUNTERS("no handle", NULL);
}

/* EVENTS. The test signals the recorder between the two lines. */
static void flight(void)
{
    count(0, numbers[0]);
    puts("ready");
    fflush(stdout);
    getchar();
    count(numbers[0], 2 * numbers[0]);
}

/* EVENTS. Those before the call must outlast the flood after it. */
static void snapshot(void)
{
    count(0, numbers[0]);
    CHECK(!ownperf_trace_snapshot());
    count(numbers[0], 2 * numbers[0]);
}

static void *burn_thread(void *name)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(*(char *)name == 'p' ? numbers[0] : numbers[1], &cpus);
    CHECK(!pthread_setaffinity_np(pthread_self(), sizeof cpus, &cpus));
    pthread_setname_np(pthread_self(), name);
    /* Reading the CPU clock often would hide the thread from the tick: see programs/burn.h. */
    while (clock_read(CLOCK_THREAD_CPUTIME_ID) < 250 * NS_PER_MS)
        for (uint64_t until = clock_now() + 50 * NS_PER_MS; clock_now() < until;)
            burn_out(1000000);
    return NULL;
}

/* CPU CPU */
static void pinned(void)
{
    pthread_t a, b;
    CHECK(!pthread_create(&a, NULL, burn_thread, "poller-1"));
    CHECK(!pthread_create(&b, NULL, burn_thread, "control"));
    pthread_join(a, NULL);
    pthread_join(b, NULL);
}

/* Ends once a recorder that has gone has let its tracepoints turn off. */
static void outlive(void)
{
    for (int evaluated = 1; evaluated; usleep(1000)) {
        evaluated = 0;
        OWNPERF_TRACE("beat", evaluated++);
    }
}

/* SEED. Flips bits of the events before a flight recorder has read them. */
static void scribble(void)
{
    uint64_t seed = numbers[0];
    for (int i = 0; i < 1000; i++) {
        OWNPERF_SPAN("victim", i, "text");
    }
    char *end = (char *)ownperf_inline_own_ring + (uint32_t)ownperf_inline_own_ring->head;
    for (long i = 0; i < 100 << numbers[0]; i++)
        end[-1 - (long)(check_random(&seed) % 50000)] ^= (char)(1 << i % 8);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {{"crowd", crowd},   {"die", die},         {"signals", signals},
                  {"nested", nested}, {"plugins", plugins}, {"clocks", clocks},
                  {"spans", spans},   {"flight", flight},   {"snapshot", snapshot},
                  {"pinned", pinned}, {"outlive", outlive}, {"scribble", scribble}};
    pid_t first = getpid();
    emitted = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 2; i < argc && i < 6; i++)
        numbers[i - 2] = strtol(argv[i], NULL, 10);
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
        if (!strcmp(argv[1], scenes[i].name))
            scenes[i].run();
    if (getpid() == first)
        printf("%ld\n", *emitted);
    return 0;
}
