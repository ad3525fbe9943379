/* A program's seccomp filter may kill it for a system call that only we make.
 *
 * So each filter is examined just before it is installed. If it could object, the process becomes
 * confined: sampling stops, we make no call of our own again, and programs that it starts do not
 * load us. A program that starts under a filter which nobody has examined is confined at once. */
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "agent/preload/filter_check.h"
#include "agent/preload/preload.h"

static _Atomic bool process_is_confined;
static _Atomic uint32_t filter_count;

/* In the child of vfork or of a bare clone, which has no timers. */
static HANDLER_TLS bool child_is_confined;

bool seccomp_confines(void)
{
    return process_is_confined || child_is_confined;
}

/* The kernel tells only whether there is any filter, so this finds no second one. It is too late
 * to delete the timers, and their signals are ignored from now on. */
bool seccomp_look_and_confine(void)
{
    KEEP_ERRNO;
    if (seccomp_confines() || filter_count || !process.pid ||
        prctl(PR_GET_SECCOMP) != SECCOMP_MODE_FILTER)
        return seccomp_confines();

    if (process.pid != getpid()) {
        child_is_confined = true;
        return true;
    }
    process_is_confined = true;
    if (atomic_exchange(&process.sampling, false))
        process_report_unsampled(0, UNSAMPLED_SECCOMP);
    return true;
}

void seccomp_confine_process(void)
{
    process_is_confined = true;
}

void seccomp_note_filters(uint32_t count)
{
    filter_count = count;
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

/* For programs that start under the next filter without passing our exec(), as by system(). */
static void warn_of_next_filter(void)
{
    _Atomic uint32_t *harmful = &process.channel.session->harmful_filters;
    uint32_t count = filter_count + 1;
    for (uint32_t seen = *harmful; !seen || seen > count;)
        if (atomic_compare_exchange_weak(harmful, &seen, count))
            break;
}

static void confine(void)
{
    KEEP_ERRNO;
    warn_of_next_filter();
    if (process.pid != getpid()) {
        signals_expose(true);
        child_is_confined = true;
        return;
    }
    if (!process.sampling && !process.unfit)
        process_report_unsampled(0, UNSAMPLED_SECCOMP);
    process_stop_sampling(UNSAMPLED_SECCOMP);
    signals_release();
    if (threads_only_one())
        signal_stack_withdraw();
    process_is_confined = true;
}

/* Let the programs that start under this many filters be sampled. */
static void vouch_for_filters(uint32_t count)
{
    _Atomic uint32_t *harmless = &process.channel.session->harmless_filters;
    for (uint32_t seen = *harmless; seen < count;)
        if (atomic_compare_exchange_weak(harmless, &seen, count))
            break;
}

long seccomp_install(bool is_strict, const void *filter, long number, const long arguments[5])
{
    /* Libraries learn what the kernel supports by calls without a filter. */
    const struct sock_fprog *program = filter;
    bool installs = is_strict || (program && program->filter);
    bool matters = installs && process.channel.session && !seccomp_confines();
    bool harmless = matters && !is_strict && filter_spares_sampler(program);
    if (matters && !harmless)
        confine();

    /* Counted first, or a sample in between would take it for one that we did not see. */
    uint32_t count = harmless ? ++filter_count : 0;
    const long *a = arguments;
    long result = real()->syscall(number, a[0], a[1], a[2], a[3], a[4]);
    if (harmless && result >= 0)
        vouch_for_filters(count);
    else if (harmless)
        filter_count--;
    return result;
}
