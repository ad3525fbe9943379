/* Whether the kernel will count an event, and if not, why. */
#include <string.h>

#include "agent/counters/accounting.h"
#include "agent/counters/event.h"
#include "base/scope.h"
#include "os/machine.h"
#include "os/sys.h"

int encoding_try(const struct encoding *encoding)
{
    struct perf_event_attr attr = encoding->attr, slots = attr;
    attr.disabled = slots.disabled = 1;
    slots.config = TOPDOWN_SLOTS;
    bool led = encoding_is_metric(encoding);
    scoped_fd int leader = led ? sys_perf_event_open(&slots, 0, -1, -1) : -1;
    if (led && leader < 0)
        return leader;
    scoped_fd int fd = sys_perf_event_open(&attr, 0, -1, leader);
    return fd < 0 ? fd : 0;
}

static int try_dummy(bool kernel)
{
    struct named_event dummy = {0};
    struct perf_event_attr *attr = event_add(&dummy, NULL, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr->exclude_kernel = attr->exclude_hv = !kernel;
    return encoding_try(dummy.on);
}

static bool is_denial(int code)
{
    return code == -EACCES || code == -EPERM || code == -ENOSYS;
}

static int explain_denial(const struct named_event *event, int code)
{
    long level = 2;
    machine_sysctl("perf_event_paranoid", &level);
    const char *instead = accounting_covers(event) || !accounting_knows(event)
                              ? ""
                              : " With no modifier it can be counted all the same.";
    int plain = try_dummy(false);
    /* Levels above 2 are a patch of Debian's and Ubuntu's, which ignores CAP_PERFMON. */
    if (plain == -EACCES && level > 2)
        return fail_event(event, EACCES,
                          "perf events are denied (kernel.perf_event_paranoid is %ld). Run `sysctl "
                          "kernel.perf_event_paranoid=2` as root, or grant CAP_SYS_ADMIN.%s",
                          level, instead);
    if (is_denial(plain))
        return fail_event(event, EACCES,
                          "perf_event_open is blocked (%s), as by a container's seccomp profile. "
                          "Allow that call, or grant CAP_PERFMON.%s",
                          strerror(-plain), instead);
    if (!event->on[0].attr.exclude_kernel && try_dummy(true))
        return fail_event(
            event, EACCES,
            "counting in the kernel is denied (kernel.perf_event_paranoid is %ld). "
            "Run `sysctl kernel.perf_event_paranoid=1` as root, or grant CAP_PERFMON.",
            level);
    return fail_event(event, EACCES,
                      "%s. Another user's process, or one that is not dumpable, needs CAP_PERFMON.",
                      strerror(-code));
}

static int explain_absence(const struct named_event *event, int code)
{
    if (code == -EINVAL || code == -EOPNOTSUPP)
        return fail_event(event, EINVAL,
                          "its PMU refuses this encoding or this use of it (%s).%s `ownperf list` "
                          "shows what can be counted.",
                          strerror(-code), event->modes_given ? " Try it with no modifier." : "");
    return fail_event(event, ENOENT,
                      "this %s has no such event. `ownperf list` shows what can be counted.",
                      event->on[0].pmu.core ? "CPU" : "kernel");
}

int event_explain(const struct named_event *event, int code)
{
    struct pmu cores[PMU_CORES_MAX];
    bool absent = code == -ENOENT || code == -ENODEV || code == -EOPNOTSUPP || code == -EINVAL;
    bool hardware = !event->count || event->on[0].pmu.core;
    /* Where sysfs is not mounted, only the kernel's answer shows that there is no PMU. */
    if (hardware && !pmu_cores(cores) && (absent || pmu_find("software", cores)))
        return fail_event(event, ENOENT,
                          "this machine exposes no hardware counters (usual in a VM). Software "
                          "events work here: run `ownperf list`.");
    if (event->on[0].pmu.system_wide)
        return fail_event(event, EINVAL,
                          "its PMU counts for a whole socket and cannot follow a thread. Use `perf "
                          "stat -a`.");
    if (is_denial(code))
        return explain_denial(event, code);
    if (absent)
        return explain_absence(event, code);
    if (code == -EMFILE)
        return fail_event(event, EMFILE,
                          "out of file descriptors, of which each event takes one per thread. "
                          "Raise `ulimit -n`.");
    if (code == -EBUSY)
        return fail_event(event, EBUSY, "another program holds the PMU for itself. Stop it first.");
    return fail_event(event, -code, "%s.", strerror(-code));
}

static bool happens_in_kernel(const struct named_event *event)
{
    return event_is_switches(event) || event_is_delay(event) ||
           event_is_software(event, PERF_COUNT_SW_CPU_MIGRATIONS) ||
           event_is_software(event, SW_CGROUP_SWITCHES);
}

int event_check_modes(const struct named_event *event)
{
    const struct perf_event_attr *attr = &event->on[0].attr;
    if (happens_in_kernel(event) && attr->exclude_kernel)
        return fail_event(event, ENODATA,
                          "it happens only in the kernel, so it would always read 0. Drop the "
                          "modifier.");
    if (attr->type == PERF_TYPE_SOFTWARE && attr->exclude_user && attr->exclude_kernel)
        return fail_event(event, ENODATA, "it would always read 0 in that mode. Use :u or :k.");
    if (event_is_clock(event) && attr->exclude_user)
        return fail_event(event, EINVAL,
                          "the CPU clocks cannot leave user mode out. Drop the modifier.");
    /* No 64-bit program on x86-64 or arm64 raises the two kinds of fault. */
    if (event_is_software(event, PERF_COUNT_SW_DUMMY) ||
        event_is_software(event, PERF_COUNT_SW_BPF_OUTPUT) ||
        event_is_software(event, PERF_COUNT_SW_ALIGNMENT_FAULTS) ||
        event_is_software(event, PERF_COUNT_SW_EMULATION_FAULTS))
        return fail_event(event, ENODATA,
                          "the kernel never raises it here, so it would always read 0. Leave it "
                          "out.");
    return 0;
}

/* The PMU of Apple's CPUs cannot count in a virtual machine's guest, and wants that said. */
static int try_or_exclude_guest(struct encoding *encoding)
{
    int err = encoding_try(encoding);
    if (err != -EOPNOTSUPP || !encoding->pmu.core)
        return err;
    struct encoding on_host = *encoding;
    on_host.attr.exclude_guest = 1;
    err = encoding_try(&on_host);
    if (!err)
        *encoding = on_host;
    return err;
}

/* Older kernels cannot put a generic event on a chosen PMU of a big.LITTLE machine. Each such PMU
 * lists the architectural event that the generic one stands for. */
static int try_or_rename(struct encoding *encoding)
{
    static const char *const arm_names[PERF_COUNT_HW_MAX] = {
        [PERF_COUNT_HW_CPU_CYCLES] = "cpu_cycles",
        [PERF_COUNT_HW_INSTRUCTIONS] = "inst_retired",
        [PERF_COUNT_HW_CACHE_REFERENCES] = "l1d_cache",
        [PERF_COUNT_HW_CACHE_MISSES] = "l1d_cache_refill",
        [PERF_COUNT_HW_BRANCH_INSTRUCTIONS] = "br_retired",
        [PERF_COUNT_HW_BRANCH_MISSES] = "br_mis_pred",
        [PERF_COUNT_HW_BUS_CYCLES] = "bus_cycles",
        [PERF_COUNT_HW_STALLED_CYCLES_FRONTEND] = "stall_frontend",
        [PERF_COUNT_HW_STALLED_CYCLES_BACKEND] = "stall_backend"};
    int err = try_or_exclude_guest(encoding);
    uint32_t generic = (uint32_t)encoding->attr.config;
    if (err != -ENOENT || encoding->attr.type != PERF_TYPE_HARDWARE ||
        encoding->attr.config == generic || generic >= COUNT_OF(arm_names) || !arm_names[generic])
        return err;

    struct named_event listed = {0};
    event_add(&listed, &encoding->pmu, encoding->pmu.type, 0);
    if (event_apply_terms(&listed, arm_names[generic]))
        return err;
    encoding->attr.type = listed.on[0].attr.type;
    encoding->attr.config = listed.on[0].attr.config;
    return try_or_exclude_guest(encoding);
}

static int probe_encoding(struct named_event *event, struct encoding *encoding)
{
    int err = try_or_rename(encoding);
    if (!is_denial(err) || event->modes_given || happens_in_kernel(event))
        return err;

    struct encoding user = *encoding;
    user.attr.exclude_kernel = user.attr.exclude_hv = 1;
    int narrow_err = try_or_rename(&user);
    if (narrow_err) /* A PMU such as msr cannot tell the modes apart: the denial is the cause. */
        return narrow_err == -EINVAL && !encoding->pmu.core ? err : narrow_err;
    *encoding = user;
    event->narrowed = true;
    return 0;
}

int event_probe(struct named_event *event)
{
    if (event_is_delay(event))
        return fail_event(event, ENOENT,
                          "only shared counters have it. Run `ownperf share`, and use "
                          "ownperf_counters_attach().");
    int err = event_check_modes(event);
    if (err)
        return err;
    if (event->on[0].pmu.system_wide)
        return event_explain(event, -EINVAL);

    /* One kind of core may lack a generic event that another has. */
    size_t kept = 0;
    for (size_t i = 0; i < event->count; i++) {
        err = probe_encoding(event, &event->on[i]);
        if (!err)
            event->on[kept++] = event->on[i];
        else if (err != -ENOENT && err != -EINVAL)
            return event_explain(event, err);
    }
    if (!kept)
        return event_explain(event, err);
    event->some_cores |= kept < event->count;
    event->count = kept;
    return 0;
}
