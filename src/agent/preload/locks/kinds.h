/* The kinds of lock, which the library and recordings share. */
#pragma once

/* The values are stored in recordings. */
enum lock_kind {
    LOCK_MUTEX = 0,
    LOCK_RWLOCK = 1,
    LOCK_SEMAPHORE = 2,
    /* A semaphore that is posted by a thread which did not take it. Waiting for one is waiting for
     * work, so it has no samples. Its "holder" is the thread that posted. */
    LOCK_SIGNAL = 3,
    LOCK_KINDS
};
