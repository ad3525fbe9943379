/* One thread's own perf events: setting them up, and the reads that are not inline.
 *
 * On the two paths without system calls each event takes a locked page. Past the memlock limit the
 * thread falls back on read(2), and its description says so. If events that the program has closed
 * can no longer be opened, as after giving up privilege, the read fails and says why. Before
 * PMUv3.5, an arm64 counter has 32 bits and interrupts its core every 2^31 events. */
#include <string.h>
#include <sys/param.h>

#include "agent/counters/estimate.h"
#include "agent/counters/own.h"
#include "os/cpus.h"

struct own_thread {
    struct counters_thread base;
    volatile bool reading; /* a signal handler that finds this set must change no state */
    uint32_t by_instruction;
    struct on_cpu watch;
    struct kernel_usage at_start;
    struct event_fd fds[PLAN_MEMBERS_MAX];
    const struct perf_event_mmap_page *pages[PLAN_MEMBERS_MAX];
    struct estimate estimates[OWNPERF_EVENTS_MAX];
    /* Once the program has closed a descriptor, new events carry on from the totals last given. */
    bool reopened;
    uint64_t given[OWNPERF_EVENTS_MAX], carried[OWNPERF_EVENTS_MAX];
    uint64_t latest[]; /* the reading that the estimates were made from */
};

#define EACH_EVENT(event, mask)                                                           \
    for (uint32_t left_ = (mask), event; left_ && ((event) = __builtin_ctz(left_), true); \
         left_ &= left_ - 1)

static const struct own_counters *own_of(const struct own_thread *thread)
{
    return (const struct own_counters *)thread->base.counters;
}

size_t own_thread_size(const struct plan *plan)
{
    return sizeof(struct own_thread) + plan->word_count * sizeof(uint64_t);
}

/* Not error_set(), which a signal handler may not call. */
static __attribute__((cold)) int fail_read(int code)
{
    if (code == -EMFILE || code == -ENFILE)
        error_set_constant("cannot read the counters: the program has closed their descriptors, "
                           "and none is free for new ones. Raise `ulimit -n`.");
    else
        error_set_constant(
            "cannot read the counters: the program has forbidden the system calls, or has closed "
            "their descriptors and can no longer open the events. Close the handle and open it "
            "again.");
    return code;
}

static int read_usage(const struct own_counters *own, uint32_t events, struct kernel_usage *usage)
{
    bool clock = false, counts = false;
    EACH_EVENT (event, events)
        *(event_is_clock(&own->events[event]) ? &clock : &counts) = true;

    int saved = errno;
    struct rusage rusage = {0};
    bool failed = (clock && !(usage->cpu_ns = clock_read(CLOCK_THREAD_CPUTIME_ID))) ||
                  (counts && getrusage(RUSAGE_THREAD, &rusage));
    accounting_take_usage(usage, &rusage);
    errno = saved;
    return failed ? fail_read(-EPERM) : 0;
}

/* `values` is indexed by event less `first`, here and below. */
static int read_accounted(struct own_thread *thread, uint32_t events, bool nested, size_t first,
                          uint64_t *values)
{
    const struct own_counters *own = own_of(thread);
    uint32_t lock = on_cpu_lock(&thread->watch);
    struct kernel_usage usage = {0};
    int err = read_usage(own, events, &usage);
    EACH_EVENT (event, err ? 0 : events) {
        uint64_t value = accounting_value(&usage, &own->events[event]) -
                         accounting_value(&thread->at_start, &own->events[event]);
        if (!nested && own->on_cpu_events >> event & 1)
            on_cpu_hold(&thread->watch, &thread->base.slots[event], lock, value);
        values[event - first] = value;
    }
    return err;
}

static int read_unplanned(struct own_thread *thread, uint32_t events, bool nested, size_t first,
                          uint64_t *values)
{
    const struct own_counters *own = own_of(thread);
    uint32_t accounted = events & own->accounted;
    int flags = 0;
    EACH_EVENT (event, events & own->on_cpu_events) {
        struct ownperf_inline_slot *slot = &thread->base.slots[event];
        if (ownperf_inline_on_cpu(slot, NULL, &values[event - first]))
            continue;
        if (event_is_switches(&own->events[event])) {
            accounted |= UINT32_C(1) << event;
            continue;
        }
        int more = on_cpu_clock(&thread->watch, slot, nested, &values[event - first]);
        if (more < 0)
            return fail_read(more);
        flags |= more;
    }
    int err = accounted ? read_accounted(thread, accounted, nested, first, values) : 0;
    return err ?: flags;
}

