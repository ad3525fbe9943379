/* The threads that the library runs. */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* Start one, with all signals blocked. It gives up the privileges that the program does. */
int own_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* The same, with a descriptor table of its own if it can have one: see descriptors_unshare().
 * *has_own_table is set before `run` is called. The caller must wait until it has been. */
int own_thread_start_apart(pthread_t *thread, void *(*run)(void *), void *argument, int kept_fd,
                           bool *has_own_table);

/* Name the calling thread and mark it as ours, for one that calls own_thread_settle() only later.
 */
void own_thread_announce(const char *name);

/* A thread's first call. It names the thread and marks it as ours, moves it off isolated cores, and
 * drops the pinning and real-time priority that it has inherited. */
void own_thread_settle(const char *name);

/* The same without the mark, for a thread that runs the program's code. */
void own_thread_move(const char *name);

/* Whether the thread is marked as ours, and so no part of the program. */
bool own_thread_is(uint32_t tid);

/* The CPU time of all such threads, those that have ended too. */
uint64_t own_threads_cpu_time(void);

/* The online CPUs, and those among them that are not isolated, as of at most a second ago. */
struct own_cpus {
    cpu_set_t online, housekeeping;
} own_thread_cpus(void);

/* For a forked child, which has none. */
void own_threads_forget(void);
