/* Which threads are sampled, and on which CPUs. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

void limits_start(void);
bool limits_allow_thread(pid_t tid);

/* After a call that changes a thread's name or CPUs, and returned `result`. Returns that. */
int limits_review(int result, pid_t tid);

/* Signals: safe. */
bool limits_allow_this_cpu(void);

/* threads.c: a thread's name or CPUs have changed. 0 is the caller. */
void threads_review(pid_t tid);
