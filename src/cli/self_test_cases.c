/* The self-tests. Each prints what it got beside what it should have got. */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"
#include "self_test.h"

enum {
    LOOP_TURNS = 10000000,
    LOOP_INSTRUCTIONS = 2 * LOOP_TURNS,
    ROUNDS = 10, /* of the loop, with a context switch after each */
    PAGES = 1000,
    CALLS = 100,
    LEADER_TRIES = 2000, /* a millisecond apart */
};

/* Exactly two instructions a turn. */
static void run_loop(void)
{
    uint64_t turns = LOOP_TURNS;
#ifdef __x86_64__
    __asm__ volatile("1: dec %0\n jnz 1b" : "+r"(turns) : : "cc", "memory");
#else
    __asm__ volatile("1: subs %0, %0, 1\n b.ne 1b" : "+r"(turns) : : "cc", "memory");
#endif
}

static void run_rounds(void)
{
    for (int i = 0; i < ROUNDS; i++) {
        run_loop();
        usleep(100);
    }
}

/* After a call of the library that has failed. */
static enum test_outcome failure(void)
{
    return self_test_result(TEST_FAILED, "%s", ownperf_error());
}

/* The same, for a call that fails rightly where something is absent or denied. */
static enum test_outcome skip_if_unavailable(int err)
{
    bool is_lacking = err == -ENOENT || err == -EACCES || err == -EPERM || err == -ENODEV ||
                      err == -EOPNOTSUPP || err == -ENOSPC || err == -EBUSY;
    return self_test_result(is_lacking ? TEST_SKIPPED : TEST_FAILED, "%s", ownperf_error());
}

static enum test_outcome check_range(uint64_t got, uint64_t least, uint64_t most, const char *what)
{
    return self_test_result(got >= least && got <= most ? TEST_PASSED : TEST_FAILED,
                            "%" PRIu64 " %s; expected %" PRIu64 " to %" PRIu64, got, what, least,
                            most);
}

static int open_counters(const char *events, uint64_t flags, struct ownperf_counters **counters)
{
    struct ownperf_counters_options options = {sizeof options, flags};
    return ownperf_counters_open(events, &options, counters) ?: ownperf_counters_prepare(*counters);
}

/* What a handle counts over some work. */
struct measurement {
    struct ownperf_counters *counters;
    uint64_t before[OWNPERF_EVENTS_MAX], counts[OWNPERF_EVENTS_MAX];
    int flags; /* of both reads; negative if either has failed */
};

static void begin(struct measurement *s)
{
    s->flags = ownperf_counters_read_ordered(s->counters, s->before);
}

static void end(struct measurement *s)
{
    s->flags |= ownperf_counters_read_ordered(s->counters, s->counts);
    for (size_t i = 0; i < ownperf_counters_count(s->counters); i++)
        s->counts[i] -= s->before[i];
}

/* For the flags of a measurement, when they are not 0. */
static enum test_outcome skip_if_inexact(int flags)
{
    if (flags < 0)
        return failure();
    return self_test_result(TEST_SKIPPED,
                            "a read was flagged (%d), as when other programs use the PMU", flags);
}

/* Count the rounds with `tested`, which must agree with read(2) on the same event to 2 %. */
static enum test_outcome compare_with_read(struct ownperf_counters *tested, const char *event,
                                           const char *what)
{
    struct measurement outer = {0}, middle = {tested}, inner = {0};
    int err = open_counters(event, OWNPERF_COUNTERS_SYSTEM_CALLS, &outer.counters);
    if (err)
        return skip_if_unavailable(err);
    /* The kernel's CPU clock leaves out what a hypervisor takes, and perf's task-clock does not. */
    struct ownperf_event_info reference = {.size = sizeof reference};
    if (ownperf_counters_describe(outer.counters, 0, &reference))
        return failure();
    if (reference.path == OWNPERF_PATH_ACCOUNTING)
        return self_test_result(TEST_SKIPPED, "there is no perf event to compare it with");
    inner.counters = outer.counters;
    begin(&outer);
    begin(&middle);
    begin(&inner);
    run_rounds();
    run_loop(); /* which leaves a time slice running */
    end(&inner);
    end(&middle);
    end(&outer);
    int flags = outer.flags | middle.flags | inner.flags;
    if (flags)
        return skip_if_inexact(flags);
    return check_range(middle.counts[0], inner.counts[0] - inner.counts[0] / 50,
                       outer.counts[0] + outer.counts[0] / 50, what);
}

