#include "around.h"

#define handle_checkout work

static void post(void *posted, const void *bytes, size_t size)
{
    *(bool *)posted = size > 2 && !memcmp(bytes, "\x1f\x8b", 2);
}

#include "2.inc"
#include "4.inc"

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

static void of_another_process(pid_t pid)
{
#include "3.inc"
    const char *report = report_of(p, OWNPERF_REPORT_SUMMARY);
    CHECK_CONTAINS(report, "samples");
    CHECK_EQ(ownperf_recording_stop(r), 0);
}

static void with_waits(void)
{
    struct ownperf_profile *p;
    struct ownperf_profile_options options = {sizeof options, OWNPERF_PROFILE_WALL};
    CHECK_EQ(ownperf_profile_start(NULL, &options, &p), 0);
    usleep(300000);
    CHECK_EQ(ownperf_profile_stop(p), 0);
    FILE *out = tmpfile();
    CHECK_EQ(list_long_waits(p, out), 0);
    CHECK(ftell(out) > 0);
}

int main(void)
{
    once();
    continuously();
    with_waits();
    of_another_process(atoi(getenv("SERVER_PID")));
}