/* For a counter that has missed time, to other events or on another kind of core. Until it misses
 * more, all but its own count is as it was at the latest reading. */
static bool read_pages(const struct own_thread *thread, size_t event, uint64_t *value)
{
    const struct plan *plan = &own_of(thread)->plan;
    const struct plan_event *of = &plan->of_event[event];
    for (size_t i = 0; i < of->count; i++) {
        const struct plan_member *member = &plan->members[of->members[i]];
        const struct perf_event_mmap_page *page = thread->pages[of->members[i]];
        const uint64_t *group = thread->latest + member->group_word;
        if (ownperf_inline_counter(page, 64 - page->pmc_width,
                                   group[WORD_ENABLED] - group[WORD_RUNNING], value)) {
            *value += plan_count(plan, thread->latest, event).raw - thread->latest[member->word] +
                      thread->estimates[event].extra;
            return true;
        }
    }
    return false;
}

static __attribute__((noinline)) void keep_reading(struct own_thread *thread,
                                                   const uint64_t *reading)
{
    const struct own_counters *own = own_of(thread);
    memcpy(thread->latest, reading, own->plan.word_count * sizeof *reading);
    EACH_EVENT (event, own->planned)
        estimate_update(&thread->estimates[event], plan_count(&own->plan, reading, event),
                        own->events[event].some_cores);
}

/* An event's count from its pages alone, whatever time it has missed. */
static uint64_t count_on_pages(const struct own_thread *thread, size_t event)
{
    const struct plan_event *of = &own_of(thread)->plan.of_event[event];
    uint64_t sum = 0;
    for (size_t i = 0; i < of->count; i++) {
        const struct perf_event_mmap_page *page = thread->pages[of->members[i]];
        uint64_t count;
        uint32_t lock;
        do {
            lock = page->lock;
            OWNPERF_BARRIER();
            count = page->offset; /* which is all of it while the event is off the PMU */
            ownperf_inline_counter(page, 64 - page->pmc_width,
                                   page->time_enabled - page->time_running, &count);
            OWNPERF_BARRIER();
        } while (page->lock != lock);
        sum += count;
    }
    return sum;
}

static int reopen(struct own_thread *thread)
{
    int saved = errno;
    memcpy(thread->carried, thread->given, sizeof thread->carried);
    thread->reopened = true;
    OWNPERF_BARRIER();
    int err = plan_reopen(&own_of(thread)->plan, thread->by_instruction, thread->fds);
    errno = saved;
    return err;
}

/* For a thread whose descriptors the program has closed, now or earlier. A mapped event lives on
 * through its page, which an inline read that this one interrupts may be using. The others have
 * lost what they counted since their last read. */
static __attribute__((cold, noinline)) int read_reopened(struct own_thread *thread, uint32_t events,
                                                         bool nested, size_t first,
                                                         uint64_t *values)
{
    const struct plan *plan = &own_of(thread)->plan;
    uint64_t reading[plan->word_count];
    int err = thread->reopened ? plan_read(plan, thread->fds, reading) : -EBADF;
    if (err == -EBADF && !nested && !(err = reopen(thread)))
        err = plan_read(plan, thread->fds, reading);
    if (err && !(err == -EBADF && nested))
        return fail_read(err);

    EACH_EVENT (event, events) {
        uint64_t total = 0;
        if (thread->by_instruction >> event & 1)
            total = count_on_pages(thread, event) + thread->estimates[event].extra;
        else if (!err)
            total = thread->carried[event] + plan_count(plan, reading, event).raw;
        values[event - first] = thread->given[event] = MAX(total, thread->given[event]);
    }
    return OWNPERF_GAP;
}

