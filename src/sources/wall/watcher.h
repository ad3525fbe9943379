/* An engine with the sampler thread added to it, for wall-clock time and for pacing. */
#pragma once

#include "collect/engine.h"

/* Refuse what neither can be combined with. The rate must be settled. */
int watcher_check(const struct ownperf_recording_options *options);

/* If the request asks for either, replace *engine with one that owns it. */
int watcher_wrap(const struct engine_request *request, struct engine **engine);
