#include "analysis/durations.h"

uint64_t durations_percentile(const struct durations *d, unsigned percent)
{
    uint64_t rank = (d->count * percent + 99) / 100, seen = 0, bucket = 0;
    if (rank >= d->count)
        return d->most;
    while ((seen += d->buckets[bucket]) < rank)
        bucket++;
    uint64_t shift = bucket >> DURATION_BITS ? (bucket >> DURATION_BITS) - 1 : 0;
    uint64_t middle = ((bucket - (shift << DURATION_BITS)) << shift) + (UINT64_C(1) << shift >> 1);
    return middle < d->least ? d->least : middle > d->most ? d->most : middle;
}
