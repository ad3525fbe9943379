/* All the places that call a function, found by reading the whole of its file. */
#pragma once

#include "collect/frames.h"

enum {
    CALL_SITES_MAX = 24,
    CALLERS_SLOTS = 127,
    CALLERS_CHUNK_BYTES = 64 << 10,
};

struct callers {
    bool is_searched; /* else nothing is known, and not even direct calls are listed */
    /* Nothing else can enter the function: its address is not taken or exported, and no tail call
     * goes to it. */
    bool is_exhaustive;
    uint8_t count;
    int32_t returns[CALL_SITES_MAX]; /* where each direct call returns to, from the function */
};

/* A zeroed one is empty. */
struct callers_cache {
    struct callers_entry {
        uint32_t module;
        uint64_t offset;
        struct callers callers;
    } entries[CALLERS_SLOTS];
    uint64_t busy_until; /* searches are rationed, since rings fill meanwhile */
    uint8_t chunk[CALLERS_CHUNK_BYTES + 8];
};

/* Of the function that starts at this address in the current process. False if there is no time for
 * a search just now. A file that is too large or unreadable is not searched. */
bool callers_find(struct callers_cache *cache, struct frames *frames, uint64_t function,
                  struct callers *callers);
