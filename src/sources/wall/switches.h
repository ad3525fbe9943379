/* Recording when each thread runs and when it waits, from the perf engine's switch records. */
#pragma once

struct perf_engine;

/* Before the engine opens its events. Does nothing unless its request has a use for them. */
int switches_observe(struct perf_engine *perf);
