#include "flows.c" // NOLINT(bugprone-suspicious-include)

template <class T> static inline T in_template(T value)
{
    OWNPERF_FUNCTION_SPAN();
    return value;
}

static int called_early = in_template(0);
