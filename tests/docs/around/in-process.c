#include "around.h"

#define handle_checkout work

static void post(void *posted, const void *bytes, size_t size)
{
    *(bool *)posted = size > 2 && !memcmp(bytes, "\x1f\x8b", 2);
}

#include "2.inc"

static void once(void)
{
#include "1.inc"
    CHECK_EQ(access("checkout.pprof", R_OK), 0);
}

/* The period is not waited for. */
static void continuously(void)
{
    bool posted = false;
    struct ownperf_profile *running;
    CHECK_EQ(profile_forever(&posted, &running), 0);
    CHECK_EQ(ownperf_profile_stop(running), 0);
    upload(&posted, running);
    CHECK(posted);
}

int main(void)
{
    once();
    continuously();
}
