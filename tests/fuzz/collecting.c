#include "fuzz/collecting.h"

#include "collect/providers/list.h"
#include "os/clock.h"
#include "session/live/live_profile.h"

struct collecting collecting_begin(void)
{
    static struct collector *collector;
    if (!collector) {
        CHECK(collector = collector_new());
        OK(providers_add_all(collector));
    }
    struct collecting c = {collector};
    OK(profile_new(&c.profile));
    collector_begin(
        collector, &c.profile->consumer,
        &(struct event){EVENT_BEGIN, clock_now(),
                        .begin = {"timer", "task-clock", UNIT_NANOSECONDS, 1000, NS_PER_MS}});
    CHECK(c.process = tasks_fork(&collector->tasks, PID, 0));
    return c;
}

void collecting_end(struct collecting *c)
{
    providers_settle(c->collector);
    if (c->collector->out.error)
        FAIL("the collector failed with %d: %s", c->collector->out.error,
             c->collector->out.message);
    collector_reset(c->collector);
    ownperf_profile_free(c->profile);
}

void collecting_sample(struct collecting *c, struct cursor in)
{
    uint64_t registers[REGISTER_COUNT] = {[REGISTER_SP] = STACK, [REGISTER_FP] = STACK};
    registers[REGISTER_PC] = take_value(&in, uint64_t);
    collector_set_time(c->collector, clock_now());
    collector_sample(c->collector,
                     &(struct capture){tasks_thread(&c->collector->tasks, c->process, PID),
                                       NS_PER_MS,
                                       registers,
                                       {STACK, in.at, cursor_left(&in)}});
}

void seed_sample(uint8_t tag, uint64_t address)
{
    SEED_PART(tag, uint64_t, address);
}

bool collecting_has_function(const struct collecting *c, const char *name)
{
    vec_each (symbol, &c->profile->code.symbols)
        if (!strcmp(symbol->name, name))
            return true;
    return false;
}
