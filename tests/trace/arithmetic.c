/* Seeded properties of the conversion of ticks and of the quantiles. */
#include "analysis/durations.h"
#include "base/vec.h"
#include "os/calibration.h"
#include "os/clock.h"
#include "support/check.h"

/* A 2.9 GHz counter that wanders by a part in a million, one way each hour. */
static uint64_t tick_at(uint64_t time)
{
    uint64_t hour = 3600 * NS_PER_S, into = time % (2 * hour);
    return 12345 + time / 10 * 29 + (into < hour ? into : 2 * hour - into) / 345000;
}

static void check_conversion(struct calibration *c, uint64_t time)
{
    CHECK(llabs((long long)(calibration_time(c, tick_at(time)) - time)) < 1000);
}

/* A month of readings that are each up to 100 ns off. Events are up to five minutes old. */
static void test_long_recording(void)
{
    static struct calibration c;
    uint64_t seed = 1, step = NS_PER_S / 4;
    for (uint64_t time = 0; time < 30 * 86400 * NS_PER_S; time += step) {
        calibration_add(
            &c, (struct calibration_point){tick_at(time), time + check_random(&seed) % 100});
        if (time < 400 * NS_PER_S || time / step % 101)
            continue;
        uint64_t age = NS_PER_MS + check_random(&seed) % (300 * NS_PER_S);
        check_conversion(&c, time - age);
        check_conversion(&c, time - NS_PER_MS);
        uint64_t between = calibration_between(&c, tick_at(time - age), tick_at(time - NS_PER_MS));
        CHECK(llabs((long long)(between - (age - NS_PER_MS))) < 1000);
    }
}

static int compare(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void test_percentiles(void)
{
    static struct durations d;
    uint64_t seed = 2, values[500];
    for (int round = 0; round < 300; round++) {
        size_t count = 1 + check_random(&seed) % 500;
        memset(&d, 0, sizeof d);
        for (size_t i = 0; i < count; i++) {
            uint64_t shift = check_random(&seed) % 64;
            durations_add(&d, values[i] = check_random(&seed) >> shift);
        }
        qsort(values, count, sizeof *values, compare);
        for (unsigned percent = 1; percent <= 100; percent += 7) {
            uint64_t exact = values[(count * percent + 99) / 100 - 1];
            uint64_t given = durations_percentile(&d, percent);
            CHECK((given > exact ? given - exact : exact - given) <= exact / 256);
        }
        CHECK(durations_percentile(&d, 100) == values[count - 1]);
    }
}

int main(void)
{
    test_long_recording();
    test_percentiles();
    return 0;
}
