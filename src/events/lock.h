/* What the events of locks mean.
 *
 * Each wait for a lock is in a recording twice over: as a sample of `lock-wait` with the waiter's
 * stack, and as samples of `lock-blame` that share the same time among the lock's holders. Both
 * carry the lock's name as a label. An EVENT_LOCK_WAIT ties waiter and holder together. */
#pragma once

#include "agent/preload/locks/kinds.h"

#define LOCK_WAIT_MEASURE "lock-wait"
#define LOCK_BLAME_MEASURE "lock-blame"
#define LOCK_LABEL "lock"

/* The stack that is blamed when no release of the lock was seen. */
#define UNKNOWN_HOLDER_NAME "[unknown holder]"
