/* Choosing and opening a recording's engine. All of it runs on the worker. */
#pragma once

#include "session/child.h"
#include "session/recorder.h"

/* A command is forked by the program's thread, whose descriptors and settings it gets. */
struct command {
    const char *path;
    char *const *argv;
    char **envp; /* malloc'ed */
    struct child child;
    bool ignores_set_id;
    struct ownperf_recording *recording;
    worker_function *fork, *abandon; /* each is given this struct */
};

/* Leaves the child forked, and waiting to exec. */
int engines_open_for_command(struct ownperf_recording *recording, struct command *command);

int engines_open_attached(struct ownperf_recording *recording);
int engines_open_for_self(struct ownperf_recording *recording);

/* Tell whoever starts the recording something that its user should know. */
__attribute__((format(printf, 2, 3))) void recorder_notice(struct ownperf_recording *recording,
                                                           const char *format, ...);
