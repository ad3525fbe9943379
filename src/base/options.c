#include "base/options.h"

#include <string.h>

#include "base/error.h"

static int stated_size(const void *given, size_t *size)
{
    memcpy(size, given, sizeof *size);
    if (*size < sizeof *size || *size > 4096)
        return fail(EINVAL, "a struct's first field, `size`, is %zu: set it to the struct's sizeof",
                    *size);
    return 0;
}

int options_copy(void *ours, size_t our_size, const void *given)
{
    memset(ours, 0, our_size);
    if (!given)
        return 0;

    size_t size;
    int err = stated_size(given, &size);
    if (err)
        return err;
    for (size_t i = our_size; i < size; i++)
        if (((const char *)given)[i])
            return fail(E2BIG, "an option is set that ownperf " OWNPERF_VERSION
                               " does not know: upgrade the library");
    memcpy(ours, given, size < our_size ? size : our_size);
    return 0;
}

int options_check_flags(uint64_t flags, uint64_t known)
{
    if (flags & ~known)
        return fail(EINVAL, "the flags %#llx are unknown to ownperf " OWNPERF_VERSION,
                    (unsigned long long)(flags & ~known));
    return 0;
}

int options_fill(void *theirs, const void *ours, size_t our_size)
{
    size_t size;
    int err = stated_size(theirs, &size);
    if (err)
        return err;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof size);
    return 0;
}
