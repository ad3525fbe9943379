#include "sources/perf/system_time.h"

#include "agent/channel/program.h"
#include "agent/channel/sample.h"
#include "os/perf_access.h"
#include "sources/perf/engine.h"

/* One who names the perf engine or an event gets perf events alone. */
static bool is_needed(const struct engine_request *request)
{
    const struct ownperf_recording_options *options = &request->options;
    return options->engine == OWNPERF_ENGINE_AUTO && options->rate && !options->event &&
           !request->only_tid && sample_may_time_kernel() && perf_probe(true) && !perf_probe(false);
}

struct engine *system_timer_for_command(const struct engine_request *request, const char *path,
                                        char ***envp)
{
    struct engine_request timer_request = *request;
    struct engine *timer;
    timer_request.system_time_only = true;
    /* A command that cannot load the library keeps its environment as it is. */
    if (!is_needed(request) || program_inspect(path).unsampled != SAMPLED)
        return NULL;
    return timer_engine_open(&timer_request, path, envp, &timer) ? NULL : timer;
}

struct engine *system_timer_for_running(const struct engine_request *request)
{
    struct engine_request timer_request = *request;
    struct engine *timer;
    timer_request.system_time_only = true;
    if (!is_needed(request))
        return NULL;
    return resident_engine_open(&timer_request, &timer) ? NULL : timer;
}

void perf_adopt_system_timer(struct engine *perf_engine, struct engine *timer)
{
    struct perf_engine *perf = (struct perf_engine *)perf_engine;
    if (!timer)
        return;
    perf->system_timer = timer;
    perf->leader.catch_up = perf_catch_up;
    timer->leader = &perf->leader;
    perf_engine->begin.begin.samples_system_time = true;
}
