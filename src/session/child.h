/* A child process that waits, before its exec, until an engine is ready for it. */
#pragma once

#include <sys/types.h>

struct child {
    pid_t pid; /* 0: none, or released */
    int socket;
};

int child_fork(struct child *child, const char *path, char *const argv[], char *const envp[]);

/* Let it exec. If that fails, it is reaped and the result is exec's error, with no message. */
int child_release(struct child *child);

/* End and reap one that was not released. */
void child_abandon(struct child *child);
