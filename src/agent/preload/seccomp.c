/* A program's seccomp filter may kill it for a system call that only we make.
 *
 * So each filter is examined just before it is installed. If it could object, the process becomes
 * confined: sampling stops, we make no call of our own again, and programs that it starts do not
 * load us. A program that starts under a filter which nobody has examined is confined at once.
 *
 * Only filters that are installed through prctl() or syscall(), as libseccomp does, are seen in
 * time. One from a system call instruction of the program's own is noticed afterwards, and only if
 * it is the process's first and allows prctl(). Filters are told apart by their number, so one that
 * a static or Go parent installs is taken for harmless if another process of the recording has
 * installed as many harmless ones. */
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "agent/preload/filter_check.h"
#include "agent/preload/preload.h"

static _Atomic bool process_is_confined;
static _Atomic uint32_t filter_count;

/* For a bare child, which must not confine its parent. */
static HANDLER_TLS bool child_is_confined;

bool seccomp_confines(void)
{
    return process_is_confined || child_is_confined;
}

/* The kernel says only whether there is any filter, so this cannot find a second one. Once it has
 * found one, it is too late to delete the timers, so their signals are ignored from then on. */
bool seccomp_confines_now(void)
{
    KEEP_ERRNO;
    if (seccomp_confines() || filter_count || !sampler.pid ||
        prctl(PR_GET_SECCOMP) != SECCOMP_MODE_FILTER)
        return seccomp_confines();

    if (!process_is_ours()) {
        child_is_confined = true;
        return true;
    }
    process_is_confined = true;
    if (atomic_exchange(&process.sampling, false))
        process_report_unsampled(0, UNSAMPLED_SECCOMP);
    return true;
}

bool seccomp_start(uint32_t filters)
{
    const struct channel_control *control = sampler.channel.control;
    uint32_t harmful = control->harmful_filters;
    filter_count = filters;
    process_is_confined = filters > control->harmless_filters || (harmful && filters >= harmful);
    return !process_is_confined;
}

uint32_t seccomp_filter_count(void)
{
    return filter_count;
}

bool seccomp_leave_child(void)
{
    bool was_confined = child_is_confined;
    child_is_confined = false;
    return was_confined;
}

void seccomp_resume_child(bool was_confined)
{
    child_is_confined = was_confined;
}

/* Tell other processes that the next filter is harmful. Some start under it without passing
 * through our exec(), as by system(). */
static void publish_harmful_filter(void)
{
    _Atomic uint32_t *harmful = &sampler.channel.control->harmful_filters;
    uint32_t count = filter_count + 1;
    for (uint32_t seen = *harmful; !seen || seen > count;)
        if (atomic_compare_exchange_weak(harmful, &seen, count))
            break;
}

static void confine(void)
{
    KEEP_ERRNO;
    publish_harmful_filter();
    if (!process_is_ours()) {
        signals_expose(true);
        child_is_confined = true;
        return;
    }
    if (!process.sampling && !process.unsampled)
        process_report_unsampled(0, UNSAMPLED_SECCOMP);
    process_stop_sampling(UNSAMPLED_SECCOMP);
    signals_release();
    if (threads_only_one())
        signal_stack_withdraw();
    process_is_confined = true;
}

/* Let the programs that start under this many filters be sampled. */
static void publish_harmless_filters(uint32_t count)
{
    _Atomic uint32_t *harmless = &sampler.channel.control->harmless_filters;
    for (uint32_t seen = *harmless; seen < count;)
        if (atomic_compare_exchange_weak(harmless, &seen, count))
            break;
}

long seccomp_install(bool is_strict, const void *filter, long number, const long arguments[5])
{
    /* Libraries learn what the kernel supports by calls without a filter. */
    const struct sock_fprog *program = filter;
    bool installs = is_strict || (program && program->filter);
    bool matters = installs && sampler.channel.control && !seccomp_confines();
    bool harmless = matters && !is_strict && filter_allows_sampler(program);
    if (matters && !harmless)
        confine();

    /* Counted first, or a sample in between would take it for one that we did not see. */
    uint32_t count = harmless ? ++filter_count : 0;
    const long *a = arguments;
    long result = real()->syscall(number, a[0], a[1], a[2], a[3], a[4]);
    if (harmless && result >= 0)
        publish_harmless_filters(count);
    else if (harmless)
        filter_count--;
    return result;
}
