/* A search that may rightly find nothing, as for a debug file or in libelf, also finds nothing when
 * there is no memory or descriptor to search with. Its steps note that, and whoever uses the result
 * asks afterwards. The note is the calling thread's. */
#pragma once

#include "base/error.h"

/* After a call that failed. */
void shortage_note(int code);

/* The first errno noted since the last call, or 0. */
int shortage_take(void);

/* The same as a failure to read `what`. */
int shortage_check(const char *what);

/* Yields `found`, a pointer or a truth. A malloc() that succeeds may set errno too. */
#define sought(found)                       \
    ({                                      \
        errno = 0;                          \
        __typeof__(found) found_ = (found); \
        if (!found_)                        \
            shortage_note(errno);           \
        found_;                             \
    })
