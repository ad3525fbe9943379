/* A command that is to be recorded: a child process that waits, before its exec, until the sources
 * are ready for it. It is forked by the program's thread, whose descriptors and settings it gets,
 * and all of this runs there. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* Zero it, and call command_find(). */
struct command {
    char path[PATH_MAX];
    char *const *argv;
    char *const *environment;
    bool ignores_set_id; /* see command.c */
    bool cannot_run;     /* the failure was the command's, and not ours */
    pid_t pid;           /* 0: not forked, or released */
    int socket;
};

/* Search PATH. This must come before the recording starts any thread. */
int command_find(struct command *command, char *const argv[]);

int command_fork(struct command *command);

/* Let it exec. If that fails, it is reaped. */
int command_release(struct command *command);

/* End and reap one that was forked but not released. */
void command_abandon(struct command *command);
