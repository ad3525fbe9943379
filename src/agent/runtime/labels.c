/* Threads' labels. Only the thread itself writes to its slot.
 *
 * While a thread is profiled, its last 4,096 changes are kept, in up to 192 KiB. A sample that is
 * read later than that has no labels, and is counted. There is room for 49,000 threads. A thread in
 * another PID namespace shows the perf engine its ID there by mapping the file for a moment, at its
 * first label or requested sample. Failing that the ID comes from /proc, if the thread still lives.
 */
#include <ownperf/trace.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "agent/runtime/runtime.h"
#include "agent/signal_safety.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"

enum {
    SLOT_RECORD_BYTES = 32,
    DISPLACED_MAX = 64,
    SHORT_TEXT_BYTES = 32,
    RATE_SHIFT = 32,
    PAIRING_NS_MAX = 200, /* two readings of the clock that are further apart were interrupted */
};

#define CONVERSION_NS_MAX (10 * NS_PER_MS)

/* A change of labels needs the time. A traced hand-over has just read the cycle counter, and
 * converting its "ticks" costs far less than reading the clock as well. The conversion extends the
 * line through two readings of both, for a little way past the later one. */
struct tick_conversion {
    uint64_t first_tick, first_time;
    uint64_t tick, time; /* the latest reading */
    uint64_t rate;       /* nanoseconds a tick, shifted left by RATE_SHIFT */
    uint64_t valid_ticks;
};

/* A span that a thread has taken over, and where its labels came from. That is only compared. */
struct held_span {
    uint64_t key;
    const struct ownperf_labels *source;
};

/* A thread's private copy of its labels. When the thread ends, this keeps the slot for the next. */
struct thread_labels {
    LIST_ENTRY(thread_labels) link;
    struct label_slot *slot; /* NULL: in neither list */
    uint32_t number;
    union {
        struct slot_record claim;
        char padded[SLOT_RECORD_BYTES];
    };
    struct tick_conversion conversion;
    size_t length;
    char text[OWNPERF_LABEL_BYTES_MAX];
    struct ownperf_labels set_aside; /* its own, while it has those of a span */
    /* The spans that it still holds, but whose labels a later take-over has replaced. */
    struct held_span displaced[DISPLACED_MAX];
    size_t displaced_count;
};

static LIST_HEAD(labels_list, thread_labels) in_use, spare;
static uint32_t slot_count;
static pthread_key_t exit_key;
static bool has_exit_key;
static HANDLER_TLS struct thread_labels *self;

/* The span whose labels the thread has in place of its own. */
static HANDLER_TLS struct {
    struct held_span span;
    bool is_set;
} borrowed_from;

/* False for a line that began before the machine slept, or under a recording whose events had
 * another clock. The further a line is extended, the more it may miss by. */
static bool line_fits(const struct tick_conversion *c, uint64_t tick, uint64_t time)
{
    if (!c->first_time || tick <= c->tick)
        return false;
    if (!c->rate)
        return true;
    uint64_t foretold = c->time + ((unsigned __int128)(tick - c->tick) * c->rate >> RATE_SHIFT);
    uint64_t lengths = (time - c->first_time) / (c->time - c->first_time) + 1;
    return MAX(foretold, time) - MIN(foretold, time) <= lengths * 2 * PAIRING_NS_MAX;
}

/* Returns the present time. */
static __attribute__((noinline)) uint64_t renew_conversion(struct tick_conversion *c)
{
    uint64_t before = clock_now();
    uint64_t tick = ownperf_inline_now();
    uint64_t now = clock_now();
    if (now - before > PAIRING_NS_MAX)
        return now;
    if (!line_fits(c, tick, now)) {
        *c = (struct tick_conversion){tick, now, tick, now};
        return now;
    }

    uint64_t ticks = tick - c->first_tick, elapsed = now - c->first_time;
    c->tick = tick;
    c->time = now;
    c->rate = ((unsigned __int128)elapsed << RATE_SHIFT) / ticks;
    /* So the rate's error adds at most a quarter of a reading's own. */
    c->valid_ticks = ticks / MAX(4, elapsed / CONVERSION_NS_MAX + 1);
    return now;
}

