/* However an event takes turns and is read, its estimate never goes back, is flagged, and is right
 * for a steady rate. */
#include "agent/counters/estimate.h"

#include "counters/work.h"

static void check_history(uint64_t seed, bool steady)
{
    struct estimate estimate = {0};
    struct count count = {0};
    uint64_t last = 0;
    for (int step = 0; step < 200; step++) {
        uint64_t ns = 1 + check_random(&seed) % (UINT64_C(1) << check_random(&seed) % 40);
        count.enabled += ns;
        if (check_random(&seed) % 2) {
            count.running += ns;
            count.raw += ns * (steady ? 3 : check_random(&seed) % 5);
        }
        if (check_random(&seed) % 2)
            continue;

        estimate_update(&estimate, count, false);
        uint64_t total = count.raw + estimate.extra;
        CHECK(total >= last);
        CHECK_EQ(estimate.flags, count.enabled == count.running ? 0
                                 : count.running                ? OWNPERF_SCALED
                                                                : OWNPERF_GAP);
        CHECK(!steady || !count.running || total == 3 * count.enabled);
        last = total;
    }
}

/* After an idle start, every read in a missed stretch goes by the rate just before it. */
static void check_phases(void)
{
    const uint64_t ms = NS_PER_MS;
    struct estimate estimate = {0};
    estimate_update(&estimate, (struct count){0, 101 * ms, 100 * ms}, false);
    for (uint64_t missed = 1; missed <= 4; missed++) {
        estimate_update(&estimate, (struct count){8 * ms, (105 + missed) * ms, 104 * ms}, false);
        CHECK_EQ(estimate.extra, 2 * missed * ms);
    }
}

int main(void)
{
    check_phases();
    for (uint64_t seed = 0; seed < 500; seed++)
        check_history(seed, seed % 2);

    struct estimate estimate = {0};
    estimate_update(&estimate, (struct count){.raw = 10, .enabled = 100, .running = 50}, true);
    CHECK(estimate.extra == 0 && estimate.flags == OWNPERF_GAP);
    return 0;
}
