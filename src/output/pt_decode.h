/* What the rest of the library needs of the Intel PT decoder in output/pt/. A build without libipt
 * has these too. */
#pragma once

#include <ownperf/profile.h>

/* Fails if this build cannot decode. */
int pt_decode_check(void);

/* Add the kernel's functions, if any were recorded, to a .trace.json that has the system calls.
 * Each event follows a comma. A fault in the trace shows as a gap, and is no failure. */
int pt_decode_timeline(const struct ownperf_profile *profile, FILE *out);