static enum test_outcome test_cpu_time(void)
{
    struct ownperf_counters *counters;
    int err = open_counters("task-clock", OWNPERF_COUNTERS_NO_SYSTEM_CALLS, &counters);
    return err ? skip_if_unavailable(err)
               : compare_with_read(counters, "task-clock", "ns without system calls");
}

static enum test_outcome test_page_faults(void)
{
    struct measurement faults = {0};
    int err = open_counters("page-faults", 0, &faults.counters);
    if (err)
        return skip_if_unavailable(err);
    size_t page = getpagesize();
    char *memory =
        mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return self_test_result(TEST_FAILED, "cannot map memory: %m");
    madvise(memory, PAGES * page, MADV_NOHUGEPAGE);
    begin(&faults);
    for (size_t i = 0; i < PAGES; i++)
        ((volatile char *)memory)[i * page] = 1;
    end(&faults);
    if (faults.flags)
        return skip_if_inexact(faults.flags);
    return check_range(faults.counts[0], PAGES, PAGES + PAGES / 5, "faults");
}

/* The thread may move between kinds of core meanwhile. */
static enum test_outcome test_known_loop(void)
{
    struct measurement loop = {0};
    int err = open_counters("instructions:u", 0, &loop.counters);
    if (err)
        return skip_if_unavailable(err);
    begin(&loop);
    run_rounds();
    end(&loop);
    uint64_t known = (uint64_t)ROUNDS * LOOP_INSTRUCTIONS;
    if (loop.flags)
        return skip_if_inexact(loop.flags);
    return check_range(loop.counts[0], known, known + known / 1000, "instructions");
}

/* On mixed cores, only a pinned thread may read by instruction. */
static void stay_on_this_cpu(void)
{
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    pthread_setaffinity_np(pthread_self(), sizeof here, &here);
}

static enum test_outcome test_instruction(void)
{
    struct ownperf_counters *counters;
    stay_on_this_cpu();
    int err = open_counters("instructions:u", OWNPERF_COUNTERS_NO_SYSTEM_CALLS, &counters);
    return err ? skip_if_unavailable(err)
               : compare_with_read(counters, "instructions:u", "instructions");
}

/* The four shares must add up to the slots. */
static enum test_outcome test_top_down(void)
{
    struct measurement all = {0};
    stay_on_this_cpu();
    int err =
        open_counters("slots,topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound",
                      0, &all.counters);
    if (err == -ENOENT)
        return self_test_result(TEST_SKIPPED, "this machine has no top-down metrics");
    if (err)
        return skip_if_unavailable(err);
    begin(&all);
    run_rounds();
    end(&all);
    if (all.flags)
        return skip_if_inexact(all.flags);
    uint64_t slots = all.counts[0];
    return check_range(all.counts[1] + all.counts[2] + all.counts[3] + all.counts[4],
                       slots - slots / 20, slots + slots / 20, "slots in the four shares");
}

/* Against a leader of the test's own. */
static enum test_outcome test_shared(const char *event, const char *what)
{
    static const char socket[] = "socket";
    struct ownperf_leader *leader;
    struct ownperf_counters *counters;
    int err = ownperf_leader_start(socket, event, NULL, &leader);
    if (err)
        return skip_if_unavailable(err);
    if (ownperf_counters_attach(socket, event, NULL, &counters))
        return failure();
    for (int tries = 0; !ownperf_counters_connected(counters); usleep(1000))
        if (++tries == LEADER_TRIES)
            return failure();
    uint64_t value;
    int flags = ownperf_counters_read(counters, &value); /* which may tell of the wait's gap */
    if (flags > 0 && flags & OWNPERF_STALE)
        return self_test_result(TEST_SKIPPED, "reads leave out the running time slice here");
    return compare_with_read(counters, event, what);
}

