/* Usage: fake-pmu SCENE
 * The whole read, on prepared pages. The real rdpmc runs, faults, and is answered by a handler. */
#include <signal.h>
#include <ucontext.h>

#include "counters/fake_kernel.h"
#include "counters/work.h"

#define CORE (UINT64_C(4) << 32)
#define ATOM (UINT64_C(10) << 32)

static volatile uint64_t counter, rdpmc_calls;
static void (*volatile after_rdpmc)(void);
static struct fake_event *cycles;

static void answer_rdpmc(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)info, (void)context;
#ifdef __x86_64__
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK(!memcmp((void *)registers[REG_RIP], "\x0f\x33", 2));
    CHECK_EQ((uint32_t)registers[REG_RCX], FAKE_INDEX);
    registers[REG_RAX] = (uint32_t)counter;
    registers[REG_RDX] = (greg_t)(counter >> 32);
    registers[REG_RIP] += 2;
#endif
    rdpmc_calls++;
    void (*then)(void) = after_rdpmc;
    after_rdpmc = NULL;
    if (then)
        then();
}

/* Reads event 0, and checks what that took. */
#define EXPECT(counters, want_flags, want_value, want_rdpmc, want_reads)      \
    do {                                                                      \
        uint64_t value;                                                       \
        fake_publish();                                                       \
        rdpmc_calls = 0;                                                      \
        CHECK_EQ(ownperf_counters_read_one(counters, 0, &value), want_flags); \
        CHECK_EQ(value, want_value);                                          \
        CHECK_EQ(rdpmc_calls, want_rdpmc);                                    \
        CHECK_EQ(fake_publish(), want_reads);                                 \
    } while (0)

static void set_times(struct fake_event *event, uint64_t enabled, uint64_t running, bool on_pmu)
{
    event->page->time_enabled = event->enabled = enabled;
    event->page->time_running = event->running = running;
    event->page->index = on_pmu ? FAKE_INDEX + 1 : 0;
    event->page->lock += 2;
}

static void switch_in_mid_read(void)
{
    cycles->page->lock += 2;
    cycles->page->offset = 70000000;
    counter = 5;
}

static void pages(void)
{
    struct ownperf_counters *counters = open_counters("cycles");
    CHECK_EQ(info_of(counters, 0).path, OWNPERF_PATH_INSTRUCTION);
    cycles = fake_find(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);

    cycles->page->offset = 0x7fffffffffff;
    counter = 0x80000373f8ca;
    EXPECT(counters, 0, 0x373f8c9, 1, 0);

    after_rdpmc = switch_in_mid_read;
    EXPECT(counters, 0, 70000005, 2, 0);

    cycles->page->index = 0;
    cycles->count = 80000000;
    EXPECT(counters, 0, 80000000, 0, 1);

    /* Off the PMU for a third of the time. Only the first read after that asks the kernel. */
    set_times(cycles, 300, 200, true);
    EXPECT(counters, OWNPERF_SCALED, 120000000, 0, 1);
    counter = 10000007;
    EXPECT(counters, OWNPERF_SCALED, 120000007, 1, 0);
}

/* The tree's P-core is CPU 0, and its E-core CPU 1. */
static unsigned allowed_cpus = 3;

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    CHECK(!pid && size == sizeof *set);
    CPU_ZERO(set);
    for (int cpu = 0; cpu < 2; cpu++)
        if (allowed_cpus >> cpu & 1)
            CPU_SET(cpu, set);
    return 0;
}

/* A thread that can move between kinds of core must never come to the instruction. */
static void mixed_cores(void)
{
    fake_running_type = 4;
    allowed_cpus = 1; /* for now */
    struct ownperf_counters *counters = open_counters("cycles,page-faults");
    CHECK_EQ(info_of(counters, 0).path, OWNPERF_PATH_READ);
    struct fake_event *core = fake_find(PERF_TYPE_HARDWARE, CORE);
    struct fake_event *atom = fake_find(PERF_TYPE_HARDWARE, ATOM);
    struct fake_event *faults = fake_find(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS);
    CHECK(core->members == 1 && atom->members == 1 && faults->members == 1);
    core->count = 1500;
    atom->count = 20;
    set_times(core, 300, 200, false);
    set_times(atom, 300, 100, true);
    EXPECT(counters, 0, 1520, 0, 3);
    ownperf_counters_close(counters);

    allowed_cpus = 3;
    struct ownperf_counters_options options = {sizeof options, OWNPERF_COUNTERS_NO_SYSTEM_CALLS};
    CHECK_EQ(ownperf_counters_open("cycles", &options, &counters), -EOPNOTSUPP);
    CHECK_CONTAINS(ownperf_error(), "pin the thread to one kind");
}

static void hybrid(void)
{
    fake_running_type = 4;
    allowed_cpus = 1;
    struct ownperf_counters *counters = open_with("cycles", OWNPERF_COUNTERS_NO_SYSTEM_CALLS);
    struct fake_event *core = fake_find(PERF_TYPE_HARDWARE, CORE);
    struct fake_event *atom = fake_find(PERF_TYPE_HARDWARE, ATOM);
    counter = 1000;
    EXPECT(counters, 0, 1000, 1, 0);

    /* Moving to the other kind of core misses nothing. */
    core->count = 1500;
    atom->count = 20;
    set_times(core, 300, 200, false);
    set_times(atom, 300, 100, true);
    EXPECT(counters, 0, 1520, 0, 2);
    counter = 50;
    EXPECT(counters, 0, 1550, 1, 0);
    ownperf_counters_close(counters);

    /* An event of one kind of core is not scaled for time on the other. */
    counters = open_counters("cpu_core/event=0x3c/");
    CHECK_CONTAINS(info_of(counters, 0).note, "only some kinds of core");
    core = fake_find(4, 0x3c);
    core->count = 700;
    set_times(core, 300, 100, false);
    EXPECT(counters, OWNPERF_GAP, 700, 0, 1);
}

