/* Takes two profiles of its own heap, and prints each as JSON. Then it records itself. */
#include <ownperf/ownperf.h>
#include <pthread.h>

#include "programs/burn.h"
#include "support/check.h"

static void *volatile sink;

KEEP static void outside(void)
{
    sink = malloc(1 << 20);
}

KEEP static void *inside(void *unused)
{
    for (int i = 0; i < 1000; i++) {
        sink = malloc(3000);
        free(malloc(500));
    }
    return unused;
}

static void allocate_on_two_threads(void)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, inside, NULL) && !pthread_join(thread, NULL));
    inside(NULL);
}

int main(int argc, char **argv)
{
    enum ownperf_engine engine = argc > 1 ? atoi(argv[1]) : 0;
    for (int round = 0; round < 2; round++) {
        struct ownperf_profile *profile;
        struct ownperf_profile_options options = {sizeof options, OWNPERF_PROFILE_HEAP, engine,
                                                  .heap_interval = round ? 1 : 4096};
        outside();
        if (ownperf_profile_start(NULL, &options, &profile))
            return puts(ownperf_error()), 1;
        allocate_on_two_threads();
        CHECK(!ownperf_profile_stop(profile));
        struct ownperf_report_options report = {sizeof report, .flags = OWNPERF_REPORT_JSON};
        CHECK(!ownperf_profile_report(profile, &report, stdout));
        puts("---");
        ownperf_profile_free(profile);
    }

    struct ownperf_recording *recording;
    struct ownperf_recording_options options = {sizeof options, .engine = engine,
                                                .heap_interval = 1};
    CHECK(!ownperf_recording_start("ownperf.data", &options, &recording));
    allocate_on_two_threads();
    CHECK(!ownperf_recording_stop(recording));
}
