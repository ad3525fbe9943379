/* Finding CPU limits in made-up trees of both versions of cgroups. */
#include <fcntl.h>
#include <sys/stat.h>

#include "analysis/throttling.h"
#include "os/clock.h"
#include "sources/scheduler/throttling.h"
#include "support/check.h"

int __wrap_sys_open(const char *path);
int __wrap_sys_open(const char *path)
{
    int fd = open(path + 1, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static void put(const char *path, const char *text)
{
    char folder[256];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0777);
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static struct throttled_cgroups seen;

static int add(struct consumer *self, const struct event *event)
{
    (void)self;
    return throttled_add(&seen, event);
}

static void report(struct throttling *throttling)
{
    static struct output out = {.time = 1};
    out.consumer = &(struct consumer){.accept = add};
    out.time += 10 * NS_PER_S;
    throttling_report(throttling, &out, 7);
    out.consumer = NULL;
    CHECK_EQ(out.error, 0);
}

static void check_seen(size_t index, const char *name, long quota_ms, long throttled, long time_ms)
{
    CHECK(index < seen.cgroups.count);
    const struct throttled_cgroup *cgroup = &seen.cgroups.at[index];
    CHECK(!strcmp(cgroup->name, name));
    CHECK_EQ(cgroup->quota, quota_ms * 1000000);
    CHECK_EQ(cgroup->period, 100000000);
    CHECK_EQ(cgroup->throttled, throttled);
    CHECK_EQ(cgroup->time, time_ms * 1000000);
}

static void nested_limits_of_version_2(void)
{
    static struct throttling throttling;
    put("proc/self/mountinfo", "20 1 0:5 / /proc rw - proc proc rw\n"
                               "21 1 0:6 / /my\\040cgroups rw shared:4 - cgroup2 cgroup2 rw\n");
    put("proc/7/cgroup", "0::/pod/a:b/leaf\n");
    put("my cgroups/pod/a:b/leaf/cpu.max", "max 100000\n");
    put("my cgroups/pod/a:b/cpu.max", "50000 100000\n");
    put("my cgroups/pod/a:b/cpu.stat",
        "usage_usec 1\nnr_periods 9\nnr_throttled 4\nthrottled_usec 1000\n");
    report(&throttling);
    check_seen(0, "/pod/a:b", 50, 0, 0);

    put("my cgroups/pod/a:b/cpu.stat", "nr_periods 19\nnr_throttled 7\nthrottled_usec 31000\n");
    put("my cgroups/pod/cpu.max", "200000 100000\n");
    put("my cgroups/pod/cpu.stat", "nr_periods 5\nnr_throttled 5\nthrottled_usec 5000\n");
    report(&throttling);
    put("my cgroups/pod/cpu.stat", "nr_periods 6\nnr_throttled 6\nthrottled_usec 7000\n");
    put("proc/7/cgroup", ""); /* it has ended */
    report(&throttling);
    CHECK_EQ(seen.cgroups.count, 2);
    check_seen(0, "/pod/a:b", 50, 3, 30);
    check_seen(1, "/pod", 200, 1, 2);
    throttled_free(&seen);
}

static void container_with_version_1(void)
{
    static struct throttling throttling;
    put("proc/self/mountinfo", "21 1 0:6 / /unified rw - cgroup2 cgroup2 rw\n"
                               "22 1 0:7 /box /cpuset rw - cgroup cgroup rw,cpuset\n"
                               "23 1 0:8 /box /cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
    put("proc/7/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/box\n0::/\n");
    put("cpu/cpu.cfs_quota_us", "25000\n");
    put("cpu/cpu.cfs_period_us", "100000\n");
    put("cpu/cpu.stat", "nr_periods 1\nnr_throttled 1\nthrottled_time 5000000\n");
    report(&throttling);
    put("cpu/cpu.stat", "nr_periods 4\nnr_throttled 3\nthrottled_time 9000000\n");
    report(&throttling);
    CHECK_EQ(seen.cgroups.count, 1);
    check_seen(0, "/box", 25, 2, 4);
    throttled_free(&seen);
}

static void no_cgroups(void)
{
    static struct throttling throttling;
    put("proc/self/mountinfo", "");
    report(&throttling);
    CHECK_EQ(seen.cgroups.count, 0);
}

int main(void)
{
    nested_limits_of_version_2();
    container_with_version_1();
    no_cgroups();
    return 0;
}
