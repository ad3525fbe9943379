#include "around.h"

static void *pool_take(char *pool, size_t size)
{
    return pool + size;
}

static void pool_give_back(char *pool, void *node)
{
    (void)pool, (void)node;
}

static __attribute__((noinline)) void use_pool(char *pool, size_t size)
{
#include "2.inc"
}

int main(void)
{
    static char pool[8 << 20];
    struct ownperf_profile *profile;
#include "1.inc"
    use_pool(pool, 4 << 20);
    const char *report = report_of(profile, OWNPERF_REPORT_FUNCTIONS);
    CHECK_CONTAINS(report, "The heap peaked at 4.");
    CHECK_CONTAINS(report, "use_pool");
}
