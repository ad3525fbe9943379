/* Quantiles of any number of durations in fixed memory, to within 0.4 %. Those below 256 ns are
 * exact, and so are the count, the total and both extremes. */
#pragma once

#include <stdint.h>

enum {
    DURATION_BITS = 7, /* kept, after the leading one */
    DURATION_BUCKETS = (65 - DURATION_BITS) << DURATION_BITS,
};

/* A zeroed one is empty. */
struct durations {
    uint64_t count, total, least, most;
    uint64_t buckets[DURATION_BUCKETS];
};

static inline void durations_add(struct durations *d, uint64_t duration)
{
    int shift = 63 - DURATION_BITS - __builtin_clzll(duration | 1 << DURATION_BITS);
    d->buckets[((uint64_t)shift << DURATION_BITS) + (duration >> shift)]++;
    if (!d->count++ || duration < d->least)
        d->least = duration;
    if (duration > d->most)
        d->most = duration;
    d->total += duration;
}

/* The least that `percent` of them do not exceed. 0 if there are none. */
uint64_t durations_percentile(const struct durations *d, unsigned percent);
