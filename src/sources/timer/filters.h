/* The seccomp filters that a command inherits from us. */
#pragma once

#include <stdint.h>

/* How many there are, if they let the preloaded library make its system calls, and else 0. */
uint32_t own_harmless_filters(void);
