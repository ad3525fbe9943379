#include "agent/set_id_signal.h"

#include <sys/syscall.h>

#include "agent/privileges.h"
#include "agent/signal_safety.h"

extern void __msan_init(void) __attribute__((weak));
extern void __tsan_init(void) __attribute__((weak));

bool (*_Atomic set_id_signal_on_timer)(const siginfo_t *info, const ucontext_t *context);

static struct kernel_sigaction libc_action, our_action;
static int install_error;
static _Atomic bool is_installed;

/* Signals: the handler itself, with all others blocked. */
static void on_signal(int number, siginfo_t *info, void *context)
{
    if (info->si_code == SI_TIMER && set_id_signal_on_timer &&
        set_id_signal_on_timer(info, context))
        return;
    privileges_on_signal(info);
    libc_action.action(number, info, context);
}

/* False if the signal has no handler. */
static bool read_action(struct kernel_sigaction *action)
{
    return syscall(SYS_rt_sigaction, SET_ID_SIGNAL, NULL, action, sizeof action->mask) == 0 &&
           action->flags & SA_SIGINFO;
}

static bool set_our_action(void)
{
    return syscall(SYS_rt_sigaction, SET_ID_SIGNAL, &our_action, NULL, sizeof our_action.mask) == 0;
}

static void replace_libc_action(void)
{
    if (!read_action(&libc_action)) {
        install_error = ENOTSUP;
        return;
    }
    our_action = (struct kernel_sigaction){.action = on_signal,
                                           .flags = libc_action.flags | SA_ONSTACK | SA_RESTART,
                                           .restorer = libc_action.restorer,
                                           .mask = UINT64_MAX};
    if (!set_our_action())
        install_error = errno;
    is_installed = !install_error;
}

static void *do_nothing(void *unused)
{
    return unused;
}

bool set_id_signal_is_usable(void)
{
    return !__msan_init && !__tsan_init;
}

int set_id_signal_install(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (is_installed)
        return 0;

    /* glibc sets its handler when the first thread is created, and would then replace ours. If no
     * thread can be created now, the next call tries again. */
    struct kernel_sigaction action;
    if (!read_action(&action)) {
        pthread_t thread;
        int code = pthread_create(&thread, NULL, do_nothing, NULL);
        if (code)
            return code;
        pthread_join(thread, NULL);
    }
    pthread_once(&once, replace_libc_action);
    return install_error;
}

bool set_id_signal_ensure(void)
{
    struct kernel_sigaction action;
    return is_installed && (read_action(&action) || set_our_action());
}
