/* The decoder of a build without libipt. Capturing works all the same. */
#include <ownperf/kernel_trace.h>

#include "base/error.h"
#include "output/pt_decode.h"

int pt_decode_check(void)
{
    return fail(EOPNOTSUPP, "cannot decode Intel PT: ownperf was built without libipt. Install it, "
                            "and build with -Dlibipt=enabled.");
}

int pt_decode_timeline(const struct ownperf_profile *profile, FILE *out)
{
    (void)profile, (void)out;
    return 0;
}

int ownperf_profile_decode(const struct ownperf_profile *profile,
                           const struct ownperf_decode_options *options, FILE *out)
{
    (void)profile, (void)options, (void)out;
    return pt_decode_check();
}
