/* Following a hardware register through a slice, as x86-64's kernel programs it: it counts up from
 * 2^48 less the period, and is reloaded when it wraps. */
#include "agent/counters/shared.h"
#include "support/check.h"

int main(void)
{
    const uint64_t wrap = UINT64_C(1) << 48;
    uint64_t seed = 1, advance;
    for (int i = 0; i < 100000; i++) {
        uint64_t period = (UINT64_C(1) << (i % 2 ? 47 : 31)) - 1;
        uint64_t left = 1 + check_random(&seed) % period, ns = 1 + check_random(&seed) % 10000000;
        uint64_t counted = check_random(&seed) % (16 * ns);
        /* The kernel's copy is sign-extended after a reload, and not after a read. */
        uint64_t start = i % 3 ? wrap - left : -left;
        uint64_t now = counted < left ? wrap - left + counted : wrap - period + (counted - left);
        CHECK_EQ(shared_register_advance(start, now, ns, &advance), counted < left);
        CHECK(counted >= left || advance == counted);
        /* What rdpmc gives where the CPU hides system-wide counters. */
        CHECK(!shared_register_advance(start, 0, ns, &advance));
        /* Another event's count. */
        CHECK(!shared_register_advance(start, wrap - left + 1000 * ns + 1000000, ns, &advance));
    }
    return 0;
}
