/* The inline half of the reads in counters.h. Nothing here is for callers, but programs are
 * compiled with these layouts, so they are part of the ABI. A slot of zeros always means "ask the
 * library", which is how a later library can decline any of this. */
#ifndef OWNPERF_COUNTERS_INLINE_H
#define OWNPERF_COUNTERS_INLINE_H

#include <linux/perf_event.h>
#include <ownperf/counters.h>

/* Only ever inlined. Taking the address of a read gives the library's copy. */
#define OWNPERF_INLINE extern __inline __attribute__((gnu_inline, always_inline))
#define OWNPERF_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define OWNPERF_BARRIER() __asm__ __volatile__("" ::: "memory")

/* Looking a function up at its first call would be counted as part of the caller's work. */
#if __has_attribute(noplt)
#define OWNPERF_BOUND_EARLY __attribute__((noplt))
#else
#define OWNPERF_BOUND_EARLY
#endif

#if defined(__x86_64__)
#include <ownperf/arch/x86_64.h>
#elif defined(__aarch64__)
#include <ownperf/arch/arm64.h>
#else
#error "ownperf runs on x86-64 and arm64"
#endif

/* One event of one thread. */
struct ownperf_inline_slot {
    /* A hardware counter. */
    const struct perf_event_mmap_page *page;
    uint64_t unused_bits; /* 64 less the counter's width */

    /* A value that is known for as long as *switches equals `seen`: `base`, plus `rate` / 2^32 for
     * each tick after `since`, for fewer than `span` ticks. */
    const volatile uint32_t *switches;
    uint32_t seen, span;
    uint64_t base, since, rate;
    uint64_t last; /* the highest value returned */
};

/* How a handle begins. */
struct ownperf_inline_handle {
    size_t offset; /* of its OWNPERF_EVENTS_MAX slots in each thread's table, in bytes */
    size_t count;
    uint64_t traced_as; /* low half: its tag in events; high half: the recording that gave it */
};

OWNPERF_API __thread char *ownperf_inline_table __attribute__((tls_model("initial-exec")));

OWNPERF_API int ownperf_inline_missed(struct ownperf_counters *counters, size_t first, size_t count,
                                      uint64_t *values) OWNPERF_BOUND_EARLY;

/* Fails unless the counter is on the PMU and has been off it for exactly `missed` nanoseconds.
 * Ordering: the kernel writes the page on this thread's CPU, so compiler barriers suffice. */
OWNPERF_INLINE bool ownperf_inline_counter(const struct perf_event_mmap_page *page,
                                           uint64_t unused_bits, uint64_t missed, uint64_t *value)
{
    uint32_t lock = page->lock;
    OWNPERF_BARRIER();
    uint32_t index = page->index;
    uint64_t offset = (uint64_t)page->offset;
    if (OWNPERF_UNLIKELY(!index || page->time_enabled - page->time_running != missed))
        return false;
    int64_t raw = (int64_t)(ownperf_inline_pmc(index) << unused_bits) >> unused_bits;
    OWNPERF_BARRIER();
    if (OWNPERF_UNLIKELY(page->lock != lock))
        return false;
    *value = offset + (uint64_t)raw;
    return true;
}

/* `tick` is a reading of the cycle counter that the caller has just made, or NULL.
 * A signal handler that rewrites the slot meanwhile does so after a switch, or changes `since`. */
OWNPERF_INLINE bool ownperf_inline_on_cpu(struct ownperf_inline_slot *slot, const uint64_t *tick,
                                          uint64_t *value)
{
    uint32_t seen = slot->seen;
    uint64_t since = slot->since;
    OWNPERF_BARRIER();
    const volatile uint32_t *switches = slot->switches;
    if (OWNPERF_UNLIKELY(!switches))
        return false;
    uint64_t rate = slot->rate, now = slot->base;
    if (rate) {
        uint64_t ticks = (tick ? *tick : ownperf_inline_ticks()) - since;
        if (OWNPERF_UNLIKELY(ticks >= slot->span))
            return false;
        now += ticks * rate >> 32;
    }
    OWNPERF_BARRIER();
    if (OWNPERF_UNLIKELY(*switches != seen || slot->since != since || now < slot->last))
        return false;
    *value = slot->last = now;
    return true;
}

OWNPERF_INLINE bool ownperf_inline_read(const struct ownperf_counters *counters, char *table,
                                        size_t event, const uint64_t *tick, uint64_t *value)
{
    size_t offset = ((const struct ownperf_inline_handle *)(const void *)counters)->offset;
    struct ownperf_inline_slot *slot = (struct ownperf_inline_slot *)(void *)(table + offset);
    slot += event;
    const struct perf_event_mmap_page *page = slot->page;
    uint64_t unused_bits = slot->unused_bits;
    __asm__("" : "+r"(page), "+r"(unused_bits)); /* one load for the pair, on arm64 */
    return __builtin_expect(page != NULL, 1) ? ownperf_inline_counter(page, unused_bits, 0, value)
                                             : ownperf_inline_on_cpu(slot, tick, value);
}

OWNPERF_INLINE int ownperf_inline_one(struct ownperf_counters *counters, size_t event,
                                      uint64_t *value)
{
    char *table = ownperf_inline_table;
    if (OWNPERF_UNLIKELY(!table || event >= OWNPERF_EVENTS_MAX ||
                         !ownperf_inline_read(counters, table, event, NULL, value)))
        return ownperf_inline_missed(counters, event, 1, value);
    return 0;
}

OWNPERF_INLINE int ownperf_inline_all(struct ownperf_counters *counters, uint64_t *values)
{
    char *table = ownperf_inline_table;
    size_t count = ((const struct ownperf_inline_handle *)(const void *)counters)->count;
    /* Hide the array's size, or compilers warn of events that the handle does not have. */
    __asm__("" : "+r"(values));
    if (OWNPERF_UNLIKELY(!table || !ownperf_inline_read(counters, table, 0, NULL, values)))
        return ownperf_inline_missed(counters, 0, count, values);
    for (size_t event = 1; event < count; event++)
        if (OWNPERF_UNLIKELY(!ownperf_inline_read(counters, table, event, NULL, values + event)))
            return ownperf_inline_missed(counters, event, count - event, values + event);
    return 0;
}

/* The library defines this as nothing, to compile the copies that it exports. An analyzer sees
 * only the declarations, since it cannot know how many values a handle has. */
#if !defined(OWNPERF_READ) && !defined(__clang_analyzer__)
#define OWNPERF_READ OWNPERF_INLINE
#endif
#ifdef OWNPERF_READ

OWNPERF_READ int ownperf_counters_read(struct ownperf_counters *counters, uint64_t *values)
{
    return ownperf_inline_all(counters, values);
}

OWNPERF_READ int ownperf_counters_read_one(struct ownperf_counters *counters, size_t event,
                                           uint64_t *value)
{
    return ownperf_inline_one(counters, event, value);
}

OWNPERF_READ int ownperf_counters_read_ordered(struct ownperf_counters *counters, uint64_t *values)
{
    ownperf_inline_fence();
    int flags = ownperf_inline_all(counters, values);
    ownperf_inline_fence();
    return flags;
}

OWNPERF_READ int ownperf_counters_read_one_ordered(struct ownperf_counters *counters, size_t event,
                                                   uint64_t *value)
{
    ownperf_inline_fence();
    int flags = ownperf_inline_one(counters, event, value);
    ownperf_inline_fence();
    return flags;
}

#endif
#endif
