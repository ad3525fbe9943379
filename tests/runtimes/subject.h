/* What the programs here share. With PROFILE=ENGINE in its environment, each profiles itself from
 * begin() to end(), and writes out.folded, out.pprof and out.json. */
#pragma once

#include <ownperf/ownperf.h>
#include <unistd.h>

#include "programs/burn.h"
#include "support/check.h"

#define OK(call) ((call) == 0 ? (void)0 : FAIL("%s: %s", #call, ownperf_error()))

static struct ownperf_profile *own_profile;

/* With ATTACH set, waits for a line on its input instead. */
static inline void begin(void)
{
    const char *engine = getenv("PROFILE");
    struct ownperf_profile_options options = {sizeof options, .rate = 999};
    if (getenv("ATTACH"))
        CHECK(write(1, "ready\n", 6) == 6 && getchar() != EOF);
    if (!engine)
        return;
    options.engine = !strcmp(engine, "perf")    ? OWNPERF_ENGINE_PERF
                     : !strcmp(engine, "timer") ? OWNPERF_ENGINE_TIMER
                                                : OWNPERF_ENGINE_PACED;
    /* With small samples, the ring outlasts a stall of the collector. */
    if (options.engine == OWNPERF_ENGINE_PERF)
        options.stack_bytes = 16 << 10;
    OK(ownperf_profile_start("own", &options, &own_profile));
}

static inline int end(void)
{
    if (!own_profile)
        return 0;
    FILE *json = fopen("out.json", "w");
    struct ownperf_report_options report = {sizeof report, OWNPERF_REPORT_JSON};
    OK(ownperf_profile_stop(own_profile));
    OK(ownperf_profile_save(own_profile, "out.folded"));
    OK(ownperf_profile_save(own_profile, "out.pprof"));
    OK(ownperf_profile_report(own_profile, &report, json));
    ownperf_profile_free(own_profile);
    return fclose(json);
}

/* Repeat a statement for this much CPU time. It reads that clock rarely, as BURN() does. */
#define FOR_CPU_MS(ms)                                                       \
    for (double stop = cpu_ms() + (ms), left; (left = stop - cpu_ms()) > 0;) \
        for (left += clock_ms(CLOCK_MONOTONIC); clock_ms(CLOCK_MONOTONIC) < left;)

/* MACRO(0) to MACRO(3), and an array of what they define. */
#define FOUR(macro) macro(0) macro(1) macro(2) macro(3)
#define ALL_FOUR(prefix)                           \
    {                                              \
        prefix##0, prefix##1, prefix##2, prefix##3 \
    }
