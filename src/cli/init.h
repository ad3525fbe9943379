/* Being PID 1, as in a container. When that process ends the kernel kills all the others, so it
 * does nothing that could fail: it forwards signals and reaps, and a child does ownperf's work. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* As PID 1, fork, and return only in the child. Call with every signal blocked. False, after a
 * message, on failure. */
bool init_split(void);

/* Whether this is that child, whose parent is our PID 1. */
bool init_is_parent(void);

/* Tell PID 1 of the command, which it takes over if we die, and of the status that it ended with.
 * Both do nothing elsewhere. */
void init_command_started(pid_t pid);
void init_command_ended(int status);
