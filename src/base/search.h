/* Binary search over anything that has an index. */
#pragma once

#include <stddef.h>

/* By bisection: how many of `count` items come before the first for which `holds` is false. It is
 * an expression in the index `i`, and must be true of all up to some item and of none after. */
// NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here
#define count_leading(i, count, holds)     \
    ({                                     \
        size_t low_ = 0, high_ = (count);  \
        while (low_ < high_) {             \
            size_t i = (low_ + high_) / 2; \
            if (holds)                     \
                low_ = i + 1;              \
            else                           \
                high_ = i;                 \
        }                                  \
        low_;                              \
    })
// NOLINTEND(bugprone-macro-parentheses)
