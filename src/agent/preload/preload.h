/* The preloaded sampler, which `ownperf record` puts in LD_PRELOAD, and the calls between its
 * files.
 *
 * It learns of threads, programs and signal handlers by intercepting functions of libc
 * (interpose.h). That is why it is a library apart from libownperf-core: a program that merely
 * links the core must be spared that.
 *
 * A "bare child" is the child of vfork() or of a raw clone(), for which no fork handler has run. It
 * has none of our timers, and our variables are shared with its parent or describe its parent. */
#pragma once

#include "agent/preload/interpose.h"
#include "agent/sampler/sampler.h"
#include "agent/signal_safety.h"

/* process.c */

extern struct sampler sampler;

extern struct process {
    const char *library;      /* this library's path; NULL until process_start() has run */
    enum unsampled unsampled; /* why this program must not be sampled at all */
    _Atomic bool sampling;
    unsigned extensions; /* that the collector wants, as a bit for each */
} process;

/* Does nothing the second time. */
void process_start(void);

/* False in a bare child, and in a process that never met a collector. Signals: safe. */
static inline bool process_is_ours(void)
{
    return sampler.pid == (uint32_t)getpid();
}

/* For the start of each piece of our work: whether no seccomp filter forbids it, and this is no
 * bare child. Signals: safe. */
bool process_may_work(void);

/* A `tid` of 0 means the whole process. */
void process_report_unsampled(pid_t tid, enum unsampled reason);

/* For good, in this process and those that it forks. Signals: safe. */
void process_stop_sampling(enum unsampled reason);

/* Whether the collector has stopped, or has found a tracer attached to us. Signals: safe. */
bool process_must_stop(void);

/* extensions.c */

/* Once the program has a channel, and in each forked child. */
void extensions_start(void);

/* python.c */

/* At the start, and when a library has been loaded. Sets sampler.has_python. */
void python_look_for_interpreter(void);

/* own_event.c */

/* Open a perf event that sends the calling thread our signal at each period of its user time.
 * Returns what keeps it open, or NULL. Signals: safe, as is the next. */
void *own_event_open(uint32_t tid);
void own_event_close(void *page);

/* descriptors.c */

/* Call `work` where nothing of the program's can close, replace or see the descriptors that it
 * opens. False if it could not be called. Signals: safe. */
bool run_with_own_descriptors(void (*work)(void *), void *argument);

/* Note that the process has just been forked, or is about to start a thread. */
void descriptors_note_only_thread(bool is_only);

/* seccomp.c */

/* Whether we are "confined": a seccomp filter could punish any system call of our own, so we must
 * make none. Signals: safe. */
bool seccomp_confines(void);

/* The same, after asking the kernel about a filter that was installed without libc.
 * Signals: safe. */
bool seccomp_confines_now(void);

/* Take note of how many filters the program started under. False, and confined from now on, if one
 * of them may be harmful. */
bool seccomp_start(uint32_t filters);

uint32_t seccomp_filter_count(void);

/* The child of vfork() shares its parent's variables. So before it execs or exits, it must take
 * back its note that it is confined. The result is for seccomp_resume_child(), if exec fails. */
bool seccomp_leave_child(void);
void seccomp_resume_child(bool was_confined);

/* Install a filter, or enter strict mode if `is_strict`, by making this system call. */
long seccomp_install(bool is_strict, const void *filter, long number, const long arguments[5]);

/* threads.c */

/* Start sampling the calling thread, which is the only one. */
void threads_start(void);
void threads_restart_in_child(void);
void threads_stop_timers(void);

/* Have the timers that are running send sampler.signal from now on. */
void threads_change_signal(void);

/* Tell the collector the CPU time of each thread, since the process is exiting. */
void threads_report_exit(void);

bool threads_only_one(void);

/* Returns the calling thread's ID. The bounds are zeroes if they are unknown. Signals: safe. */
uint32_t threads_describe_self(struct stack_bounds *bounds);

/* Call after changing a thread's name or CPUs, which decide whether it is sampled. A `tid` of 0 is
 * the caller. */
void threads_review(pid_t tid);

/* Send the calling thread no signal while it really blocks ours. Signals: safe. */
void threads_suspend(void);
void threads_resume(void);
bool threads_is_suspended(void);

/* Have the paced engine leave the calling thread alone, or no longer. Signals: safe. */
void threads_pause(bool paused);

/* Take a sample if the signal is ours. Returns whether it was. Signals: for our handler. */
bool threads_take_signal(const siginfo_t *info, const ucontext_t *context);

/* signal_stack.c */

/* In bytes; a multiple of 1024. */
size_t signal_stack_size(void);

/* Give the calling thread this stack, for whenever the program has set no suitable one. */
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

/* False if our handler has been replaced by a raw system call. Signals: safe. */
bool signals_still_handled(void);

/* For a thread that may have begun with all signals blocked. */
void signals_unblock(void);

/* A new program inherits the mask and the ignored signals. So for the length of exec or a similar
 * call, we expose to the kernel what the program believes it has set. Signals: safe. */
struct exposed_signals {
    uint64_t blocked, ignored;
};
struct exposed_signals signals_expose(bool ignored_too);
void signals_undo_exposure(const struct exposed_signals *exposed);

/* The system call rt_sigaction. */
long signals_set_raw_action(int number, const struct kernel_sigaction *action,
                            struct kernel_sigaction *old, size_t mask_size);

/* The mask in the kernel's form. */
static inline uint64_t signal_bits(const sigset_t *set)
{
    return set->__val[0];
}

/* The system call rt_sigprocmask. Returns the mask as it was. Signals: safe. */
uint64_t signals_change_mask(int how, uint64_t mask);

/* library_copies.c */

/* The library that holds this address has just been loaded. */
void library_copies_note_load(void *address);

/* libraries.c */

void libraries_start(void);

/* Announce the changes in any ring, before a record that holds an address. Signals: safe. */
void libraries_announce_now(void);
