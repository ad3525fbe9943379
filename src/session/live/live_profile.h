/* The handle of a profile. It holds a result (analysis/profile.h) and, until it is stopped, a live
 * profile: a subscriber to a recording, whose events are kept in a log to be added up at the end.
 */
#pragma once

#include "analysis/profile.h"
#include "recording/log.h"
#include "session/live/history.h"
#include "session/recorder.h"

struct live_profile {
    struct consumer consumer;
    struct ownperf_profile_options options;
    char *title; /* or NULL */
    pid_t pid;   /* of the process that started it */

    struct ownperf_recording *recording;
    struct subscriber subscriber;
    struct event_log log;
    uint64_t overflow; /* samples that the log had no room for */

    struct periods *periods; /* in continuous mode */
    struct history history;
};

/* A handle with an empty result, to be freed by ownperf_profile_free() even if this fails. */
int profile_new(struct ownperf_profile **profile);

/* Make an empty profile the sum of `log`, which it takes over. */
int live_profile_add_up(const struct live_profile *live, struct event_log *log,
                        struct ownperf_profile *profile);

/* periods.c: the thread of continuous mode. */
int periods_start(struct live_profile *live);
bool periods_is_caller(const struct live_profile *live);
/* Returns the failure that ended it early, if any. Called by `deliver`, it leaves the thread to end
 * by itself. */
int periods_stop(struct live_profile *live);
