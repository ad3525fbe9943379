/* The timer engine's half inside the program, which `ownperf record` puts in LD_PRELOAD.
 *
 * It is a library apart from libownperf-core because it stands in for functions of libc, which
 * a program that merely links the core must be spared. Every stand-in keeps errno, and acts as
 * libc's own while no session is open. */
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/channel/channel.h"
#include "agent/channel/sample.h"

#define STAND_IN __attribute__((visibility("default")))

/* A handler must not reach the loader's lazy allocation of thread-local storage. */
#define HANDLER_TLS __thread __attribute__((tls_model("initial-exec")))

static inline void errno_restore(const int *saved)
{
    errno = *saved;
}
#define KEEP_ERRNO __attribute__((cleanup(errno_restore), unused)) int saved_errno = errno

/* real.c: the functions that we stand in for */

#define REAL_FUNCTIONS(X) \
    X(_exit)              \
    X(dlclose)            \
    X(execve)             \
    X(execvpe)            \
    X(fexecve)            \
    X(popen)              \
    X(posix_spawn)        \
    X(posix_spawnp)       \
    X(pthread_create)     \
    X(pthread_sigmask)    \
    X(remove)             \
    X(sigaction)          \
    X(sigaltstack)        \
    X(signal)             \
    X(sigprocmask)        \
    X(syscall)            \
    X(system)             \
    X(unlink)             \
    X(unlinkat)           \
    X(__sysv_signal)

struct real_functions {
#define DECLARE(name) __typeof__(name) *(name);
    REAL_FUNCTIONS(DECLARE)
#undef DECLARE
};

const struct real_functions *real(void);

/* process.c */

extern struct process {
    struct channel channel;
    pid_t pid;            /* differs from getpid() in the child of vfork or a bare clone */
    const char *library;  /* this one's path */
    enum unsampled unfit; /* why this program must not be sampled at all */
    _Atomic bool sampling;
    _Atomic int signal; /* that takes samples */
    bool paced;
} process;

void process_start(void);
void process_report_unsampled(pid_t tid, enum unsampled reason);

/* For good, in this process and those that it forks. Signals: safe. */
void process_stop_sampling(enum unsampled reason);

/* Whether the collector has ended the session, or found a tracer attached. Signals: safe. */
bool process_told_to_stop(void);

/* descriptors.c */

/* Call `work` where nothing of the program's can close, replace or see the descriptors that it
 * opens. False if it could not be called. Signals: safe. */
bool run_with_own_descriptors(void (*work)(void *), void *argument);

/* Note that the process has just been forked, or is about to start a thread. */
void descriptors_note_only_thread(bool is_only);

/* seccomp.c */

/* Whether a seccomp filter forbids us any system call of our own. Signals: safe. */
bool seccomp_confines(void);

/* The same answer, after asking the kernel about a filter that was installed without libc. For
 * the start of each piece of our work. Signals: safe. */
bool seccomp_look_and_confine(void);

void seccomp_confine_process(void);

/* How many filters the program started under. */
void seccomp_note_filters(uint32_t count);

/* The child of vfork shares its parent's variables, and must take back what it noted in them before
 * it leaves. Returns what to give to seccomp_resume_child() if it does not leave after all. */
bool seccomp_leave_child(void);
void seccomp_resume_child(bool was_confined);

/* Install a filter, or enter strict mode if `is_strict`, by making this system call. */
long seccomp_install(bool is_strict, const void *filter, long number, const long arguments[5]);

/* threads.c */

/* Start sampling the calling thread, which is the only one. */
void threads_start(void);
void threads_restart_in_child(void);
void threads_stop_timers(void);
/* Have the timers that run send process.signal from now on. */
void threads_change_signal(void);
/* Tell the collector the CPU time of each thread, since the process is exiting. */
void threads_report_exit(void);
bool threads_only_one(void);
/* Send the calling thread no signal while it really blocks ours. Signals: safe. */
void threads_suspend(void);
void threads_resume(void);
bool threads_is_suspended(void);
/* Have the paced engine leave the calling thread alone, or no longer. Signals: safe. */
void threads_pause(bool paused);
bool threads_own_signal(const siginfo_t *info);
void threads_sample(const siginfo_t *info, const ucontext_t *context);

/* signal_stack.c */

/* In bytes; a multiple of 1024. */
size_t signal_stack_size(void);

/* Give the calling thread this stack for whenever the program has no fit one of its own. */
void signal_stack_adopt(void *memory);
void signal_stack_abandon(void);

/* sigaction(), but a handler with SA_ONSTACK is kept off a stack that is too small for it. */
int signal_stack_set_action(int number, const struct sigaction *action, struct sigaction *old);

/* The program's handler, given the one that the kernel has. */
sighandler_t signal_stack_program_handler(int number, sighandler_t installed);

/* Give the kernel the program's own handlers and stack. Only for a process with one thread. */
void signal_stack_withdraw(void);

/* signals.c */

/* False if the program already has a handler for each signal that we could use. */
bool signals_start(void);

/* Give the signals back, once sampling has stopped. */
void signals_release(void);

/* False if our handler was replaced behind our back. Signals: safe. */
bool signals_still_handled(void);

/* For a thread that may have begun with all signals blocked. */
void signals_unblock(void);

/* A new program inherits the mask and the ignored signals. So around exec and its kin, the kernel
 * is given what the program believes it has. Signals: safe. */
struct exposed_signals {
    uint64_t blocked, ignored;
};
struct exposed_signals signals_expose(bool ignored_too);
void signals_cover(const struct exposed_signals *exposed);

/* The system call rt_sigaction, with the kernel's structures. */
long signals_set_raw_action(int number, const void *action, void *old, size_t mask_size);

/* Masks as the kernel has them: signal n is bit n - 1. Unlike libc's calls, these reach the signals
 * that it keeps for itself. */
static inline uint64_t signal_bit(int number)
{
    return UINT64_C(1) << (number - 1);
}

static inline uint64_t signal_bits(const sigset_t *set)
{
    return set->__val[0];
}

/* Returns the mask as it was. Signals: safe. */
uint64_t signals_change_mask(int how, uint64_t mask);

/* library_copies.c */

/* The library that holds this address has just been loaded. */
void library_copies_note_load(void *address);

/* libraries.c */

void libraries_scan(void);
void libraries_before_fork(void);
void libraries_after_fork(void);
void libraries_restart_in_child(void);

/* Announce the changes in any ring, before a record that holds an address. Signals: safe. */
void libraries_announce_now(void);

/* Write what was loaded or unloaded since the last sample. False if that cannot be done now,
 * and a sample would get wrong names. Signals: safe. */
bool libraries_announce(const struct ring *ring);
