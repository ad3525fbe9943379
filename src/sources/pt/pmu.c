#include "sources/pt/pmu.h"

#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/calibration.h"
#include "os/machine.h"
#include "os/sys.h"
#include "sources/pt/kernel_copy.h"

/* The event's config is laid out as the register IA32_RTIT_CTL. */
enum {
    CONFIG_CYC = 1 << 1,
    CONFIG_MTC = 1 << 9,
    CONFIG_TSC = 1 << 10,
    CONFIG_NO_RETURN_COMPRESSION = 1 << 11,
    CONFIG_MTC_PERIOD_SHIFT = 14,
    /* An MTC packet comes every 2^N ticks of the crystal, here some 20 microseconds, even while the
     * thread is in user mode. Cycle counts give the time between two. */
    MTC_PERIOD_WANTED = 9,
};

/* After reading a file: its text is empty if it is absent. Any other failure goes to *err, unless
 * that holds one. */
static void check_read(ssize_t result, const char *name, char *text, int *err)
{
    if (result < 0)
        *text = '\0';
    if (result < 0 && result != -ENOENT && !*err)
        *err = fail_reading((int)result, name);
}

static void read_text(const char *file, char *text, size_t size, int *err)
{
    check_read(machine_read_pmu("intel_pt", file, text, size), "the PMU intel_pt", text, err);
}

/* 0 if absent. The kernel prints capabilities in hexadecimal. */
static unsigned long read_number(const char *file, int base, int *err)
{
    char text[32];
    read_text(file, text, sizeof text, err);
    return strtoul(text, NULL, base);
}

static unsigned cpu_field(const char *cpuinfo, const char *key)
{
    const char *line = strstr(cpuinfo, key), *colon = line ? strchr(line, ':') : NULL;
    return colon ? strtoul(colon + 1, NULL, 10) : 0;
}

static void read_cpu(struct event *facts, int *err)
{
    char text[1024], *colon;
    check_read(machine_read(MACHINE_CPU_INFO, text, sizeof text), "/proc/cpuinfo", text, err);
    facts->pt.family = cpu_field(text, "\ncpu family");
    facts->pt.model = cpu_field(text, "\nmodel\t");
    facts->pt.stepping = cpu_field(text, "\nstepping");
    facts->pt.nominal_ratio = read_number("max_nonturbo_ratio", 10, err);
    read_text("tsc_art_ratio", text, sizeof text, err);
    facts->pt.tsc_numerator = strtoul(text, &colon, 10);
    facts->pt.tsc_denominator = *colon == ':' ? strtoul(colon + 1, NULL, 10) : 0;
}

static uint8_t choose_mtc_period(unsigned long allowed)
{
    unsigned long fine = allowed & ((2UL << MTC_PERIOD_WANTED) - 1);
    return fine ? 63 - __builtin_clzl(fine) : __builtin_ctzl(allowed);
}

int pt_pmu_read(struct pt_pmu *pmu)
{
    int err = 0;
    uint32_t type = read_number("type", 10, &err);
    *pmu = (struct pt_pmu){.facts.kind = EVENT_PT};
    if (!type)
        return err ?: fail(ENODEV, "this machine has no Intel PT");
    read_cpu(&pmu->facts, &err);

    /* Without timing packets, as on Broadwell, a trace cannot be matched with calls. */
    unsigned long periods = read_number("caps/mtc_periods", 16, &err) & 0xffff;
    bool is_fine = periods && read_number("caps/mtc", 16, &err) && pmu->facts.pt.tsc_denominator &&
                   read_number("caps/psb_cyc", 16, &err);
    if (err || !is_fine)
        return err ?: fail(ENODEV, "this CPU's Intel PT has no fine timing packets");
    pmu->facts.pt.mtc_period = choose_mtc_period(periods);

    /* A compressed return leans on the CPU's own call stack, which other threads share. The clock
     * is left as it is: a PMU that interrupts by NMI refuses most, and any withholds time_zero. */
    pmu->attr = (struct perf_event_attr){
        .size = sizeof pmu->attr,
        .type = type,
        .config = CONFIG_CYC | CONFIG_MTC | CONFIG_TSC | CONFIG_NO_RETURN_COMPRESSION |
                  (uint64_t)pmu->facts.pt.mtc_period << CONFIG_MTC_PERIOD_SHIFT,
        .sample_type = PERF_SAMPLE_TIME,
        .sample_id_all = 1,
        .disabled = 1,
        .exclude_user = 1,
        .exclude_hv = 1,
    };
    return 0;
}

static int check_ticks(void)
{
    int code = -calibration_check_ticks();
    if (code == ENODEV || code == ENOENT)
        return fail(ENODEV, "the kernel does not trust this machine's TSC, which times Intel PT");
    return code ? fail(code, "cannot read the kernel's clock sources: %s", strerror(code)) : 0;
}

int pt_check(const char **remedy)
{
    struct pt_pmu pmu;
    int err = pt_pmu_read(&pmu) ?: check_ticks();
    *remedy = err == -ENODEV ? "use an Intel CPU since Skylake or Goldmont, on bare metal"
                             : "remove that cause";
    if (err)
        return err;

    scoped_fd int fd = sys_perf_event_open(&pmu.attr, 0, -1, -1);
    *remedy = fd == -EBUSY ? "stop the other user of Intel PT or LBR" : "run as root";
    if (fd < 0)
        return fail(-fd, "the kernel refuses Intel PT: %s", strerror(-fd));
    *remedy = "run as root, on a kernel with CONFIG_PROC_KCORE and no lockdown=confidentiality";
    return kernel_copy_check();
}
