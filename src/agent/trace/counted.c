/* Counters in tracepoints and spans. Signals: all safe, once the thread's counters are prepared. */
#include "agent/counters/handle.h"
#include "agent/trace/tracer.h"

/* Returns the list's tag, or 0 if the recording has no room for another. */
static uint32_t take_tag(const struct ownperf_counters *counters)
{
    char names[sizeof tracer.control->counter_lists->names], *at = names;
    for (size_t i = 0; i < counters->head.count; i++) {
        size_t room = (sizeof names - 1) / counters->head.count - 1;
        at = mempcpy(at, counters->names[i], strnlen(counters->names[i], room));
        at = stpcpy(at, "\n");
    }
    for (uint32_t i = 0; i < COUNTER_LISTS; i++) {
        struct counter_list *list = &tracer.control->counter_lists[i];
        __typeof__(list->state + 0) state = LIST_FREE;
        if (atomic_compare_exchange_strong(&list->state, &state, LIST_TAKEN)) {
            memcpy(list->names, names, at - names + 1);
            list->state = LIST_READY;
            return i + 1;
        }
        if (state == LIST_READY && !strncmp(list->names, names, sizeof names))
            return i + 1;
    }
    return 0;
}

struct ownperf_inline_list ownperf_inline_find_list(struct ownperf_counters *counters)
{
    if (!counters)
        return (struct ownperf_inline_list){0};
    uint64_t generation = tracer_recording();
    uint64_t known = __atomic_load_n(&counters->head.traced_as, __ATOMIC_ACQUIRE);
    if (generation && known >> 32 != generation) {
        known = generation << 32 | take_tag(counters);
        __atomic_store_n(&counters->head.traced_as, known, __ATOMIC_RELEASE);
    }
    uint32_t tag = (uint32_t)known;
    return (struct ownperf_inline_list){tag, tag ? counters->head.count : 0};
}

/* Returns the flags. A first read allocates, which must not happen in a handler that has
 * interrupted an event. */
static uint32_t read_all(struct ownperf_counters *counters, uint32_t count, bool interrupts,
                         uint64_t *values)
{
    int flags = -ENOENT;
    if (count && counters_this_thread(counters)) {
        flags = ownperf_counters_read(counters, values);
    } else if (count && !interrupts) {
        KEEP_ERRNO;
        flags = ownperf_counters_read(counters, values);
    }
    if (flags >= 0)
        return flags;
    memset(values, 0, count * sizeof *values);
    return OWNPERF_UNREAD;
}

static void put(char *at, uint32_t flags, const uint64_t *values, uint32_t count)
{
    *at = (char)flags;
    memcpy(at + 1, values, count * sizeof *values);
}

void ownperf_inline_write_totals(const struct ownperf_inline_ring *ring,
                                 struct ownperf_counters *counters, uint32_t count, char *at)
{
    uint64_t values[OWNPERF_EVENTS_MAX];
    put(at, read_all(counters, count, ring != ownperf_inline_own_ring, values), values, count);
}

void ownperf_inline_count(struct ownperf_counters *counters, struct ownperf_inline_counts *counts)
{
    struct ownperf_inline_list list = ownperf_inline_find_list(counters);
    bool interrupts = ownperf_inline_own_ring && ownperf_inline_own_ring->busy;
    counts->tag = list.tag;
    counts->count = list.count;
    counts->flags = read_all(counters, list.count, interrupts, counts->values);
    counts->gaps = counts->flags & OWNPERF_UNREAD ? 0 : counters_this_thread(counters)->gaps;
}

void ownperf_inline_finish(const struct ownperf_inline_counted_span *span)
{
    struct ownperf_inline_counts now;
    ownperf_inline_count(span->counters, &now);
    uint32_t size = OWNPERF_INLINE_HEADER + 8 + 1 + now.count * sizeof *now.values;
    now.flags |= now.count == span->counts.count ? span->counts.flags : OWNPERF_UNREAD;
    /* A read inside the span may have been the one to report it. */
    if (now.gaps != span->counts.gaps)
        now.flags |= OWNPERF_GAP;
    /* Totals go back only in a child that was forked within the span. */
    for (uint32_t i = 0; i < now.count && !(now.flags & OWNPERF_UNREAD); i++)
        if (__builtin_sub_overflow(now.values[i], span->counts.values[i], &now.values[i]))
            now.flags |= OWNPERF_UNREAD;
    if (now.flags & OWNPERF_UNREAD)
        memset(now.values, 0, now.count * sizeof *now.values);

    struct ownperf_inline_event event;
    if (!ownperf_inline_begin(&event, span->span.site, size, OWNPERF_INLINE_END | now.tag))
        return;
    event.at = mempcpy(event.at, &span->span.time, sizeof span->span.time);
    put(event.at, now.flags, now.values, now.count);
    ownperf_inline_commit(&event);
}
