/* A process's part in a recording of tracepoints, and the calls between our files. protocol.h
 * describes what it shares with the collector. */
#pragma once

#include "agent/signal_safety.h"
#include "agent/trace/protocol.h"

extern struct tracer {
    /* Each recording's is mapped over the last one's, so that a late thread never finds it gone. */
    struct trace_control *control;
    _Atomic uint32_t generation; /* counts the recordings joined; 0 while there is none */
    char folder[CHANNEL_PATH_MAX];
    bool pid_is_foreign; /* to the collector's PID namespace */
} tracer;

/* The generation, or 0 unless events are wanted. Signals: safe. */
static inline uint32_t tracer_recording(void)
{
    uint32_t generation = tracer.generation;
    return generation && !tracer.control->stopped ? generation : 0;
}

/* Returns a descriptor, or -1 and errno. Signals: safe. */
int tracer_open_file(const char *name, int flags);

/* sparse_files.c: "sites" and "pool", without descriptors. */

/* Map both, in place of an earlier recording's. Needs the sites' lock, and no recording joined. */
int sparse_files_open(void);

/* The bytes at that place in "sites", until the next call; or NULL. Needs the sites' lock. */
void *sparse_site(uint64_t offset, size_t size);

/* Take a slot of the pool and map its start, at `address` unless that is NULL. Returns NULL and
 * errno on failure. Signals: safe. */
void *sparse_slot(void *address, size_t size, uint32_t *slot);

/* join.c: needs the sites' lock. */
int tracer_join(const char *folder);

/* join.c: the same for the recording that the environment names, if any. */
void tracer_join_inherited(void);

/* sites.c */
void sites_lock(void);
void sites_unlock(void);

/* Take the recording's patterns, and describe every site to it. Switches none on. */
int sites_enter_recording(void);

/* Switch each site to what is wanted of it now. */
void sites_refresh(void);

/* rings.c */

struct rings_guard {
    sigset_t mask;
    int cancellation, error;
};

/* Hold the rings' lock for the rest of the scope, with signals and cancellation held off.
 * Signals: safe. */
#define RINGS_LOCKED() \
    scoped(rings_unlock) __attribute__((unused)) struct rings_guard rings_guard_ = rings_lock()
struct rings_guard rings_lock(void);
void rings_unlock(const struct rings_guard *guard);

/* With that lock. */
void rings_close_all(void);

void rings_forget_in_child(void);

/* Give the calling thread a ring in the recording. Returns 0 or an errno value. Signals: safe. */
int rings_claim(void);
