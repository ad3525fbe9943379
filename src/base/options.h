/* The public structs that start with their own size, so that a caller may have been built against
 * an older or a newer version than the library. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Copy the caller's struct into ours and zero what it lacks. `given` may be NULL. Refuses a
 * struct whose `size` is unset, or that sets fields this version does not know. */
int options_copy(void *ours, size_t our_size, const void *given);

/* Refuse any flag but those known. */
int options_check_flags(uint64_t flags, uint64_t known);

/* Fill a caller's struct as far as its `size` reaches, and zero what we do not know. */
int options_fill(void *theirs, const void *ours, size_t our_size);
