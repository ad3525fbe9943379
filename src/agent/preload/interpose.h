/* Intercepting functions of libc.
 *
 * An interposer is a function that we export under the name of one of libc's, so that the loader
 * binds the program's calls to ours. To add one:
 *
 *   1. Add its name to REAL_FUNCTIONS, and define it with INTERPOSER.
 *   2. Call the original as real()->name(...). While no collector is listening, do nothing else.
 *   3. Keep errno. Make no system call of your own unless process_may_work() is true, and add each
 *      new one to the lists in filter_check.c.
 *
 * Our own calls of such a function reach the interposer too. */
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define INTERPOSER __attribute__((visibility("default")))

#define REAL_FUNCTIONS(X)     \
    X(_exit)                  \
    X(dlclose)                \
    X(execve)                 \
    X(execvpe)                \
    X(fexecve)                \
    X(popen)                  \
    X(posix_spawn)            \
    X(posix_spawnp)           \
    X(pthread_create)         \
    X(pthread_setaffinity_np) \
    X(pthread_setname_np)     \
    X(pthread_sigmask)        \
    X(remove)                 \
    X(sigaction)              \
    X(sigaltstack)            \
    X(signal)                 \
    X(sigprocmask)            \
    X(syscall)                \
    X(system)                 \
    X(unlink)                 \
    X(unlinkat)               \
    X(__sysv_signal)

struct real_functions {
#define DECLARE(name) __typeof__(name) *(name);
    REAL_FUNCTIONS(DECLARE)
#undef DECLARE
};

/* The definitions that ours hide. The first call looks them all up, and comes while the program is
 * still starting. Later, dlsym() could not be called from a handler, and could deadlock with a
 * thread that is inside dlopen(). */
const struct real_functions *real(void);
