/* Running the commands of `ownperf compare`.
 *
 * A process's peak memory includes what it had before its exec, so the commands must not be forked
 * from the process that loads profiles. A small launcher process is forked first of all. For each
 * command it forks a worker, which records the command, notes how it went, and exits. */
#pragma once

#include "cli.h"

enum task {
    TASK_OLD = OWNPERF_OLD,
    TASK_NEW = OWNPERF_NEW,
    TASK_PREPARE, /* which is not recorded */
    TASKS
};

/* The tasks to start at once, in this order. Two share one CPU. */
struct batch {
    size_t count;
    enum task tasks[2];
};

struct task_result {
    bool has_run;        /* if not, ownperf itself failed, and has said why */
    bool left_processes; /* that were still running when it ended */
    int wait_status;
    uint64_t cpu_time, peak_memory, instructions; /* the last is 0 without a PMU */
};

struct runner {
    /* Set these in a zeroed one. */
    const char *commands[TASKS];
    struct ownperf_recording_options recording;

    char *folder;                          /* a temporary one, for the two below */
    char *recordings[TASKS], *logs[TASKS]; /* of each task's latest run */
    struct runner_shared *shared;
    pid_t launcher;
    int socket; /* to the launcher */
};

/* Call before any thread is started. From now on the signals that would end us are noted, and
 * passed on to the commands. False, after a message, on failure; call runner_stop() either way. */
bool runner_start(struct runner *runner);

/* Run the tasks and wait for them. False, after a message, if that could not be done. */
bool runner_run(struct runner *runner, struct batch batch);

const struct task_result *runner_result(const struct runner *runner, enum task task);

/* The signal that has asked us to stop, or 0. */
int runner_stop_signal(const struct runner *runner);

/* End the launcher and remove the folder. */
void runner_stop(struct runner *runner);
