/* A thread that holds descriptors out of the program's reach, and does all work that needs them.
 *
 * It has a descriptor table of its own, which the threads that it starts share. So nothing there
 * is lost when the program closes all descriptors, and a forked child gets none of them. The
 * program's threads cannot use those descriptors either: they hand their work over as calls.
 *
 * Where a table of its own is denied, worker_lost_descriptors() tells when to stop. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "os/descriptors.h"

/* Returns 0, or a negative errno value with a message. Both reach the caller. */
typedef int worker_function(void *argument);

/* Zero it, and set the first three. */
struct worker {
    /* For work that no call asks for, or NULL. It is called after the first call, after
     * worker_wake(), and when as many nanoseconds have passed as it returned. */
    uint64_t (*timed_work)(void *context);
    void *context;
    int kept_fd; /* of the program's descriptors, the one that it gets a copy of, or -1 */

    /* Set by a call: the program is what is measured, so a drop of privileges is to be expected. */
    bool polls_privileges_often;

    pthread_t thread;
    bool is_running, has_own_table;
    /* Without a table of its own: opened first, so a program that closes all closes this first. */
    struct checked_fd tripwire;
    struct worker_call *_Atomic calls; /* that wait their turn */
    struct worker_call *current;
    _Atomic uint32_t bell; /* a futex, which holds the reasons to wake */
};

/* Start the thread, and make the first call. Call worker_stop() whether or not this succeeds. */
int worker_start(struct worker *worker, worker_function *function, void *argument);

/* Run the function on the worker and wait for it, or run it here if there is no thread.
 * Threads: any of the program's, at once. None of these is a cancellation point. */
int worker_call(struct worker *worker, worker_function *function, void *argument);

/* Make a last call, unless `function` is NULL, and end the thread. */
int worker_stop(struct worker *worker, worker_function *function, void *argument);

/* Within a call: run the function on the thread that made it, among the program's descriptors. */
int worker_call_back(struct worker *worker, worker_function *function, void *argument);

/* Have `timed_work` called soon. Threads: any. */
void worker_wake(struct worker *worker);

/* Whether the program has closed the descriptors. None may be used or closed from then on. */
bool worker_lost_descriptors(const struct worker *worker);

/* In a forked child. Returns whether it has copies of the worker's descriptors to close. */
bool worker_close_in_child(struct worker *worker);
