/* One thread's reads of its slot, and reconnecting when the leader has gone.
 * Signals: safe. A read that interrupts another finds `reading` set, and then leaves the link, the
 * offsets and the pending gaps as they are. Threads: the owner only.
 *
 * The leader holds a robust futex in the readers' memory, which the kernel marks however the leader
 * ends. One that is only stopped goes on counting. A thread looks for a new one at most every 5 ms:
 * one read asks, and a later one takes the answer. A leader that lacks one of the handle's events,
 * or is of another version, is not used. The same happens if the program closes the thread's
 * descriptor.
 *
 * A kernel may fail to show a switch to BPF, which the thread's own switch count reveals. CPU time
 * and switches then come from the kernel's accounts for the rest of that slice, and other events
 * get a gap. A thread that attaches while it runs is counted from the middle of a slice; if the end
 * of that is hidden, its CPU time may gain up to a tick, with a gap.
 *
 * Before Linux 6.15, BPF cannot see a switch end. A thread's CPU time then includes what a
 * hypervisor takes in the middle of the switch to it. If such a kernel hides both a switch-out and
 * the next switch-in, reads count the time between as the thread's own until its next switch, and
 * are then stale until the true total catches up.
 *
 * On x86-64, if the kernel moves an event to another register within a slice, reads are flagged
 * only if the value falls, or rises by more than 64 a nanosecond. Totals at the switch are not
 * affected. The BPF code that publishes the registers has passed the verifier, but has never run on
 * a real PMU. */
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "agent/counters/on_cpu.h"
#include "agent/counters/shared.h"
#include "os/clock.h"
#include "os/machine.h"
#include "os/procfs.h"
#include "os/sys.h"

#define RETRY_NS (5 * NS_PER_MS)    /* between tries to connect */
#define REPLY_NS (NS_PER_MS / 2)    /* between checks for the reply */
#define REFUSED_NS (40 * NS_PER_MS) /* before asking again */
#define CLOCKS_DIFFER_NS 10000
#define LACKS_EVENT (-ENODATA)

struct shared_thread {
    struct counters_thread base;
    const struct shared_slot *volatile slot; /* NULL unless the link is complete */
    volatile bool reading;
    bool may_read_registers; /* those of the PMU */
    uint32_t pending_gaps;   /* a bit per event whose next read must say OWNPERF_GAP */
    uint32_t gaps; /* those of the slot that are in `pending_gaps` or have been reported */
    bool
        opening_is_reported; /* OPENING_MISSED has been reported, or came before the totals began */
    uint64_t clock_offset;
    struct shared_link link;
    uint64_t next_try;
    int problem;
    const struct perf_event_mmap_page *rdpmc_page;
    struct shared_total {
        uint64_t offset;            /* a total is the slot's plus this */
        uint64_t last, last_nested; /* returned; apart, so that neither overwrites the other */
        unsigned value;
    } totals[OWNPERF_EVENTS_MAX];
};

const size_t shared_thread_size = sizeof(struct shared_thread);

static struct shared_counters *shared_of(const struct shared_thread *thread)
{
    return (struct shared_counters *)thread->base.counters;
}

static uint64_t slice_ns(const struct shared_thread *thread, const struct shared_slot *slot)
{
    int64_t ns = (int64_t)(clock_read(CLOCK_MONOTONIC) - thread->clock_offset - slot->since);
    return MAX(ns, 0);
}

static int add_counter(const struct shared_thread *thread, const struct shared_slot *slot,
                       unsigned counter, uint64_t *value)
{
    const volatile struct shared_start *start = &slot->starts[counter];
    uint32_t index = start->index;
    uint64_t advance;
    if (!(slot->working >> counter & 1))
        return OWNPERF_GAP | OWNPERF_STALE;
    if (!thread->may_read_registers || !index)
        return OWNPERF_STALE;
    uint64_t raw = ownperf_inline_pmc(index);
    if (!shared_register_advance(start->raw, raw, slice_ns(thread, slot), &advance))
        return OWNPERF_STALE;
    *value += advance;
    return 0;
}

