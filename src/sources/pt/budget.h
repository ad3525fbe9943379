/* Sharing memory among threads whose number is not known beforehand. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct pt_budget {
    uint64_t limit;    /* as the user set it */
    uint64_t lockable; /* a guess, until the kernel refuses */
    uint64_t used;
    size_t buffers;
};

/* The pages for the kernel's records about a buffer, of which each context switch writes one. */
static inline size_t pt_record_pages(unsigned shift)
{
    return shift > 4 ? (size_t)1 << (shift - 4) : 1;
}

/* All the memory that a buffer of 2^shift pages locks. */
uint64_t pt_buffer_cost(unsigned shift);

struct pt_budget pt_budget_new(uint64_t limit);

/* The most trace that a recording in this folder may store, given the limit on memory. */
uint64_t pt_disk_limit(int folder, uint64_t memory_limit);

/* The shift for the next of this many live threads, where the user has set none. */
unsigned pt_budget_shift(const struct pt_budget *budget, size_t threads);