/* `event_time` is that of an event which the thread has just traced, or 0. */
static inline uint64_t time_of_change(struct tick_conversion *c, uint64_t event_time)
{
    if (__builtin_expect(!event_time, 0))
        return clock_now();
    uint64_t ticks = event_time - c->tick;
    if (__builtin_expect(ticks >= c->valid_ticks, 0))
        return renew_conversion(c);
    return c->time + (ticks * c->rate >> RATE_SHIFT);
}

/* Apart, since inline the compiler makes it a `rep movs`, which is slow to start. */
static __attribute__((noinline)) void copy_long_text(char *to, const char *from, size_t length)
{
    memcpy(to, from, length);
}

/* Most labels are short, and a call would take longer over them than copying a little too much.
 * Both places must have room for OWNPERF_LABEL_BYTES_MAX. */
static inline void copy_text(char *to, const char *from, size_t length)
{
    if (__builtin_expect(length <= SHORT_TEXT_BYTES, 1))
        memcpy(to, from, SHORT_TEXT_BYTES);
    else
        copy_long_text(to, from, length);
}

/* Ordering: the releases pair with the acquires in the collector's runtime_reader_labels(). */
static inline void move_present_to_past(struct label_slot *slot, uint64_t time)
{
    uint64_t count = atomic_load_explicit(&slot->past_count, memory_order_relaxed);
    uint32_t position = atomic_load_explicit(&slot->past_bytes, memory_order_relaxed);
    uint32_t length = slot->length <= sizeof slot->present ? slot->length : 0;
    copy_text(slot->past_text + position % PAST_LABEL_BYTES, slot->present, length);
    slot->past[count % PAST_LABELS] = (struct past_labels){time, position, length};
    atomic_store_explicit(&slot->past_bytes, position + length, memory_order_release);
    atomic_store_explicit(&slot->past_count, count + 1, memory_order_release);
}

static inline __attribute__((always_inline)) void publish_at(struct thread_labels *thread,
                                                             uint64_t event_time)
{
    struct label_slot *slot = thread->slot;
    if (atomic_load_explicit(&runtime_file->readers, memory_order_relaxed))
        move_present_to_past(slot, time_of_change(&thread->conversion, event_time));
    uint32_t sequence = atomic_load_explicit(&slot->sequence, memory_order_relaxed);
    atomic_store_explicit(&slot->sequence, sequence + 1, memory_order_release);
    atomic_thread_fence(memory_order_release);
    copy_text(slot->present, thread->text, slot->length = thread->length);
    atomic_store_explicit(&slot->sequence, sequence + 2, memory_order_release);
}

static void publish(struct thread_labels *thread)
{
    publish_at(thread, 0);
}

static void at_thread_exit(void *argument)
{
    struct thread_labels *thread = argument;
    self = NULL;
    if (!thread->slot) {
        free(thread);
        return;
    }
    thread->length = 0;
    publish(thread);

    RUNTIME_LOCKED();
    LIST_REMOVE(thread, link);
    LIST_INSERT_HEAD(&spare, thread, link);
    thread->claim.header.time = clock_now();
    thread->claim.slot = 0;
    journal_add(&thread->claim.header, -SLOT_RECORD_BYTES);
}

static int take_slot(struct thread_labels *thread)
{
    struct thread_labels *ended = LIST_FIRST(&spare);
    if (ended) {
        thread->slot = ended->slot;
        thread->number = ended->number;
        LIST_REMOVE(ended, link);
        free(ended);
        return 0;
    }
    uint64_t offset = SLOTS_OFFSET + (uint64_t)slot_count * SLOT_BYTES;
    if (offset + SLOT_BYTES > runtime_file->journals_offset)
        return fail(ENOSPC, "no more than %u threads can have labels at once", slot_count);
    if (!(thread->slot = runtime_file_map(offset, SLOT_BYTES)))
        return fail_errno("cannot map the memory that shares labels with a profiler");
    thread->number = ++slot_count;
    return 0;
}

