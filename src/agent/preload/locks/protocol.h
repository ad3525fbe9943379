/* The messages that libownperf-locks.so sends to the source of locks.
 *
 * A wait is "recorded" if it has messages of its own. When waits come too fast for that, a thread
 * only counts and times them, and sends their sums. It keeps a sum for each "place" at which it
 * waits, which is a call together with a lock. A place's first wait is always recorded, and its
 * sums go to the stack of the latest that was. */
#pragma once

#include "agent/channel/extension.h"
#include "agent/preload/locks/kinds.h"
#include "os/clock.h"

enum lock_message {
    LOCK_HELLO, /* the library is in this program */
    /* With the waiter's stack, before it blocks. Values: the lock, its flags, how long the thread
     * has waited already, the return address of the call that initialized the lock or 0, and the
     * owner's thread ID or 0. */
    LOCK_WAIT_BEGINS,
    LOCK_WAIT_ENDS, /* the lock, and an enum wait_outcome */
    /* Just before a lock is released for which a recorded wait is open: the lock, its flags. */
    LOCK_RELEASE,
    /* With the holder's stack, once the lock is free. Values: the lock, and the three of the struct
     * call_site that took it, or zeroes. */
    LOCK_RELEASE_STACK,
    LOCK_SUMS, /* the place, and the count, total and longest of its waits that were not recorded */
};

/* A lock's flags are its enum lock_kind and these. */
enum {
    LOCK_KIND_MASK = 0xf,
    LOCK_IS_SHARED = 0x10, /* between processes */
    LOCK_PLACE_SHIFT = 8,  /* the number of the place, in LOCK_WAIT_BEGINS */
    LOCK_PLACES = 16,
};

enum wait_outcome {
    WAIT_ACQUIRED,
    WAIT_GAVE_UP, /* by a timeout, a signal or the thread's end: the lock is still held */
    WAIT_VOID,    /* the call was refused, or its end is not known */
};

/* An untimed wait for a mutex or a read-write lock is always recorded if it lasts so long. */
#define LOCK_LONG_WAIT (10 * NS_PER_MS)
