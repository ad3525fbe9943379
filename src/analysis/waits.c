#include <string.h>

#include "analysis/profile.h"

enum run_state waits_state_of_function(const struct ownperf_profile *p, uint32_t index)
{
    const struct profile_function *function = &p->code.functions.at[index];
    if (!function->module && !strcmp(function->name, OFF_CPU_NAME))
        return RUN_BLOCKED;
    if (!function->module && !strcmp(function->name, PREEMPTED_NAME))
        return RUN_PREEMPTED;
    return RUN_ON_CPU;
}

static void enter(const struct ownperf_profile *p, struct thread_times *times, enum run_state state,
                  uint64_t time)
{
    if (times->state != RUN_UNKNOWN && times->state != RUN_ENDED)
        times->exact[times->state] += profile_clip(p, times->since, time);
    times->state = state;
    times->since = time;
}

void waits_hand_over(struct ownperf_profile *p, uint32_t from, uint32_t to, uint64_t time)
{
    enum run_state state = p->tasks.threads.at[from].times.state;
    enter(p, &p->tasks.threads.at[from].times, RUN_UNKNOWN, time);
    enter(p, &p->tasks.threads.at[to].times, state, time);
}

static int on_switch(struct ownperf_profile *p, const struct event *e)
{
    uint32_t thread = map_get(&p->tasks.thread_by_tid, e->run_state.tid);
    p->waits.switches = true;
    if (!e->run_state.tid) {
        /* Some time before now, each may have changed its state unseen. */
        vec_each (t, &p->tasks.threads)
            t->times.state = RUN_UNKNOWN;
        return 0;
    }
    if (!thread || e->run_state.state >= RUN_STATES)
        return -EBADMSG;
    enter(p, &p->tasks.threads.at[thread].times, e->run_state.state, e->time);
    return 0;
}

int waits_accept(struct ownperf_profile *p, const struct event *e)
{
    if (e->kind == EVENT_SWITCH)
        return on_switch(p, e);
    p->waits.ticks += e->ticks.taken;
    p->waits.missed += e->ticks.missed;
    return 0;
}

void waits_add_up(struct ownperf_profile *p)
{
    p->waits.is_sampled = measures_find(&p->measures, MEASURE_OFF_CPU) != NULL;
    vec_each (thread, &p->tasks.threads)
        enter(p, &thread->times, RUN_UNKNOWN, p->end);
    vec_each (tally, &p->tallies) {
        if (!(MEASURE_BIT(tally->measure) & MEASURES_OF_TIME))
            continue;
        p->tasks.threads.at[tally->thread].times.sampled[tally->state] += tally->amount.weight;
        p->waits.kept[tally->state] += tally->amount.weight;
    }
}
