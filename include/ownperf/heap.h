/* Heap profiles: who allocates, who holds the memory at its peak, and what is never freed.
 *
 * A command needs nothing from here: record it with OWNPERF_RECORDING_HEAP. A program that takes a
 * profile of its own heap, with that flag or OWNPERF_PROFILE_HEAP, must link libownperf-heap
 * (`pkg-config ownperf-heap`) or preload it. No other library of ownperf intercepts malloc(). */
#ifndef OWNPERF_HEAP_H
#define OWNPERF_HEAP_H

#include <ownperf/base.h>
#include <stddef.h>

/* For a program's own allocator, such as a pool. The block counts as if the caller had got it from
 * malloc(), until it is reported freed. Both are in libownperf-core, and do nothing unless the heap
 * is being profiled. They never lock or allocate, and ignore NULL. */
OWNPERF_API void ownperf_heap_allocated(const void *block, size_t size);

/* Call it before the block can be handed out again. */
OWNPERF_API void ownperf_heap_freed(const void *block);

#endif
