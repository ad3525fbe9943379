/* What a seccomp filter would do about the system calls that the preloaded library makes. */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>

/* True only if it is sure to allow each, or to fail it in a way that we survive. Any bytes may be
 * given as instructions. Signals: safe. */
bool filter_allows_sampler(const struct sock_fprog *filter);
