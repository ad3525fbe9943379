/* Size-first structs work between callers and libraries of different ages. */
#include "base/options.h"

#include <errno.h>
#include <ownperf/base.h>

#include "support/check.h"

struct older {
    size_t size;
    long a;
};

struct newer {
    size_t size;
    long a, b;
};

int main(void)
{
    struct older older = {sizeof older, 1};
    struct newer newer = {sizeof newer, 2, 3};

    CHECK_EQ(options_copy(&older, sizeof older, &newer), -E2BIG);
    CHECK_CONTAINS(ownperf_error(), "upgrade");
    newer.b = 0;
    CHECK_EQ(options_copy(&older, sizeof older, &newer), 0);
    CHECK_EQ(older.a, 2);

    older = (struct older){sizeof older, 7};
    newer.b = 9;
    CHECK_EQ(options_copy(&newer, sizeof newer, &older), 0);
    CHECK(newer.a == 7 && newer.b == 0);

    newer = (struct newer){sizeof newer, 1, 1};
    CHECK_EQ(options_fill(&newer, &older, sizeof older), 0);
    CHECK(newer.size == sizeof newer && newer.a == 7 && newer.b == 0);

    older.size = 0;
    CHECK_EQ(options_copy(&newer, sizeof newer, &older), -EINVAL);
    return 0;
}
