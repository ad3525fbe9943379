/* The built-in sampler: the timer engine's half in a program that links only the core.
 *
 * It intercepts no function of libc, so nothing tells it of new threads or libraries. Instead the
 * collector has it scan for them before each drain: by a call if the two share a process, and else
 * by a message (attach.h).
 *
 * They share one mapping, which the collector makes: a struct builtin_memory, and then the rings.
 */
#pragma once

#include <ownperf/base.h>

#include "agent/channel/protocol.h"

enum {
    /* Only the scanning thread writes to the first two rings. All the rest take samples. */
    BUILTIN_RING_LIBRARIES,
    BUILTIN_RING_THREADS,
    BUILTIN_RING_SAMPLES,

    BUILTIN_HEADER_BYTES = 64 << 10,
};

struct builtin_memory {
    struct channel_control control; /* `rings_max` and `ring_bytes` are what the mapping has */
    /* Every record that the samples up to this time depend on has been written. */
    _Atomic uint64_t horizon;
    _Atomic uint32_t changes; /* counts the scans that found threads or libraries changed */
    struct segment segments[CHANNEL_RINGS_MAX];
};
_Static_assert(sizeof(struct builtin_memory) <= BUILTIN_HEADER_BYTES, "the rings follow it");

static inline size_t builtin_bytes(uint32_t rings, uint32_t ring_bytes)
{
    return BUILTIN_HEADER_BYTES + (size_t)rings * ring_bytes;
}

static inline struct ring builtin_ring(struct builtin_memory *memory, uint32_t index,
                                       uint32_t ring_bytes)
{
    return (struct ring){&memory->segments[index].control,
                         (uint8_t *)memory + builtin_bytes(index, ring_bytes), ring_bytes};
}

struct builtin_sampler;

/* Start sampling every thread but those for which `is_ours` is true. */
OWNPERF_API int ownperf_private_builtin_start(struct builtin_memory *memory, size_t bytes,
                                              bool (*is_ours)(uint32_t tid),
                                              struct builtin_sampler **result);

/* Look for new threads and libraries, and advance the horizon. Threads: one at a time. */
OWNPERF_API void ownperf_private_builtin_scan(struct builtin_sampler *builtin);

/* If paced: have this thread take a sample. It never waits. Threads: any, until it is stopped. */
OWNPERF_API void ownperf_private_builtin_interrupt(struct builtin_sampler *builtin, uint32_t tid);

/* Free it. Once this returns, no handler writes to the memory. Accepts NULL. */
OWNPERF_API void ownperf_private_builtin_stop(struct builtin_sampler *builtin);

/* In a forked child: close its descriptor, and touch nothing else. */
OWNPERF_API void ownperf_private_builtin_close_in_child(struct builtin_sampler *builtin);
