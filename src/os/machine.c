#include "os/machine.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/procfs.h"
#include "os/sys.h"

#define CLOCK_FOLDER "/sys/devices/system/clocksource/clocksource0/"

static const char *const paths[] = {
    [MACHINE_CLOCK_SOURCE] = (CLOCK_FOLDER "current_clocksource"),
    [MACHINE_CLOCK_SOURCES] = (CLOCK_FOLDER "available_clocksource"),
    [MACHINE_CPU_INFO] = "/proc/cpuinfo",
    [MACHINE_KERNEL_MEMORY] = "/proc/kcore",
    [MACHINE_KERNEL_NOTES] = "/sys/kernel/notes",
    [MACHINE_KERNEL_SYMBOLS] = "/proc/kallsyms",
    [MACHINE_KERNEL_TYPES] = "/sys/kernel/btf/vmlinux",
    [MACHINE_PMUS] = "/sys/bus/event_source/devices",
};

enum {
    PATH_SIZE = 1024
};

int machine_sysctl(const char *name, long *value)
{
    char path[128];
    strcpy(stpcpy(path, "/proc/sys/kernel/"), name);
    return sys_read_long(path, value);
}

int machine_open(enum machine_file file)
{
    return sys_open(paths[file]);
}

ssize_t machine_read(enum machine_file file, char *text, size_t size)
{
    return sys_read_file(paths[file], text, size);
}

/* False if the path is too long to be any PMU's. */
static bool pmu_path(char path[PATH_SIZE], const char *pmu, const char *file)
{
    return snprintf(path, PATH_SIZE, "%s/%s/%s", paths[MACHINE_PMUS], pmu, file) < PATH_SIZE;
}

int machine_open_pmu(const char *pmu, const char *file)
{
    char path[PATH_SIZE];
    return pmu_path(path, pmu, file) ? sys_open(path) : -ENOENT;
}

ssize_t machine_read_pmu(const char *pmu, const char *file, char *text, size_t size)
{
    char path[PATH_SIZE];
    return pmu_path(path, pmu, file) ? sys_read_file(path, text, size) : -ENOENT;
}

uint64_t machine_stolen_time(void)
{
    char text[256];
    uint64_t ticks;
    if (sys_read_file("/proc/stat", text, sizeof text) <= 0 ||
        sscanf(text, "cpu %*s %*s %*s %*s %*s %*s %*s %" SCNu64, &ticks) != 1)
        return 0;
    return ticks * (NS_PER_S / sysconf(_SC_CLK_TCK));
}

/* The first line is "some avg10=0.00 avg60=0.00 avg300=0.00 total=MICROSECONDS". */
bool machine_cpu_pressure(uint64_t *nanoseconds)
{
    char text[256] = "";
    sys_read_file("/proc/pressure/cpu", text, sizeof text);
    const char *total = strstr(text, "total=");
    if (!total)
        return false;
    total += strlen("total=");
    *nanoseconds = 1000 * proc_take_number(&total, 10);
    return true;
}
