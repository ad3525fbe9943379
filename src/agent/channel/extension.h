/* Extensions: libraries that intercept more of libc than the preloaded library does, and so are
 * loaded only when a recording asks for them.
 *
 * An extension has no channel of its own. Its "host" calls its start function, and gives it a way
 * to send "messages": a few numbers and, if it likes, the calling thread's stack. The host is the
 * preloaded library, which also sees the extension through fork and exec. In the collector, the
 * messages reach a source: see sources/extensions.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum extension {
    EXTENSION_HEAP,
    EXTENSION_LOCKS,
    EXTENSIONS
};

/* Its file, which lies beside the preloaded library. */
static inline const char *extension_file(enum extension extension)
{
    return extension == EXTENSION_HEAP ? "libownperf-heap.so" : "libownperf-locks.so";
}

enum {
    MESSAGE_KINDS = 6,
    MESSAGE_VALUES = 5,
    RINGS_FULL = 256,
};

struct message {
    uint8_t extension;
    uint8_t kind; /* the extension's own, below MESSAGE_KINDS */
    uint64_t values[MESSAGE_VALUES];
};

/* The registers with which a function was called. A stack that is unwound from them begins at the
 * caller, and so has none of our frames. */
struct call_site {
    uintptr_t return_address, stack_pointer, frame_pointer;
};

/* That of the function in which it stands. It gives the function a frame, so put it in a slow path
 * that the interposer reaches by a tail call. */
#define CALL_SITE()                                                                               \
    ((struct call_site){(uintptr_t)__builtin_return_address(0), (uintptr_t)__builtin_dwarf_cfa(), \
                        *(const uintptr_t *)__builtin_frame_address(0)})

struct extension_host {
    /* What the extension's source has set, such as an interval. */
    uint64_t setting;
    /* Not 0 once the recording has ended. */
    const _Atomic uint32_t *stopped;

    /* Send a message, stamped with the present time, and with the stack from `site` up unless that
     * is NULL. If the rings are full and `may_wait` is set, it waits for the collector, but for two
     * seconds at most. False if the message was dropped, which its source is told.
     *
     * Without `site` it makes no system call, except to get room in a ring.
     * It keeps errno, allocates nothing, waits for no lock and is no cancellation point. It may
     * call pthread_mutex_trylock() and pthread_mutex_unlock(). Signals: safe. */
    bool (*send)(const struct message *message, const struct call_site *site, bool may_wait);

    /* How full the rings are, from 0 to RINGS_FULL. It makes no system call. Signals: safe. */
    unsigned (*fullness)(void);
};

/* Each extension exports one of these. It is called before the program's constructors, and again in
 * each forked child, where `host` is NULL if the child cannot be recorded. It is never called in a
 * program that no collector listens to. The host lasts as long as the process. */
__attribute__((visibility("default"))) void
ownperf_private_heap_start(const struct extension_host *host);
__attribute__((visibility("default"))) void
ownperf_private_locks_start(const struct extension_host *host);
