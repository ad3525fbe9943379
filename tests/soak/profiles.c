/* The program's profiles of itself. */
#include <string.h>

#include "busy.h"

/* Of the samples, and so without the rows for time that none covers. */
static int add_self(void *sum, const struct ownperf_call *call)
{
    if (strcmp(call->function, "[not sampled]") != 0 &&
        strcmp(call->function, "[system time]") != 0)
        *(uint64_t *)sum += call->self;
    return 0;
}

/* Frees the profile, and so the strings of the result. */
static struct ownperf_profile_info consume(struct ownperf_profile *profile, const char *format)
{
    struct ownperf_profile_info info = {sizeof info};
    uint64_t weight = 0;
    void *bytes;
    size_t size;
    OK(ownperf_profile_describe(profile, &info));
    OK(ownperf_profile_visit(profile, add_self, &weight));
    CHECK_EQ(weight, info.weight + info.off_cpu_weight);
    OK(ownperf_profile_save_to_memory(profile, format, &bytes, &size));
    CHECK(size || !info.samples);
    free(bytes);
    ownperf_profile_free(profile);
    tally->samples += info.samples;
    return info;
}

/* Two that overlap. Whether they share an engine is left to chance. */
void take_profiles(uint64_t *seed)
{
    static const char *const formats[] = {"pprof", "folded",          "cpuprofile",
                                          "html",  "speedscope.json", "trace.json"};
    struct ownperf_profile *profiles[2];
    for (int i = 0; i < 2; i++) {
        struct ownperf_profile_options options = {sizeof options};
        options.flags = check_random(seed) % 4 ? 0 : OWNPERF_PROFILE_WALL;
        options.engine = OWNPERF_ENGINE_PERF + check_random(seed) % 3;
        options.rate = 49 + check_random(seed) % 450;
        OK(ownperf_profile_start("brief", &options, &profiles[i]));
        usleep(check_random(seed) % 700000);
    }
    for (int i = 0; i < 2; i++) {
        OK(ownperf_profile_stop(profiles[i]));
        consume(profiles[i], formats[check_random(seed) % 6]);
        tally->profiles++;
        usleep(check_random(seed) % 300000);
    }
}

static void deliver(void *context, struct ownperf_profile *profile)
{
    uint64_t *last_end = context;
    struct ownperf_profile_info info = consume(profile, "pprof");
    CHECK(!*last_end || info.start == *last_end);
    *last_end = info.end;
    tally->deliveries++;
}

struct ownperf_profile *start_continuous_profile(void)
{
    static uint64_t last_end;
    struct ownperf_profile *profile;
    struct ownperf_profile_options options = {sizeof options, .rate = 99, .period = 500000000,
                                              .deliver = deliver, .context = &last_end};
    OK(ownperf_profile_start("continuous", &options, &profile));
    return profile;
}
