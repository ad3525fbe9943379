/* Starting a worker, and handing calls to it.
 *
 * A table of its own is denied under TSan, or if both close_range() and a clone() without
 * CLONE_FILES are. If the program then closes all descriptors, the work ends at its next pass
 * with -EBADF. A pass or a wall-clock tick that is under way can still use their numbers. */
#include "session/worker.h"

#include <linux/futex.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "agent/own_thread.h"
#include "agent/privileges.h"
#include "collect/output.h"
#include "os/clock.h"

enum {
    BELL_CALL = 1,
    BELL_WAKE = 2,
};

#define OFTEN (100 * NS_PER_MS)

/* On its caller's stack. */
struct worker_call {
    struct worker_call *next;
    worker_function *function;
    void *argument;
    bool is_last;
    sem_t done;               /* posted too when there is a call back to make */
    struct worker_call *back; /* that call */
    struct output outcome;
};

static void prepare(struct worker_call *call, worker_function *function, void *argument)
{
    *call = (struct worker_call){.function = function, .argument = argument};
    sem_init(&call->done, 0, 0);
}

/* Its caller may free the call as soon as it is done. */
static void perform(struct worker_call *call)
{
    if (call->function)
        output_failed(&call->outcome, call->function(call->argument));
    if (!call->is_last)
        sem_post(&call->done);
}

static int outcome_of(struct worker_call *call)
{
    const struct output *outcome = &call->outcome;
    sem_destroy(&call->done);
    return outcome->error ? fail(-outcome->error, "%s", outcome->message) : 0;
}

static int await(struct worker_call *call)
{
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    for (;;) {
        TEMP_FAILURE_RETRY(sem_wait(&call->done));
        if (!call->back)
            break;
        perform(take_ptr(call->back));
    }
    pthread_setcancelstate(cancellation, NULL);
    return outcome_of(call);
}

static void ring(struct worker *w, uint32_t reason)
{
    if (!atomic_fetch_or(&w->bell, reason))
        syscall(SYS_futex, &w->bell, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/* Without a lock, since a handler may interrupt this and call exit(), which makes a call too. */
static void submit(struct worker *w, struct worker_call *call)
{
    call->next = w->calls;
    while (!atomic_compare_exchange_weak(&w->calls, &call->next, call))
        continue;
    ring(w, BELL_CALL);
}

/* False after the last. */
static bool perform_waiting_calls(struct worker *w)
{
    bool goes_on = true;
    for (struct worker_call *call = atomic_exchange(&w->calls, NULL), *next; call; call = next) {
        next = call->next;
        goes_on &= !call->is_last;
        perform(w->current = call);
    }
    return goes_on;
}

/* Returns whether a signal cut it short. */
static bool sleep_for(struct worker *w, uint64_t wait)
{
    struct timespec timeout = clock_timespec(wait);
    const struct timespec *limit = wait == UINT64_MAX ? NULL : &timeout;
    return syscall(SYS_futex, &w->bell, FUTEX_WAIT_PRIVATE, 0, limit, NULL, 0) && errno == EINTR;
}

static uint64_t time_after(uint64_t now, uint64_t wait)
{
    return now + MIN(wait, UINT64_MAX - now);
}

/* Returns when the next poll is due. */
static uint64_t poll_privileges(const struct worker *w, uint64_t now)
{
    uint64_t wait = ownperf_private_privileges_poll();
    return time_after(now,
                      w->polls_privileges_often && wait != UINT64_MAX ? MIN(wait, OFTEN) : wait);
}

static void *run(void *argument)
{
    struct worker *w = argument;
    own_thread_announce("ownperf-collect");
    if (!w->has_own_table)
        checked_fd_take(&w->tripwire, memfd_create("ownperf-tripwire", MFD_CLOEXEC));
    /* Its caller waits for the first call, so that comes before all else. */
    perform(w->current);
    own_thread_settle("ownperf-collect");

    for (uint64_t due = 0, privileges_due = 0;;) {
        bool is_woken = atomic_exchange(&w->bell, 0) & BELL_WAKE;
        if (!perform_waiting_calls(w))
            break;
        uint64_t now = clock_now();
        if (is_woken || now >= due) {
            uint64_t wait = w->timed_work ? w->timed_work(w->context) : UINT64_MAX;
            now = clock_now();
            due = time_after(now, wait);
            /* A poll that is a little early costs far less than waking up for it. */
            if (privileges_due < due && wait <= OFTEN)
                privileges_due = now;
        }
        if (now >= privileges_due)
            privileges_due = poll_privileges(w, now);
        uint64_t next = MIN(due, privileges_due);
        if (sleep_for(w, next == UINT64_MAX ? next : next - now))
            privileges_due = 0;
    }
    checked_fd_close(&w->tripwire);
    return NULL;
}

int worker_start(struct worker *w, worker_function *function, void *argument)
{
    struct worker_call call;
    prepare(w->current = &call, function, argument);
    int err = own_thread_start_apart(&w->thread, run, w, w->kept_fd, &w->has_own_table);
    w->is_running = !err;
    return err ?: await(&call);
}

int worker_call(struct worker *w, worker_function *function, void *argument)
{
    struct worker_call call;
    if (!w->is_running)
        return function(argument);
    prepare(&call, function, argument);
    submit(w, &call);
    return await(&call);
}

int worker_stop(struct worker *w, worker_function *function, void *argument)
{
    struct worker_call call;
    if (!w->is_running)
        return function ? function(argument) : 0;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    prepare(&call, function, argument);
    call.is_last = true;
    submit(w, &call);
    pthread_join(w->thread, NULL);
    w->is_running = false;
    pthread_setcancelstate(cancellation, NULL);
    return outcome_of(&call);
}

int worker_call_back(struct worker *w, worker_function *function, void *argument)
{
    struct worker_call call;
    prepare(&call, function, argument);
    w->current->back = &call;
    sem_post(&w->current->done);
    return await(&call);
}

void worker_wake(struct worker *w)
{
    ring(w, BELL_WAKE);
}

bool worker_lost_descriptors(const struct worker *w)
{
    return w->tripwire.inode && checked_fd_get(&w->tripwire) < 0;
}

bool worker_close_in_child(struct worker *w)
{
    bool has_copies = checked_fd_get(&w->tripwire) >= 0;
    checked_fd_close(&w->tripwire);
    return has_copies;
}
