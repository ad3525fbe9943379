/* What profiles hold. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "live.h"

#define BURNER(name)                 \
    KEEP static void name(double ms) \
    {                                \
        BURN(ms);                    \
    }
BURNER(first)
BURNER(second)
BURNER(third)

static void exports(void)
{
    first(20);
    struct ownperf_profile *p = start_at("check \"out\"", 0);
    CHECK_EQ(ownperf_profile_save(p, "early.folded"), -EBUSY);
    CHECK_CONTAINS(ownperf_error(), "ownperf_profile_stop");
    second(200);
    OK(ownperf_profile_stop(p));
    OK(ownperf_profile_stop(p));
    await_threads(1);

    struct ownperf_profile_info stats = stats_of(p);
    CHECK(!strcmp(stats.title, "check \"out\"") && !strcmp(stats.engine, engine_name));
    CHECK(stats.rate_requested == 999 && stats.rate_achieved > 0 && stats.samples > 0);
    CHECK_ABOUT((double)stats.cpu_time / 1e6, 200);
    CHECK_ABOUT(ms_in(p, "second"), 200);
    CHECK(ms_in(p, "first") == 0 && ms_in(p, "_start") >= ms_in(p, "second"));

    for (char **name = arguments; *name; name++)
        OK(ownperf_profile_save(p, *name));
    void *bytes;
    size_t size;
    OK(ownperf_profile_save_to_memory(p, " Folded\n", &bytes, &size));
    CHECK_EQ(size, strlen(bytes));
    fputs(bytes, stdout);
    free(bytes);
    CHECK_EQ(ownperf_profile_save_to_memory(p, "doc", &bytes, &size), -EINVAL);
    CHECK_CONTAINS(ownperf_error(), ".pprof");
    ownperf_profile_free(p);
}

static void lines(void)
{
    struct ownperf_profile *p;
    struct ownperf_profile_options o = {sizeof o, OWNPERF_PROFILE_DEBUG_INFO, .engine = engine};
    OK(ownperf_profile_start(NULL, &o, &p));
    first(100);
    OK(ownperf_profile_stop(p));
    CHECK_CONTAINS(stats_of(p).title, "profiles");
    OK(ownperf_profile_report(p,
                              &(struct ownperf_report_options){
                                  sizeof(struct ownperf_report_options), .function = "first"},
                              stdout));
    ownperf_profile_free(p);
}

/* The faster one starts and stops while the slower runs, and a third outlasts both. */
static void overlap(void)
{
    struct ownperf_profile *slow = start_at("same", 50);
    first(300);
    struct ownperf_profile *fast = start_at("same", 200), *late = start_at("late", 50);
    second(400);
    OK(ownperf_profile_stop(fast));
    OK(ownperf_profile_stop(slow));
    third(300);
    OK(ownperf_profile_stop(late));

    CHECK_ABOUT(ms_in(slow, "first"), 300);
    CHECK_ABOUT(ms_in(slow, "second"), 400);
    CHECK_ABOUT(ms_in(fast, "second"), 400);
    CHECK_ABOUT(ms_in(late, "second"), 400);
    CHECK_ABOUT(ms_in(late, "third"), 300);
    CHECK(ms_in(fast, "first") + ms_in(fast, "third") + ms_in(late, "first") == 0);
    CHECK(ms_in(slow, "third") == 0);
    CHECK_ABOUT((double)stats_of(fast).cpu_time / 1e6, 400);
    CHECK_ABOUT(stats_of(slow).rate_achieved, 50);
    CHECK(stats_of(fast).rate_requested == 200 && stats_of(slow).rate_requested == 50);
    ownperf_profile_free(slow);
    ownperf_profile_free(fast);
    ownperf_profile_free(late);
}

static sem_t go;

static void *old_thread(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    CHECK(!sem_wait(&go));
    first(200);
    return unused;
}

static void *new_thread(void *unused)
{
    pthread_setname_np(pthread_self(), "latecomer");
    second(400);
    return unused;
}