static enum test_outcome test_shared_time(void)
{
    return test_shared("task-clock", "ns");
}

static enum test_outcome test_shared_instructions(void)
{
    return test_shared("instructions:u", "instructions");
}

static int record_calls(enum ownperf_kernel_trace trace, const char *directory,
                        struct ownperf_profile **profile)
{
    struct ownperf_recording *recording;
    struct ownperf_recording_options options = {sizeof options, OWNPERF_RECORDING_NO_WRITER,
                                                .syscalls = "getppid", .kernel_trace = trace};
    int err = ownperf_kernel_trace_start(directory, &options, &recording);
    if (err)
        return err;
    for (int i = 0; i < CALLS; i++)
        syscall(SYS_getppid);
    struct ownperf_load_options loading = {sizeof loading, OWNPERF_LOAD_NO_DEBUG_INFO};
    return ownperf_recording_stop(recording) ?: ownperf_profile_load(directory, &loading, profile);
}

/* What was written to the file, or NULL. Jansson's getters take that for an empty value. */
static json_t *read_back(FILE *file)
{
    rewind(file);
    return json_loadf(file, 0, NULL);
}

static enum test_outcome test_system_calls(void)
{
    struct ownperf_profile *profile;
    int err = record_calls(OWNPERF_KERNEL_TRACE_SAMPLES, "calls", &profile);
    if (err)
        return skip_if_unavailable(err);
    FILE *file = fopen("calls.json", "w+e");
    struct ownperf_report_options options = {sizeof options, OWNPERF_REPORT_JSON};
    if (!file)
        return self_test_result(TEST_FAILED, "cannot make a file: %m");
    if (ownperf_profile_report(profile, &options, file))
        return failure();
    const json_t *count = json_object_get(json_object_get(read_back(file), "syscalls"), "count");
    return check_range(json_integer_value(count), CALLS, CALLS, "calls of getppid");
}

static bool ran_getppid(const json_t *call)
{
    size_t index;
    const json_t *item;
    json_array_foreach (json_object_get(call, "trace"), index, item)
        if (strstr(json_string_value(json_object_get(item, "function")) ?: "", "getppid"))
            return true;
    return false;
}

static enum test_outcome test_intel_pt(void)
{
    struct ownperf_profile *profile;
    int err = record_calls(OWNPERF_KERNEL_TRACE_PT, "traced", &profile);
    if (err)
        return skip_if_unavailable(err);
    FILE *file = fopen("traced.json", "w+e");
    struct ownperf_decode_options options = {sizeof options, .format = OWNPERF_DECODE_JSON};
    if (!file)
        return self_test_result(TEST_FAILED, "cannot make a file: %m");
    if ((err = ownperf_profile_decode(profile, &options, file)))
        return err == -EOPNOTSUPP ? skip_if_unavailable(err) : failure();

    size_t index, right = 0;
    const json_t *call, *calls = json_object_get(read_back(file), "calls");
    json_array_foreach (calls, index, call) {
        const char *cause = json_string_value(json_object_get(call, "cause"));
        if (cause)
            return self_test_result(TEST_FAILED, "call %zu is not whole: %s", index + 1, cause);
        right += ran_getppid(call);
    }
    return check_range(right, CALLS, CALLS, "whole calls that ran the kernel's getppid");
}

const struct self_test self_tests[] = {
    {"CPU time", test_cpu_time},
    {"page faults", test_page_faults},
    {"a known loop", test_known_loop},
    {"rdpmc or mrs", test_instruction},
    {"top-down", test_top_down},
    {"shared CPU time", test_shared_time},
    {"shared instructions", test_shared_instructions},
    {"system calls", test_system_calls},
    {"Intel PT", test_intel_pt},
    {0},
};
