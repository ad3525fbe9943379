/* `ownperf doctor`: what works on this machine. Each check tries the real thing, as far as it can
 * without a program to record. */
#include <ownperf/doctor.h>
#include <ownperf/shared.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "agent/counters/shared_link.h"
#include "base/scope.h"
#include "collect/channel_folder.h"
#include "counters/leader/check.h"
#include "os/machine.h"
#include "os/perf_access.h"
#include "output/pt_decode.h"
#include "sources/perf/source.h"
#include "sources/pt/pmu.h"
#include "sources/source_set.h"
#include "sources/syscalls/tracefs.h"
#include "sources/timer/source.h"
#include "symbols/debug_file.h"

struct advice {
    char detail[ERROR_TEXT_MAX];
    char remedy[256];
};

#define SAY(field, ...) snprintf(advice->field, sizeof advice->field, __VA_ARGS__)

static enum ownperf_verdict denied(struct advice *advice, const char *consequence)
{
    struct denial denial = perf_denial(perf_probe(false));
    SAY(detail, "%s; %s", denial.cause, consequence);
    SAY(remedy, "%s", denial.remedy);
    return OWNPERF_VERDICT_UNAVAILABLE;
}

static enum ownperf_verdict check_perf(struct advice *advice)
{
    long limit = 0;
    if (perf_probe(false))
        return denied(advice, "record uses the timer engine instead");
    machine_sysctl("perf_event_max_sample_rate", &limit);
    if (limit >= OWNPERF_RATE_MAX) {
        SAY(detail, "samples any program at up to %d Hz", OWNPERF_RATE_MAX);
        return OWNPERF_VERDICT_WORKS;
    }
    SAY(detail, "samples any program, but the kernel throttles rates above %ld Hz", limit);
    SAY(remedy, "sudo sysctl kernel.perf_event_max_sample_rate=100000");
    return OWNPERF_VERDICT_LIMITED;
}

static enum ownperf_verdict check_timer(struct advice *advice)
{
    char library[PATH_MAX];
    struct statvfs space;
    scoped(channel_folder_close) struct channel_folder folder;
    if (channel_folder_open(&folder) || channel_folder_find_preload(&folder, library) ||
        fstatvfs(folder.fd, &space)) {
        SAY(detail, "%s", ownperf_error());
        SAY(remedy,
            folder.control ? "install ownperf again" : "set TMPDIR to a writable directory");
        return OWNPERF_VERDICT_UNAVAILABLE;
    }

    unsigned long long free_mib = space.f_bavail * space.f_frsize >> 20;
    SAY(detail, "samples dynamically linked programs at up to %u Hz, the kernel's tick",
        timer_tick_rate());
    if (free_mib >= 32)
        return OWNPERF_VERDICT_WORKS;
    SAY(detail, "only %llu MiB are free for rings in %.*s", free_mib,
        (int)(basename(folder.path) - folder.path - 1), folder.path);
    SAY(remedy, "make room there, or start the container with --shm-size=64m");
    return OWNPERF_VERDICT_LIMITED;
}

static enum ownperf_verdict check_attach(struct advice *advice)
{
    struct rlimit files = {0};
    if (perf_probe(false))
        return denied(advice, "start the program under `ownperf record --` instead");
    getrlimit(RLIMIT_NOFILE, &files);
    unsigned long long threads = files.rlim_max / sysconf(_SC_NPROCESSORS_ONLN);
    SAY(detail, "%s processes of up to about %llu threads", geteuid() ? "your own" : "all",
        threads);
    if (threads >= 1000)
        return OWNPERF_VERDICT_WORKS;
    SAY(remedy, "raise the hard limit: `nofile` in /etc/security/limits.conf");
    return OWNPERF_VERDICT_LIMITED;
}

