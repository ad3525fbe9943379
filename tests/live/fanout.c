/* Taps that join and leave at random get each sample under its own stack, however often the
 * collector's numbers are forgotten, and thinned samples keep every thread's share. */
#include "session/fanout.h"
#include "base/scope.h"
#include "session/live/live_profile.h"
#include "support/check.h"

enum {
    DEPTH_MAX = 12,
    FUNCTIONS = 5,
    PERIOD = 1000000,
};

static struct collector *c;
static struct fanout fanout;
static uint32_t frame_of[FUNCTIONS];
static uint64_t seed = 1;

/* A stack's weight spells its functions, so that a subscriber can check it. */
static void emit_sample(void)
{
    uint32_t frames[DEPTH_MAX];
    uint64_t weight = 1;
    size_t depth = 1 + check_random(&seed) % DEPTH_MAX;
    for (size_t i = 0; i < depth; i++) {
        uint32_t n = check_random(&seed) % FUNCTIONS;
        if (!frame_of[n]) {
            EMIT(&c->out, EVENT_FUNCTION, .function = {++c->frames.function_count, 0, n, "f"});
            EMIT(&c->out, EVENT_FRAME,
                 .frame = {frame_of[n] = ++c->frames.frame_count, c->frames.function_count, n});
        }
        frames[i] = frame_of[n];
        weight = weight * FUNCTIONS + n;
    }
    uint32_t stack = stacks_intern(&c->stacks, &c->out, frames, depth);
    tasks_announce(&c->tasks, tasks_find_thread(&c->tasks, 1));
    EMIT(&c->out, EVENT_SAMPLE, .sample = {1, stack, weight});
}

// NOLINTNEXTLINE(misc-no-recursion)
static uint64_t spell(const struct ownperf_profile *p, uint32_t stack)
{
    const struct profile_stack *s = &p->code.stacks.at[stack];
    return stack ? spell(p, s->parent) * FUNCTIONS + p->code.frames.at[s->frame].address : 1;
}

static struct listener {
    struct subscriber subscriber;
    struct ownperf_profile *profile;
    uint64_t expected;
} listeners[3];

static void join(struct listener *l, uint32_t rate)
{
    CHECK(!profile_new(&l->profile));
    l->subscriber = (struct subscriber){&l->profile->consumer, .rate = rate};
    l->expected = 0;
    fanout_join(&fanout, &l->subscriber, c->out.time);
}

static void leave(struct listener *l)
{
    fanout_leave(&fanout, &l->subscriber);
    struct ownperf_profile *p = take_ptr(l->profile);
    CHECK(!l->subscriber.out.error && p->origin.ended && !p->totals.lost);
    CHECK_EQ(p->totals.all.samples, l->expected);
    CHECK_EQ(p->tasks.processes.count, 2);
    vec_each (tally, &p->tallies)
        CHECK_EQ(tally->amount.weight / tally->amount.samples, spell(p, tally->stack));
    ownperf_profile_free(p);
}

static void join_at_random(void)
{
    int forgettings = 0;
    for (int round = 0; round < 300; round++) {
        struct listener *l = &listeners[round ? 1 + check_random(&seed) % 2 : 0];
        uint32_t forgotten = c->stacks.forgotten;
        l->profile ? leave(l) : join(l, 0);
        fanout_trim(&fanout);
        if (forgotten != c->stacks.forgotten) {
            memset(frame_of, 0, sizeof frame_of);
            forgettings++;
        }
        for (int i = 0; i < 1500; i++, c->out.time++)
            emit_sample();
        for (l = listeners; l < listeners + COUNT_OF(listeners); l++)
            l->expected += 1500;
        CHECK(definitions_bytes(&fanout.definitions) < 4 << 20);
    }
    CHECK(forgettings > 0);
    for (struct listener *l = listeners; l < listeners + COUNT_OF(listeners); l++)
        if (l->profile)
            leave(l);
}

/* Two threads take turns, at just twice the subscriber's rate. */
static void thin_in_lockstep(void)
{
    struct listener *l = listeners;
    join(l, 500);
    uint32_t stack = stacks_intern(&c->stacks, &c->out, c->frames.markers, 1);
    for (uint32_t i = 0; i < 20000; i++) {
        tasks_announce(&c->tasks, tasks_find_thread(&c->tasks, 1 + i % 2));
        EMIT(&c->out, EVENT_SAMPLE, .sample = {1 + i % 2, stack, PERIOD});
    }
    fanout_leave(&fanout, &l->subscriber);
    CHECK_EQ(l->profile->totals.all.samples, 10000);
    CHECK_EQ(l->profile->totals.all.weight, 20000LL * PERIOD);
    CHECK(labs((long)l->profile->tallies.at[0].amount.samples - 5000) < 300);
    ownperf_profile_free(l->profile);
}

int main(void)
{
    CHECK((c = collector_new()));
    struct event begin = {EVENT_BEGIN, 1,
                          .begin = {"test", "clock", UNIT_NANOSECONDS, 1000, PERIOD}};
    collector_begin(c, fanout_begin(&fanout, c, NULL, false), &begin);
    struct process *process = tasks_fork(&c->tasks, 1, 0);
    tasks_thread(&c->tasks, process, 1);
    tasks_thread(&c->tasks, process, 2);
    tasks_exit(&c->tasks, tasks_fork(&c->tasks, 3, 1), 0);

    join_at_random();
    thin_in_lockstep();
    CHECK_EQ(c->out.error, 0);
    fanout_free(&fanout);
    collector_free(c);
    return 0;
}
