/* Intel PT as part of a recording: its options, and following the perf engine's threads. */
#pragma once

#include "sources/perf/engine.h"

#define PT_UNTRIED "live capture has not been run on hardware"

/* Check the two options for buffers. */
int pt_options_check(const struct ownperf_recording_options *options);

/* Turn OWNPERF_KERNEL_TRACE_AUTO into what works here, and refuse Intel PT if it does not. */
int pt_options_choose(struct ownperf_recording_options *options);

int pt_observe(struct perf_engine *perf);
