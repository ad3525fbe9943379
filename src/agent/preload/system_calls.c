/* Interposers of raw system calls, which pick out the few that concern us. */
#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "agent/preload/preload.h"

#define NOT_INLINED __attribute__((noinline))

static NOT_INLINED long call_prctl(long option, long a, long b, long c, long d)
{
    if ((int)option == PR_SET_SECCOMP)
        return seccomp_install((int)a == SECCOMP_MODE_STRICT,
                               (int)a == SECCOMP_MODE_FILTER ? (void *)b : NULL, SYS_prctl,
                               (long[]){option, a, b, c, d});
    long result = real()->syscall(SYS_prctl, option, a, b, c, d);
    if ((int)option == PR_SET_NAME && result == 0)
        threads_review(0);
    return result;
}

static NOT_INLINED long call_seccomp(long operation, long flags, long filter)
{
    bool is_strict = (int)operation == SECCOMP_SET_MODE_STRICT && !(int)flags && !filter;
    return seccomp_install(is_strict,
                           (int)operation == SECCOMP_SET_MODE_FILTER ? (void *)filter : NULL,
                           SYS_seccomp, (long[5]){operation, flags, filter});
}

INTERPOSER int prctl(int option, ...)
{
    long a[4];
    va_list rest;
    va_start(rest, option);
    for (int i = 0; i < 4; i++)
        a[i] = va_arg(rest, long);
    va_end(rest);
    return (int)call_prctl(option, a[0], a[1], a[2], a[3]);
}

INTERPOSER int sched_setaffinity(pid_t tid, size_t size, const cpu_set_t *cpus)
{
    int result = (int)real()->syscall(SYS_sched_setaffinity, tid, size, cpus);
    if (result == 0)
        threads_review(tid);
    return result;
}

/* Both architectures pass variable arguments as they do fixed ones. With fixed ones, the last call
 * is a jump: so we are in no stack, and leave no frame for a clone to return through. */
INTERPOSER long interposed_syscall(long number, long a, long b, long c, long d, long e,
                                   long f) __asm__("syscall");

long interposed_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    switch (number) {
    case SYS_prctl:
        return call_prctl(a, b, c, d, e);
    case SYS_seccomp:
        return call_seccomp(a, b, c);
    case SYS_rt_sigaction:
        return signals_set_raw_action((int)a, (const void *)b, (void *)c, d);
    default:
        return real()->syscall(number, a, b, c, d, e, f);
    }
}
