/* libownperf-locks.so, the extension that `record --locks` preloads, and the calls between its
 * files. protocol.h says what it sends.
 *
 * Taking a lock first tries it, so that a free one costs little. A thread that has to wait sends
 * its stack before it blocks, and "watches" the lock. Whoever releases a watched lock sends its own
 * stack afterwards. So stacks are copied while the lock is not held. */
#pragma once

#include <stdatomic.h>

#include "agent/preload/locks/protocol.h"
#include "agent/signal_safety.h"

#pragma GCC visibility push(hidden)

/* NULL while nothing is recorded. */
extern const struct extension_host *locks_host;

/* Look up glibc's functions, unless that has been done. The first call comes while the program has
 * one thread: it is a constructor, unless a lock is used even earlier. */
void locks_find_originals(void);

/* What glibc writes into a mutex as its owner when the calling thread takes it, or 0 if that is not
 * known yet. */
extern HANDLER_TLS int locks_owner_id;

static inline size_t lock_hash(const void *lock, unsigned bits)
{
    return (uintptr_t)lock * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
}

/* Watches */

enum {
    WATCH_BITS = 10
};

/* Locks share these by the hashes of their addresses. */
struct watch {
    _Atomic uint64_t state; /* 0: nobody watches */
    _Atomic uint64_t due;   /* for the limit on the rate of recorded releases */
};

/* For process-shared locks. A forked child shares it with its parent. */
struct shared_watches {
    _Atomic uint32_t is_used;
    struct watch at[1 << WATCH_BITS];
};

extern struct watch private_watches[1 << WATCH_BITS];
extern struct shared_watches *shared_watches;

/* All that an unwatched release costs. */
static inline bool lock_may_be_watched(const void *lock)
{
    const struct watch *watch = &private_watches[lock_hash(lock, WATCH_BITS)];
    return atomic_load_explicit(&watch->state, memory_order_relaxed) |
           atomic_load_explicit(&shared_watches->is_used, memory_order_relaxed);
}

/* Waiting */

/* A call that has found its lock taken. */
struct contended_call {
    void *lock;
    unsigned flags;
    uint32_t owner; /* its thread ID, or 0 */
    struct call_site site;
    /* Block as the program asked. Returns 0 or an errno value. */
    int (*block)(const struct contended_call *call);
    /* Block until this time of CLOCK_REALTIME. NULL if that could change the call's result. */
    int (*block_until)(void *lock, const struct timespec *deadline);
    /* The program's own, for `block`. */
    clockid_t clock;
    const struct timespec *deadline;
};

/* Wait for the lock, and return what `block` does. */
int locks_wait(const struct contended_call *call);

/* Releasing. Signals: safe, as sem_post() must be. */

/* Call before releasing. If it returns true, call the second once the lock is free. */
bool locks_note_release(const void *lock, unsigned flags);
/* `taken` is the call that took the lock, or zeroes. */
void locks_send_release_stack(const void *lock, const struct call_site *site,
                              struct call_site taken);

/* origins.c: where each lock was initialized. When the table is crowded, later ones are left out.
 */

void origins_add(const void *lock, uintptr_t return_address);
void origins_remove(const void *lock);
uintptr_t origins_find(const void *lock); /* 0 if unknown */

#pragma GCC visibility pop
