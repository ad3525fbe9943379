/* The signal that asks for a snapshot. One recording of a process has it at a time. */
#include <ownperf/trace.h>
#include <sched.h>
#include <signal.h>

#include "sources/trace/source.h"

static struct trace_control *_Atomic target;
static _Atomic int handlers_running;

/* As a target, this stands for the session that the process itself has joined. */
#define JOINED ((struct trace_control *)&handlers_running)

/* Ordering: counted before the target is read, so that stopping can wait until none has it. */
static void ask(int number)
{
    (void)number;
    handlers_running++;
    struct trace_control *session = target;
    if (session == JOINED)
        ownperf_trace_snapshot();
    else if (session)
        session->snapshots_asked++;
    handlers_running--;
}

static bool is_fault(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL;
}

int snapshot_signal_start(int number, struct trace_control *session)
{
    struct sigaction old, ours = {.sa_handler = ask, .sa_flags = SA_RESTART};
    if (sigaction(number, NULL, &old) || number == SIGKILL || number == SIGSTOP || is_fault(number))
        return fail(EINVAL, "signal %d cannot ask for a snapshot: choose one such as SIGUSR1",
                    number);

    struct trace_control *none = NULL;
    bool is_free = old.sa_handler == SIG_DFL || old.sa_handler == SIG_IGN || old.sa_handler == ask;
    if (!is_free || !atomic_compare_exchange_strong(&target, &none, session ?: JOINED))
        return fail(EBUSY,
                    "signal %d has a handler already. Choose another, or call "
                    "ownperf_trace_snapshot() from that one.",
                    number);
    sigaction(number, &ours, NULL);
    return 0;
}

/* The handler stays and does nothing, since a late signal would otherwise end the program. */
void snapshot_signal_stop(void)
{
    bool is_joined = atomic_exchange(&target, NULL) == JOINED; /* which stays mapped */
    while (!is_joined && handlers_running)
        sched_yield();
}