/* Needs the lock. */
static int claim(struct thread_labels *thread)
{
    int err = runtime_file_open();
    if (err)
        return err;
    err = take_slot(thread);
    if (err)
        return err;
    LIST_INSERT_HEAD(&in_use, thread, link);
    runtime_mark_thread();
    thread->claim = (struct slot_record){
        {SLOT_RECORD_BYTES, JOURNAL_SLOT, clock_now()}, gettid(), thread->number};
    return journal_add(&thread->claim.header, SLOT_RECORD_BYTES);
}

static int begin_labels(void)
{
    RUNTIME_LOCKED();
    if (!has_exit_key && !(has_exit_key = pthread_key_create(&exit_key, at_thread_exit) == 0))
        return fail(EAGAIN, "cannot keep labels: the process has used up its thread-specific keys");
    if (!self) {
        scoped_free struct thread_labels *thread = calloc(1, sizeof *thread);
        if (!thread || pthread_setspecific(exit_key, thread))
            return fail_memory();
        self = take_ptr(thread);
    }
    return claim(self);
}

/* 0 if it is no key. */
static size_t key_length(const char *key)
{
    size_t length = 0;
    for (unsigned char c; (c = key[length]); length++)
        if (c <= ' ' || c == '=' || c == ',' || c == 0x7f || length == OWNPERF_LABEL_BYTES_MAX)
            return 0;
    return length;
}

/* Where the key's label is or belongs. *size is that label's, or 0. */
static char *locate(struct thread_labels *thread, const char *key, size_t *size)
{
    char *at = thread->text, *end = at + thread->length;
    for (; at < end; at += *size) {
        size_t same = 0;
        while (at[same] == key[same])
            same++;
        int order = (at[same] == '=' ? 0 : (unsigned char)at[same]) - (unsigned char)key[same];
        if (order > 0)
            break;
        *size = (char *)rawmemchr(at + same, '\n') + 1 - at;
        if (order == 0)
            return at;
    }
    *size = 0;
    return at;
}

/* False if the label does not fit, and was removed. */
static bool edit(struct thread_labels *thread, const char *key, size_t key_bytes, const char *value)
{
    size_t old, value_bytes = strnlen(value, OWNPERF_LABEL_BYTES_MAX);
    char *at = locate(thread, key, &old);
    size_t wanted = value_bytes ? key_bytes + value_bytes + 2 : 0;
    size_t size = thread->length - old + wanted <= sizeof thread->text ? wanted : 0;
    if (size != old)
        memmove(at + size, at + old, thread->text + thread->length - (at + old));
    thread->length += size - old;
    if (size) {
        if (!old)
            *(char *)mempcpy(at, key, key_bytes) = '=';
        char *end = mempcpy(at += key_bytes + 1, value, value_bytes);
        while ((at = memchr(at, '\n', end - at)))
            *at = ' ';
        *end = '\n';
    }
    return size == wanted;
}

int ownperf_label_set(const char *key, const char *value)
{
    size_t key_bytes = key ? key_length(key) : 0;
    if (!key_bytes)
        return fail(
            EINVAL,
            "\"%.80s\" cannot be a label's key, which must be short but not empty, and have "
            "no spaces, commas, '=' or control characters",
            key ?: "");
    int err = self && self->slot ? 0 : begin_labels();
    struct thread_labels *thread = self;
    if (!thread || !thread->slot)
        return err;

    bool fits = edit(thread, key, key_bytes, value ?: "");
    publish(thread);
    return fits ? err
                : fail(E2BIG, "with \"%.80s\" the thread's labels would take more than %d bytes",
                       key, OWNPERF_LABEL_BYTES_MAX);
}

void ownperf_label_clear(void)
{
    struct thread_labels *thread = self;
    if (!thread || !thread->length)
        return;
    thread->length = 0;
    if (thread->slot)
        publish(thread);
}

static void copy_out(const struct thread_labels *thread, struct ownperf_labels *labels)
{
    labels->length = thread->length;
    copy_text(labels->text, thread->text, thread->length);
}

/* A struct that no hand-over has filled counts as empty. */
static size_t usable_size(const struct ownperf_labels *labels)
{
    size_t size = labels->length;
    return size - 1 < sizeof labels->text && labels->text[size - 1] == '\n' ? size : 0;
}

