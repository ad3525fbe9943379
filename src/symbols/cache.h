/* Results that are slow to make and the same every time, kept in $XDG_CACHE_HOME/ownperf or
 * ~/.cache/ownperf. Nothing depends on the cache: any failure is a miss, and is not reported.
 *
 * The folder is used only if it belongs to this user and is closed to others. Each entry has a
 * checksum, and the least recently used go when there are too many bytes. */
#pragma once

#include <stddef.h>

enum {
    CACHE_ENTRY_MAX = 32 << 20,
    CACHE_BYTES_MAX = 128 << 20,
};

/* `name` is a file name that says all that the contents depend on. Returns them as
 * large_allocate() does, or NULL. */
void *cache_read(const char *name, size_t *size);
void cache_write(const char *name, const void *bytes, size_t size);

/* malloc'ed memory with a NUL after it. A large block is in huge pages, which spares thousands of
 * page faults. */
void *large_allocate(size_t size);
