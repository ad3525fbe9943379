/* Results that are slow to make and the same every time, kept in $XDG_CACHE_HOME/ownperf or
 * ~/.cache/ownperf. Nothing depends on the cache: any failure is a miss, and is not reported.
 *
 * The folder is used only if it belongs to this user and is closed to others. Each entry has
 * checksums, and the least recently used go when there are too many bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    CACHE_ENTRY_MAX = 32 << 20,
    CACHE_BYTES_MAX = 128 << 20,
};

/* `name` is a file name that says all that the contents depend on. Returns them as
 * large_allocate() does, or NULL. */
void *cache_read(const char *name, size_t *size);
void cache_write(const char *name, const void *bytes, size_t size);

/* For reading parts of an entry: returns its descriptor and the size of its contents, or -1. */
int cache_open(const char *name, size_t *size);

/* Put `count` bytes from `offset` on, and some around them, in their place in `contents`, which has
 * room for all `size`. After a failure those bytes may be wrong. */
bool cache_read_part(int entry, void *contents, size_t size, size_t offset, size_t count);

/* malloc'ed memory with a NUL after it. A large block is in huge pages, which spares thousands of
 * page faults. */
void *large_allocate(size_t size);

/* The same saving for other memory, before it is first written. */
void prefer_huge_pages(void *memory, size_t size);
