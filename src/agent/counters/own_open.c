/* Opening a handle: choosing each event's path, and checking that the whole will count. */
#include "agent/counters/own.h"
#include "os/clock.h"
#include "os/machine.h"

#define ARM_INSTRUCTIONS 0x08

const struct vendor_names *counters_vendor;

void ownperf_private_counters_vendor(const struct vendor_names *vendor)
{
    counters_vendor = vendor;
}

/* On arm64 an event must ask for user access, through its "rdpmc" term. It also asks for 64 bits
 * if every counter has them, since each wrap of 32 costs an interrupt. */
static bool allow_user_reads(struct encoding *encoding)
{
    if (!encoding->pmu.core || encoding_is_slots(encoding) || encoding_is_metric(encoding))
        return false;
    struct encoding asking = *encoding;
    if (pmu_set_term(&asking.pmu, "rdpmc", 1, &asking.attr))
        return true;
    long allowed = 0;
    machine_sysctl("perf_user_access", &allowed);
    if (allowed != 1 || encoding_try(&asking))
        return false;
    *encoding = asking;

    if (pmu_set_term(&asking.pmu, "long", 1, &asking.attr))
        return true;
    struct encoding any = asking;
    any.attr.type = any.pmu.type;
    any.attr.config = ARM_INSTRUCTIONS;
    if (!encoding_try(&any) && !encoding_try(&asking))
        *encoding = asking;
    return true;
}

/* On mixed cores, a thread that moves between learning its counter's number and reading it may name
 * a counter that the new core lacks, which is fatal. Anyone can change a thread's CPUs, so only a
 * program that asks for the instruction, and with that promises to stay, gets it there. */
static bool may_use_instruction(const struct own_counters *own, struct named_event *event)
{
    if (own->flags & OWNPERF_COUNTERS_SYSTEM_CALLS)
        return false;
    bool mixed = own->core_count > 1 || event->count > 1 || event->some_cores;
    if (mixed && !(own->flags & OWNPERF_COUNTERS_NO_SYSTEM_CALLS))
        return false;
    /* One name can be a plain counter on one kind of core, and a top-down metric on another. */
    for (size_t i = 0; i < event->count; i++)
        if (!allow_user_reads(&event->on[i]))
            return false;
    return true;
}

static int choose_path(struct own_counters *own, size_t index, bool on_cpu_is_usable)
{
    struct named_event *event = &own->events[index];
    uint32_t bit = UINT32_C(1) << index;
    bool accounted;
    int err = accounting_probe(event, &accounted);
    if (err)
        return err;

    if (on_cpu_is_usable && (event_is_clock(event) || event_is_switches(event)))
        own->on_cpu_events |= bit;
    else if (accounted)
        own->accounted |= bit;
    else
        own->planned |= bit;
    if (may_use_instruction(own, event))
        own->mapped |= bit;
    own->base.names[index] = event->name;
    return 0;
}

static int choose_paths(struct own_counters *own)
{
    bool clocks = false, switches = false, hardware = false;
    for (size_t i = 0; i < own->base.head.count; i++) {
        clocks |= event_is_clock(&own->events[i]);
        switches |= event_is_switches(&own->events[i]);
        hardware |= own->events[i].on[0].pmu.core;
    }
    bool on_cpu_is_usable =
        (clocks || switches) && !(own->flags & OWNPERF_COUNTERS_SYSTEM_CALLS) && on_cpu_works();
    if (on_cpu_is_usable && clocks)
        own->ticks = on_cpu_measure_ticks();
    own->core_count = hardware ? pmu_cores(own->cores) : 0;

    int err = 0;
    for (size_t i = 0; i < own->base.head.count && !err; i++)
        err = choose_path(own, i, on_cpu_is_usable);
    return err;
}

/* The kernel accepts a group that would fit an empty PMU, even if pinned events leave it no room.
 * Taking turns with other groups is fine, and shows within a few ticks. */
static int wait_for_turn(const struct plan *plan, const struct event_fd *fds)
{
    uint64_t reading[plan->word_count];
    uint64_t deadline = clock_read(CLOCK_THREAD_CPUTIME_ID) + 200 * NS_PER_MS;
    for (size_t i = 0; i < OWNPERF_EVENTS_MAX; i++) {
        if (!plan->of_event[i].count || plan->events[i].some_cores)
            continue;
        int err;
        while (!(err = plan_read(plan, fds, reading)) && !plan_count(plan, reading, i).running)
            if (clock_read(CLOCK_THREAD_CPUTIME_ID) > deadline)
                return fail_event(&plan->events[i], ENOSPC,
                                  "its group never gets on the PMU, where pinned events leave too "
                                  "few counters. Count fewer, or free one with `sysctl "
                                  "kernel.nmi_watchdog=0`.");
        if (err)
            return event_explain(&plan->events[i], err);
    }
    return 0;
}

static int try_plan(const struct plan *plan)
{
    struct event_fd fds[PLAN_MEMBERS_MAX];
    if (!plan->member_count)
        return 0;
    int err = plan_open(plan, 0, false, fds);
    if (err)
        return err;
    err = plan_start(plan, fds) ?: wait_for_turn(plan, fds);
    plan_close(plan, fds);
    return err;
}

static int set_up(struct own_counters *own, const char *events)
{
    int err = event_parse_list(events, counters_vendor, &own->events, &own->base.head.count);
    if (!err)
        err = choose_paths(own);
    if (err)
        return err;
    plan_make(&own->plan, own->events, own->planned, PLAN_ONE_GROUP);
    own->base.thread_size = own_thread_size(&own->plan);
    return try_plan(&own->plan) ?: counters_register(&own->base);
}

int ownperf_counters_open(const char *events, const struct ownperf_counters_options *given,
                          struct ownperf_counters **counters)
{
    *counters = NULL;
    struct ownperf_counters_options options;
    int err = counters_take_options(&options, given);
    if (err)
        return err;

    DEFER_CANCELLATION;
    struct own_counters *own = calloc(1, sizeof *own);
    if (!own)
        return fail_memory();
    own->base.source = &own_source;
    own->flags = options.flags;
    if ((err = set_up(own, events))) {
        own_source.free(&own->base);
        return err;
    }
    /* Only a thread's own pages show which paths it gets. */
    if (own->flags & OWNPERF_COUNTERS_NO_SYSTEM_CALLS &&
        (err = ownperf_counters_prepare(&own->base))) {
        ownperf_counters_close(&own->base);
        return err;
    }
    *counters = &own->base;
    return 0;
}