/* After a missed switch-in, the kernel's own accounting fills in what they can. */
static __attribute__((cold)) int add_unseen_slice(const struct shared_slot *slot, unsigned which,
                                                  uint64_t *value)
{
    KEEP_ERRNO;
    int flags = 0;
    struct rusage usage;
    uint64_t runtime = which == VALUE_CLOCK ? clock_read(CLOCK_THREAD_CPUTIME_ID) : 0;
    if (runtime && runtime >= slot->runtime)
        *value += runtime - slot->runtime;
    else if (which == VALUE_SWITCHES && !getrusage(RUSAGE_THREAD, &usage))
        *value = usage.ru_nvcsw + usage.ru_nivcsw;
    else
        flags = OWNPERF_STALE;
    if (which == VALUE_CLOCK && slot->opening == OPENING_RUNS)
        flags |= OWNPERF_GAP;
    return flags;
}

/* Take one of the slot's values, and add the slice that is running. Returns flags. */
static inline int take_value(const struct shared_thread *thread, const struct shared_slot *slot,
                             unsigned which, uint64_t *value)
{
    *value = slot->totals[which];
    if (OWNPERF_UNLIKELY(!slot->running))
        return add_unseen_slice(slot, which, value);
    if (which == VALUE_CLOCK)
        *value += slice_ns(thread, slot);
    else if (which == VALUE_DELAY)
        return thread->link.header->delay_lags ? OWNPERF_STALE : 0;
    else if (which != VALUE_SWITCHES)
        return add_counter(thread, slot, which - VALUE_COUNTERS, value);
    return 0;
}

/* Returns flags, or -ECONNRESET. A leader that lives after the values were taken kept them right.
 * Ordering: see struct shared_slot. */
static inline int take_values(const struct shared_thread *thread, const struct shared_slot *slot,
                              size_t first, size_t count, uint64_t *values)
{
    uint32_t sequence;
    int flags;
    do {
        sequence = slot->sequence;
        OWNPERF_BARRIER();
        flags = 0;
        for (size_t i = 0; i < count; i++)
            flags |= take_value(thread, slot, thread->totals[first + i].value, &values[i]);
        OWNPERF_BARRIER();
    } while (OWNPERF_UNLIKELY(slot->sequence != sequence));
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    bool counted = slot->ticket == thread->link.reply.ticket;
    return counted && shared_leader_lives(thread->link.header) ? flags : -ECONNRESET;
}

static uint32_t all_events(const struct shared_thread *thread)
{
    return (UINT64_C(1) << thread->base.counters->head.count) - 1;
}

/* A gap in the slot affects only perf events. The leader repairs the other values from the kernel's
 * accounting, except for the CPU time of the slice in which the thread registered. */
static __attribute__((cold)) void note_gaps(struct shared_thread *thread,
                                            const struct shared_slot *slot, uint32_t gaps)
{
    uint32_t lost = 0;
    bool clock_is_off = slot->opening == OPENING_MISSED && !thread->opening_is_reported;
    thread->opening_is_reported |= clock_is_off;
    for (size_t i = 0; i < thread->base.counters->head.count; i++) {
        unsigned value = thread->totals[i].value;
        lost |= (uint32_t)(value >= VALUE_COUNTERS || (value == VALUE_CLOCK && clock_is_off)) << i;
    }
    thread->pending_gaps |= lost;
    thread->base.gaps += lost != 0;
    thread->gaps = gaps;
}

static uint64_t later(uint64_t a, uint64_t b)
{
    return (int64_t)(a - b) > 0 ? a : b;
}

static uint64_t highest(const struct shared_total *total)
{
    return MAX(total->last, total->last_nested);
}

/* Turn a slot's value into a total that never goes back. Two clocks may differ by a little, but
 * anything more means that the value is behind. */
static inline int make_total(struct shared_total *total, bool nested, uint64_t *value)
{
    uint64_t now = *value + total->offset;
    int64_t behind = (int64_t)(total->last - now);
    *value = *(nested ? &total->last_nested : &total->last) = later(now, highest(total));
    return behind > (total->value == VALUE_CLOCK ? CLOCKS_DIFFER_NS : 0) ? OWNPERF_STALE : 0;
}

