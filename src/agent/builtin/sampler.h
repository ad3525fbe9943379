/* The timer engine's half in a program that has only the core, and so no stand-in for any function
 * of libc. Nothing tells it of new threads or libraries: the collector has it look for them before
 * each drain, by a call if they share a process and else by a message (attach.h).
 *
 * The two meet in one mapping, which the collector makes: this header, then the rings. */
#pragma once

#include <ownperf/base.h>

#include "agent/channel/protocol.h"

enum {
    /* These two have the tending thread as their only writer. The rest take samples. */
    BUILTIN_RING_LIBRARIES,
    BUILTIN_RING_THREADS,
    BUILTIN_RING_SAMPLES,

    BUILTIN_HEADER_BYTES = 64 << 10,
};

struct builtin_memory {
    struct channel_control control; /* `rings_max` and `ring_bytes` are what the mapping has */
    /* All that the samples up to this time depend on has been published. */
    _Atomic uint64_t horizon;
    _Atomic uint32_t changes; /* counts the times that threads or libraries were found changed */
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

/* Start sampling every thread but those that `is_ours` names. */
OWNPERF_API int ownperf_private_builtin_start(struct builtin_memory *memory, size_t bytes,
                                              bool (*is_ours)(uint32_t tid),
                                              struct builtin_sampler **resident);

/* Look for new threads and libraries, and move the horizon. Threads: one at a time. */
OWNPERF_API void ownperf_private_builtin_scan(struct builtin_sampler *resident);

/* If paced: have this thread take a sample. It never waits. Threads: any, until it is stopped. */
OWNPERF_API void ownperf_private_builtin_interrupt(struct builtin_sampler *resident, uint32_t tid);

/* Once this returns, no handler writes to the memory. */
OWNPERF_API void ownperf_private_builtin_stop(struct builtin_sampler *resident);

/* In a forked child: close its descriptor, and touch nothing else. */
OWNPERF_API void ownperf_private_builtin_close_in_child(struct builtin_sampler *resident);
