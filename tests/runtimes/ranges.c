/* The map of ranges against an array, as it fills and empties in several orders. */
#include "agent/runtime/ranges.h"

#include "support/check.h"

enum {
    SLOTS = 20000,
    STRIDE = 4 /* each slot has room for a range of up to this size */
};

static uint8_t sizes[SLOTS + 16];
static struct ranges set;
static uint64_t seed = 1;

static void check_find(void)
{
    uint64_t start = check_random(&seed) % (SLOTS * STRIDE), end = start + check_random(&seed) % 40;
    uint64_t expected = 0;
    for (uint64_t at = start; at < end; at++)
        if (at % STRIDE < sizes[at / STRIDE])
            expected = at / STRIDE + 1;
    struct range_entry found = ranges_find(&set, start, end);
    CHECK_EQ(found.value, expected);
    CHECK(!expected || (found.range.start == (expected - 1) * STRIDE &&
                        found.range.end - found.range.start == sizes[expected - 1]));
}

static void put(uint64_t slot, bool present)
{
    if (sizes[slot] && !present) {
        ranges_remove(&set, slot * STRIDE);
        sizes[slot] = 0;
    } else if (!sizes[slot] && present) {
        sizes[slot] = 1 + check_random(&seed) % STRIDE;
        CHECK(
            ranges_add(&set, (struct range){slot * STRIDE, slot * STRIDE + sizes[slot]}, slot + 1));
    }
    check_find();
}

static uint64_t count_in_order(struct range_entry entry, void *context)
{
    uint64_t *previous = context;
    while (++*previous < entry.value)
        CHECK(!sizes[*previous - 1]);
    CHECK(*previous == entry.value && sizes[entry.value - 1]);
    return entry.value;
}

int main(void)
{
    const uint64_t steps[] = {1, SLOTS - 1, 7919}; /* rising, falling, scattered */
    for (int round = 0; round < 9; round++) {
        for (uint64_t i = 1; i <= SLOTS; i++)
            put(i * steps[round / 3] % SLOTS, true);
        for (uint64_t i = 0; i < SLOTS; i++)
            put(check_random(&seed) % SLOTS, i % 4 == 0);
        ranges_visit(&set, count_in_order, &(uint64_t){0});
        for (uint64_t i = 1; i <= SLOTS; i++)
            put(i * steps[round % 3] % SLOTS, false);
        CHECK(!set.root);
    }
    return 0;
}
