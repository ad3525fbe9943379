/* Counting goes on after the program has closed our descriptors, and leaves its new ones alone. */
#include <sys/resource.h>

#include "counters/daemon.h"

static struct ownperf_counters *counters;

static uint64_t flagged_value(size_t event, int flags)
{
    uint64_t value;
    errno = EDOM;
    CHECK_EQ(ownperf_counters_read_one(counters, event, &value), flags);
    CHECK_EQ(errno, EDOM);
    return value;
}

static void check_read_path(const char *events)
{
    counters = open_counters(events);
    fault_pages(300);
    uint64_t before = value_of(counters, 0);
    for (int round = 0; round < 3; round++) {
        replace_descriptors();
        uint64_t resumed = flagged_value(0, OWNPERF_GAP);
        CHECK_BETWEEN(resumed, before, before + 50);
        fault_pages(100);
        before = flagged_value(0, OWNPERF_GAP);
        CHECK_BETWEEN(before - resumed, 100, 150);
    }
    check_files_untouched();
    replace_descriptors();
    ownperf_counters_close(counters);
    check_files_untouched();
    close_files();
}

/* The clock loses nothing, and so has no flag. It may run ahead by what a hypervisor takes. */
static void check_clock(void)
{
    counters = open_counters("task-clock,context-switches");
    for (int round = 0; round < 3; round++) {
        uint64_t start = clock_now(), before = value_of(counters, 0);
        spin(10 * NS_PER_MS);
        replace_descriptors();
        usleep(100);
        spin(10 * NS_PER_MS);
        uint64_t spent = flagged_value(0, 0) - before;
        CHECK_BETWEEN(spent, 19 * NS_PER_MS, clock_now() - start + NS_PER_MS / 10);
    }
    ownperf_counters_close(counters);
    check_files_untouched();
    close_files();
}

/* The second handle's event takes the very number that the first one's had. */
static void check_number_goes_to_another_handle(void)
{
    counters = open_counters("page-faults");
    CHECK(!close(FIRST_FILE));
    struct ownperf_counters *second = open_counters("page-faults");
    fault_pages(500);
    CHECK(flagged_value(0, OWNPERF_GAP) < 50);
    ownperf_counters_close(counters);
    CHECK(value_of(second, 0) >= 500);

    CHECK(!close(FIRST_FILE));
    counters = open_counters("page-faults");
    ownperf_counters_close(second);
    value_of(counters, 0);
    ownperf_counters_close(counters);
}

static void check_one_member_replaced(void)
{
    counters = open_counters("major-faults,page-faults");
    CHECK_EQ(dup2(STDERR_FILENO, FIRST_FILE + 1), FIRST_FILE + 1);
    uint64_t resumed = flagged_value(1, OWNPERF_GAP);
    fault_pages(100);
    CHECK_BETWEEN(flagged_value(1, OWNPERF_GAP) - resumed, 100, 150);
    ownperf_counters_close(counters);
    CHECK(!close(FIRST_FILE + 1));
}

static void *replace_and_exit(void *unused)
{
    OK(ownperf_counters_prepare(counters));
    replace_descriptors();
    return unused;
}

static void check_thread_exit_and_fork(void)
{
    counters = open_counters("task-clock,page-faults");
    run_thread(replace_and_exit, NULL);
    pid_t child = fork();
    check_files_untouched();
    if (!child)
        _exit(0);
    check_child(child);
    ownperf_counters_close(counters);
    close_files();
}

static void check_region(void)
{
    struct ownperf_region *region;
    counters = open_counters("page-faults");
    OK(ownperf_region_get(counters, "daemonize", &region));
    OK(ownperf_region_begin(region));
    replace_descriptors();
    CHECK_EQ(ownperf_region_end(region), OWNPERF_GAP);
    ownperf_counters_close(counters);
    check_files_untouched();
    close_files();
}

static void check_standard_input_stays_free(void)
{
    counters = open_counters("page-faults");
    close(STDIN_FILENO);
    CHECK(!close(FIRST_FILE));
    flagged_value(0, OWNPERF_GAP);
    CHECK_EQ(open("/dev/null", O_RDONLY), STDIN_FILENO);
    ownperf_counters_close(counters);
}

static void check_no_room_is_an_error(void)
{
    struct rlimit usual;
    uint64_t value = 7;
    counters = open_counters("page-faults");
    replace_descriptors();
    CHECK(!getrlimit(RLIMIT_NOFILE, &usual));
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){FIRST_FILE + FILES, usual.rlim_max}));
    CHECK_EQ(ownperf_counters_read(counters, &value), -EMFILE);
    CHECK_EQ(value, 7);
    CHECK_CONTAINS(ownperf_error(), "closed their descriptors");
    CHECK(!setrlimit(RLIMIT_NOFILE, &usual));
    flagged_value(0, OWNPERF_GAP);
    ownperf_counters_close(counters);
    check_files_untouched();
    close_files();
}

static struct ownperf_stat_value stat_value(struct ownperf_stat *stat)
{
    struct ownperf_stat_value value = {.size = sizeof value};
    OK(ownperf_stat_update(stat));
    OK(ownperf_stat_get(stat, 0, &value));
    return value;
}

static void check_stat(void)
{
    struct ownperf_stat *stat;
    OK(ownperf_stat_open(getpid(), "page-faults,{minor-faults,task-clock}", NULL, &stat));
    fault_pages(300);
    struct ownperf_stat_value before = stat_value(stat);
    replace_descriptors();
    stat_value(stat);
    fault_pages(100);
    struct ownperf_stat_value after = stat_value(stat);
    CHECK(!before.flags && after.flags == OWNPERF_GAP);
    CHECK_BETWEEN(after.total - before.total, 100, 250);
    check_files_untouched();
    replace_descriptors();
    ownperf_stat_close(stat);
    check_files_untouched();
    close_files();
}

int main(void)
{
    replace_descriptors();
    close_files();
    counters = open_counters("page-faults");
    if (info_of(counters, 0).path != OWNPERF_PATH_READ)
        SKIP("perf events are denied");
    ownperf_counters_close(counters);

    check_read_path("page-faults");
    check_read_path("minor-faults,major-faults,page-faults");
    check_clock();
    check_number_goes_to_another_handle();
    check_one_member_replaced();
    check_thread_exit_and_fork();
    check_region();
    check_standard_input_stays_free();
    check_no_room_is_an_error();
    check_stat();
    return 0;
}