static inline int read_slot(struct shared_thread *thread, const struct shared_slot *slot,
                            bool nested, size_t first, size_t count, uint64_t *values)
{
    int flags = take_values(thread, slot, first, count, values);
    if (OWNPERF_UNLIKELY(flags < 0))
        return flags;
    uint32_t events = ((UINT64_C(1) << count) - 1) << first, gaps = slot->gaps;
    if (OWNPERF_UNLIKELY(gaps != thread->gaps)) {
        if (nested)
            flags |= OWNPERF_GAP;
        else
            note_gaps(thread, slot, gaps);
    }
    if (OWNPERF_UNLIKELY(thread->pending_gaps & events)) {
        flags |= OWNPERF_GAP;
        thread->pending_gaps &= nested ? UINT32_MAX : ~events;
    }
    for (size_t i = 0; i < count; i++)
        flags |= make_total(&thread->totals[first + i], nested, &values[i]);
    return flags;
}

static void drop_link(struct shared_thread *thread, int problem, uint64_t pause_ns)
{
    const struct shared_slot *slot = thread->slot;
    thread->slot = NULL;
    OWNPERF_BARRIER();
    /* Keep the slices that ended between the last read and the leader's end. */
    for (size_t i = 0;
         slot && slot->ticket == thread->link.reply.ticket && i < thread->base.counters->head.count;
         i++) {
        struct shared_total *total = &thread->totals[i];
        total->last = later(slot->totals[total->value] + total->offset, total->last);
    }
    thread->base.gaps += slot != NULL;
    thread->pending_gaps = all_events(thread);
    thread->problem = problem;
    thread->next_try = clock_now() + pause_ns;
    shared_link_close(&thread->link, true);
}

/* With the leader's answer in hand, let the totals carry on from where they are. */
static int join(struct shared_thread *thread)
{
    const struct shared_slot *slot = thread->link.slot;
    size_t count = thread->base.counters->head.count;
    if (!slot)
        return -EPROTO;
    for (size_t i = 0; i < count; i++) {
        const struct shared_event *theirs =
            shared_event_find(thread->link.header, &shared_of(thread)->events[i]);
        if (!theirs)
            return LACKS_EVENT;
        thread->totals[i].value = theirs->value;
    }

    uint64_t values[OWNPERF_EVENTS_MAX];
    thread->gaps = slot->gaps;
    thread->opening_is_reported = slot->opening == OPENING_MISSED;
    OWNPERF_BARRIER();
    int flags = take_values(thread, slot, 0, count, values);
    if (flags < 0)
        return flags;
    for (size_t i = 0; i < count; i++)
        thread->totals[i].offset = highest(&thread->totals[i]) - values[i];
    OWNPERF_BARRIER();
    thread->slot = slot;
    return 0;
}

static void take_reply(struct shared_thread *thread, int err)
{
    if (err == -EAGAIN && thread->link.fd >= 0) {
        thread->problem = err;
        thread->pending_gaps = all_events(thread);
        thread->next_try = clock_now() + REPLY_NS;
    } else if ((err = err ?: join(thread))) {
        bool absent = err == -ENOENT || err == -ECONNREFUSED || err == -ECONNRESET;
        drop_link(thread, err, absent ? RETRY_NS : REFUSED_NS);
    }
}

/* One step towards a link, if one is due. No step waits. */
static void try_to_connect(struct shared_thread *thread)
{
    struct shared_counters *shared = shared_of(thread);
    uint64_t now = clock_now();
    if (now < thread->next_try)
        return;
    if (thread->link.fd >= 0) {
        take_reply(thread, shared_link_take(&thread->link, NULL));
    } else if (now >= __atomic_load_n(&shared->absent_until, __ATOMIC_RELAXED)) {
        int err = shared_link_ask(&thread->link, &shared->address, ASK_SLOT);
        if (err)
            __atomic_store_n(&shared->absent_until, now + RETRY_NS, __ATOMIC_RELAXED);
        take_reply(thread, err ?: -EAGAIN);
    }
}

static __attribute__((noinline)) void repair_link(struct shared_thread *thread)
{
    KEEP_ERRNO;
    if (thread->slot)
        drop_link(thread, -ECONNRESET, 0);
    try_to_connect(thread);
}

static __attribute__((noinline)) int read_unlinked(struct shared_thread *thread, bool nested,
                                                   size_t first, size_t count, uint64_t *values)
{
    if (!nested)
        repair_link(thread);
    const struct shared_slot *slot = nested ? NULL : thread->slot;
    int flags = slot ? read_slot(thread, slot, false, first, count, values) : -1;
    if (flags >= 0)
        return flags;
    for (size_t i = 0; i < count; i++)
        values[i] = highest(&thread->totals[first + i]);
    return OWNPERF_GAP | OWNPERF_STALE;
}

