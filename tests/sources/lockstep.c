/* Which threads are watched for work in step with the tick, and when. */
#include "sources/timer/lockstep.h"

#include "os/clock.h"
#include "support/check.h"

enum {
    CLEARED = 100,
    OTHER = CLEARED + LOCKSTEP_CLEARED
};

/* The state after a long watch of CLEARED has made this many looks, and found nothing. */
static struct lockstep after_watch(uint32_t looks)
{
    struct lockstep l = {.watch = {CLEARED, CLEARED, .looks = looks}, .next_watch = 1};
    l.watch.began = clock_now() - 2 * NS_PER_S;
    lockstep_look(&l, &(struct output){0});
    CHECK_EQ(l.watch.tid, 0);
    return l;
}

static bool begins_watch(struct lockstep l, uint32_t tid, uint64_t time)
{
    struct process process = {.pid = CLEARED};
    struct thread thread = {.process = &process, .tid = tid};
    uint64_t registers[REGISTER_COUNT] = {0};
    lockstep_see_sample(&l, &(struct capture){.thread = &thread, .registers = registers}, time);
    return l.watch.tid == tid;
}

int main(void)
{
    uint64_t before = clock_now();
    struct lockstep l = after_watch(30);
    CHECK(!begins_watch(l, CLEARED, before + 4 * NS_PER_S));
    CHECK(begins_watch(l, CLEARED, clock_now() + 5 * NS_PER_S));
    CHECK(begins_watch(l, OTHER, before));
    CHECK(begins_watch(after_watch(3), CLEARED, before));
    return 0;
}
