/* Deciding which waits and releases to record, and sending them. Nothing here takes a lock or
 * allocates.
 *
 * If one call waits for more than 16 locks in a tenth of a second, its time is divided among them
 * by sampling. A thread that still runs at the end has not reported its last 10 to 20 ms of sums.
 * While a wait is recorded, so are up to 4,000 releases a second of its lock, and beyond that they
 * are sampled by time. An untimed wait of 10 ms or more for a mutex or a read-write lock is always
 * recorded. */
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "agent/preload/locks/locks.h"

/* A process records one wait in each WAIT_GAP, and a lock one release in each RELEASE_GAP. Either
 * may save up for a burst. */
#define WAIT_GAP (NS_PER_MS / 2)
#define WAIT_BURST (128 * WAIT_GAP)
#define RELEASE_GAP (NS_PER_MS / 4)
#define RELEASE_BURST (64 * RELEASE_GAP)
/* Whatever that limit says, a place has a wait recorded and its sums sent this often. */
#define RECORD_INTERVAL (100 * NS_PER_MS)
#define SUMS_INTERVAL (10 * NS_PER_MS)

/* The state of a watch is the number of waiters, a flag, and a tag from the lock's address. The tag
 * is 0 if they wait for different locks. */
#define WAITERS_MASK ((UINT64_C(1) << 23) - 1)
#define RELEASE_OWED (UINT64_C(1) << 23) /* the next one is recorded, whatever the limit */
#define TAG_SHIFT 24

struct place {
    const void *lock;
    uintptr_t return_address, stack_pointer;
    uint64_t recorded_at, sent_at;
    uint64_t count, total, longest; /* not sent yet */
};

static HANDLER_TLS struct {
    bool is_sending; /* the host uses locks too */
    bool has_destructor;
    struct watch *watch; /* of the open wait, which cancellation or longjmp() may leave behind */
    struct place places[LOCK_PLACES];
} self;

static struct shared_watches unshared_watches;
static _Atomic uint64_t next_wait_due;
static pthread_key_t exit_key;
static bool has_exit_key;

const struct extension_host *locks_host;
struct watch private_watches[1 << WATCH_BITS];
struct shared_watches *shared_watches = &unshared_watches;

static bool may_send(void)
{
    return locks_host && !self.is_sending && !*locks_host->stopped;
}

static bool send_message(struct message message, const struct call_site *site)
{
    if (!may_send())
        return false;
    message.extension = EXTENSION_LOCKS;
    self.is_sending = true;
    bool is_sent = locks_host->send(&message, site, false);
    self.is_sending = false;
    return is_sent;
}

#define SEND(site, message_kind, ...) \
    send_message((struct message){.kind = (message_kind), .values = {__VA_ARGS__}}, site)

/* A token bucket, kept as the time at which it will be full. Threads that race may get one more. */
static bool take_token(_Atomic uint64_t *due, uint64_t now, uint64_t gap, uint64_t burst)
{
    uint64_t full_at = atomic_load_explicit(due, memory_order_relaxed);
    if (full_at > now + burst)
        return false;
    atomic_store_explicit(due, MAX(full_at, now) + gap, memory_order_relaxed);
    return true;
}

/* Watches */

static struct watch *watch_of(const void *lock, unsigned flags)
{
    struct watch *table = flags & LOCK_IS_SHARED ? shared_watches->at : private_watches;
    return &table[lock_hash(lock, WATCH_BITS)];
}

static uint64_t tag_of(const void *lock)
{
    return (uintptr_t)lock >> 3 << TAG_SHIFT >> TAG_SHIFT;
}

static void stop_watching(bool is_still_held)
{
    struct watch *watch = take_ptr(self.watch);
    if (!watch)
        return;
    uint64_t state = watch->state, next;
    do {
        next = state - 1;
        /* A wait that gave up is blamed on the next release. */
        if (is_still_held)
            next |= RELEASE_OWED;
        else if (!(next & WAITERS_MASK))
            next = 0;
    } while (!atomic_compare_exchange_weak(&watch->state, &state, next));
}

static void start_watching(const void *lock, unsigned flags)
{
    stop_watching(false);
    if (flags & LOCK_IS_SHARED && !shared_watches->is_used)
        shared_watches->is_used = true;
    struct watch *watch = watch_of(lock, flags);
    uint64_t state = watch->state, next;
    do {
        uint64_t tag = !state || state >> TAG_SHIFT == tag_of(lock) ? tag_of(lock) : 0;
        next = tag << TAG_SHIFT | RELEASE_OWED | ((state & WAITERS_MASK) + 1);
    } while (!atomic_compare_exchange_weak(&watch->state, &state, next));
    self.watch = watch;
}

bool locks_note_release(const void *lock, unsigned flags)
{
    struct watch *watch = watch_of(lock, flags);
    uint64_t state = watch->state, tag = state >> TAG_SHIFT;
    if (!state || (tag && tag != tag_of(lock)) || !may_send())
        return false;
    if (state & RELEASE_OWED)
        atomic_compare_exchange_strong(&watch->state, &state,
                                       state & WAITERS_MASK ? state & ~RELEASE_OWED : 0);
    else if (!take_token(&watch->due, clock_now(), RELEASE_GAP, RELEASE_BURST))
        return false;
    return SEND(NULL, LOCK_RELEASE, (uintptr_t)lock, flags);
}

