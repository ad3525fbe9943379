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

/* Name the calling thread, and have it taken for ours, before it has time to settle. */
void own_thread_announce(const char *name);

/* Its first call: leave isolated cores, and the pinning and real-time priority of its creator. */
void own_thread_settle(const char *name);

/* The same for one that runs the program's code, and so counts as the program's. */
void own_thread_move(const char *name);

/* Whether this is a thread that has done so, and so no part of the program. */
bool own_thread_is(uint32_t tid);

/* The CPU time of all such threads, those that have ended too. */
uint64_t own_threads_cpu_time(void);

/* As they were within the last second. */
struct own_cpus {
    cpu_set_t online, housekeeping;
} own_thread_cpus(void);

/* For a forked child, which has none. */
void own_threads_forget(void);
