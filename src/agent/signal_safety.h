/* Small tools for code that runs on the program's own threads, often in a signal handler, and must
 * leave them as it found them. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>

#include "base/scope.h"

/* For thread-local variables that a handler uses. The loader allocates ordinary ones on first use,
 * which is not safe there. */
#define HANDLER_TLS __thread __attribute__((tls_model("initial-exec")))

static inline void errno_restore(const int *saved)
{
    errno = *saved;
}

/* Put errno back at the end of the scope. */
#define KEEP_ERRNO scoped(errno_restore) __attribute__((unused)) int saved_errno = errno

static inline int cancellation_defer(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void cancellation_restore(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

/* Hold off pthread_cancel() until the end of the scope, so that it leaks no lock or descriptor. */
#define DEFER_CANCELLATION \
    scoped(cancellation_restore) __attribute__((unused)) int cancel_state = cancellation_defer()

/* The kernel's own forms of a signal mask and of struct sigaction. With them a raw system call can
 * reach the signals that libc keeps for itself. */

static inline uint64_t signal_bit(int number)
{
    return UINT64_C(1) << (number - 1);
}

struct kernel_sigaction {
    union {
        void (*handler)(int);
        void (*action)(int, siginfo_t *, void *);
    };
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};
