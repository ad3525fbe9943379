/* The CPU time of all processes, by how long the engine's events have run.
 *
 * /proc loses the time of a child whose parent ignores SIGCHLD, but an inherited event adds it to
 * the event that it came from. Reading one interrupts each CPU that it is running on, so that is
 * done only after a process has gone before its clock could be read. */
#include <inttypes.h>

#include "os/sys.h"
#include "sources/perf/engine.h"

/* What a hypervisor has taken from all CPUs, which events count and CPU clocks do not. */
static uint64_t stolen_time(void)
{
    char text[256];
    uint64_t ticks;
    if (sys_read_file("/proc/stat", text, sizeof text) <= 0 ||
        sscanf(text, "cpu %*s %*s %*s %*s %*s %*s %*s %" SCNu64, &ticks) != 1)
        return 0;
    return ticks * (NS_PER_S / sysconf(_SC_CLK_TCK));
}

static uint64_t running_time(void *context)
{
    struct perf_engine *perf = context;
    if (!perf->missed_cpu_time)
        return 0;
    perf->missed_cpu_time = false;
    uint64_t sum = 0, values[3];
    vec_each (fd, &perf->events)
        if (read(*fd, values, sizeof values) >= (ssize_t)(2 * sizeof *values))
            sum += values[1];
    uint64_t stolen = stolen_time() - perf->stolen_before;
    return sum > stolen ? sum - stolen : 0;
}

void perf_offer_running_time(struct perf_engine *perf, struct tasks *tasks)
{
    if (perf->request.for_profiles || perf->may_count_twice)
        return;
    perf->stolen_before = stolen_time();
    tasks->least_total = running_time;
    tasks->least_total_context = perf;
}
