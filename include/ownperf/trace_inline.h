/* The inline half of trace.h. Nothing here is for callers, but programs are compiled with these
 * layouts, so they are part of the ABI. A null ring always means "ask the library". */
#ifndef OWNPERF_TRACE_INLINE_H
#define OWNPERF_TRACE_INLINE_H

#include <ownperf/trace.h>

enum {
    OWNPERF_INLINE_S8 = 1,
    OWNPERF_INLINE_S16,
    OWNPERF_INLINE_S32,
    OWNPERF_INLINE_S64,
    OWNPERF_INLINE_U8,
    OWNPERF_INLINE_U16,
    OWNPERF_INLINE_U32,
    OWNPERF_INLINE_U64,
    OWNPERF_INLINE_FLOAT,
    OWNPERF_INLINE_DOUBLE,
    OWNPERF_INLINE_POINTER,
    OWNPERF_INLINE_STRING,
    OWNPERF_INLINE_BLOB
};

enum {
    OWNPERF_INLINE_SPAN = 1,
    OWNPERF_INLINE_COUNTED = 2,
    /* These four come with OWNPERF_INLINE_SPAN. The span's ID follows their fields, in 8 bytes. */
    OWNPERF_INLINE_SPAN_BEGIN = 4,
    OWNPERF_INLINE_HAND_OVER = 8,
    OWNPERF_INLINE_TAKE_OVER = 16,
    OWNPERF_INLINE_SPAN_END = 32,
    OWNPERF_INLINE_VALUE = 64
};

/* What the library keeps for one use of a macro. */
struct ownperf_inline_site {
    uint32_t on; /* 0 if off; else the recording's number, or UINT32_MAX if that is unknown */
    uint32_t number;
    const struct ownperf_inline_about *about; /* NULL unless it is loaded */
    struct ownperf_inline_site *previous, *next;
};

/* What the compiler knows about a site. */
struct ownperf_inline_about {
    struct ownperf_inline_site *site;
    const char *name, *file;
    const char *arguments; /* as they were typed; the fields follow the first */
    uint64_t types;        /* four bits a field, with the last one lowest */
    uint32_t line, flags;
};

OWNPERF_API void ownperf_inline_load(const struct ownperf_inline_about *const *begin,
                                     const struct ownperf_inline_about *const *end);
OWNPERF_API void ownperf_inline_unload(const struct ownperf_inline_about *const *begin,
                                       const struct ownperf_inline_about *const *end);

/* How a thread's ring begins. An event is a word (the site's number, 16 bits of size, 16 of tag),
 * the time, and the fields, with no padding. */
struct ownperf_inline_ring {
    uint64_t head;  /* low half: the next event's offset from here; high half: a count of events */
    uint32_t limit; /* the offset that no event may pass without asking the library */
    uint32_t busy;  /* a signal handler that finds this set must write elsewhere */
};

enum {
    OWNPERF_INLINE_HEADER = 16,
    OWNPERF_INLINE_END = 0x100 /* in a tag, whose low byte numbers a list of counters */
};

OWNPERF_API __thread struct ownperf_inline_ring *ownperf_inline_own_ring
    __attribute__((tls_model("initial-exec")));

/* Returns a ring that is busy and has the event's header at its head, or NULL if it is dropped. */
OWNPERF_API struct ownperf_inline_ring *ownperf_inline_reserve(struct ownperf_inline_site *site,
                                                               uint32_t size,
                                                               uint32_t tag) OWNPERF_BOUND_EARLY;
OWNPERF_API uint64_t ownperf_inline_now(void) OWNPERF_BOUND_EARLY;

struct ownperf_inline_event {
    struct ownperf_inline_ring *ring;
    uint64_t head, time;
    char *at; /* the next field */
};

OWNPERF_INLINE void ownperf_inline_header(char *at, const struct ownperf_inline_site *site,
                                          uint32_t size, uint32_t tag, uint64_t time)
{
    uint64_t word =
        __atomic_load_n(&site->number, __ATOMIC_RELAXED) | (size | tag << 16) * (UINT64_C(1) << 32);
    __builtin_memcpy(at, &word, 8);
    __builtin_memcpy(at + 8, &time, 8);
}

/* Begin an event of `size` bytes in all. False if it is dropped, and counted.
 * Signals: safe. Threads: each has its own ring. */
