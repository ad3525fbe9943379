/* What a handle's regions need to hear of its life. Each needs the counters' lock. */
#pragma once

#include "agent/counters/handle.h"

/* The thread has ended. Its rows stay. */
void regions_leave(struct counters_thread *thread);

/* Once every thread has left: drop the rows, or the regions too. */
void regions_clear(struct ownperf_counters *counters);
void regions_free(struct ownperf_counters *counters);
