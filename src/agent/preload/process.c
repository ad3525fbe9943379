/* Joining the session when the program starts or forks, and taking leave when it exits. */
#include <link.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "agent/channel/program.h"
#include "agent/preload/limits.h"
#include "agent/preload/preload.h"
#include "os/clock.h"
#include "os/sys.h"

struct process process;

extern void __asan_init(void) __attribute__((weak));
extern void __msan_init(void) __attribute__((weak));
extern void __tsan_init(void) __attribute__((weak));

/* For an ASan program started by a parent that we are not in, which could not take us out of
 * its environment. */
STAND_IN const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

void process_report_unsampled(pid_t tid, enum unsampled reason)
{
    struct task_record task = {.pid = process.pid, .tid = tid, .unsampled = reason};
    channel_send(&process.channel, RECORD_UNSAMPLED, &task, NULL);
}

void process_stop_sampling(enum unsampled reason)
{
    process.unfit = reason;
    if (!atomic_exchange(&process.sampling, false))
        return;
    threads_stop_timers();
    process_report_unsampled(0, reason);
}

static bool tracer_has_attached(void)
{
    return process.channel.ring_count && process.channel.rings[0].segment->traced;
}

bool process_told_to_stop(void)
{
    return process.channel.session->stopped || tracer_has_attached();
}

static void introduce(enum record_type type)
{
    char command[COMMAND_MAX + 1];
    struct task_record task = {.pid = process.pid, .parent = getppid(), .unsampled = process.unfit};
    prctl(PR_GET_NAME, task.name);
    /* Beside perf events, the collector learns the command by itself. */
    if (type == RECORD_STARTED && !process.channel.session->system_time_only) {
        ssize_t size = sys_read_file("/proc/self/cmdline", command, sizeof command);
        task.command_size = size < 0 ? 0 : size;
    }
    channel_send(&process.channel, type, &task, command);
}

static void leave(void)
{
    KEEP_ERRNO;
    if (!process.channel.ring_count || seccomp_look_and_confine() || process.pid != getpid())
        return;
    if (atomic_exchange(&process.sampling, false)) {
        if (!signals_still_handled())
            process_report_unsampled(0, UNSAMPLED_SIGNAL);
        threads_report_exit();
    }
    threads_pause(true);
    struct task_record task = {.pid = process.pid,
                               .cpu_time = clock_read(CLOCK_PROCESS_CPUTIME_ID)};
    channel_send(&process.channel, RECORD_EXIT, &task, NULL);
}

static void leave_at_exit(int status, void *unused)
{
    (void)status, (void)unused;
    leave();
}

STAND_IN void _exit(int status)
{
    leave();
    seccomp_leave_child();
    real()->_exit(status);
    __builtin_unreachable();
}

STAND_IN void _Exit(int status)
{
    _exit(status);
}

static void restart_in_child(void)
{
    KEEP_ERRNO;
    libraries_restart_in_child();
    if (seccomp_look_and_confine()) {
        process.sampling = false;
        process.channel.ring_count = 0; /* the rings are the parent's */
        return;
    }

    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    uint64_t mask = signals_change_mask(SIG_SETMASK, UINT64_MAX);
    descriptors_note_only_thread(true);
    process.pid = getpid();
    if (tracer_has_attached())
        process.unfit = UNSAMPLED_TRACED;
    bool open = channel_open(&process.channel);
    process.sampling = open && !process.unfit && process.channel.session->period;
    introduce(RECORD_FORKED);
    signals_change_mask(SIG_SETMASK, mask);
    threads_restart_in_child();
    pthread_setcancelstate(cancellation, NULL);
}

/* What /proc/self/status says. Without /proc it is all zero. */
struct status {
    char name[NAME_SIZE];
    uint32_t pid, parent, tracer, filters;
};

static uint32_t status_number(const char *text, const char *key)
{
    const char *line = strstr(text, key);
    return line ? strtoul(line + strlen(key), NULL, 10) : 0;
}

/* It makes only system calls that the loader has just made, and so no filter objects to. */
static struct status read_status(void)
{
    char text[8192];
    struct status status = {0};
    if (sys_read_file("/proc/self/status", text, sizeof text) < (ssize_t)sizeof "Name:\t")
        return status;
    const char *name = text + strlen("Name:\t");
    size_t length = strcspn(name, "\n");
    memcpy(status.name, name, length < NAME_SIZE ? length : NAME_SIZE - 1);
    status.pid = status_number(text, "\nPid:");
    status.parent = status_number(text, "\nPPid:");
    status.tracer = status_number(text, "\nTracerPid:");
    status.filters = status_number(text, "\nSeccomp_filters:");
    if (!status.filters) /* Linux counts them since 5.9 */
        status.filters = status_number(text, "\nSeccomp:") != 0;
    return status;
}

static bool is_in_memory(const struct dl_phdr_info *info, const ElfW(Phdr) * part)
{
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++)
        if (s->p_type == PT_LOAD && s->p_flags & PF_R && part->p_vaddr >= s->p_vaddr &&
            part->p_vaddr + part->p_filesz <= s->p_vaddr + s->p_filesz)
            return true;
    return false;
}

/* For dl_iterate_phdr(), which begins with the program itself. */
static int find_go_note(struct dl_phdr_info *info, size_t size, void *is_go)
{
    (void)size;
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++)
        if (s->p_type == PT_NOTE && is_in_memory(info, s) &&
            program_notes_name_go((const void *)(info->dlpi_addr + s->p_vaddr), s->p_filesz))
            *(bool *)is_go = true;
    return 1;
}

static enum unsampled why_unfit(const struct status *status)
{
    if (__asan_init || __msan_init || __tsan_init)
        return UNSAMPLED_SANITIZER;
    bool is_go = false;
    dl_iterate_phdr(find_go_note, &is_go);
    if (is_go)
        return UNSAMPLED_GO;
    if (!process.channel.session->period)
        return SAMPLED;
    if (status->tracer)
        return UNSAMPLED_TRACED;
    return signals_start() ? SAMPLED : UNSAMPLED_SIGNAL;
}

static bool join_session(void)
{
    const char *folder = secure_getenv(CHANNEL_VARIABLE);
    if (!folder || !channel_join(&process.channel, folder))
        return false;

    struct channel_control *session = process.channel.session;
    struct status status = read_status();
    seccomp_note_filters(status.filters);
    uint32_t harmful = session->harmful_filters;
    if (status.filters > session->harmless_filters || (harmful && status.filters >= harmful)) {
        seccomp_confine_process();
        channel_report_failure(session, status.pid, status.parent, status.name, 0);
        return false;
    }

    process.pid = getpid();
    if (!channel_open(&process.channel))
        return false;
    process.paced = session->paced;
    process.unfit = why_unfit(&status);
    process.sampling = !process.unfit && session->period;
    introduce(RECORD_STARTED);
    return true;
}

/* Runs before the first library's constructors if it can, and else as our own. So the program has
 * one thread, and no handlers, that could touch the descriptors which are opened here. */
__attribute__((constructor)) void process_start(void)
{
    KEEP_ERRNO;
    Dl_info self;
    if (process.library || !environ || !dladdr(&process, &self))
        return;
    process.library = self.dli_fname;
    real();
    if (!join_session())
        return;

    pthread_atfork(libraries_before_fork, libraries_after_fork, restart_in_child);
    /* Unlike atexit() in a library, this runs after every library's destructors. */
    on_exit(leave_at_exit, NULL);
    libraries_scan();
    limits_start();
    threads_start();
}