static int read_events(struct counters_thread *base, size_t first, size_t count, uint64_t *values)
{
    struct shared_thread *thread = (struct shared_thread *)base;
    bool nested = thread->reading;
    thread->reading = true;
    OWNPERF_BARRIER();
    const struct shared_slot *slot = thread->slot;
    int flags = slot ? read_slot(thread, slot, nested, first, count, values) : -1;
    if (OWNPERF_UNLIKELY(flags < 0))
        flags = read_unlinked(thread, nested, first, count, values);
    OWNPERF_BARRIER();
    thread->reading = nested;
    return flags;
}

static int check(struct counters_thread *base)
{
    struct shared_thread *thread = (struct shared_thread *)base;
    const struct shared_counters *shared = shared_of(thread);
    thread->reading = true;
    OWNPERF_BARRIER();
    if (!thread->slot || take_values(thread, thread->slot, 0, 0, NULL) < 0)
        repair_link(thread);
    int problem = thread->slot ? 0 : thread->problem;
    OWNPERF_BARRIER();
    thread->reading = false;
    if (problem == LACKS_EVENT)
        return fail(ENOENT,
                    "the leader at %s does not count all of this handle's events. Add them to "
                    "`ownperf share -e`.",
                    shared->address.sun_path);
    return problem ? shared_link_explain(&shared->address, problem) : 0;
}

/* On x86-64 a process may read every counter once it has mapped any hardware event, even a stopped
 * one, which takes no counter. On arm64 only a running event of its own gives it that right.
 * On mixed cores the read is not safe: the thread may just have moved to a core that lacks the
 * counter, and would be killed. */
static void enable_rdpmc(struct shared_thread *thread, const struct encoding *encoding)
{
#ifdef __x86_64__
    struct pmu cores[PMU_CORES_MAX];
    if (pmu_cores(cores) > 1)
        return;
    char setting[8] = "";
    machine_read_pmu(encoding->pmu.name, "rdpmc", setting, sizeof setting);
    bool is_open_to_all = *setting == '2';
    struct perf_event_attr attr = encoding->attr;
    attr.disabled = attr.exclude_kernel = attr.exclude_hv = 1;
    attr.exclude_user = 0;
    scoped_fd int fd = is_open_to_all ? -1 : sys_perf_event_open(&attr, 0, -1, -1);
    thread->rdpmc_page = fd < 0 ? NULL : event_page_map(fd);
    thread->may_read_registers =
        is_open_to_all || (thread->rdpmc_page && thread->rdpmc_page->cap_user_rdpmc);
#else
    (void)thread, (void)encoding;
#endif
}

static int start(struct counters_thread *base)
{
    struct shared_thread *thread = (struct shared_thread *)base;
    const struct shared_counters *shared = shared_of(thread);
    for (size_t i = 0; i < shared->base.head.count && !thread->rdpmc_page; i++)
        if (shared->events[i].on[0].pmu.core)
            enable_rdpmc(thread, &shared->events[i].on[0]);
    thread->clock_offset = proc_own_clock_offset();
    thread->link = SHARED_NO_LINK;
    take_reply(thread,
               shared_link_call(&thread->link, &shared->address, ASK_SLOT, SHARED_WAIT_MS, NULL));
    return 0;
}

static void stop(struct counters_thread *base, bool mapped)
{
    struct shared_thread *thread = (struct shared_thread *)base;
    shared_link_close(&thread->link, mapped);
    event_page_unmap(mapped ? thread->rdpmc_page : NULL);
}

static struct ownperf_event_info describe(const struct counters_thread *base, size_t index)
{
    const struct shared_thread *thread = (const struct shared_thread *)base;
    const struct named_event *event = &shared_of(thread)->events[index];
    struct ownperf_event_info info = event_describe(event);
    info.path = OWNPERF_PATH_SHARED;
    if (shared_event_kind(event) == VALUE_COUNTERS &&
        !(thread->may_read_registers && event->on[0].pmu.core))
        info.note = "stale: as of the thread's latest context switch";
    return info;
}

static void free_handle(struct ownperf_counters *counters)
{
    free(((struct shared_counters *)counters)->events);
    free(counters);
}

const struct counters_source shared_source = {start,    stop,        read_events,
                                              describe, free_handle, check};