static inline __attribute__((always_inline)) int
read_groups(struct own_thread *thread, uint32_t events, bool nested, size_t first, uint64_t *values)
{
    const struct plan *plan = &own_of(thread)->plan;
    uint64_t reading[plan->word_count];
    int flags = thread->reopened ? -EBADF : plan_read(plan, thread->fds, reading);
    if (flags == -EBADF)
        return read_reopened(thread, events, nested, first, values);
    if (flags)
        return fail_read(flags);
    if (plan->group_count == 1 && reading[WORD_ENABLED] == reading[WORD_RUNNING]) {
        EACH_EVENT (event, events)
            values[event - first] = thread->given[event] =
                reading[plan->members[plan->of_event[event].members[0]].word];
        return 0;
    }

    if (!nested)
        keep_reading(thread, reading);
    EACH_EVENT (event, events) {
        const struct estimate *estimate = &thread->estimates[event];
        struct count count = plan_count(plan, reading, event);
        values[event - first] = thread->given[event] = count.raw + estimate->extra;
        flags |= estimate->flags | (count.enabled > count.running + estimate->missed) * OWNPERF_GAP;
    }
    return flags;
}

static int read_events(struct counters_thread *base, size_t first, size_t count, uint64_t *values)
{
    struct own_thread *thread = (struct own_thread *)base;
    const struct own_counters *own = own_of(thread);
    uint32_t events = ((UINT64_C(1) << count) - 1) << first, left = events & own->planned;
    bool nested = thread->reading;
    thread->reading = true;
    OWNPERF_BARRIER();

    int flags = events == left ? 0 : read_unplanned(thread, events, nested, first, values);
    /* The second try is for an interrupt that came in the middle of the first. */
    EACH_EVENT (event, nested || flags < 0 ? 0 : left & thread->by_instruction)
        for (int tries = 0; tries < 2 && left >> event & 1; tries++)
            if (read_pages(thread, event, &values[event - first])) {
                flags |= thread->estimates[event].flags;
                left &= ~(UINT32_C(1) << event);
            }
    if (left && flags >= 0) {
        int more = read_groups(thread, left, nested, first, values);
        flags = more < 0 ? more : flags | more;
    }

    OWNPERF_BARRIER();
    thread->reading = nested;
    return flags;
}

static struct ownperf_event_info describe(const struct counters_thread *base, size_t event)
{
    const struct own_thread *thread = (const struct own_thread *)base;
    const struct own_counters *own = own_of(thread);
    bool clock = event_is_clock(&own->events[event]),
         on_cpu_events = own->on_cpu_events >> event & 1;
    struct ownperf_event_info info = event_describe(&own->events[event]);
    if (thread->by_instruction >> event & 1)
        info.path = OWNPERF_PATH_INSTRUCTION;
    else if (on_cpu_events && thread->watch.page && (!clock || own->ticks.rate))
        info.path = OWNPERF_PATH_ON_CPU;
    else if (own->planned >> event & 1 || (on_cpu_events && clock))
        info.path = OWNPERF_PATH_READ;
    else
        info.path = OWNPERF_PATH_ACCOUNTING;
    return info;
}

static int refuse_system_calls(const struct own_thread *thread)
{
    const struct own_counters *own = own_of(thread);
    for (size_t i = 0; i < own->base.head.count; i++) {
        const struct named_event *event = &own->events[i];
        if (describe(&thread->base, i).path <= OWNPERF_PATH_ON_CPU)
            continue;
        return fail_event(
            event, EOPNOTSUPP, "reading it takes a system call. %s",
            event->on[0].pmu.core
                ? "Set kernel.perf_user_access=1 (arm64) or the PMU's `rdpmc` file to "
                  "1 (x86-64), raise `ulimit -l`, and leave out top-down events. On a CPU with "
                  "several kinds of core, first pin the thread to one kind."
                : "Of software events only task-clock and context-switches can do "
                  "without, given perf events and room under `ulimit -l`.");
    }
    return 0;
}

/* Whether all the CPUs that the calling thread may run on are of one kind. */
static bool stays_on_one_kind(const struct own_counters *own)
{
    cpu_set_t allowed, kind;
    if (own->core_count < 2)
        return true;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        return false;
    for (size_t i = 0; i < own->core_count; i++) {
        if (!cpus_parse(own->cores[i].cpus, &kind))
            continue;
        CPU_AND(&kind, &kind, &allowed);
        if (CPU_EQUAL(&kind, &allowed))
            return true;
    }
    return false;
}