/* The sizes of a ring and of a copy of the stack that a command would get. */
static int try_rings(unsigned long long *ring_bytes, unsigned *stack_bytes)
{
    static const struct source_type *const types[] = {&perf_source, NULL};
    struct recording_request request = {.options.rate = DEFAULT_RATE,
                                        .target.kind = TARGET_COMMAND,
                                        .engine = ENGINE_PERF,
                                        .for_profiles = true};
    struct collector *collector = collector_new();
    if (!collector)
        return fail_memory();
    struct source_set set;
    int err = sources_init(&set, &request, collector);
    err = err ?: sources_open(&set, types, false);
    if (!err) {
        *ring_bytes = ((struct perf_source *)set.all.at[0])->rings.at[0].size;
        *stack_bytes = set.begin.begin.stack_bytes;
    }
    sources_close(&set);
    collector_free(collector);
    return err;
}

static enum ownperf_verdict check_rings(struct advice *advice)
{
    if (perf_probe(false))
        return denied(advice, "the timer engine needs none");

    unsigned long long size = 0;
    unsigned stack = 0;
    int err = try_rings(&size, &stack);
    SAY(remedy, "ulimit -l 65536, or sudo sysctl kernel.perf_event_mlock_kb=4100");
    if (err) {
        SAY(detail, "%s", ownperf_error());
        return OWNPERF_VERDICT_UNAVAILABLE;
    }
    SAY(detail, "%llu KiB a CPU, which hold %llu ms of %u KiB stacks at 999 Hz", size >> 10,
        size / stack, (stack + 512) >> 10);
    return size >= 1 << 20 ? OWNPERF_VERDICT_WORKS : OWNPERF_VERDICT_LIMITED;
}

static enum ownperf_verdict check_kernel_frames(struct advice *advice)
{
    if (perf_probe(false))
        return denied(advice, "system time is charged to the function that made the call");
    if (perf_probe(true)) {
        SAY(detail, "system time goes to the function that made the call, without the kernel's "
                    "functions; in static and Go programs it is a row of its thread");
        SAY(remedy, "sudo sysctl kernel.perf_event_paranoid=1, or run as root");
        return OWNPERF_VERDICT_UNAVAILABLE;
    }

    scoped(kernel_symbols_free) struct kernel_symbols kernel = {0};
    if (kernel_symbols_read(&kernel) == 0 && kernel.text_start) {
        SAY(detail, "system time is sampled, with the kernel's functions");
        return OWNPERF_VERDICT_WORKS;
    }
    SAY(detail, "system time is sampled, but /proc/kallsyms hides the functions");
    SAY(remedy, "sudo sysctl kernel.kptr_restrict=0");
    return OWNPERF_VERDICT_LIMITED;
}

static enum ownperf_verdict check_pt(struct advice *advice)
{
    const char *remedy;
    if (pt_check(&remedy)) {
        SAY(detail, "%s, so --kernel-trace samples instead; " PT_UNTRIED, ownperf_error());
        SAY(remedy, "%s", remedy);
        return OWNPERF_VERDICT_UNAVAILABLE;
    }
    SAY(detail, "the event opens and the kernel's code can be read, but " PT_UNTRIED);
    SAY(remedy, "try it: ownperf record --kernel-trace=pt -- true; ownperf decode");
    return OWNPERF_VERDICT_LIMITED;
}

static enum ownperf_verdict check_decoding(struct advice *advice)
{
    if (pt_decode_check()) {
        SAY(detail, "ownperf was built without libipt");
        SAY(remedy, "install libipt, and build with -Dlibipt=enabled");
        return OWNPERF_VERDICT_UNAVAILABLE;
    }
    SAY(detail, "decodes Intel PT that was recorded on any machine");
    return OWNPERF_VERDICT_WORKS;
}

static enum ownperf_verdict check_debuginfod(struct advice *advice)
{
    const char *servers = getenv("DEBUGINFOD_URLS"), *lack = debug_file_cannot_download();
    if (lack) {
        SAY(detail, "%s", lack);
        SAY(remedy, "install libdebuginfod, and build with -Ddebuginfod=enabled");
    } else if (!servers || !*servers) {
        SAY(detail, "no server is set, so stripped system libraries show offsets for names");
        SAY(remedy, "set DEBUGINFOD_URLS to your distribution's server, or install debug packages");
    } else {
        SAY(detail, "report and export fetch names and lines from %s", servers);
        return OWNPERF_VERDICT_WORKS;
    }
    return OWNPERF_VERDICT_UNAVAILABLE;
}

