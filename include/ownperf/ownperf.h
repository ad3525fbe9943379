/* The whole public API. */
#ifndef OWNPERF_H
#define OWNPERF_H

#include <ownperf/base.h>
#include <ownperf/counters.h>
#include <ownperf/diff.h>
#include <ownperf/doctor.h>
#include <ownperf/heap.h>
#include <ownperf/kernel_trace.h>
#include <ownperf/metrics.h>
#include <ownperf/output.h>
#include <ownperf/profile.h>
#include <ownperf/recording.h>
#include <ownperf/regions.h>
#include <ownperf/runtime.h>
#include <ownperf/shared.h>
#include <ownperf/stat.h>
#include <ownperf/target.h>
#include <ownperf/trace.h>

#endif
