/* What both of the timer engine's halves in a program do to sample a thread. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/channel/sample.h"
#include "os/clock.h"
#include "os/sys.h"

/* The kernel leaves the size limit free below the first thread's stack. At its top, above the
 * arguments, lies the program's name. */
struct stack_bounds sample_first_thread_bounds(void)
{
    extern void *__libc_stack_end;
    struct rlimit limit;
    uintptr_t top = (uintptr_t)__libc_stack_end, name = getauxval(AT_EXECFN);
    if (getrlimit(RLIMIT_STACK, &limit) || name < top)
        return (struct stack_bounds){0};
    uintptr_t size = limit.rlim_cur < 64 << 20 ? limit.rlim_cur : 64 << 20;
    return (struct stack_bounds){name + PATH_MAX - size, top + 64};
}

/* Beside the scheduler's exact clock, a thread has two that count ticks. */
enum tick_clock {
    TICKS_ALL = 0,  /* the kernel's CPUCLOCK_PROF */
    TICKS_USER = 1, /* CPUCLOCK_VIRT */
};

static clockid_t tick_clock(uint32_t tid, enum tick_clock which)
{
    return (clock_of_thread(tid) & ~3) | (clockid_t)which;
}

/* With the dot after it. Unlike strtoul(), it is safe in a signal handler. */
static unsigned take_number(const char **text)
{
    unsigned number = 0;
    for (; **text >= '0' && **text <= '9'; ++*text)
        number = number * 10 + (unsigned)(**text - '0');
    *text += **text == '.';
    return number;
}

/* The kernel's setting, CONFIG_POSIX_CPU_TIMERS_TASK_WORK, shows only in such rare failures, so its
 * version has to tell. */
static bool is_old_kernel(void)
{
#if defined(__x86_64__)
    const unsigned first_minor = 9;
#else
    const unsigned first_minor = 16;
#endif
    struct utsname names;
    if (syscall(SYS_uname, &names))
        return true;
    const char *text = names.release;
    unsigned major = take_number(&text), minor = take_number(&text);
    return major < 5 || (major == 5 && minor < first_minor);
}

bool sample_may_time_kernel(void)
{
    static _Atomic int may = -1;
    if (may < 0)
        may = !is_old_kernel();
    return may;
}

static int start_timer(clockid_t clock, uint32_t tid, int signal, void *value, uint64_t period)
{
    int timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                             .sigev_signo = signal,
                             .sigev_value.sival_ptr = value,
                             ._sigev_un._tid = (pid_t)tid};
    if (syscall(SYS_timer_create, clock, &event, &timer))
        return -1;
    if (!period)
        return timer;
    /* A random phase gives a thread shorter than the period its fair chance. */
    uint64_t first = 1 + clock_now() * UINT64_C(0x9e3779b97f4a7c15) % period;
    struct itimerspec times = {clock_timespec(period), clock_timespec(first)};
    syscall(SYS_timer_settime, timer, 0, &times, NULL);
    return timer;
}

int sample_timer_start(uint32_t tid, int signal, void *value, uint64_t period)
{
    bool user_only = period && !sample_may_time_kernel();
    clockid_t clock = user_only ? tick_clock(tid, TICKS_USER) : clock_of_thread(tid);
    return start_timer(clock, tid, signal, value, period);
}

int sample_tick_timer_start(uint32_t tid, int signal, void *value)
{
    /* No kernel's tick is shorter. */
    return start_timer(tick_clock(tid, TICKS_ALL), tid, signal, value, NS_PER_MS / 2);
}

uint64_t sample_system_time(uint32_t tid)
{
    /* In this order, a tick between the two readings cannot make it too high. */
    uint64_t all = clock_read(tick_clock(tid, TICKS_ALL));
    uint64_t user = clock_read(tick_clock(tid, TICKS_USER));
    return all > user ? all - user : 0;
}

/* The kernel charges a whole tick, however little of it the thread ran. So a tick in the kernel
 * stands for what the exact clock has gained since the tick before. */
uint32_t sample_system_periods(struct system_time *time, uint32_t tid, uint64_t period)
{
    uint64_t now = sample_system_time(tid), clock = clock_read(clock_of_thread(tid));
    uint64_t used = clock - time->clock;
    bool is_first = !time->clock;
    time->clock = clock;
    if (now <= time->seen)
        return 0;
    /* Far more than that means that signals were blocked, and says nothing of the kernel's part. */
    if (is_first || used > now - time->seen + 20 * NS_PER_MS)
        used = now - time->seen;
    uint64_t unpaid = time->seen - time->charged + used;
    time->seen = now;
    time->charged = now - unpaid % period;
    return unpaid / period;
}

static bool allows_name(uint32_t tid, const struct patterns *names)
{
    char path[48], name[NAME_SIZE + 2] = "";
    snprintf(path, sizeof path, "/proc/self/task/%u/comm", tid);
    ssize_t size = tid == (uint32_t)gettid() ? syscall(SYS_prctl, PR_GET_NAME, name)
                                             : sys_read_file(path, name, sizeof name);
    if (size > 0)
        name[size - 1] = '\0';
    return patterns_match_thread(names, name);
}

bool sample_limits_allow(uint32_t tid, const struct patterns *names, const cpu_set_t *cpus)
{
    cpu_set_t own;
    if (cpus && sched_getaffinity((pid_t)tid, sizeof own, &own) == 0) {
        CPU_AND(&own, &own, cpus);
        if (!CPU_COUNT(&own))
            return false;
    }
    return !names || allows_name(tid, names);
}
