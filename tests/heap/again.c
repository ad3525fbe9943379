/* Takes two profiles of its own heap with the same threads, and prints the second as JSON.
 *
 * A thread enters the second with a distance that it drew under the first, whose interval was
 * longer. That sample stands for about half of what the thread allocates, so to lose it or to weigh
 * it by the wrong interval shows in the total. */
#include <ownperf/ownperf.h>
#include <pthread.h>

#include "support/check.h"

enum {
    THREADS = 200,
    INTERVAL = 64 << 10,
    BLOCK = 256,
};

static pthread_barrier_t barrier;
static void *volatile sink;

static void *allocate_in_each_round(void *unused)
{
    for (int round = 0; round < 2; round++) {
        pthread_barrier_wait(&barrier);
        for (int i = 0; i < INTERVAL / BLOCK; i++) {
            void *block = sink = malloc(BLOCK);
            free(block);
        }
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

static struct ownperf_profile *profile_a_round(uint64_t interval)
{
    struct ownperf_profile *profile;
    struct ownperf_profile_options options = {sizeof options, OWNPERF_PROFILE_HEAP,
                                              OWNPERF_ENGINE_TIMER, .heap_interval = interval};
    CHECK(!ownperf_profile_start(NULL, &options, &profile));
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    CHECK(!ownperf_profile_stop(profile));
    return profile;
}

int main(void)
{
    pthread_t threads[THREADS];
    CHECK(!pthread_barrier_init(&barrier, NULL, THREADS + 1));
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, allocate_in_each_round, NULL));

    ownperf_profile_free(profile_a_round(INTERVAL / 2));
    struct ownperf_profile *second = profile_a_round(INTERVAL / 8);
    struct ownperf_report_options report = {sizeof report, .flags = OWNPERF_REPORT_JSON};
    CHECK(!ownperf_profile_report(second, &report, stdout));
    ownperf_profile_free(second);
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_join(threads[i], NULL));
    return 0;
}
