/* The readers of /proc, on composed files and on this process. */
#include "os/procfs.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/scope.h"
#include "os/clock.h"
#include "support/check.h"
#include "symbols/debug_file.h"

static const char *composed; /* what every file holds, unless it is NULL */

int __real_sys_open(const char *path);
int __wrap_sys_open(const char *path);
int __wrap_sys_open(const char *path)
{
    if (!composed)
        return __real_sys_open(path);
    int fd = memfd_create("composed", MFD_CLOEXEC);
    CHECK_EQ(pwrite(fd, composed, strlen(composed), 0), strlen(composed));
    return fd;
}

/* Each field holds its own number, and the name looks like fields. */
static void test_stat(void)
{
    struct proc_stat stat;
    uint64_t tick = NS_PER_S / sysconf(_SC_CLK_TCK);
    composed = "1 (a) Z 9 9 (\n) S 4 5 6 7 -1 68 10 11 12 13 14 15 16 17 -18 -19 20 21 22 23 24 25 "
               "26 27 28 29 30 31 32 33 34\n";
    CHECK_EQ(proc_read_stat(1, PROC_WHOLE, &stat), 0);
    CHECK(stat.state == 'S' && stat.parent == 4 && stat.is_exiting && stat.is_bare_fork);
    CHECK(stat.minor_faults == 10 && stat.children_minor_faults == 11);
    CHECK(stat.major_faults == 12 && stat.children_major_faults == 13);
    CHECK(stat.system_time == 15 * tick && stat.children_user_time == 16 * tick);
    CHECK(stat.children_system_time == 17 * tick && stat.start_time == 22 * tick);
    CHECK(stat.threads == 20 && stat.ignored_signals == 33);
    composed = "";
    CHECK_EQ(proc_read_stat(1, PROC_WHOLE, &stat), -ESRCH);
}

static void test_status(void)
{
    static char text[1 << 16];
    char status[PROC_STATUS_MAX];
    char *end = stpcpy(text, "Name:\tPid:\t5\nPPid:\t6\nPid:\t7\nGroups:\t");
    for (int i = 0; i < 5000; i++)
        end = stpcpy(end, "1000000 ");
    strcpy(end, "\nNSpid:\t7\t80\t9\nSeccomp_filters:\t3\nSeccomp:\t2\n");
    composed = text;
    bool is_nested;
    CHECK_EQ(proc_read_status(1, 1, status), 0);
    CHECK_EQ(proc_status_number(status, "Pid"), 7);
    CHECK_EQ(proc_status_number(status, "Seccomp"), 2);
    CHECK_EQ(*proc_status_field(status, "Uid"), '\0');
    CHECK(proc_status_inner_id(status, &is_nested) == 9 && is_nested);
    CHECK(proc_status_inner_id("NSpid:\t7\nNSpgid:\t8\n", &is_nested) == 7 && !is_nested);

    composed = "monotonic          -3         5\nboottime            0         0\n";
    CHECK_EQ(proc_own_clock_offset(), -3 * (int64_t)NS_PER_S + 5);
}

static void test_maps(void)
{
    composed = "1000-2000 r-xp 0000a000 fd:01 42          /a b (deleted)\n"
               "ffffffffff600000-ffffffffff601000 rw-p 00000000 00:00 0 \n";
    struct proc_mapping m;
    scoped(proc_maps_close) struct proc_maps maps = proc_maps_open(1);
    CHECK(proc_maps_next(&maps, &m) && m.start == 0x1000 && m.end == 0x2000 && m.is_executable);
    CHECK(m.offset == 0xa000 && m.inode == 42 && !strcmp(m.path, "/a b (deleted)"));
    CHECK(proc_maps_next(&maps, &m) && m.start == 0xffffffffff600000 && !m.is_executable);
    CHECK(!m.inode && !*m.path && !proc_maps_next(&maps, &m) && !maps.error);
}

static int count(void *total, uint32_t tid)
{
    *(int *)total += tid == (uint32_t)gettid();
    return 0;
}

static void test_own_process(void)
{
    char path[PROC_PATH_MAX], expected[PROC_PATH_MAX];
    int threads = 0;
    CHECK(!proc_visit_threads(getpid(), count, &threads) && threads == 1);
    CHECK(!proc_has_ended(getpid()));

    scoped_fd int fd = memfd_create("sought", MFD_CLOEXEC);
    snprintf(expected, sizeof expected, "/proc/%d/fd/%d", getpid(), fd);
    CHECK(!proc_find_descriptor(getpid(), "/memfd:sought", 0, path) && !strcmp(path, expected));
    CHECK_EQ(proc_find_descriptor(getpid(), "/memfd:sough", 0, path), -ENOENT);
}

static void test_ended_process(void)
{
    siginfo_t info;
    int threads = 0;
    pid_t child = fork();
    if (!child)
        _exit(0);
    CHECK(!waitid(P_PID, child, &info, WEXITED | WNOWAIT) && proc_has_ended(child));
    CHECK(waitpid(child, NULL, 0) == child && proc_has_ended(child));
    CHECK_EQ(proc_visit_threads(child, count, &threads), 0);
    struct proc_maps maps = proc_maps_open(child);
    CHECK(!maps.file && !maps.error);
}

static void test_shortage_is_not_absence(void)
{
    struct rlimit before;
    struct elf_file file;
    int threads = 0;
    CHECK(!elf_file_open(&file, "absent") && !file.error);
    CHECK(!getrlimit(RLIMIT_NOFILE, &before));
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, before.rlim_max}));
    CHECK_EQ(proc_visit_threads(getpid(), count, &threads), -EMFILE);
    CHECK_EQ(proc_maps_open(getpid()).error, -EMFILE);
    CHECK(!elf_file_open(&file, "/proc/self/exe") && file.error == -EMFILE);
    CHECK(!setrlimit(RLIMIT_NOFILE, &before));
    CHECK(!debug_file_by_build_id(&file, "0123456789", "") && file.error == -EMFILE);
}

int main(void)
{
    test_stat();
    test_status();
    test_maps();
    composed = NULL;
    test_own_process();
    test_ended_process();
    test_shortage_is_not_absence();
}
