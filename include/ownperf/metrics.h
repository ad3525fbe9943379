/* Metrics for Prometheus, as `ownperf serve` and `ownperf share --listen` give them, for a program
 * with an HTTP server of its own. In libownperf. Every name starts with "ownperf_", so the text can
 * follow the program's own metrics. */
#ifndef OWNPERF_METRICS_H
#define OWNPERF_METRICS_H

#include <ownperf/recording.h>
#include <stdio.h>

#define OWNPERF_METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Write the totals of a recording that was started with OWNPERF_RECORDING_METRICS: the program's
 * counters, spans and throttling, and ownperf's losses and cost. It works after the recording has
 * failed, too. Any threads may call it at once, until ownperf_recording_stop() is called. */
OWNPERF_API int ownperf_recording_metrics(struct ownperf_recording *recording, FILE *out);

/* Write one of the profiles of Go's /debug/pprof, with the totals since such a recording began.
 * "heap" and "allocs" need OWNPERF_RECORDING_HEAP, and "mutex" and "block" OWNPERF_RECORDING_LOCKS;
 * without it they fail with -ENOENT. `flags` is 0 or OWNPERF_PROFILE_DEBUG_INFO. */
OWNPERF_API int ownperf_recording_pprof(struct ownperf_recording *recording, const char *name,
                                        uint64_t flags, FILE *out);

/* Write a leader's totals for the host and its cgroups. Fails as ownperf_shared_visit() does. */
OWNPERF_API int ownperf_shared_metrics(const char *socket_path, FILE *out);

/* Take the calling thread off isolated cores, pinning and real-time priority, as ownperf's own
 * threads are. For one that serves metrics or profiles beside latency-critical work. */
OWNPERF_API void ownperf_thread_housekeeping(void);

#endif
