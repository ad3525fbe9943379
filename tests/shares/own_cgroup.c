/* When a cgroup of ownperf's own may be made, against a folder that stands in for the hierarchy. */
#include "os/cgroup.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/check.h"

int __real_sys_open(const char *path);
int __wrap_sys_open(const char *path);

int __wrap_sys_open(const char *path)
{
    bool is_faked = !strcmp(basename(path), "mountinfo") || !strcmp(basename(path), "cgroup");
    return __real_sys_open(is_faked ? basename(path) : path);
}

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static bool can_make(void)
{
    static struct own_cgroup cgroup;
    bool made = own_cgroup_make(&cgroup, 1);
    CHECK(!made || !strncmp(cgroup.name, "/job/ownperf-", 13));
    own_cgroup_remove(&cgroup);
    return made;
}

static void check_refused_with(const char *file, const char *text, const char *harmless)
{
    put(file, text);
    CHECK(!can_make());
    put(file, harmless);
    CHECK(can_make());
    CHECK(!unlink(file));
}

int main(void)
{
    char folder[] = "/tmp/ownperf-cgroups-XXXXXX";
    CHECK(mkdtemp(folder) && !chdir(folder) && !mkdir("job", 0700));

    put("mountinfo", "1 1 0:1 / . rw - cgroup2 cgroup2 rw\n");
    put("cgroup", "0::/job\n");
    check_refused_with("job/cpu.max", "50000 100000\n", "max 100000\n");
    check_refused_with("job/memory.max", "1073741824\n", "max\n");
    check_refused_with("job/memory.high", "1073741824\n", "max\n");
    check_refused_with("job/cgroup.subtree_control", "cpu\n", "");

    /* No process has an ID above 2^22, so this one's recorder is gone. */
    CHECK(!mkdir("job/ownperf-99999999-5", 0700) && !mkdir("job/ownperf-99999999-5-other", 0700));
    CHECK(can_make());
    CHECK(access("job/ownperf-99999999-5", F_OK) && !rmdir("job/ownperf-99999999-5-other"));

    put("cgroup", "3:perf_event:/job\n0::/\n");
    put("mountinfo", "1 1 0:1 / . rw - cgroup cgroup rw,perf_event\n");
    CHECK(can_make());
    put("cgroup", "3:cpu,perf_event:/job\n0::/\n");
    put("mountinfo", "1 1 0:1 / . rw - cgroup cgroup rw,cpu,perf_event\n");
    CHECK(!can_make());

    CHECK(!rmdir("job") && !unlink("cgroup") && !unlink("mountinfo") && !rmdir(folder));
    return 0;
}