OWNPERF_INLINE bool ownperf_inline_begin(struct ownperf_inline_event *event,
                                         struct ownperf_inline_site *site, uint32_t size,
                                         uint32_t tag)
{
    struct ownperf_inline_ring *ring = ownperf_inline_own_ring;
    if (__builtin_expect(ring && !ring->busy, 1)) {
        ring->busy = 1;
        OWNPERF_BARRIER();
        uint64_t head = __atomic_load_n(&ring->head, __ATOMIC_RELAXED);
        event->head = head + size + (UINT64_C(1) << 32);
        if (__builtin_expect(
                (uint32_t)event->head <= __atomic_load_n(&ring->limit, __ATOMIC_RELAXED), 1)) {
            char *at = (char *)ring + (uint32_t)head;
            event->ring = ring;
            event->time = ownperf_inline_ticks();
            event->at = at + OWNPERF_INLINE_HEADER;
            ownperf_inline_header(at, site, size, tag, event->time);
            return true;
        }
        ring->busy = 0;
    }
    if (!(event->ring = ring = ownperf_inline_reserve(site, size, tag)))
        return false;
    uint64_t head = __atomic_load_n(&ring->head, __ATOMIC_RELAXED);
    event->head = head + size + (UINT64_C(1) << 32);
    event->at = (char *)ring + (uint32_t)head + OWNPERF_INLINE_HEADER;
    __builtin_memcpy(&event->time, event->at - 8, 8);
    return true;
}

/* Ordering: release; pairs with the acquire in chunks_hold(). */
OWNPERF_INLINE void ownperf_inline_commit(const struct ownperf_inline_event *event)
{
    __atomic_store_n(&event->ring->head, event->head, __ATOMIC_RELEASE);
    OWNPERF_BARRIER();
    event->ring->busy = 0;
}

/* A field's value. A number is in `bits`. A string or a blob is at `data` and has `bits` bytes, of
 * which the first `kept` are recorded. */
struct ownperf_inline_value {
    uint64_t bits;
    const void *data;
    uint32_t kept;
};

/* Looks at no more than `most` bytes. */
OWNPERF_API struct ownperf_inline_value ownperf_inline_text(const char *text,
                                                            size_t most) OWNPERF_BOUND_EARLY;

OWNPERF_INLINE struct ownperf_inline_value ownperf_inline_string(const volatile char *text)
{
    return ownperf_inline_text((const char *)(uintptr_t)text, SIZE_MAX);
}

OWNPERF_INLINE struct ownperf_inline_value ownperf_inline_unsigned(uint64_t number)
{
    struct ownperf_inline_value value = {number, NULL, 0};
    return value;
}

OWNPERF_INLINE struct ownperf_inline_value ownperf_inline_signed(int64_t number)
{
    return ownperf_inline_unsigned((uint64_t)number);
}

OWNPERF_INLINE struct ownperf_inline_value ownperf_inline_pointer(const volatile void *pointer)
{
    return ownperf_inline_unsigned((uintptr_t)pointer);
}

OWNPERF_INLINE struct ownperf_inline_value ownperf_inline_float(float number)
{
    uint32_t bits;
    __builtin_memcpy(&bits, &number, sizeof bits);
    return ownperf_inline_unsigned(bits);
}

OWNPERF_INLINE struct ownperf_inline_value ownperf_inline_double(double number)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &number, sizeof bits);
    return ownperf_inline_unsigned(bits);
}

OWNPERF_INLINE struct ownperf_inline_value ownperf_inline_bytes(struct ownperf_bytes bytes)
{
    size_t most = bytes.data ? OWNPERF_TRACE_BYTES_MAX : 0;
    struct ownperf_inline_value value = {bytes.size, bytes.data ? bytes.data : "",
                                         (uint32_t)(bytes.size < most ? bytes.size : most)};
    return value;
}

#define OWNPERF_INLINE_CUT "[cut]"

OWNPERF_INLINE uint32_t ownperf_inline_size(int type, struct ownperf_inline_value value)
{
    if (type == OWNPERF_INLINE_STRING)
        return value.kept + (value.kept < value.bits ? (uint32_t)sizeof OWNPERF_INLINE_CUT : 1);
    if (type == OWNPERF_INLINE_BLOB)
        return 8 + 2 + value.kept;
    return type <= OWNPERF_INLINE_U64 ? 1U << (type - 1) % 4 : type == OWNPERF_INLINE_FLOAT ? 4 : 8;
}

OWNPERF_INLINE void ownperf_inline_put(struct ownperf_inline_event *event, int type,
                                       struct ownperf_inline_value value)
{
    char *at = event->at;
    uint32_t size = ownperf_inline_size(type, value);
    event->at += size;
    if (type == OWNPERF_INLINE_STRING) {
        __builtin_memcpy(at, value.data, value.kept);
        at[value.kept] = '\0';
        if (value.kept < value.bits)
            __builtin_memcpy(at + value.kept, OWNPERF_INLINE_CUT, sizeof OWNPERF_INLINE_CUT);
    } else if (type == OWNPERF_INLINE_BLOB) {
        __builtin_memcpy(at, &value.bits, 8);
        __builtin_memcpy(at + 8, &value.kept, 2);
        __builtin_memcpy(at + 10, value.data, value.kept);
    } else {
        __builtin_memcpy(at, &value.bits, size);
    }
}

