/* What the rest of the library needs of the decoder. A build without libipt has these too. */
#pragma once

#include <ownperf/profile.h>

/* Whether this build decodes. */
int pt_decode_check(void);

/* Add the kernel's functions, if any were recorded, to a .trace.json that has the calls. Each event
 * follows a comma. A fault in the trace shows as a gap, and is no failure. */
int pt_decode_timeline(const struct ownperf_profile *profile, FILE *out);
