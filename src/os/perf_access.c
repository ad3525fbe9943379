#include "os/perf_access.h"

#include <string.h>

#include "base/scope.h"
#include "os/machine.h"
#include "os/procfs.h"
#include "os/sys.h"

int perf_probe(bool with_kernel)
{
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_TASK_CLOCK,
        .disabled = 1,
        .exclude_kernel = !with_kernel,
        .exclude_hv = 1,
    };
    scoped_fd int fd = sys_perf_event_open(&attr, 0, -1, -1);
    return fd < 0 ? fd : 0;
}

struct denial perf_denial(int code)
{
    long level, seccomp = 0;
    if (machine_sysctl("perf_event_paranoid", &level) == -ENOENT && code == -ENOSYS)
        return (struct denial){"this kernel has none", "use a kernel with CONFIG_PERF_EVENTS=y"};

    /* The paranoid level gives EACCES. Container runtimes give EPERM or ENOSYS. */
    proc_status(getpid(), "Seccomp", &seccomp);
    if (seccomp && code != -EACCES)
        return (struct denial){"a seccomp filter blocks perf_event_open",
                               "start the container with --cap-add PERFMON, or allow "
                               "perf_event_open in its seccomp profile"};

    struct denial denial = {.remedy = "sudo sysctl kernel.perf_event_paranoid=2"};
    if (machine_sysctl("perf_event_paranoid", &level) == 0 && level > 2) {
        snprintf(denial.cause, sizeof denial.cause, "kernel.perf_event_paranoid is %ld", level);
    } else {
        snprintf(denial.cause, sizeof denial.cause, "perf_event_open: %s", strerror(-code));
        strcpy(denial.remedy, "allow perf_event_open in the security policy (SELinux, AppArmor)");
    }
    return denial;
}