/* In an event, counters follow the fields: their flags as one byte, then `count` values. */
struct ownperf_inline_list {
    uint32_t tag, count;
};

OWNPERF_API struct ownperf_inline_list
ownperf_inline_find_list(struct ownperf_counters *counters) OWNPERF_BOUND_EARLY;

OWNPERF_INLINE struct ownperf_inline_list
ownperf_inline_list_of(struct ownperf_counters *counters, const struct ownperf_inline_site *site)
{
    const struct ownperf_inline_handle *handle =
        (const struct ownperf_inline_handle *)(const void *)counters;
    uint64_t known = handle ? __atomic_load_n(&handle->traced_as, __ATOMIC_ACQUIRE) : 0;
    if (OWNPERF_UNLIKELY(!(uint32_t)known ||
                         known >> 32 != __atomic_load_n(&site->on, __ATOMIC_RELAXED)))
        return ownperf_inline_find_list(counters);
    struct ownperf_inline_list list = {(uint32_t)known, (uint32_t)handle->count};
    return list;
}

/* Write the flags and the values at `at`, in an event that has begun in this ring. */
OWNPERF_API void ownperf_inline_write_totals(const struct ownperf_inline_ring *ring,
                                             struct ownperf_counters *counters, uint32_t count,
                                             char *at) OWNPERF_BOUND_EARLY;

/* A clock among the counters reuses the event's reading of the cycle counter. Where events are
 * timed by the system's clock instead, the ring's limit is 0, and the library does the reading. */
OWNPERF_INLINE void ownperf_inline_put_totals(const struct ownperf_inline_event *event,
                                              struct ownperf_counters *counters, uint32_t count)
{
    char *table = ownperf_inline_table;
    size_t done = 0;
    uint64_t value;
    *event->at = 0;
    if (__builtin_expect(table && __atomic_load_n(&event->ring->limit, __ATOMIC_RELAXED), 1))
        for (; done < count && ownperf_inline_read(counters, table, done, &event->time, &value);
             done++)
            __builtin_memcpy(event->at + 1 + 8 * done, &value, 8);
    if (OWNPERF_UNLIKELY(!done || done < count))
        ownperf_inline_write_totals(event->ring, counters, count, event->at);
}

/* Where a span's counters stood. */
struct ownperf_inline_counts {
    uint32_t tag, flags, count, gaps;
    uint64_t values[OWNPERF_EVENTS_MAX];
};

OWNPERF_API void ownperf_inline_count(struct ownperf_counters *counters,
                                      struct ownperf_inline_counts *counts) OWNPERF_BOUND_EARLY;

struct ownperf_inline_span {
    struct ownperf_inline_site *site; /* NULL if it was off at the beginning */
    uint64_t time;
};

/* The end holds the time of the beginning, so it is whole even if that event was lost. */
OWNPERF_INLINE void ownperf_inline_span_end(const struct ownperf_inline_span *span)
{
    struct ownperf_inline_event event;
    if (OWNPERF_UNLIKELY(span->site) &&
        ownperf_inline_begin(&event, span->site, OWNPERF_INLINE_HEADER + 8, OWNPERF_INLINE_END)) {
        __builtin_memcpy(event.at, &span->time, 8);
        ownperf_inline_commit(&event);
    }
}

/* One number for a span's name and ID. The name's part is worked out by the compiler. */
OWNPERF_INLINE uint64_t ownperf_inline_span_key(const char *name, size_t size, uint64_t id)
{
    uint64_t hash = 0;
    for (size_t done = 0; done < size; done += 8) {
        uint64_t word = 0;
        __builtin_memcpy(&word, name + done, size - done < 8 ? size - done : 8);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash + id;
}

/* The thread starts or stops working for the span that has this key. The labels may be NULL.
 * `event_time` is that of the event which has just said so, or 0 if none was written. */
OWNPERF_API void ownperf_inline_take_labels(uint64_t key, const struct ownperf_labels *given,
                                            uint64_t event_time) OWNPERF_BOUND_EARLY;
OWNPERF_API void ownperf_inline_give_labels(uint64_t key, struct ownperf_labels *copy,
                                            uint64_t event_time) OWNPERF_BOUND_EARLY;

struct ownperf_inline_counted_span {
    struct ownperf_inline_span span;
    struct ownperf_counters *counters;
    struct ownperf_inline_counts counts;
};

OWNPERF_API void
ownperf_inline_finish(const struct ownperf_inline_counted_span *span) OWNPERF_BOUND_EARLY;

OWNPERF_INLINE void ownperf_inline_counted_span_end(const struct ownperf_inline_counted_span *span)
{
    if (OWNPERF_UNLIKELY(span->span.site))
        ownperf_inline_finish(span);
}

#endif