/* Map the event's page for every kind of core, or for none. */
static bool map_event(struct own_thread *thread, const struct plan_event *of)
{
    bool usable = true;
    for (size_t i = 0; i < of->count && usable; i++) {
        size_t member = of->members[i];
        const struct perf_event_mmap_page *page = event_page_map(thread->fds[member].number);
        thread->pages[member] = page;
        usable = page && page->cap_user_rdpmc && page->pmc_width;
    }
    for (size_t i = 0; i < of->count && !usable; i++) {
        event_page_unmap(thread->pages[of->members[i]]);
        thread->pages[of->members[i]] = NULL;
    }
    return usable;
}

/* Before the groups start: a page that is mapped later can get a wrong offset. */
static void map_pages(struct own_thread *thread)
{
    const struct own_counters *own = own_of(thread);
    EACH_EVENT (event, own->mapped && stays_on_one_kind(own) ? own->mapped : 0)
        if (map_event(thread, &own->plan.of_event[event]))
            thread->by_instruction |= UINT32_C(1) << event;
}

/* An event is read inline from a page that has all of its count, while that stays so. */
static void fill_slots(struct own_thread *thread)
{
    const struct plan *plan = &own_of(thread)->plan;
    EACH_EVENT (event, thread->by_instruction)
        for (size_t i = 0; i < plan->of_event[event].count; i++) {
            size_t member = plan->of_event[event].members[i];
            const struct perf_event_mmap_page *page = thread->pages[member];
            uint64_t running = thread->latest[plan->members[member].group_word + WORD_RUNNING];
            if (running != plan_count(plan, thread->latest, event).running ||
                (!running && plan->of_event[event].count > 1))
                continue;
            thread->base.slots[event].unused_bits = 64 - page->pmc_width;
            OWNPERF_BARRIER();
            thread->base.slots[event].page = page;
        }
}

static void stop(struct counters_thread *base, bool mapped)
{
    struct own_thread *thread = (struct own_thread *)base;
    const struct plan *plan = &own_of(thread)->plan;
    for (size_t i = 0; i < plan->member_count && mapped; i++)
        event_page_unmap(thread->pages[i]);
    plan_close(plan, thread->fds);
    on_cpu_close(&thread->watch, mapped);
}

static int start_opened(struct own_thread *thread)
{
    const struct own_counters *own = own_of(thread);
    map_pages(thread);
    int err = own->on_cpu_events ? on_cpu_open(&thread->watch, own->ticks) : 0;
    if (err)
        return event_explain(&own->events[__builtin_ctz(own->on_cpu_events)], err);
    if (own->flags & OWNPERF_COUNTERS_NO_SYSTEM_CALLS && (err = refuse_system_calls(thread)))
        return err;

    uint64_t values[OWNPERF_EVENTS_MAX];
    uint32_t unplanned = own->on_cpu_events | own->accounted;
    err = read_usage(own, unplanned, &thread->at_start) ?: plan_start(&own->plan, thread->fds);
    /* Read everything once, so that the thread's own first read needs no system call. */
    if (!err && own->planned)
        err = read_groups(thread, own->planned, false, 0, values);
    if (err >= 0)
        err = read_unplanned(thread, unplanned, false, 0, values);
    if (err < 0)
        return err;
    fill_slots(thread);
    return 0;
}

static int start(struct counters_thread *base)
{
    struct own_thread *thread = (struct own_thread *)base;
    thread->watch.fd = NO_EVENT_FD;
    int err = plan_open(&own_of(thread)->plan, 0, false, thread->fds);
    if (!err && (err = start_opened(thread))) {
        memset(base->slots, 0, OWNPERF_EVENTS_MAX * sizeof *base->slots);
        stop(base, true);
    }
    return err;
}

static void free_handle(struct ownperf_counters *counters)
{
    free(((struct own_counters *)counters)->events);
    free(counters);
}

const struct counters_source own_source = {start, stop, read_events, describe, free_handle, NULL};
