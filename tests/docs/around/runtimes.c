#include "around.h"

static void name_code(void)
{
    static char start[128], new_start[128];
    size_t size = sizeof start;
#include "2.inc"
}

#define interpret(vm) ownperf_sample_now()

static __attribute__((noinline)) void run(void)
{
#include "3.inc"
}

static void label(void)
{
#include "1.inc"
}

int main(void)
{
    name_code();
    label();
    CHECK_NOTHING_FAILED();

    struct ownperf_profile *profile;
    CHECK_EQ(ownperf_profile_start(NULL, NULL, &profile), 0);
    run();
    const char *report = report_of(profile, OWNPERF_REPORT_FUNCTIONS | OWNPERF_REPORT_JSON);
    CHECK_CONTAINS(report, "\"fib\"");
}