static inline __attribute__((always_inline)) void
replace(struct thread_labels *thread, const struct ownperf_labels *labels, uint64_t event_time)
{
    size_t size = usable_size(labels);
    if (size == thread->length && (!size || !memcmp(thread->text, labels->text, size)))
        return;
    copy_text(thread->text, labels->text, thread->length = size);
    if (thread->slot)
        publish_at(thread, event_time);
}

static bool has_labels(const struct thread_labels *thread)
{
    return thread && (thread->length || thread->set_aside.length);
}

/* This and the next are apart, so that a thread with no labels does not pay for their frames. */
static __attribute__((noinline)) void borrow(const struct ownperf_labels *labels, bool is_first,
                                             uint64_t event_time)
{
    if (!(self && self->slot) && usable_size(labels)) {
        /* There is nobody to tell of a failure, and the caller's errno is not ours to change. */
        int saved_errno = errno;
        begin_labels();
        errno = saved_errno;
        event_time = 0; /* that took long */
    }
    struct thread_labels *thread = self;
    if (!thread)
        return;
    if (is_first)
        copy_out(thread, &thread->set_aside);
    replace(thread, labels, event_time);
}

static __attribute__((noinline)) void give(struct thread_labels *thread,
                                           struct ownperf_labels *copy, bool were_borrowed,
                                           uint64_t event_time)
{
    if (copy)
        copy_out(thread, copy);
    if (were_borrowed) {
        replace(thread, &thread->set_aside, event_time);
        thread->set_aside.length = 0;
    }
}

static __attribute__((noinline)) void displace(struct thread_labels *thread, struct held_span span)
{
    if (thread->displaced_count == DISPLACED_MAX)
        memmove(thread->displaced, thread->displaced + 1, --thread->displaced_count * sizeof span);
    thread->displaced[thread->displaced_count++] = span;
}

/* Returns whether the span was displaced. The thread's labels are then not the span's, so it keeps
 * those that it came with, or gets none if the caller has passed another struct. */
static __attribute__((noinline)) bool give_displaced(struct thread_labels *thread, uint64_t key,
                                                     struct ownperf_labels *copy)
{
    for (size_t i = thread->displaced_count; i--;) {
        if (thread->displaced[i].key != key)
            continue;
        if (copy && copy != thread->displaced[i].source)
            copy->length = 0;
        thread->displaced[i] = thread->displaced[--thread->displaced_count];
        return true;
    }
    return false;
}

void ownperf_inline_take_labels(uint64_t key, const struct ownperf_labels *given,
                                uint64_t event_time)
{
    if (!given)
        return;
    bool is_first = !borrowed_from.is_set;
    if (given->length || has_labels(self))
        borrow(given, is_first, event_time);
    if (!is_first && self && borrowed_from.span.key != key)
        displace(self, borrowed_from.span);
    borrowed_from.span = (struct held_span){key, given};
    borrowed_from.is_set = true;
}

void ownperf_inline_give_labels(uint64_t key, struct ownperf_labels *copy, uint64_t event_time)
{
    bool were_borrowed = borrowed_from.is_set && borrowed_from.span.key == key;
    if (were_borrowed)
        borrowed_from.is_set = false;
    else if (self && self->displaced_count && give_displaced(self, key, copy))
        return;
    if (copy)
        copy->length = 0;
    if (has_labels(self))
        give(self, copy, were_borrowed, event_time);
}

void labels_snapshot(void)
{
    const struct thread_labels *thread;
    LIST_FOREACH (thread, &in_use, link)
        journal_keep(thread->padded, sizeof thread->padded, NULL);
}

/* Returns how many there were. */
static int64_t forget(struct labels_list *list)
{
    int64_t count = 0;
    for (struct thread_labels *thread = LIST_FIRST(list), *next; thread; thread = next, count++) {
        next = LIST_NEXT(thread, link);
        munmap(take_ptr(thread->slot), SLOT_BYTES);
        if (thread != self)
            free(thread);
    }
    LIST_INIT(list);
    return count;
}

int64_t labels_forget_in_child(void)
{
    slot_count = 0;
    forget(&spare);
    return -SLOT_RECORD_BYTES * forget(&in_use);
}

void labels_resume_in_child(void)
{
    if (self && !self->slot && self->length && claim(self) == 0)
        publish(self);
}
