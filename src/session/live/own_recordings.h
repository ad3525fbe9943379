/* The recordings behind a program's profiles of itself. Profiles that ask for the same engine,
 * event and stack size share one, which runs at the highest of their rates and ends with the last
 * of them. */
#pragma once

#include "session/recorder.h"

/* Join the subscriber, whose rate is set, to a recording that fits `options`. */
int own_recordings_join(const struct ownperf_recording_options *options,
                        struct subscriber *subscriber, struct ownperf_recording **recording);

/* Give the subscriber every pending sample, and end its stream. */
void own_recordings_leave(struct ownperf_recording *recording, struct subscriber *subscriber);
