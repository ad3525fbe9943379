#include "around.h"

struct job;
static struct job *queued;

static int queue_length(void)
{
    return queued != NULL;
}

static void enqueue(struct job *job)
{
    queued = job;
}

static void render(struct job *job)
{
    CHECK(job == queued);
}

#include "1.inc"

int main(void)
{
    struct ownperf_recording *recording;
    struct job job = {7};
    CHECK_EQ(ownperf_recording_start("app.data", NULL, &recording), 0);
    accept_job(&job, "/cart");
    run_job(queued);
    CHECK_EQ(ownperf_recording_stop(recording), 0);
    const char *report = report_of_recording("app.data", OWNPERF_REPORT_SLOW);
    CHECK_CONTAINS(report, "path=\"/cart\" id=7");
    CHECK_CONTAINS(report, "queued");
}
