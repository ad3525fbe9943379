/* A hash table from strings of bytes to entries, which are numbered in order of arrival. A zeroed
 * one is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The first four fields are the user's, and start as zero. */
struct entry {
    uint64_t self, total;
    uint64_t stamp;
    const char *label;
    uint32_t number, hash;
    size_t size;
    _Alignas(uint64_t) char key[]; /* with a NUL after it */
};

struct entries {
    struct entry **all; /* by number */
    struct entry **slots;
    size_t count, slot_count;
};

/* The key's entry, which is added if need be. NULL when out of memory. */
struct entry *entries_get(struct entries *entries, const void *key, size_t size);

void entries_free(struct entries *entries);
