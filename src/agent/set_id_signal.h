/* The core's handler of the set-ID signal.
 *
 * glibc uses this signal to repeat setuid() and similar calls in every thread. So it lets no
 * program block the signal, wait for it or replace its handler, and that makes it the one signal
 * that we can rely on without intercepting anything. We put our handler in front of glibc's, for
 * the built-in sampler's timers and for privileges.h. It stays for good, since a signal may still
 * be pending when its timer has been deleted. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#define SET_ID_SIGNAL (__SIGRTMIN + 1)

/* Called with all signals blocked when a timer has sent the signal. Returns whether the timer was
 * ours. Only timers may take samples, because the kernel discards their pending signals at exec. */
extern bool (*_Atomic set_id_signal_on_timer)(const siginfo_t *info, const ucontext_t *context);

/* False in a program that is built with TSan or MSan. Their interceptors must not be entered from a
 * handler that they do not know of. */
bool set_id_signal_is_usable(void);

/* Install our handler, unless that has been done. Returns 0 or an errno value, which is ENOTSUP if
 * libc has no handler of its own for the signal. */
int set_id_signal_install(void);

/* Whether the signal may be sent. If the program has reset it with a raw system call, the signal
 * would kill the process, so this puts our handler back. */
bool set_id_signal_ensure(void);
