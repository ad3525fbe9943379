/* Which command of a pair goes first. The choice is random, so that no pattern in the machine's
 * noise can favour one of them, and balanced, since the second often finds warmer caches. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

enum {
    /* In so many pairs, each command goes first equally often. Shorter blocks would tie one pair's
     * order to the next one's, and the statistics take the pairs to be independent. */
    ORDER_BLOCK = 8,
};

/* Seed `random` in a zeroed one. */
struct pair_order {
    unsigned short random[3];
    long left, old_first_left; /* in the current block */
};

/* `pairs_left` includes this one, and is 0 if it is not known. */
static inline bool old_goes_first(struct pair_order *order, long pairs_left)
{
    if (!order->left) {
        order->left = pairs_left && pairs_left < ORDER_BLOCK ? pairs_left : ORDER_BLOCK;
        order->old_first_left = (order->left + (erand48(order->random) < 0.5)) / 2;
    }
    bool old_first = erand48(order->random) * (double)order->left < (double)order->old_first_left;
    order->left--;
    order->old_first_left -= old_first;
    return old_first;
}