static void topdown(void)
{
    struct ownperf_counters *counters = open_counters("cpu_core/topdown-retiring/");
    CHECK_EQ(info_of(counters, 0).path, OWNPERF_PATH_READ);
    fake_find(4, 0x400)->count = 1000;
    fake_find(4, 0x8000)->count = 250;
    EXPECT(counters, 0, 250, 0, 1);
    ownperf_counters_close(counters);

    counters = open_counters("cpu_core/topdown-retiring/,cpu_core/event=0x3c/,slots");
    CHECK_EQ(fake_find(4, 0x400)->members, 3);
    fake_find(4, 0x400)->count = 1000;
    fake_publish();
    CHECK_EQ(value_of(counters, 2), 1000);
    ownperf_counters_close(counters);

    /* With no PMU named it is a metric on P-cores, and a plain counter on E-cores. */
    fake_running_type = 4;
    allowed_cpus = 1;
    counters = open_counters("topdown-retiring");
    fake_find(4, 0x8000)->count = 250;
    EXPECT(counters, 0, 250, 0, 2);
    struct ownperf_counters_options options = {sizeof options, OWNPERF_COUNTERS_NO_SYSTEM_CALLS};
    CHECK_EQ(ownperf_counters_open("topdown-retiring", &options, &counters), -EOPNOTSUPP);
}

/* A mapped counter outlives its descriptor, and a second one must not take its place on the PMU. */
static void closed(void)
{
    struct ownperf_counters *counters = open_counters("cycles,page-faults");
    struct perf_event_mmap_page *page = fake_find(PERF_TYPE_HARDWARE, 0)->page;
    fake_find(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS)->count = 7;
    fake_publish();
    CHECK_EQ(value_of(counters, 1), 7);
    for (int fd = 3; fd < 64; fd++)
        close(fd);

    uint64_t values[2];
    counter = 1000;
    EXPECT(counters, 0, 1000, 1, 0);
    CHECK_EQ(ownperf_counters_read(counters, values), OWNPERF_GAP);
    CHECK_EQ(fake_find(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY)->members, 2);
    fake_find(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS)->count = 3;
    page->index = 0;
    page->offset = 2000;
    fake_publish();
    CHECK_EQ(ownperf_counters_read(counters, values), OWNPERF_GAP);
    CHECK(values[0] == 2000 && values[1] == 10);
}

static void apple(void)
{
    fake_needs_exclude_guest = true;
    struct ownperf_counters *counters = open_counters("instructions,task-clock");
    fake_find(PERF_TYPE_HARDWARE, UINT64_C(8) << 32 | PERF_COUNT_HW_INSTRUCTIONS)->count = 42;
    EXPECT(counters, 0, 42, 0, 3);
}

static void refusals(void)
{
    check_refused("r1,r2,r3,r4,r5", ENOSPC, "\"r5\": with the events before it, that is too many");
    check_refused("power/energy-pkg/", EINVAL, "cannot follow a thread");
    check_refused("cpu/event=0x3c/", ENOENT, "Did you mean \"cpu_core\"?");
    check_refused("cpu_core/evnt=1/", ENOENT, "Did you mean \"event\"?");
    check_refused("cpu_core/event=0x100/", EINVAL, "too large");
    check_refused("cpu_core/needs-value/", EINVAL, "needs a value");
    check_refused("cpu_core/../", ENOENT, "no term or event");
    check_refused("topdown-retirin", ENOENT, "Did you mean \"topdown-retiring\"?");
}

static void old_arm_kernel(void)
{
    fake_refuses_pmu_in_config = true;
    open_with("instructions", OWNPERF_COUNTERS_SYSTEM_CALLS);
    CHECK(fake_find(8, 0x08) != fake_find(9, 0x08));
}

/* The fake kernel never moves a lock word, and the library must notice. */
static void still_lock(void)
{
    struct ownperf_counters *counters = open_counters("task-clock");
    CHECK_EQ(info_of(counters, 0).path, OWNPERF_PATH_READ);
    fake_find(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK)->count = 42;
    EXPECT(counters, 0, 42, 0, 1);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {{"pages", pages},
                  {"hybrid", hybrid},
                  {"mixed-cores", mixed_cores},
                  {"topdown", topdown},
                  {"closed", closed},
                  {"apple", apple},
                  {"refusals", refusals},
                  {"old-arm-kernel", old_arm_kernel},
                  {"still-lock", still_lock}};
    struct sigaction action = {.sa_sigaction = answer_rdpmc, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    for (size_t i = 0; argc == 2 && i < sizeof scenes / sizeof *scenes; i++)
        if (!strcmp(argv[1], scenes[i].name)) {
            scenes[i].run();
            return 0;
        }
    FAIL("no such scene");
}