void locks_send_release_stack(const void *lock, const struct call_site *site,
                              struct call_site taken)
{
    SEND(site, LOCK_RELEASE_STACK, (uintptr_t)lock, taken.return_address, taken.stack_pointer,
         taken.frame_pointer);
}

/* Places */

static void send_sums(struct place *place, uint64_t now)
{
    if (place->count)
        SEND(NULL, LOCK_SUMS, place - self.places, place->count, place->total, place->longest);
    place->count = place->total = place->longest = 0;
    place->sent_at = now;
}

static void on_thread_exit(void *unused)
{
    (void)unused;
    self.has_destructor = false;
    stop_watching(false);
    for (struct place *place = self.places; place < self.places + LOCK_PLACES; place++)
        send_sums(place, 0);
}

__attribute__((destructor)) static void on_process_exit(void)
{
    on_thread_exit(NULL);
}

/* When a call waits for more locks than there are places, some of them share one. */
static struct place *find_place(const struct contended_call *call, uint64_t now)
{
    struct place *oldest = self.places, *same_call = NULL;
    for (struct place *place = self.places; place < self.places + LOCK_PLACES; place++) {
        if (place->return_address == call->site.return_address &&
            place->stack_pointer == call->site.stack_pointer) {
            if (place->lock == call->lock)
                return place;
            same_call = place;
        }
        if (place->recorded_at < oldest->recorded_at)
            oldest = place;
    }
    if (same_call && now - oldest->recorded_at < RECORD_INTERVAL)
        return same_call;

    if (has_exit_key && !self.has_destructor) {
        self.has_destructor = true;
        pthread_setspecific(exit_key, &self);
    }
    send_sums(oldest, now);
    *oldest = (struct place){call->lock, call->site.return_address, call->site.stack_pointer};
    return oldest;
}

/* Waits */

static enum wait_outcome outcome_of(int result)
{
    if (result == 0 || result == EOWNERDEAD)
        return WAIT_ACQUIRED;
    return result == ETIMEDOUT || result == EINTR ? WAIT_GAVE_UP : WAIT_VOID;
}

static void add_to_sums(struct place *place, uint64_t start, int result)
{
    if (outcome_of(result) == WAIT_VOID)
        return;
    uint64_t duration = clock_now() - start;
    place->count++;
    place->total += duration;
    place->longest = MAX(place->longest, duration);
}

/* The call has waited from `start` until `now` already. */
static int wait_recorded(const struct contended_call *call, struct place *place, uint64_t start,
                         uint64_t now)
{
    uintptr_t lock = (uintptr_t)call->lock;
    start_watching(call->lock, call->flags);
    send_sums(place, now);
    bool is_sent = SEND(&call->site, LOCK_WAIT_BEGINS, lock,
                        call->flags | (place - self.places) << LOCK_PLACE_SHIFT, now - start,
                        origins_find(call->lock), call->owner);
    if (is_sent) {
        place->lock = call->lock;
        place->recorded_at = now;
    }

    int result = call->block(call);
    enum wait_outcome outcome = outcome_of(result);
    if (is_sent)
        SEND(NULL, LOCK_WAIT_ENDS, lock, outcome);
    else if (place->recorded_at)
        add_to_sums(place, start, result);
    stop_watching(outcome == WAIT_GAVE_UP);
    return result;
}

/* Only counts the wait, unless it turns out to be long. */
static int wait_counted(const struct contended_call *call, struct place *place, uint64_t start)
{
    if (start - place->sent_at >= SUMS_INTERVAL)
        send_sums(place, start);
    int result;
    if (call->block_until) {
        /* The coarse clock is cheaper, and being behind it only makes the deadline earlier. */
        struct timespec deadline =
            clock_timespec(clock_read(CLOCK_REALTIME_COARSE) + LOCK_LONG_WAIT);
        result = call->block_until(call->lock, &deadline);
        if (result == ETIMEDOUT)
            return wait_recorded(call, place, start, clock_now());
    } else {
        result = call->block(call);
    }
    add_to_sums(place, start, result);
    return result;
}

int locks_wait(const struct contended_call *call)
{
    if (!may_send())
        return call->block(call);
    uint64_t now = clock_now();
    struct place *place = find_place(call, now);
    if (now - place->recorded_at >= RECORD_INTERVAL ||
        take_token(&next_wait_due, now, WAIT_GAP, WAIT_BURST))
        return wait_recorded(call, place, now, now);
    return wait_counted(call, place, now);
}

static void set_up(void)
{
    void *memory = mmap(NULL, sizeof *shared_watches, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED)
        shared_watches = memory;
    /* glibc has room for the first 32 keys in each thread, and allocates for later ones. */
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0 && exit_key < 32;
}

/* The waits that it inherits are its parent's. Most watches are on pages that it need not copy. */
static void restart_in_child(void)
{
    memset(&self, 0, sizeof self);
    locks_owner_id = 0;
    next_wait_due = 0;
    for (size_t i = 0; i < COUNT_OF(private_watches); i++)
        if (private_watches[i].state)
            private_watches[i].state = 0;
}

void ownperf_private_locks_start(const struct extension_host *host)
{
    static bool has_started;
    KEEP_ERRNO;
    locks_find_originals();
    if (has_started)
        restart_in_child();
    else if (host)
        set_up();
    has_started = true;
    locks_host = host;
    SEND(NULL, LOCK_HELLO, 0);
}