static enum ownperf_verdict check_hardware(struct advice *advice)
{
    struct ownperf_counters *counters;
    struct ownperf_event_info info = {.size = sizeof info};
    int err = ownperf_counters_open("instructions:u", NULL, &counters);
    err = err ?: ownperf_counters_describe(counters, 0, &info);
    ownperf_counters_close(counters);
    if (err == -EACCES && perf_probe(false))
        return denied(advice, "only shared counters can reach the PMU");
    if (err == -ENOENT) {
        SAY(detail, "this machine exposes none, as is usual in a VM; software events work");
        SAY(remedy, "use bare metal, or turn on the hypervisor's virtual PMU");
    } else if (err) {
        SAY(detail, "%s", ownperf_error());
    } else if (info.path == OWNPERF_PATH_INSTRUCTION) {
        SAY(detail, "a thread reads its own with no system call");
        return OWNPERF_VERDICT_WORKS;
    } else {
        SAY(detail, "they count, but each read takes a system call");
        SAY(remedy, "sudo sysctl kernel.perf_user_access=1 (arm64), or write 1 to the PMU's rdpmc "
                    "file (x86-64); on mixed cores, see OWNPERF_COUNTERS_NO_SYSTEM_CALLS");
    }
    return err ? OWNPERF_VERDICT_UNAVAILABLE : OWNPERF_VERDICT_LIMITED;
}

static enum ownperf_verdict check_syscalls(struct advice *advice)
{
    if (!tracefs_check()) {
        SAY(detail, "--syscalls and --kernel-trace=samples work");
        return OWNPERF_VERDICT_WORKS;
    }
    SAY(detail, "%s", ownperf_error());
    for (char *end; (end = strchr(advice->detail, '\n'));)
        *end = ' ';
    return OWNPERF_VERDICT_UNAVAILABLE;
}

static int list_shared(void *context, const struct ownperf_shared_total *total)
{
    struct advice *advice = context;
    size_t used = strlen(advice->detail);
    if (!total->cgroup)
        snprintf(advice->detail + used, sizeof advice->detail - used, "%s %s",
                 total->event ? "," : "", total->info->name);
    return 0;
}

static enum ownperf_verdict check_shared(struct advice *advice)
{
    const char *path = shared_default_path();
    SAY(detail, "the leader at %s counts", path);
    int err = ownperf_shared_visit(path, NULL, list_shared, advice);
    if (!err)
        return OWNPERF_VERDICT_WORKS;
    if (err == -ENOTCONN && !leader_check()) {
        SAY(detail, "no leader is at %s, but this user and kernel can run one", path);
        SAY(remedy, "ownperf share -e EVENTS, or systemctl start ownperf-share");
        return OWNPERF_VERDICT_LIMITED;
    }
    if (err == -ENOTCONN)
        SAY(detail, "no leader is at %s; %s", path, ownperf_error());
    else
        SAY(detail, "%s", ownperf_error());
    return OWNPERF_VERDICT_UNAVAILABLE;
}

int ownperf_doctor_visit(int (*visit)(void *context, const struct ownperf_finding *finding),
                         void *context)
{
    static const struct {
        const char *feature;
        enum ownperf_verdict (*check)(struct advice *advice);
    } checks[] = {
        {"perf engine", check_perf},
        {"timer engine", check_timer},
        {"attaching (-p)", check_attach},
        {"perf rings", check_rings},
        {"kernel frames", check_kernel_frames},
        {"system calls", check_syscalls},
        {"Intel PT", check_pt},
        {"decode", check_decoding},
        {"debuginfod", check_debuginfod},
        {"hardware counters", check_hardware},
        {"shared counters", check_shared},
    };
    int result = 0;
    for (size_t i = 0; !result && i < COUNT_OF(checks); i++) {
        struct advice advice = {"", ""};
        struct ownperf_finding found = {sizeof found, checks[i].feature, checks[i].check(&advice),
                                        advice.detail};
        found.remedy = found.verdict == OWNPERF_VERDICT_WORKS ? "" : advice.remedy;
        result = visit(context, &found);
    }
    return result;
}