static void threads(void)
{
    pthread_t old, new;
    sem_init(&go, 0, 0);
    CHECK(!pthread_create(&old, NULL, old_thread, NULL));
    struct ownperf_profile *p = start_at("threads", 0);
    CHECK(!pthread_create(&new, NULL, new_thread, NULL));
    sem_post(&go);
    pthread_join(old, NULL);
    pthread_join(new, NULL);
    OK(ownperf_profile_stop(p));

    CHECK_ABOUT(ms_in(p, "first"), 200);
    CHECK_ABOUT(ms_in(p, "second"), 400);
    CHECK(stats_of(p).truncated < stats_of(p).samples / 4);
    struct ownperf_report_options report = {sizeof report, OWNPERF_REPORT_JSON};
    OK(ownperf_profile_report(p, &report, stdout));
    ownperf_profile_free(p);
}

static void *park(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static void few_descriptors(void)
{
    pthread_t thread;
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    for (int i = 0; i < 40; i++)
        CHECK(!pthread_create(&thread, NULL, park, NULL));
    int before = count_entries("/proc/self/fd");
    struct ownperf_profile *p = start_at("crowd", 0);
    CHECK(count_entries("/proc/self/fd") < before + 16);
    first(100);
    OK(ownperf_profile_stop(p));
    CHECK(!strcmp(stats_of(p).engine, "timer") && !stats_of(p).unsampled && ms_in(p, "first") > 0);
    ownperf_profile_free(p);
}

static struct {
    struct ownperf_profile *_Atomic started;
    _Atomic int count;
    uint64_t end;
    double ms;
} periods;

static void take_period(void *context, struct ownperf_profile *p)
{
    struct ownperf_profile_info stats = stats_of(p);
    CHECK(context == &periods && !strcmp(stats.title, "always"));
    CHECK(!periods.end || stats.start == periods.end);
    periods.end = stats.end;
    periods.ms += ms_in(p, "first");
    /* After five, the first thread may be stopping it. */
    if (periods.started && periods.count < 5)
        CHECK_EQ(ownperf_profile_stop(periods.started), -EDEADLK);
    /* Slower than the period. */
    if (periods.count++ == 1)
        usleep(100000);
    ownperf_profile_free(p);
}

static void continuous(void)
{
    struct ownperf_profile *p;
    struct ownperf_profile_options o = {sizeof o, .engine = engine, .period = 40000000,
                                        .deliver = take_period, .context = &periods};
    OK(ownperf_profile_start("always", &o, &p));
    periods.started = p;
    double burnt = 0;
    while (burnt < 300 || periods.count < 5) {
        first(50);
        burnt += 50;
    }
    OK(ownperf_profile_stop(p));
    take_period(&periods, p);
    CHECK_ABOUT(periods.ms, burnt);
    await_threads(1);
}

static void free_both(void *started, struct ownperf_profile *p)
{
    CHECK(!sem_wait(&go));
    ownperf_profile_free(p);
    ownperf_profile_free(*(struct ownperf_profile **)started);
}

static void freed_by_deliver(void)
{
    struct ownperf_profile *p;
    struct ownperf_profile_options o = {sizeof o, .engine = engine, .period = 10000000,
                                        .deliver = free_both, .context = &p};
    sem_init(&go, 0, 0);
    OK(ownperf_profile_start(NULL, &o, &p));
    sem_post(&go);
    await_threads(1);
}

static void run_in_child(void (*run)(void))
{
    int status;
    pid_t pid = fork();
    if (!pid) {
        run();
        exit(0);
    }
    CHECK(waitpid(pid, &status, 0) == pid);
    CHECK_EQ(status, 0);
}

static void measure_briefly(void)
{
    struct ownperf_profile *p = start_at(NULL, 1);
    first(30);
    OK(ownperf_profile_stop(p));
    CHECK(stats_of(p).cpu_time > 10000000);
    ownperf_profile_free(p);
}

/* The parent's collectors have used more time than the child will. */
static void child_time(void)
{
    flags = OWNPERF_PROFILE_WALL;
    struct ownperf_profile *p = start_at(NULL, 20000);
    for (clock_t begun = clock(); clock() - begun < CLOCKS_PER_SEC / 10;)
        usleep(10000);
    ownperf_profile_free(p);
    flags = 0;
    run_in_child(measure_briefly);
}

static void *stop_recording(void *recording)
{
    sem_post(&go);
    OK(ownperf_recording_stop(recording));
    return NULL;
}

static void stop_in_thread(void)
{
    pthread_t thread;
    struct ownperf_recording *r;
    struct ownperf_recording_options o = {sizeof o, .engine = engine, .rate = 100};
    OK(ownperf_recording_start("self.data", &o, &r));
    sem_init(&go, 0, 0);
    CHECK(!pthread_create(&thread, NULL, stop_recording, r) && !pthread_detach(thread));
    CHECK(!sem_wait(&go));
}

static void stop_meets_exit(void)
{
    for (int i = 0; i < 20; i++)
        run_in_child(stop_in_thread);
}

KEEP static void interpret(uint32_t function, double ms)
{
    OWNPERF_FRAMES(frames, 4);
    ownperf_frames_push(frames, function, 12);
    first(ms);
    usleep(100000);
}

/* The late one finds every frame already defined, and the engine opened again for it. */
static void runtime(void)
{
    uint32_t function;
    OK(ownperf_function_add("scripted", "script.lua", &function));
    OK(ownperf_label_set("tenant", "blue"));
    struct ownperf_profile *early = start_at("early", 100), *late = NULL;
    for (int i = 0; i < 2; i++) {
        late = i ? start_at("late", 200) : NULL;
        interpret(function, 150);
    }
    OK(ownperf_profile_stop(late));
    OK(ownperf_profile_stop(early));
    CHECK(ms_in(late, "scripted") > 0 && ms_in(early, "scripted") > 0);
    CHECK((ms_in(late, "[off-cpu]") > 0) == (flags != 0));
    struct ownperf_profile_info stats = stats_of(late);
    CHECK(stats.off_cpu_weight < 2 * (stats.end - stats.start));
    OK(ownperf_profile_save(late, "late.pprof"));
    ownperf_profile_free(early);
    ownperf_profile_free(late);
}

static void recording(void)
{
    struct ownperf_recording *r;
    struct ownperf_recording_options o = {sizeof o, .engine = engine, .rate = 500,
                                          .stack_bytes = stack_bytes()};
    OK(ownperf_recording_start("self.data", &o, &r));
    first(150);
    struct ownperf_profile *tapped, *own = start_at("own", 0);
    OK(ownperf_profile_start(
        "tapped",
        &(struct ownperf_profile_options){sizeof(struct ownperf_profile_options), .recording = r},
        &tapped));
    for (int i = 0; i < 2; i++) {
        OWNPERF_SPAN("round");
        (i ? first : second)(150);
    }
    OK(ownperf_recording_stop(r));
    third(20);
    OK(ownperf_profile_stop(tapped));
    OK(ownperf_profile_stop(own));

    struct ownperf_profile *loaded;
    struct ownperf_load_options load = {sizeof load, .flags = OWNPERF_LOAD_NO_DEBUG_INFO};
    OK(ownperf_profile_load("self.data", &load, &loaded));
    CHECK_ABOUT(ms_in(loaded, "first"), 300);
    CHECK_ABOUT(ms_in(tapped, "first"), 150);
    CHECK_ABOUT(ms_in(own, "second"), 150);
    CHECK(ms_in(tapped, "second") == ms_in(loaded, "second") && ms_in(tapped, "third") == 0);
    ownperf_profile_free(loaded);
    ownperf_profile_free(tapped);
    ownperf_profile_free(own);
}

static void chosen_threads(void)
{
    pthread_t thread;
    struct ownperf_recording *r;
    struct ownperf_profile *p;
    struct ownperf_recording_options o = {sizeof o, .engine = engine, .rate = 500,
                                          .threads = "late*"};
    OK(ownperf_recording_start(NULL, &o, &r));
    struct ownperf_profile_options from = {sizeof from, .recording = r};
    OK(ownperf_profile_start(NULL, &from, &p));
    CHECK(!pthread_create(&thread, NULL, new_thread, NULL));
    first(200);
    pthread_join(thread, NULL);
    OK(ownperf_profile_stop(p));
    CHECK(ms_in(p, "first") == 0 && ms_in(p, "second") > 0);
    ownperf_profile_free(p);
    OK(ownperf_recording_stop(r));
}

static void spin(void)
{
    for (pid_t parent = getppid(); getppid() == parent;)
        first(50);
}

/* Wait until a process has used this much more CPU time. Returns how much it really used. */
static double await_cpu_time(pid_t pid, double ms)
{
    clockid_t clock;
    CHECK(!clock_getcpuclockid(pid, &clock));
    double start = clock_ms(clock);
    while (clock_ms(clock) < start + ms)
        usleep(20000);
    return clock_ms(clock) - start;
}

/* Each profile must stand alone, although the collector has seen all its stacks before. */
static void other_process(void)
{
    pid_t pid;
    struct ownperf_recording *r;
    struct ownperf_recording_options o = {sizeof o, .engine = engine, .rate = 200,
                                          .stack_bytes = stack_bytes()};
    OK(ownperf_recording_spawn(NULL, (char *[]){program_invocation_name, "auto", "spin", NULL}, &o,
                               &pid, &r));
    struct ownperf_profile *p;
    struct ownperf_profile_options from = {sizeof from, .rate = 201, .recording = r};
    CHECK_EQ(ownperf_profile_start(NULL, &from, &p), -EINVAL);
    from.rate = 100;
    await_cpu_time(pid, 100); /* for it to start up */
    for (int i = 0; i < 3; i++) {
        OK(ownperf_profile_start(NULL, &from, &p));
        double used = await_cpu_time(pid, 250);
        OK(ownperf_profile_stop(p));
        struct ownperf_profile_info stats = stats_of(p);
        CHECK(stats.cpu_time < stats.end - stats.start + 100000000);
        CHECK_CONTAINS(stats.title, "auto spin");
        CHECK(ms_in(p, "first") > 0.4 * used);
        ownperf_profile_free(p);
    }
    kill(pid, SIGKILL);
    OK(ownperf_recording_stop(r));
    CHECK_EQ(waitpid(pid, NULL, 0), pid);
    CHECK_EQ(count_entries("."), 0);
}

static void refuse(struct ownperf_profile_options options, const char *text)
{
    struct ownperf_profile *p;
    options.size = sizeof options;
    CHECK(ownperf_profile_start("bad", &options, &p) < 0 && !p);
    CHECK_CONTAINS(ownperf_error(), text);
}

static void refusals(void)
{
    typedef struct ownperf_profile_options options;
    refuse((options){.rate = -1}, "rate");
    refuse((options){.rate = OWNPERF_RATE_MAX + 1}, "rate");
    refuse((options){.flags = 1 << 20}, "flags");
    refuse((options){.engine = 77}, "engine");
    refuse((options){.stack_bytes = 1}, "stack size");
    refuse((options){.period = 1000000000}, "deliver");
    refuse((options){.period = 60, .deliver = take_period}, "nanoseconds");
    refuse((options){.engine = OWNPERF_ENGINE_TIMER, .event = "page-faults"}, "only CPU time");
    /* Freeing stops. */
    ownperf_profile_free(start_at("dropped", 0));
    await_threads(1);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"exports", exports},
        {"lines", lines},
        {"overlap", overlap},
        {"threads", threads},
        {"few-descriptors", few_descriptors},
        {"continuous", continuous},
        {"freed-by-deliver", freed_by_deliver},
        {"child-time", child_time},
        {"stop-meets-exit", stop_meets_exit},
        {"recording", recording},
        {"runtime", runtime},
        {"chosen-threads", chosen_threads},
        {"spin", spin},
        {"other-process", other_process},
        {"refusals", refusals},
        {0},
    };
    return run_scenario(argc, argv, scenarios);
}
