/* A profile that is being taken: a subscriber whose events are kept, to be added up when it stops.
 */
#pragma once

#include "analysis/profile.h"
#include "recording/log.h"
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
};

/* Make an empty profile the sum of `log`, which it takes over. */
int live_profile_add_up(const struct live_profile *live, struct event_log *log,
                        struct ownperf_profile *profile);

/* periods.c: the thread of continuous mode. */
int periods_start(struct live_profile *live);
bool periods_is_caller(const struct live_profile *live);
/* Returns the failure that ended it early, if any. Called by `deliver`, it leaves the thread to end
 * by itself. */
int periods_stop(struct live_profile *live);
