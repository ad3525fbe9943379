/* Meeting the collector when the program starts or forks, and reporting when it exits. */
#include <sys/prctl.h>

#include "agent/channel/program.h"
#include "agent/preload/preload.h"
#include "base/error.h"
#include "os/clock.h"
#include "os/procfs.h"

enum {
    /* What samples leave free in a ring, for the records that must not be lost. */
    RING_RESERVE = 8 << 10
};

struct sampler sampler;
struct process process;

extern void __asan_init(void) __attribute__((weak));
extern void __msan_init(void) __attribute__((weak));
extern void __tsan_init(void) __attribute__((weak));

/* For an ASan program started by a parent that we are not in, which could not take us out of
 * its environment. */
INTERPOSER const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* The core, which keeps error messages, may be absent. Nobody would read ours anyway. */
void error_set(const char *format, ...)
{
    (void)format;
}

bool process_may_work(void)
{
    return !seccomp_confines_now() && process_is_ours();
}

void process_report_unsampled(pid_t tid, enum unsampled reason)
{
    struct task_record task = {.pid = sampler.pid, .tid = tid, .unsampled = reason};
    channel_send(&sampler.channel, RECORD_UNSAMPLED, &task, NULL);
}

void process_stop_sampling(enum unsampled reason)
{
    process.unsampled = reason;
    if (!atomic_exchange(&process.sampling, false))
        return;
    threads_stop_timers();
    process_report_unsampled(0, reason);
}

static bool tracer_has_attached(void)
{
    return sampler.channel.ring_count && sampler.channel.rings[0].segment->traced;
}

bool process_must_stop(void)
{
    return sampler.channel.control->stopped || tracer_has_attached();
}

/* Not inlined, since the caller may be on a small stack when it needs no such buffer. */
static __attribute__((noinline)) void report_with_command(struct task_record *task)
{
    char command[COMMAND_MAX + 1];
    ssize_t size = proc_read(PROC_SELF, PROC_WHOLE, "cmdline", command, sizeof command);
    task->command_size = size < 0 ? 0 : size;
    channel_send(&sampler.channel, RECORD_STARTED, task, command);
}

/* Write the channel's first record, a RECORD_STARTED or RECORD_FORKED. */
static void begin_channel(enum record_type type)
{
    process.sampling = !process.unsampled && sampler.period;
    sampler.may_add_large_ring = true;

    struct task_record task = {
        .pid = sampler.pid, .parent = getppid(), .unsampled = process.unsampled};
    prctl(PR_GET_NAME, task.name);
    /* Beside perf events, the collector learns the command by itself. */
    if (type == RECORD_STARTED && !sampler.system_time_only)
        report_with_command(&task);
    else
        channel_send(&sampler.channel, type, &task, NULL);
}

static void report_exit(void)
{
    KEEP_ERRNO;
    if (!sampler.channel.ring_count || !process_may_work())
        return;
    if (atomic_exchange(&process.sampling, false)) {
        if (!signals_still_handled())
            process_report_unsampled(0, UNSAMPLED_SIGNAL);
        threads_report_exit();
    }
    threads_pause(true);
    struct task_record task = {.pid = sampler.pid,
                               .cpu_time = clock_read(CLOCK_PROCESS_CPUTIME_ID)};
    channel_send(&sampler.channel, RECORD_EXIT, &task, NULL);
}

static void at_exit(int status, void *unused)
{
    (void)status, (void)unused;
    report_exit();
}

INTERPOSER void _exit(int status)
{
    report_exit();
    seccomp_leave_child();
    real()->_exit(status);
    __builtin_unreachable();
}

INTERPOSER void _Exit(int status)
{
    _exit(status);
}

static void before_fork(void)
{
    library_table_before_fork(sampler.libraries);
}

static void after_fork(void)
{
    library_table_after_fork(sampler.libraries);
}

static void restart_in_child(void)
{
    KEEP_ERRNO;
    library_table_restart_in_child(sampler.libraries);
    if (seccomp_confines_now()) {
        process.sampling = false;
        sampler.channel.ring_count = 0; /* the rings are the parent's */
        extensions_start();
        return;
    }

    DEFER_CANCELLATION;
    uint64_t mask = signals_change_mask(SIG_SETMASK, UINT64_MAX);
    descriptors_note_only_thread(true);
    sampler.pid = getpid();
    if (tracer_has_attached())
        process.unsampled = UNSAMPLED_TRACED;
    if (channel_open(&sampler.channel))
        begin_channel(RECORD_FORKED);
    else
        process.sampling = false;
    signals_change_mask(SIG_SETMASK, mask);
    threads_restart_in_child();
    extensions_start();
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

/* Install our handler, or else say why the program must not be sampled. */
static enum unsampled take_signals(bool is_traced)
{
    if (__asan_init || __msan_init || __tsan_init)
        return UNSAMPLED_SANITIZER;
    bool is_go = false;
    dl_iterate_phdr(find_go_note, &is_go);
    if (is_go)
        return UNSAMPLED_GO;
    if (!sampler.period)
        return SAMPLED;
    if (is_traced)
        return UNSAMPLED_TRACED;
    return signals_start() ? SAMPLED : UNSAMPLED_SIGNAL;
}

/* Without a system call, so all that it says comes from the status file. */
static void report_confined(const char *status)
{
    char name[NAME_SIZE] = "";
    const char *field = proc_status_field(status, "Name");
    for (size_t i = 0; i < NAME_SIZE - 1 && field[i] && field[i] != '\n'; i++)
        name[i] = field[i];
    channel_report_failure(sampler.channel.control, proc_status_number(status, "Pid"),
                           proc_status_number(status, "PPid"), name, 0);
}

/* False if a seccomp filter confines us. Until that is known, we make only system calls that the
 * loader has just made too. Without /proc, we assume that there is no filter and no tracer. */
static __attribute__((noinline)) bool check_status(bool *is_traced)
{
    char status[PROC_STATUS_MAX];
    proc_read_status(PROC_SELF, PROC_WHOLE, status);
    *is_traced = proc_status_number(status, "TracerPid");
    uint32_t filters = proc_status_number(status, "Seccomp_filters");
    if (!filters) /* Linux counts them since 5.9 */
        filters = proc_status_number(status, "Seccomp") != 0;
    if (seccomp_start(filters))
        return true;
    report_confined(status);
    return false;
}

static bool join_collector(void)
{
    bool is_traced;
    const char *folder = secure_getenv(CHANNEL_VARIABLE);
    if (!folder || !channel_join(&sampler.channel, folder) || !check_status(&is_traced))
        return false;
    sampler.pid = getpid();
    if (!channel_open(&sampler.channel))
        return false;

    sampler_configure(&sampler, sampler.channel.control); /* the recorder has checked the names */
    sampler.signal_value = &sampler;
    process.extensions = sampler.channel.control->extensions;
    sampler.room_after_sample = RING_RESERVE;
    sampler.room_after_deep_stack = (size_t)4 * SAMPLE_STACK_SHORT;
    process.unsampled = take_signals(is_traced);
    begin_channel(RECORD_STARTED);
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
    if (!join_collector())
        return;

    libraries_start();
    python_look_for_interpreter();
    pthread_atfork(before_fork, after_fork, restart_in_child);
    /* Unlike atexit() in a library, this runs after every library's destructors. */
    on_exit(at_exit, NULL);
    threads_start();
    extensions_start();
}
