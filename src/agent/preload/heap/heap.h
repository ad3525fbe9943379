/* libownperf-heap, which intercepts allocations, and the calls between its files.
 * agent/channel/heap_messages.h says how they are sampled.
 *
 * Nothing here takes a lock or allocates. So it cannot deadlock or recurse, and needs no care at
 * fork(). It uses no floating point either, which would change the program's exception flags. */
#pragma once

#include <stdatomic.h>

#include "agent/channel/heap_messages.h"
#include "agent/signal_safety.h"

#define INTERPOSER __attribute__((visibility("default")))
/* An interposer reaches such a function by a tail call, so that CALL_SITE() is the program's. */
#define SLOW_PATH static __attribute__((noinline))

#pragma GCC visibility push(hidden)

/* sampling.c */

/* How many more bytes the thread may allocate before a sample. */
extern HANDLER_TLS size_t heap_bytes_left;
/* All ones while that count is in use, and 0 to send every allocation down the slow path. */
extern _Atomic size_t heap_count_mask;

/* Count an allocation. False if it must go to heap_note_allocation() instead. */
static inline bool heap_passes(size_t size)
{
    size_t left = heap_bytes_left & atomic_load_explicit(&heap_count_mask, memory_order_relaxed);
    if (__builtin_expect(size >= left, 0))
        return false;
    heap_bytes_left = left - size;
    return true;
}

/* `address` is 0 if the allocation failed. All of these keep errno. */
void heap_note_allocation(uintptr_t address, size_t size, const struct call_site *site);

/* For a block that is about to be freed, and that heap_may_be_sampled(). */
void heap_note_release(uintptr_t address);

/* Returns whether a host took the message. */
bool heap_send(enum heap_message kind, uint64_t address, uint64_t size, uint64_t flags,
               const struct call_site *site);

/* blocks.c: the set of the sampled blocks that have not been freed. */

enum {
    HEAP_FILTER_SIZE = 1 << 18
};

/* Each counts the blocks of the set that have its index, and sticks at its maximum. */
extern _Atomic uint8_t heap_filter[HEAP_FILTER_SIZE];

/* Neighbouring blocks get neighbouring counts, which are then likely to be in the cache. */
static inline size_t heap_filter_index(uintptr_t address)
{
    return (address >> 4 ^ address >> 22) % HEAP_FILTER_SIZE;
}

static inline bool heap_may_be_sampled(uintptr_t address)
{
    _Atomic uint8_t *count = &heap_filter[heap_filter_index(address)];
    return __builtin_expect(atomic_load_explicit(count, memory_order_relaxed) != 0, 0);
}

/* False if there is no memory for it. */
bool heap_blocks_add(uintptr_t address);
/* False if it was not in the set. */
bool heap_blocks_remove(uintptr_t address);

/* malloc.c */

/* An address in the code of the allocator that our interposers pass on to. */
const void *heap_allocator_code(void);

/* operators.c and mappings.c. Each looks up what it needs, while the program has one thread. */
void heap_operators_prepare(void);
void heap_mappings_prepare(void);

/* Leave out the mappings that the library with this code makes. */
void heap_mappings_ignore_host(const void *code);

#pragma GCC visibility pop
