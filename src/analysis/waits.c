#include <string.h>
#include <sys/param.h>

#include "analysis/profile.h"
#include "base/error.h"

uint64_t profile_clip(const struct ownperf_profile *p, uint64_t start, uint64_t end)
{
    start = start > p->begin ? start - p->begin : 0;
    end = end > p->begin ? end - p->begin : 0;
    start = start > p->from ? start : p->from;
    end = p->to && p->to < end ? p->to : end;
    return end > start ? end - start : 0;
}

static enum run_state state_named(uint32_t module, const char *name)
{
    return module                          ? RUN_ON_CPU
           : !strcmp(name, OFF_CPU_NAME)   ? RUN_BLOCKED
           : !strcmp(name, PREEMPTED_NAME) ? RUN_PREEMPTED
                                           : RUN_ON_CPU;
}

enum run_state waits_state_of(const struct ownperf_profile *p, uint32_t frame)
{
    const struct profile_symbol *symbol = &p->symbols.at[p->frames.at[frame].symbol];
    return state_named(symbol->module, symbol->name);
}

enum run_state waits_state_of_function(const struct ownperf_profile *p, uint32_t function)
{
    return state_named(p->functions.at[function].module, p->functions.at[function].name);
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
    enum run_state state = p->threads.at[from].times.state;
    enter(p, &p->threads.at[from].times, RUN_UNKNOWN, time);
    enter(p, &p->threads.at[to].times, state, time);
}

bool waits_keep(const struct ownperf_profile *p, const struct event *e, struct kept_wait *kept)
{
    uint64_t duration = e->wait.duration, end = e->time - e->wait.ended_ago;
    uint64_t part = profile_clip(p, end - duration, end);
    if (!part)
        return false;
    kept->start = MAX(end - duration, p->begin + p->from);
    kept->end = kept->start + part;
    kept->weight = (uint64_t)((unsigned __int128)e->wait.weight * part / duration);
    return kept->weight != 0;
}

static int on_switch(struct ownperf_profile *p, const struct event *e)
{
    uint32_t thread = map_get(&p->thread_by_tid, e->run_state.tid);
    p->waits.switches = true;
    if (!e->run_state.tid) {
        /* Some time before now, each may have changed its state unseen. */
        vec_each (t, &p->threads)
            t->times.state = RUN_UNKNOWN;
        return 0;
    }
    if (!thread || e->run_state.state >= RUN_STATES)
        return -EBADMSG;
    enter(p, &p->threads.at[thread].times, e->run_state.state, e->time);
    return 0;
}

static int on_wait(struct ownperf_profile *p, const struct event *e)
{
    uint32_t thread = map_get(&p->thread_by_tid, e->wait.tid), stack = e->wait.stack;
    if (!thread || stack - 1 >= p->stacks.count - 1 || p->stacks.at[stack].state == RUN_ON_CPU ||
        e->wait.weight > e->time || e->wait.ended_ago > e->time ||
        e->wait.duration > e->time - e->wait.ended_ago)
        return -EBADMSG;

    p->waits.samples++;
    p->waits.weight += e->wait.weight;
    p->waits.inferred += e->wait.inferred != 0;
    p->truncated += p->stacks.at[stack].truncated;
    if (p->stacks.at[stack].state == RUN_BLOCKED)
        p->threads.at[thread].all.weight += e->wait.weight;

    struct kept_wait kept;
    if (!waits_keep(p, e, &kept))
        return 0;
    const char *labels = *e->wait.labels ? e->wait.labels : NULL;
    return profile_tally(p, thread, stack, (struct amount){1, kept.weight}, labels);
}

int waits_accept(struct ownperf_profile *p, const struct event *e)
{
    if (e->kind == EVENT_SWITCH)
        return on_switch(p, e);
    if (e->kind == EVENT_WAIT)
        return on_wait(p, e);
    if (e->kind == EVENT_WALL) {
        p->waits.rate = e->wall.rate;
    } else {
        p->waits.ticks += e->ticks.taken;
        p->waits.missed += e->ticks.missed;
    }
    return 0;
}

void waits_add_up(struct ownperf_profile *p)
{
    vec_each (thread, &p->threads)
        enter(p, &thread->times, RUN_UNKNOWN, p->end);
    vec_each (tally, &p->tallies) {
        enum run_state state = p->stacks.at[tally->stack].state;
        p->threads.at[tally->thread].times.sampled[state] += tally->amount.weight;
        p->waits.kept[state] += tally->amount.weight;
    }
}
