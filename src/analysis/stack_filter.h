/* The filters on functions. "Focus" keeps only the stacks that have a match for each of its
 * patterns. "Hide" then takes its matches out of every stack, so that their own weight goes to
 * their callers. The page does the same, in viewer/stacks.js.
 *
 * They need names, so they come after all other filters. The recorded stacks stay as they are, for
 * explaining spans. A stack that loses a function is replaced by a new one. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

struct ownperf_profile;
struct ownperf_load_options;

/* A zeroed one changes nothing. */
struct stack_filter {
    VEC(uint32_t) replacements; /* by stack; 0 for one that is not kept */
};

/* After profile_name() and heap_fold(). A pattern that matches nothing is a warning and no error,
 * since a function may be on only one side of a comparison. */
int stack_filter_apply(struct ownperf_profile *profile, const struct ownperf_load_options *options);

/* The stack that is shown in place of this one, or 0 if it is not kept. */
static inline uint32_t stack_filter_replace(const struct stack_filter *filter, uint32_t stack)
{
    return stack < filter->replacements.count ? filter->replacements.at[stack] : stack;
}
